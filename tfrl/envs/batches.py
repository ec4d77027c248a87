"""The one protocol through which agents step environments, and its two implementations."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw, suggestion
from tfrl.core.graph.bridge import Bridge, pack, unpack
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.spaces.actions import Actions, Bins, actions_of, native_actions
from tfrl.core.spaces.bounds import require_reachable
from tfrl.core.spaces.checks import TracedBatch, require_finite
from tfrl.core.spaces.mask_sources import MASK_METHOD, observed_mask_keys
from tfrl.core.spaces.masks import check_mask_width, without_legal_action
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.resolution import ResolutionWatch
from tfrl.core.spaces.sets import with_set_limits
from tfrl.envs.adapters import sharing
from tfrl.envs.adapters.groups import Group, MaskedObservation, Snapshot, StepResult, widen
from tfrl.envs.compiled import CompiledEnv, Step
from tfrl.envs.goals.judge import Judge
from tfrl.envs.resolution import probe_resolution, would_round
from tfrl.math.seeds import fold, python_seeds, split
from tfrl.math.tensors import select, specs_of


class BatchState(NamedTuple):
    """Where a batch of environments stands between two steps."""

    observed: MaskedObservation
    first: Tensor  # [batch], true at the start of an episode
    clock: Tensor  # the steps that each environment has taken since `reset`
    state: Any  # the environments' own, where that is tensors


class Decision(NamedTuple):
    """What an agent made of one step's observations."""

    choice: Tensor
    state: Any  # its own, for the next step


#: Gives a decision and its decoded action, from where the batch stands, the agent's state, and the number of the step.
Choose = Callable[[BatchState, Any, Tensor], tuple[Decision, Sequence[Tensor]]]


class Unroll(NamedTuple):
    """Steps in a row, [time, batch, ...], and where they end."""

    observed: MaskedObservation
    decision: Decision
    result: StepResult
    end: BatchState


class EnvBatch(Protocol):
    """Environments as functions of tensors. Each begins a new episode when one ends.

    Attributes:
        copies: One or more of the user's objects, to tell the task by.
        disturbed: Whether something else has played them since, so that the episodes under way are lost.
        judge: Of steps by other goals, if the task has goals and the agent a use for that.
    """

    name: str
    num_envs: int
    observations: Observations
    actions: Actions
    info_keys: Sequence[str]
    compiled: bool
    copies: list[Any]
    disturbed: bool
    bridge: Bridge
    judge: Judge | None

    def reset(self, seed: Tensor) -> BatchState:
        """Begins new episodes everywhere. Call it eagerly."""

    def step(self, current: BatchState, action: Sequence[Tensor], seed: Tensor) -> tuple[StepResult, BatchState]:
        """Takes decoded actions: a batch for each part of their space."""

    def play(
        self, current: BatchState, state: Any, choose: Choose, length: int, seed: Deferred[Tensor]
    ) -> Deferred[Unroll]:
        """Takes `length` steps in a graph, from the agent's `state`. `choose` runs under XLA."""

    def snapshot(self) -> Snapshot | None:
        """The state that a `BatchState` leaves out, or None if it cannot be saved."""

    def resume(self, snapshot: Snapshot) -> bool:
        """The inverse of `snapshot`. Returns False if the state does not fit."""

    def close(self) -> None:
        """Releases the environments."""


