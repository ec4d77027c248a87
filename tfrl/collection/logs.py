"""Making a log: by playing a task, or from a Minari dataset."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.envs.batches import EnvBatch
from tfrl.envs.tasks import open_batch, visiting
from tfrl.errors import Flaw, missing_extra
from tfrl.graph.functions import graph_function
from tfrl.math.seeds import fold, make_seed
from tfrl.noise import OrnsteinUhlenbeck, resized
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, require_spaces
from tfrl.problems import ControlProblem
from tfrl.replay.log import Log
from tfrl.replay.memory import Memory
from tfrl.settings import Count, Natural, checked
from tfrl.spaces.actions import actions_of
from tfrl.spaces.bounds import center_and_unit
from tfrl.spaces.checks import require_finite
from tfrl.spaces.masks import flat_mask
from tfrl.spaces.nests import values_of
from tfrl.spaces.observations import MASK_KEY, Observations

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
        seed: Decides the start states, the random actions and the noise.
        noise: Added to the continuous entries of each action, in their own units. It restarts with each episode.
            Without a policy it is added to the middle of their bounds.
    """
    steps = checked("steps", steps, Count)
    seed = checked("seed", seed, Natural)
    if not (policy is None or isinstance(policy, Policy) or callable(policy)):
        raise TypeError(f"policy must be a policy such as agent.policy, a function or None, not {policy!r}.")
    if isinstance(task, ControlProblem):
        raise TypeError("A log needs a time step: pass problem.as_env(step).")
    with visiting(task) as env:
        envs = open_batch(env, None, default_num_envs=1)
        if isinstance(policy, Policy):
            act = _by_policy(policy, envs)
        else:
            act = _by_function(policy, envs) if policy else _at_random(envs, seed, 0 if noise else 1)
        log = _play(envs, act, _noise_for(noise, envs), -(-steps // envs.num_envs), make_seed(seed))
    return Log(*tf.nest.map_structure(lambda each: each[:steps], tuple(log))).memory(envs.observations, envs.actions)


def from_minari(dataset: Any) -> Memory:
    """The steps of a Minari dataset as a log. `dataset` is a `MinariDataset`, or the id of one on this machine."""
    try:
        import minari
    except ImportError as error:
        raise missing_extra("from_minari", "minari") from error
    dataset = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    if not isinstance(dataset, minari.MinariDataset):
        raise TypeError(f"from_minari takes a MinariDataset or its id, not {dataset!r}.")
    observations = Observations(dataset.observation_space)
    actions = actions_of(dataset.action_space)

    def read(episode: Any) -> Log:
        leaves = observations.split(episode.observations)
        masks = (episode.observations if observations.holds_mask else episode.infos or {}).get(MASK_KEY)
        count = len(episode) + 1
        masks = np.zeros([count, 0], bool) if masks is None else flat_mask(masks, actions.space, (count,))
        before, after = ([each[rows] for each in leaves] for rows in (np.s_[:-1], np.s_[1:]))
        action = values_of(actions.space, episode.actions)
        return Log(
            before, masks[:-1], action, episode.rewards, after, masks[1:], episode.terminations, episode.truncations
        )

    episodes = list(map(read, dataset.iterate_episodes()))
    if not episodes:
        raise ValueError("The Minari dataset has no episodes.")
    return tf.nest.map_structure(lambda *each: np.concatenate(each), *episodes).memory(observations, actions)


def _play(envs: EnvBatch, act: _Act, noise: OrnsteinUhlenbeck | None, length: int, seed: tf.Tensor) -> Log:
    """`length` steps of each environment, one environment after another."""
    actions = envs.actions

    def advance(current: Any, choice: tf.Tensor) -> Any:
        step_seed = fold(seed, current.clock + 1)
        if noise:
            noise.reset(current.first)
            kicks = noise.sample(fold(step_seed, 2))
            choice += tf.pad(kicks, [[0, 0], [0, choice.shape[1] - kicks.shape[1]]])
        action = actions.decode_parts(choice)
        return action, *envs.step(current, action, step_seed)

    current = envs.reset(fold(seed, 0))
    graph = graph_function(advance, xla=False).get_concrete_function(
        current, tf.TensorSpec([envs.num_envs, *actions.choice_spec.shape], actions.choice_spec.dtype)
    )
    rows: list[Log] = []
    valid = []
    counts = np.zeros(envs.num_envs, int)
    while counts.min() < length:
        leaves, mask = tf.nest.map_structure(np.asarray, current.observed)
        choice = actions.encode(act(list(leaves), mask, current.first.numpy()))
        with envs.bridge.original_errors():
            action, result, current = graph(current, tf.constant(choice))
        action, result = tf.nest.map_structure(np.asarray, (action, result))
        following, next_mask = result.observed
        for flaw, values in [(Flaw.REWARD, result.reward), *((Flaw.OBSERVATION, each) for each in following)]:
            require_finite(flaw, values, len(rows) + 1)
        rows.append(
            Log(
                list(leaves),
                mask,
                action,
                result.reward,
                list(following),
                next_mask,
                result.terminated,
                result.truncated,
            )
        )
        valid.append(result.valid & (counts < length))
        counts += valid[-1]
    kept = np.stack(valid, axis=1)
    log = tf.nest.map_structure(lambda *each: np.stack(each, axis=1)[kept], *rows)
    cuts = length * np.arange(1, envs.num_envs) - 1
    log.truncated[cuts] |= ~log.terminated[cuts]
    return log


def _by_policy(policy: Policy, envs: EnvBatch) -> _Act:
    require_spaces(policy, envs.observations.space, envs.actions.space)
    state = policy.initial_state(envs.num_envs)

    def act(leaves: list[np.ndarray], mask: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        state[first] = 0
        action, state[:] = policy.step(envs.observations.join(leaves), state, action_mask=mask if mask.size else None)
        return values_of(policy.action_space, action)

    return act


def _by_function(function: Callable[..., Any], envs: EnvBatch) -> _Act:
    rule = PlainFunction(function, envs.observations, envs.actions)
    return lambda leaves, mask, first: rule.act(leaves, mask)


def _at_random(envs: EnvBatch, seed: int, reach: float) -> _Act:
    """Legal choices with equal chances, and continuous entries within `reach` of their bounds' middle."""
    actions = envs.actions
    generator = np.random.default_rng(seed)
    boxes = {path: center_and_unit(part) for path, part in actions.parts.items() if isinstance(part, spaces.Box)}

    def act(leaves: list[np.ndarray], mask: np.ndarray, first: np.ndarray) -> list[np.ndarray]:
        parts = {
            path: center + unit * generator.uniform(-reach, reach, [envs.num_envs, len(unit)])
            for path, (center, unit) in boxes.items()
        }
        if branches := actions.branches:
            scores = np.where(
                branches.legal(tf.constant(mask)), generator.random([envs.num_envs, *branches.noise_shape]), -1
            )
            chosen = branches.decode_parts(tf.constant(scores.argmax(axis=-1), tf.int32))
            parts |= dict(zip(branches.parts, chosen, strict=True))
        return [parts[path] for path in actions.parts]

    return act


def _noise_for(noise: Any, envs: EnvBatch) -> OrnsteinUhlenbeck | None:
    if noise is None:
        return None
    continuous = envs.actions.continuous
    if not continuous:
        raise ValueError(f"noise is for continuous actions, and {envs.actions.space} has none. Leave it out.")
    if not isinstance(noise, OrnsteinUhlenbeck) or noise.shape not in [
        (1,),
        (continuous.size,),
        (envs.num_envs, continuous.size),
    ]:
        given = f"one of shape {noise.shape}" if isinstance(noise, OrnsteinUhlenbeck) else repr(noise)
        raise ValueError(f"noise must be a tfrl.OrnsteinUhlenbeck({continuous.size}, sigma=...), not {given}.")
    return resized(noise, (envs.num_envs, continuous.size))
