"""The one protocol through which agents step environments, and its two implementations."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.bridge import call_packed, pack, unpack
from tfrl.envs.compiled import CompiledEnv, Step
from tfrl.envs.groups import Group, Outcome, Sight, Snapshot, widen
from tfrl.errors import Flaw
from tfrl.graphs import Deferred, compiled, select, specs_of
from tfrl.math.seeds import fold, python_seeds, split
from tfrl.spaces.actions import Actions, Bins, actions_of, native_actions
from tfrl.spaces.checks import TracedBatch, require_finite
from tfrl.spaces.masks import check_mask_width, without_legal_action
from tfrl.spaces.observations import MASK_KEY, Observations


class Position(NamedTuple):
    """Where a batch of environments stands between two steps."""

    sight: Sight
    first: Tensor  # [batch], true at the start of an episode
    clock: Tensor  # the steps that each environment has taken since `reset`
    state: Any


#: Gives a choice for each environment, from what they show, where an episode starts, and the number of the step.
Chooser = Callable[[Sight, Tensor, Tensor], Tensor]


class Play(NamedTuple):
    """Steps in a row, [time, batch, ...], and where they end."""

    sight: Sight
    choice: Tensor
    outcome: Outcome
    end: Position


class EnvBatch(Protocol):
    """Environments as functions of tensors. Each begins a new episode when one ends."""

    name: str
    num_envs: int
    observations: Observations
    actions: Actions
    compiled: bool

    def reset(self, seed: Tensor) -> Position:
        """Begins new episodes everywhere. Call it eagerly."""

    def step(self, position: Position, action: Tensor, seed: Tensor) -> tuple[Outcome, Position]:
        """Takes decoded actions."""

    def play(self, position: Position, choose: Chooser, length: int, seed: Deferred[Tensor]) -> Deferred[Play]:
        """Takes `length` steps in a graph. `choose` runs under XLA."""

    def snapshot(self) -> Snapshot | None:
        """The state that a `Position` leaves out, or None if it cannot be saved."""

    def resume(self, snapshot: Snapshot) -> bool:
        """The inverse of `snapshot`. Returns False, and changes nothing, if the state does not fit."""

    def close(self) -> None:
        """Releases the environments."""


class CompiledBatch:
    """Copies of a compiled environment, with its time limit. Shapes and dtypes are checked while tracing."""

    compiled = True

    def __init__(self, env: CompiledEnv, num_envs: int, bins: Bins = None) -> None:
        self._env = env
        self.num_envs = num_envs
        self.name = type(env).__name__
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise TypeError(f"{self.name} has no {name}. Set it to the Gymnasium space of one environment.")
        self.observations = Observations(env.observation_space)
        self.actions = actions_of(env.action_space, bins)
        self._batch = TracedBatch(self.name, num_envs)

    def reset(self, seed: Tensor) -> Position:
        state = self._begin(seed)
        elapsed = tf.zeros([self.num_envs], tf.int64)
        return Position(self._see(state), elapsed == 0, tf.zeros([], tf.int64), (state, elapsed))

    def step(self, position: Position, action: Tensor, seed: Tensor) -> tuple[Outcome, Position]:
        state, elapsed = position.state
        step_seed, reset_seed = split(seed, 2)
        state, reward, terminated = self._checked_step(state, self._env.step(state, action, step_seed))
        truncated = elapsed + 1 >= (self._env.max_episode_steps or tf.int64.max)
        outcome = Outcome(self._see(state), reward, terminated, truncated, tf.ones_like(terminated))
        ended = terminated | truncated
        state = select(ended, self._begin(reset_seed), state)
        elapsed = tf.where(ended, tf.zeros_like(elapsed), elapsed + 1)
        return outcome, Position(self._see(state), ended, position.clock + 1, (state, elapsed))

    def play(self, position: Position, choose: Chooser, length: int, seed: Deferred[Tensor]) -> Deferred[Play]:
        def advance(time: Tensor, position: Position) -> tuple[Any, Position]:
            choice = choose(position.sight, position.first, time)
            outcome, following = self.step(position, self.actions.decode(choice), fold(play_seed, time))
            return (position.sight, choice, outcome), following

        play_seed = seed()
        specs = (position.sight, _choice_spec(self), _outcome_specs(self, position.sight))
        (sights, choices, outcomes), end = compiled(_record, advance, position, specs, length)
        return lambda: Play(sights, choices, outcomes, end)

    def snapshot(self) -> Snapshot:
        return {}

    def resume(self, snapshot: Snapshot) -> bool:
        return not snapshot

    def close(self) -> None:
        pass

    def _begin(self, seed: Tensor) -> Any:
        return self._batch.first_state(self._env.reset(self.num_envs, seed))

    def _checked_step(self, before: Any, step: Any) -> Step:
        if not isinstance(step, tuple) or len(step) != len(Step._fields):
            raise TypeError(f"step() of {self.name} must return tfrl.envs.Step(state, reward, terminated).")
        state = self._batch.next_state(before, step[0])
        terminated = self._batch.shaped("terminated", step[2], ())
        if terminated.dtype != tf.bool:
            raise TypeError(f"terminated of {self.name} must be bool, not {terminated.dtype.name}.")
        return Step(state, self._batch.shaped("The reward", step[1], (), tf.float32), terminated)

    def _see(self, state: Any) -> Sight:
        observation = self._env.observe(state)
        leaves = []
        for leaf, value in zip(self.observations.leaves, self.observations.split(observation), strict=True):
            value = self._batch.shaped(leaf.name, value, leaf.shape)
            if value.dtype.is_floating and leaf.dtype != "float32":
                raise TypeError(f"{leaf.name} of {self.name} is {value.dtype.name}, but {leaf.space} holds integers.")
            leaves.append(tf.cast(value, leaf.dtype))
        mask = observation[MASK_KEY] if self.observations.holds_mask else self._env.action_mask(state)
        if mask is None:
            return Sight(tuple(leaves), tf.zeros([self.num_envs, 0], tf.bool))
        mask = tf.concat([tf.cast(each, tf.bool) for each in tf.nest.flatten(mask)], axis=-1)
        check_mask_width([mask.shape[-1] or self.actions.size], self.actions.sizes)
        return Sight(tuple(leaves), self._batch.shaped("The action mask", mask, [self.actions.size]))


class PythonBatch:
    """A group of Gymnasium environments, reached from the graph. Bad values raise before anything acts on them."""

    compiled = False

    def __init__(self, name: str, group: Group, bins: Bins = None) -> None:
        self.name = name
        self._group = group
        self.num_envs = group.num_envs
        self.observations = group.observations
        self.actions = actions_of(group.action_space, bins)
        self._mask_width: int | None = None

    def reset(self, seed: Tensor) -> Position:
        sight = self._playable(self._group.reset(python_seeds(seed.numpy(), self.num_envs)), clock=0)
        self._specs = _outcome_specs(self, specs_of(sight)), specs_of(sight)
        sight = tf.nest.map_structure(tf.constant, sight)
        return Position(sight, tf.ones([self.num_envs], tf.bool), tf.zeros([], tf.int64), ())

    def step(self, position: Position, action: Tensor, seed: Tensor) -> tuple[Outcome, Position]:
        clock = position.clock + 1
        return self._arrive(self._packed_step(action, clock), clock)

    def play(self, position: Position, choose: Chooser, length: int, seed: Deferred[Tensor]) -> Deferred[Play]:
        """Each operation outside XLA costs the loop microseconds, so it carries and records only the packed results."""

        def decide(time: Tensor, position: Position) -> tuple[Tensor, Tensor]:
            choice = choose(position.sight, position.first, time)
            return choice, self.actions.decode(choice)

        def advance(time: Tensor, carried: tuple[Tensor, Tensor]) -> tuple[Any, Any]:
            previous = carried[0]
            clock = carried[1] + 1
            choice, action = compiled(lambda: decide(time, self._arrive(previous, position.clock)[1]))
            packed = self._packed_step(action, clock)
            return (choice, packed), (packed, clock)

        def unpacked(choices: Tensor, results: Tensor) -> Play:
            outcomes, later = unpack(results, self._specs)
            sights = tf.nest.map_structure(lambda now, rest: tf.concat([[now], rest[:-1]], 0), position.sight, later)
            return Play(sights, choices, outcomes, self._arrive(results[-1], position.clock + length)[1])

        if length == 1:  # Setting up the loop would cost more than the step.
            choice, action = compiled(decide, 0, position)
            packed = self._packed_step(action, position.clock + 1)
            return lambda: unpacked(choice[None], packed[None])
        no = tf.zeros([self.num_envs], tf.bool)
        start = pack((Outcome(position.sight, tf.zeros(no.shape), position.first, no, ~no), position.sight))
        records, _ = _record(advance, (start, position.clock), (_choice_spec(self), start), length)
        return lambda: unpacked(*records)

    def snapshot(self) -> Snapshot | None:
        states = self._group.snapshot()
        if any(state is None for state in states):
            return None
        return {f"{index}/{name}": array for index, state in enumerate(states) for name, array in (state or {}).items()}

    def resume(self, snapshot: Snapshot) -> bool:
        if (self.snapshot() or {}).keys() != snapshot.keys() or not snapshot:
            return False
        states: list[Snapshot] = [{} for _ in range(self.num_envs)]
        for key, array in snapshot.items():
            index, name = key.split("/")
            states[int(index)][name] = array
        self._group.resume(states)
        return True

    def close(self) -> None:
        self._group.close()

    def _packed_step(self, action: Tensor, clock: Tensor) -> Tensor:
        return call_packed(self._step, [action, clock], self._specs)

    def _arrive(self, packed: Tensor, clock: Tensor) -> tuple[Outcome, Position]:
        outcome, sight = unpack(packed, self._specs)
        return outcome, Position(sight, outcome.terminated | outcome.truncated | ~outcome.valid, clock, ())

    def _step(self, action: np.ndarray, clock: int) -> tuple[np.ndarray, ...]:
        """The outcome and the next sight, flattened."""
        outcome, sight = self._group.step(native_actions(self.actions.space, action))
        require_finite(Flaw.REWARD, outcome.reward, clock)
        if outcome.sight is sight:
            successor = sight = self._playable(sight, clock)
        else:
            successor = self._checked(outcome.sight, clock)
            sight = self._playable(sight, clock)
        return *successor.observation, successor.action_mask, *outcome[1:], *sight.observation, sight.action_mask

    def _checked(self, sight: Sight, clock: int) -> Sight:
        for leaf, values in zip(self.observations.leaves, sight.observation, strict=True):
            require_finite(Flaw.OBSERVATION, values, clock, leaf.name)
        if self._mask_width is None:
            self._mask_width = sight.action_mask.shape[1]
        mask = widen(sight.action_mask, self._mask_width)
        if mask.shape[1] and not self._mask_width:
            raise ValueError("step() gave an action mask, but reset() gave none. Put one in the info of both.")
        if mask.shape[1]:
            check_mask_width(mask.shape[1:], self.actions.sizes)
        return Sight(sight.observation, mask)

    def _playable(self, sight: Sight, clock: int) -> Sight:
        sight = self._checked(sight, clock)
        if self._mask_width and (stuck := without_legal_action(sight.action_mask, self.actions.sizes)).any():
            raise Flaw.MASK.error(int(stuck.argmax()), clock)
        return sight


def _record(advance: Callable[..., Any], start: Any, specs: Any, length: int) -> tuple[Any, Any]:
    """Repeats `row, state = advance(time, state)`, and returns the stacked rows and the last state."""

    def repeat(time: Tensor, records: Any, state: Any) -> tuple[Tensor, Any, Any]:
        row, state = advance(time, state)
        # Without `identity`, an eager loop that an error ends logs that its last write was never used.
        return time + 1, tf.nest.map_structure(lambda to, each: to.write(time, each).identity(), records, row), state

    empty = tf.nest.map_structure(lambda spec: tf.TensorArray(spec.dtype, length, element_shape=spec.shape), specs)
    _, records, last = tf.while_loop(lambda time, *_: time < length, repeat, (0, empty, start), parallel_iterations=1)
    return tf.nest.map_structure(lambda each: each.stack(), records), last


def _choice_spec(envs: EnvBatch) -> tf.TensorSpec:
    return tf.TensorSpec([envs.num_envs, envs.actions.noise_shape[0]], tf.int32 if envs.actions.sizes else tf.float32)


def _outcome_specs(envs: EnvBatch, sight: Sight) -> Outcome:
    flag = tf.TensorSpec([envs.num_envs], tf.bool)
    return Outcome(sight, tf.TensorSpec([envs.num_envs]), flag, flag, flag)