class CompiledBatch:
    """Copies of a compiled environment, with its time limit. Shapes and dtypes are checked while tracing."""

    compiled = True
    disturbed = False

    def __init__(
        self,
        env: CompiledEnv,
        num_envs: int,
        bins: Bins = None,
        info_keys: Sequence[str] = (),
        judge: Judge | None = None,
    ) -> None:
        self.info_keys = info_keys
        self.judge = judge
        self._env = env
        self.copies = [env]
        self.bridge = Bridge()
        self.num_envs = num_envs
        self.name = type(env).__name__
        for name in ("observation_space", "action_space"):
            if not hasattr(env, name):
                raise TypeError(f"{self.name} has no {name}. Set it to the Gymnasium space of one environment.")
        if hasattr(env, MASK_METHOD):
            raise TypeError(f"{self.name} has {MASK_METHOD}. In a compiled environment, call it action_mask(state).")
        self.observations = Observations(with_set_limits(env.observation_space, env.action_space))
        self.actions = actions_of(env.action_space, bins)
        require_reachable(env.action_space)
        self._mask_keys = observed_mask_keys(env.observation_space, env.action_space)
        self._batch = TracedBatch(self.name, num_envs)
        self._rounds = False  # Whether tracing has met a value that float32 may not hold.
        self._probed = False

    def reset(self, seed: Tensor) -> BatchState:
        state = self._begin(seed)
        elapsed = tf.zeros([self.num_envs], tf.int64)
        first = tf.ones([self.num_envs], tf.bool)
        clock = tf.zeros([], tf.int64)
        return BatchState(self._see(state), first, clock, (state, elapsed))

    def step(self, current: BatchState, action: Sequence[Tensor], seed: Tensor) -> tuple[StepResult, BatchState]:
        before, elapsed = current.state
        step_seed, reset_seed = split(seed, 2)
        step = self._env.step(before, self.actions.join(action), step_seed)
        state, reward, terminated = self._checked_step(before, step)
        elapsed += 1
        time_limit = self._env.max_episode_steps or tf.int64.max
        truncated = elapsed >= time_limit
        result = StepResult(self._see(state), reward, terminated, truncated, valid=tf.ones_like(terminated))
        if self.info_keys:
            info = self._env.step_info(before, self.actions.join(action), state)
            result = result._replace(info=self._measures(info))
        if self._rounds and not self._probed:
            self._probe()

        # A batch cannot branch by row: all are reset, and those that go on keep their old state.
        ended = terminated | truncated
        state = select(ended, self._begin(reset_seed), state)
        elapsed = tf.where(ended, tf.zeros_like(elapsed), elapsed)
        return result, BatchState(self._see(state), ended, current.clock + 1, (state, elapsed))

    def play(
        self, current: BatchState, state: Any, choose: Choose, length: int, seed: Deferred[Tensor]
    ) -> Deferred[Unroll]:
        def advance(time: Tensor, carried: tuple[BatchState, Any]) -> tuple[Any, Any]:
            current, state = carried
            decision, action = choose(current, state, time)
            result, following = self.step(current, action, fold(play_seed, time))
            return (current.observed, decision, result), (following, decision.state)

        play_seed = seed()
        row_specs = (current.observed, _decision_specs(self, state), _result_specs(self, current.observed))
        rows, (end, _) = compiled(_record, advance, (current, state), row_specs, length)
        seen, decisions, results = rows
        return lambda: Unroll(seen, decisions, results, end)

    def snapshot(self) -> Snapshot:
        return {}

    def resume(self, snapshot: Snapshot) -> bool:
        return not snapshot

    def close(self) -> None:
        pass

    def _begin(self, seed: Tensor) -> Any:
        return self._batch.first_state(self._env.reset(self.num_envs, seed))

    def _probe(self) -> None:
        """A graph cannot raise, so the values are sampled once, outside the graph that is being traced."""
        self._probed = True  # The probe steps this batch too.
        try:
            with tf.init_scope():
                probe_resolution(self, self._env)
        except BaseException:
            self._probed = False
            raise

    def _checked_step(self, before: Any, step: object) -> Step:
        if not isinstance(step, tuple) or len(step) != len(Step._fields):
            raise TypeError(f"step() of {self.name} must return tfrl.envs.Step(state, reward, terminated).")
        state, reward, terminated = step
        state = self._batch.next_state(before, state)
        terminated = self._batch.shaped("terminated", terminated, ())
        if terminated.dtype != tf.bool:
            raise TypeError(f"terminated of {self.name} must be bool, not {terminated.dtype.name}.")
        reward = self._batch.shaped("The reward", reward, ())
        self._rounds |= reward.dtype in (tf.float64, tf.int64, tf.int32)
        return Step(state, tf.cast(reward, tf.float32), terminated)

    def _measures(self, info: dict[str, Tensor]) -> Tensor:
        for key in self.info_keys:
            if key not in info:
                hint = suggestion(key, info) if info else "Define info(state), which returns a dict of [batch]."
                raise ValueError(f"{key!r} is to be measured, but info() of {self.name} does not give it. {hint}")
        columns = [self._batch.shaped(f"info[{key!r}]", info[key], (), tf.float32) for key in self.info_keys]
        return tf.stack(columns, axis=1)

    def _see(self, state: Any) -> MaskedObservation:
        observation = self._env.observe(state)
        leaves = []
        for leaf, value in zip(self.observations.leaves, self.observations.split(observation), strict=True):
            value = leaf.traced(value, self._batch.shaped)
            if value.dtype.is_floating and leaf.dtype != "float32":
                raise TypeError(f"{leaf.name} of {self.name} is {value.dtype.name}, but {leaf.space} holds integers.")
            self._rounds |= would_round(leaf, value.dtype)
            leaves.append(tf.cast(value, leaf.dtype))
        return MaskedObservation(tuple(leaves), self._mask(state, observation))

    def _mask(self, state: Any, observation: Any) -> Tensor:
        """What all the masks allow: those in the observation, and that of `action_mask`."""
        given = [observation[key] for key in self._mask_keys]
        given.append(self._env.action_mask(state))
        masks = [self._flat_mask(each) for each in given if each is not None]
        if not masks:
            return tf.zeros([self.num_envs, 0], tf.bool)
        return functools.reduce(tf.logical_and, masks)

    def _flat_mask(self, mask: Any) -> Tensor:
        if isinstance(mask, dict) and self.actions.space.shape is None:
            raise TypeError(f"The action mask of {self.name} must be flat: join its parts in the action space's order.")
        parts = [_flags(tf.convert_to_tensor(part)) for part in tf.nest.flatten(mask)]
        flags = tf.concat(parts, axis=-1)
        sizes = self.actions.mask_sizes
        width = flags.shape[-1] or sum(sizes)  # Tracing may not know it.
        check_mask_width([width], sizes)
        return self._batch.shaped("The action mask", flags, [sum(sizes)])


