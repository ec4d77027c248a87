"""Making a log: by playing a task, or from a Minari dataset."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import graph_function
from tfrl.core.settings import Count, Natural, checked
from tfrl.core.spaces.bounds import center_and_unit
from tfrl.core.spaces.checks import require_finite
from tfrl.core.spaces.nests import values_of
from tfrl.core.spaces.picks import Picks
from tfrl.data.logs.log import Log
from tfrl.data.logs.minari import read_dataset
from tfrl.data.noise import OrnsteinUhlenbeck, resized
from tfrl.data.replay.fields import check_fits
from tfrl.data.replay.memory import Memory
from tfrl.envs.batches import BatchState, EnvBatch
from tfrl.envs.tasks import open_batch, visiting
from tfrl.math.seeds import fold, make_seed
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, mask_for, require_spaces
from tfrl.problems import ControlLoop, ControlProblem

#: (leaves, mask, where an episode starts) -> the parts of the action. All are batches.
_Act = Callable[[list[np.ndarray], np.ndarray, np.ndarray], list[np.ndarray]]


def collect(
    task: Any,
    policy: Policy | Callable[..., Any] | None = None,
    steps: int = 5_000,
    seed: int = 0,
    noise: OrnsteinUhlenbeck | None = None,
) -> Memory:
    """Plays a task, and returns its steps as a log.

    Args:
        task: An environment, as an agent takes it.
        policy: A live or a loaded policy; a function from one observation to one action, which also gets the
            `action_mask` if it has such an argument; or None, to act at random. Boxes are clipped to their bounds.
        steps: How many to log.
        seed: Decides the start states, the random actions, a policy's draws and the noise. The episodes are not
            those that `evaluate` plays with the same seed.
        noise: Added to the continuous entries of each action, in their own units. It restarts with each episode.
            Without a policy it is added to the middle of their bounds.
    """
    steps = checked("steps", steps, Count)
    seed = checked("seed", seed, Natural)
    if not (policy is None or isinstance(policy, Policy) or callable(policy)):
        raise TypeError(f"policy must be a policy such as agent.policy, a function or None, not {policy!r}.")
    if isinstance(task, ControlProblem):
        raise TypeError("A log needs a time step: pass problem.as_env(step).")
    if isinstance(task, ControlLoop):
        raise TypeError("A log comes from an environment: pass loop.as_env().")
    with visiting(task) as env:
        envs = open_batch(env, None, default_num_envs=1)
        if isinstance(policy, Policy):
            act = _by_policy(policy, envs, seed)
        elif policy is not None:
            act = _by_function(policy, envs)
        elif noise is not None:
            act = _at_random(envs, seed, reach=0)
        else:
            act = _at_random(envs, seed, reach=1)
        length = math.ceil(steps / envs.num_envs)
        played = _play(envs, act, _noise_for(noise, envs), length, make_seed(seed))

    log = tf.nest.map_structure(lambda column: column[:steps], played)
    return log.memory(envs.observations, envs.actions)


def from_minari(dataset: Any, *, leave_out: Sequence[str] = ()) -> Memory:
    """The steps of a Minari dataset as a log. It warns if the dataset's images were stored with loss, as JPEG.

    Args:
        dataset: A `MinariDataset`, or the id of one on this machine.
        leave_out: Keys of a Dict observation, at any depth, that the log does without, such as those of Text.
    """
    if isinstance(leave_out, str):
        raise TypeError(f"leave_out is a list of keys. Pass [{leave_out!r}].")
    return read_dataset(dataset, list(leave_out))


def _play(envs: EnvBatch, act: _Act, noise: OrnsteinUhlenbeck | None, length: int, seed: tf.Tensor) -> Log:
    """`length` steps of each environment, one environment after another."""
    actions = envs.actions

    def advance(current: BatchState, choice: tf.Tensor) -> tuple:
        step_seed = fold(seed, current.clock + 1)
        if noise:
            noise.reset(current.first)
            kicks = noise.sample(fold(step_seed, 2))
            # The continuous entries of a choice come first.
            branches = choice.shape[1] - kicks.shape[1]
            choice += tf.pad(kicks, [[0, 0], [0, branches]])
        action = actions.decode_parts(choice)
        return action, *envs.step(current, action, step_seed)

    current = envs.reset(fold(seed, 0))
    choices = tf.TensorSpec([envs.num_envs, *actions.choice_spec.shape], actions.choice_spec.dtype)
    graph = graph_function(advance, xla=False).get_concrete_function(current, choices)

    recording = _Recording(envs.num_envs, length)
    clock = 0
    while not recording.is_full:
        clock += 1
        leaves, mask = tf.nest.map_structure(np.asarray, current.observed)
        parts = act(list(leaves), mask, current.first.numpy())
        choice = actions.encode(parts)
        with envs.bridge.original_errors():
            action, result, current = graph(current, tf.constant(choice))
        action, result = tf.nest.map_structure(np.asarray, (action, result))

        next_leaves, next_mask = result.observed
        require_finite(Flaw.REWARD, result.reward, clock)
        for leaf in next_leaves:
            require_finite(Flaw.OBSERVATION, leaf, clock)
        step = Log(
            list(leaves), mask, action, result.reward, list(next_leaves), next_mask, result.terminated, result.truncated
        )
        recording.add(step, result.valid)
    return recording.log()


class _Recording:
    """The first `length` steps of each environment, in arrays that are made once."""

    def __init__(self, num_envs: int, length: int) -> None:
        self._length = length
        self._counts = np.zeros(num_envs, int)
        self._steps: Any = None  # A `Log` of [environment * length, ...], once the first step has shown its shapes.

    @property
    def is_full(self) -> bool:
        return bool(self._counts.min() == self._length)

    def add(self, step: Log, valid: np.ndarray) -> None:
        """Copies one step of all environments. Those that are not `valid` were spent on a reset."""
        values = tf.nest.flatten(step)
        if self._steps is None:
            self._steps = _empty_log(step, len(self._counts) * self._length)
        kept = np.flatnonzero(valid & (self._counts < self._length))
        rows = kept * self._length + self._counts[kept]
        for column, value in zip(tf.nest.flatten(self._steps), values, strict=True):
            column[rows] = value[kept]
        self._counts[kept] += 1

    def log(self) -> Log:
        """The steps of one environment after another."""
        log: Log = self._steps
        # Where one environment's steps end, the next row belongs to another episode.
        cuts = self._length * np.arange(1, len(self._counts)) - 1
        log.truncated[cuts] |= ~log.terminated[cuts]
        return log


def _empty_log(step: Log, size: int) -> Log:
    """Room for `size` rows like those of `step`, if the machine has it."""
    row_specs = {}
    for place, column in enumerate(tf.nest.flatten(step)):
        if column.size:
            row_specs[str(place)] = tf.TensorSpec(column.shape[1:], column.dtype)
    check_fits(size, row_specs, 0, "steps")
    return tf.nest.map_structure(lambda column: np.empty([size, *column.shape[1:]], column.dtype), step)


def _by_policy(policy: Policy, envs: EnvBatch, seed: int) -> _Act:
    require_spaces(policy, envs.observations.space, envs.actions.space)
    state = policy.initial_state(envs.num_envs)
    generator = np.random.default_rng(seed)

    def act(leaves: list[np.ndarray], mask: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        state[first] = 0
        observation = envs.observations.join(leaves)
        action, state[:] = policy.step(observation, state, action_mask=mask_for(policy, mask), seed=generator)
        return values_of(policy.action_space, action)

    return act


def _by_function(function: Callable[..., Any], envs: EnvBatch) -> _Act:
    rule = PlainFunction(function, envs.observations, envs.actions)
    picks = Picks(envs.observations, envs.actions.space)
    return lambda leaves, mask, first: rule.act(leaves, picks.mask(leaves, mask))


def _at_random(envs: EnvBatch, seed: int, reach: float) -> _Act:
    """Legal choices with equal chances, and continuous entries within `reach` of their bounds' middle."""
    actions = envs.actions
    picks = Picks(envs.observations, actions.space)
    generator = np.random.default_rng(seed)
    boxes = {path: center_and_unit(part) for path, part in actions.parts.items() if isinstance(part, spaces.Box)}

    def act(leaves: list[np.ndarray], mask: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        parts = {}
        for path, (center, unit) in boxes.items():
            parts[path] = center + unit * generator.uniform(-reach, reach, [envs.num_envs, len(unit)])
        if branches := actions.branches:
            # The legal choice with the highest draw wins.
            draws = generator.random([envs.num_envs, *branches.noise_shape])
            scores = np.where(branches.legal(tf.constant(picks.mask(leaves, mask))), draws, -1)
            chosen = branches.decode_parts(tf.constant(scores.argmax(axis=-1), tf.int32))
            parts |= dict(zip(branches.parts, chosen, strict=True))
        return [parts[path] for path in actions.parts]

    return act


def _noise_for(noise: object, envs: EnvBatch) -> OrnsteinUhlenbeck | None:
    """The user's noise, checked, as a process for each environment and continuous entry."""
    if noise is None:
        return None
    continuous = envs.actions.continuous
    if not continuous:
        raise ValueError(f"noise is for continuous actions, and {envs.actions.space} has none. Leave it out.")

    wanted = f"noise must be a tfrl.OrnsteinUhlenbeck({continuous.size}, sigma=...)"
    if not isinstance(noise, OrnsteinUhlenbeck):
        raise ValueError(f"{wanted}, not {noise!r}.")
    whole_shape = (envs.num_envs, continuous.size)
    if noise.shape not in [(1,), (continuous.size,), whole_shape]:
        raise ValueError(f"{wanted}, not one of shape {noise.shape}.")
    return resized(noise, whole_shape)