class PythonBatch:
    """A group of Gymnasium environments, reached from the graph. Bad values raise before anything acts on them."""

    compiled = False

    def __init__(
        self,
        name: str,
        group: Group,
        copies: list[Any],
        bins: Bins = None,
        info_keys: Sequence[str] = (),
        judge: Judge | None = None,
    ) -> None:
        self.info_keys = info_keys
        self.judge = judge
        self.name = name
        self.copies = copies
        self.objects = group.objects
        self.disturbed = False
        self.bridge = Bridge()
        self._group = group
        self.num_envs = group.num_envs
        self.observations = group.observations
        self.actions = actions_of(group.action_space, bins)
        require_reachable(group.action_space)
        self._picks = Picks(self.observations, group.action_space)
        self._mask_width: int | None = None
        self._rewards = ResolutionWatch(["reward"])

    def reset(self, seed: Tensor) -> BatchState:
        self._take_over()
        seeds = python_seeds(seed.numpy(), self.num_envs)
        observed = self._playable(self._group.reset(seeds), clock=0)
        # Only now is it known whether there are masks.
        observed_specs = specs_of(observed)
        self._specs = (_result_specs(self, observed_specs), observed_specs)
        return BatchState(
            observed=tf.nest.map_structure(tf.constant, observed),
            first=tf.ones([self.num_envs], tf.bool),
            clock=tf.zeros([], tf.int64),
            state=(),
        )

    def step(self, current: BatchState, action: Sequence[Tensor], seed: Tensor) -> tuple[StepResult, BatchState]:
        clock = current.clock + 1
        return self._arrive(self._packed_step(action, clock), clock)

    def play(
        self, current: BatchState, state: Any, choose: Choose, length: int, seed: Deferred[Tensor]
    ) -> Deferred[Unroll]:
        """Each operation outside XLA costs the loop microseconds, so it carries and records only the packed results."""
        if length == 1:  # Setting up the loop would cost more than the step.
            return self._play_one_step(current, state, choose)

        def choose_after(previous: Tensor, state: Any, time: Tensor) -> tuple[Decision, Sequence[Tensor]]:
            _, arrived = self._arrive(previous, current.clock)
            return choose(arrived, state, time)

        def advance(time: Tensor, carried: tuple[Tensor, Tensor, Any]) -> tuple[Any, Any]:
            previous, clock, state = carried
            clock += 1
            decision, action = compiled(lambda: choose_after(previous, state, time))
            packed = self._packed_step(action, clock)
            return (decision, packed), (packed, clock, decision.state)

        start = self._step_that_led_to(current)
        row_specs = (_decision_specs(self, state), start)
        (decisions, steps), _ = _record(advance, (start, current.clock, state), row_specs, length)
        return lambda: self._unroll(current, decisions, steps, length)

    def snapshot(self) -> Snapshot | None:
        if self.disturbed:
            return None
        snapshot = {}
        for index, state in enumerate(self._group.snapshot()):
            if state is None:
                return None
            for name, array in state.items():
                snapshot[f"{index}/{name}"] = array
        return snapshot

    def resume(self, snapshot: Snapshot) -> bool:
        states: dict[int, Snapshot] = {}
        for key, array in snapshot.items():
            index, name = key.split("/")
            states.setdefault(int(index), {})[name] = array
        if len(states) != self.num_envs:
            return False
        self._take_over()
        return all(self._group.resume([states[index] for index in range(self.num_envs)]))

    def close(self) -> None:
        sharing.release(self)
        self._group.close()
        if self.judge:
            self.judge.close()

    def _take_over(self) -> None:
        """Tells any other batch that trains on the same objects that its episodes are lost."""
        for batch in sharing.holders(self.objects):
            batch.disturbed = True
        self.disturbed = False

    def _play_one_step(self, current: BatchState, state: Any, choose: Choose) -> Deferred[Unroll]:
        decision, action = compiled(choose, current, state, 0)
        packed = self._packed_step(action, current.clock + 1)

        def unroll() -> Unroll:
            decisions = tf.nest.map_structure(lambda each: each[None], decision)
            return self._unroll(current, decisions, packed[None], length=1)

        return unroll

    def _step_that_led_to(self, current: BatchState) -> Tensor:
        """A made-up packed step, from which `_arrive` gives `current` back, so that the loop needs no first case."""
        nowhere = tf.zeros([self.num_envs], tf.bool)
        reward = tf.zeros([self.num_envs])
        result = StepResult(current.observed, reward, terminated=current.first, truncated=nowhere, valid=~nowhere)
        if self.info_keys:
            result = result._replace(info=tf.zeros([self.num_envs, len(self.info_keys)]))
        return pack((result, current.observed))

    def _unroll(self, start: BatchState, decisions: Decision, packed_steps: Tensor, length: int) -> Unroll:
        results, following = unpack(packed_steps, self._specs)

        def acted_on(first: Tensor, later: Tensor) -> Tensor:
            return tf.concat([[first], later[:-1]], axis=0)

        seen = tf.nest.map_structure(acted_on, start.observed, following)
        _, end = self._arrive(packed_steps[-1], start.clock + length)
        return Unroll(seen, decisions, results, end)

    def _packed_step(self, action: Sequence[Tensor], clock: Tensor) -> Tensor:
        return self.bridge.call_packed(self._step, [clock, *action], self._specs)

    def _arrive(self, packed: Tensor, clock: Tensor) -> tuple[StepResult, BatchState]:
        result, observed = unpack(packed, self._specs)
        # After a step that was spent on a reset, an episode starts too.
        first = result.terminated | result.truncated | ~result.valid
        return result, BatchState(observed, first, clock, state=())

    def _step(self, clock: int, *action: np.ndarray) -> tuple[np.ndarray, ...]:
        """The step's result and the next observation, flattened."""
        actions = native_actions(self.actions.space, self.actions.join(action))
        result, observed = self._group.step(actions)
        self._rewards.add([result.reward])
        reward = result.reward.astype(np.float32)
        require_finite(Flaw.REWARD, reward, clock)
        if result.observed is observed:  # No environment was reset, so one check serves both.
            successor = observed = self._playable(observed, clock)
        else:
            successor = self._checked(result.observed, clock)
            observed = self._playable(observed, clock)
        outcome = [reward, result.terminated, result.truncated, result.valid]
        if self.info_keys:
            outcome.append(result.info)
        return *successor.observation, successor.action_mask, *outcome, *observed.observation, observed.action_mask

    def _checked(self, observed: MaskedObservation, clock: int) -> MaskedObservation:
        for leaf, values in zip(self.observations.leaves, observed.observation, strict=True):
            require_finite(Flaw.OBSERVATION, values, clock, leaf.name)
        if self._mask_width is None:
            self._mask_width = observed.action_mask.shape[1]
        mask = widen(observed.action_mask, self._mask_width)
        if mask.shape[1] and not self._mask_width:
            raise ValueError("step() gave an action mask, but reset() gave none. Put one in the info of both.")
        if mask.shape[1]:
            check_mask_width(mask.shape[1:], self.actions.mask_sizes)
        return MaskedObservation(observed.observation, mask)

    def _playable(self, observed: MaskedObservation, clock: int) -> MaskedObservation:
        observed = self._checked(observed, clock)
        if self._mask_width:
            stuck = without_legal_action(self._picks.mask(*observed), self.actions.mask_sizes)
            if stuck.any():
                raise Flaw.MASK.error(int(stuck.argmax()), clock)
        return observed


def _flags(mask: Tensor) -> Tensor:
    """A mask as bool. A row with other numbers than 0 and 1, as one to add to logits has, allows nothing: an error."""
    if mask.dtype == tf.bool:
        return mask
    allowed = tf.equal(mask, 1)
    is_flag = allowed | tf.equal(mask, 0)
    return allowed & tf.reduce_all(is_flag, axis=-1, keepdims=True)


def _record(advance: Callable[..., Any], start: Any, specs: Any, length: int) -> tuple[Any, Any]:
    """Repeats `row, state = advance(time, state)`, and returns the stacked rows and the last state."""

    def new_array(spec: tf.TensorSpec) -> tf.TensorArray:
        return tf.TensorArray(spec.dtype, length, element_shape=spec.shape)

    def repeat(time: Tensor, arrays: Any, state: Any) -> tuple[Tensor, Any, Any]:
        row, state = advance(time, state)
        # Without `identity`, an eager loop that an error ends logs that its last write was never used.
        arrays = tf.nest.map_structure(lambda array, value: array.write(time, value).identity(), arrays, row)
        return time + 1, arrays, state

    empty = tf.nest.map_structure(new_array, specs)
    _, arrays, last = tf.while_loop(lambda time, *_: time < length, repeat, (0, empty, start), parallel_iterations=1)
    rows = tf.nest.map_structure(lambda array: array.stack(), arrays)
    return rows, last


def _result_specs(envs: EnvBatch, observed: MaskedObservation) -> StepResult:
    reward = tf.TensorSpec([envs.num_envs])
    flag = tf.TensorSpec([envs.num_envs], tf.bool)
    specs = StepResult(observed, reward, terminated=flag, truncated=flag, valid=flag)
    if not envs.info_keys:
        return specs
    return specs._replace(info=tf.TensorSpec([envs.num_envs, len(envs.info_keys)]))


def _decision_specs(envs: EnvBatch, state: Any) -> Decision:
    row = envs.actions.choice_spec
    return Decision(tf.TensorSpec([envs.num_envs, *row.shape], row.dtype), specs_of(state))
