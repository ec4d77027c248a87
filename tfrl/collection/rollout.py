"""Playing a batch of environments for some steps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.engine.reports import Fault, Mean, Report
from tfrl.engine.state import Source, StoredNest
from tfrl.envs import sharing
from tfrl.envs.batches import BatchState, Decision, EnvBatch, Unroll
from tfrl.envs.groups import Snapshot
from tfrl.errors import Flaw, closed_on_error
from tfrl.graph.functions import Deferred, compiled
from tfrl.spaces.actions import Actions
from tfrl.spaces.checks import non_finite
from tfrl.task_record import TaskRecord

MAX_ROLLOUT_NUMBERS = 2**30
_STATE = "recurrent_state"


class Transition(NamedTuple):
    """Steps of environments. Observations are tuples of leaves; masks have no columns if the task has none.

    A recurrent agent's state is one more leaf: in `observation` the state that met it, which is zeros where an episode
    starts, and in `next_observation` the state that came of it, also where an episode ends.
    """

    observation: tuple[Tensor, ...]
    action_mask: Tensor
    action: Tensor  # the choice, before it is clipped or decoded
    reward: Tensor
    next_observation: tuple[Tensor, ...]  # the real successor, also where an episode ends
    next_action_mask: Tensor
    terminated: Tensor
    truncated: Tensor
    valid: Tensor  # False where there is nothing to learn from: a step spent on a reset, or a rollout with a fault.

    def rows(self) -> "Transition":
        """These steps of [time, batch, ...] as [time * batch, ...]."""
        count = self.reward.shape.num_elements()
        return tf.nest.map_structure(lambda each: tf.reshape(each, [count, *each.shape[2:]]), self)


#: Gives a choice for each environment, from the observation, the mask, where an episode starts, and this step's noise.
Act = Callable[[tuple[Tensor, ...], Tensor, Tensor, Any], Tensor]


class _Running(NamedTuple):
    """The episodes under way."""

    current: BatchState
    returns: Tensor
    lengths: Tensor


class Rollout(Source):
    """A batch of environments that takes `length` steps in each call. Episodes go on from one call to the next."""

    def __init__(self, envs: EnvBatch, length: int, seed: Tensor) -> None:
        self.envs = envs
        self.length = length
        self.name = envs.name
        self.compiled = envs.compiled
        self.bridge = envs.bridge
        with closed_on_error(envs):
            self.record = TaskRecord(envs.copies)
            _check_size(envs, length)
            start = self._start(seed)
        self.masked = start.current.observed.action_mask.shape[1] > 0
        self._running = StoredNest(start)
        self.variables = dict(self._running.variables)
        if not envs.compiled:
            sharing.hold(envs)

    @property
    def disturbed(self) -> bool:
        return self.envs.disturbed

    def carry_state(self, size: int) -> None:
        """Makes room for a recurrent agent's state."""
        if _STATE not in self.variables:
            self.variables = {
                **self.variables,
                _STATE: tf.Variable(tf.zeros([self.envs.num_envs, size]), trainable=False),
            }

    def collect(
        self,
        act: Act,
        noise: Any,
        seed: Deferred[Tensor],
        *,
        actions: Actions | None = None,
        next_state: Callable[[tuple[Tensor, ...]], Tensor] | None = None,
    ) -> Deferred[tuple[Transition, Report]]:
        """Plays the next steps. The result, which must be called once, gives their transitions, [time, batch, ...].

        Args:
            noise: A nest of [time, ...] tensors, because one large draw is much quicker than one in each step. It may
                be deferred.
            actions: What the choices stand for, by default in the task's own units.
            next_state: A recurrent agent's state after an observation.
        """
        running = self._running.read()
        state = self.variables[_STATE].read_value() if next_state else ()
        decode = (actions or self.envs.actions).decode_parts
        if callable(noise) and self.length > 1:
            noise = compiled(noise)

        def choose(current: BatchState, state: Any, time: Tensor) -> tuple[Decision, list[Tensor]]:
            observation, mask = current.observed
            if next_state:
                observation = (*observation, _restarted(state, current.first))
                state = next_state(observation)
            drawn = noise() if callable(noise) else noise
            # Not each[time]: a slice's start must be a constant, so XLA would compile this anew for each step.
            choice = act(
                observation, mask, current.first, tf.nest.map_structure(lambda each: tf.gather(each, time), drawn)
            )
            _check_choice(choice, self.envs)
            return Decision(choice, state), decode(choice)

        play = self.envs.play(running.current, state, choose, self.length, seed)

        def result() -> tuple[Transition, Report]:
            unroll = play()
            steps, report = self._conclude(running, unroll)
            return (self._with_states(steps, state, running.current.first, unroll) if next_state else steps), report

        return result

    def restart(self, seed: Tensor) -> None:
        self._running.write(self._start(seed))

    def snapshot(self) -> Snapshot | None:
        return self.envs.snapshot()

    def resume(self, snapshot: Snapshot) -> bool:
        return self.envs.resume(snapshot)

    def close(self) -> None:
        self.envs.close()

    def _start(self, seed: Tensor) -> _Running:
        zeros = tf.zeros([self.envs.num_envs], tf.float64)
        return _Running(self.envs.reset(seed), zeros, zeros)

    def _conclude(self, before: _Running, play: Unroll) -> tuple[Transition, Report]:
        result = play.result
        steps = Transition._make([*play.observed, play.decision.choice, result.reward, *result.observed, *result[2:-1]])
        # A Python environment's values were checked as they came.
        fault = self._first_fault(steps, before.current.clock) if self.compiled else Fault.when(False, 0)
        ended = tf.cast(steps.terminated | steps.truncated, tf.int32)
        times = tf.range(1, ended.shape[0] + 1)[:, None]
        last_end = tf.reduce_max(times * ended, axis=0)

        def account(carried: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            """The total over the episodes that ended, and each environment's sum over the one under way."""
            values = tf.cast(values, tf.float64)
            closed = tf.reduce_sum(values * tf.cast(times <= last_end, tf.float64), axis=0)
            closed += carried * tf.cast(last_end > 0, tf.float64)
            return tf.reduce_sum(closed), carried + tf.reduce_sum(values, axis=0) - closed

        total_return, returns = account(before.returns, steps.reward)
        total_length, lengths = account(before.lengths, steps.valid)
        self._running.write(_Running(play.end, returns, lengths))
        totals = {"episodes": tf.reduce_sum(ended), "total_return": total_return, "total_length": total_length}
        report = Report.of(ended.shape.num_elements(), **totals, fault=fault)
        report = report._replace(metrics=self._measures(result.info))
        return steps._replace(valid=steps.valid & (fault.code == 0)), report

    def _with_states(self, steps: Transition, start: Tensor, first: Tensor, play: Unroll) -> Transition:
        after = play.decision.state
        self.variables[_STATE].assign(after[-1])
        result = play.result
        first = tf.concat([first[None], (result.terminated | result.truncated | ~result.valid)[:-1]], axis=0)
        before = _restarted(tf.concat([start[None], after[:-1]], axis=0), first)
        return steps._replace(
            observation=(*steps.observation, before), next_observation=(*steps.next_observation, after)
        )

    def _measures(self, info: Tensor) -> dict[str, Mean]:
        measures = {}
        for column, key in enumerate(self.envs.info_keys):
            values = tf.cast(info[..., column], tf.float64)
            given = ~tf.math.is_nan(values)
            total = tf.reduce_sum(tf.where(given, values, 0))
            measures[f"info/{key}"] = Mean(total, tf.reduce_sum(tf.cast(given, tf.float64)))
        return measures

    def _first_fault(self, steps: Transition, clock: Tensor) -> Fault:
        """The earliest flaw: later ones are mostly its consequences."""
        flaws = [
            (Flaw.OBSERVATION, 0, non_finite(steps.observation, batch_axes=2)),
            (Flaw.MASK, 0, self._stuck(steps)),
            (Flaw.OBSERVATION, 1, non_finite(steps.next_observation, batch_axes=2)),
            (Flaw.REWARD, 1, ~tf.math.is_finite(steps.reward)),
        ]
        codes, delays, found = zip(*flaws, strict=True)
        flat = tf.reshape(tf.stack(found, axis=1), [-1])
        count = self.envs.num_envs
        first = tf.reduce_min(tf.where(flat, tf.range(flat.shape[0], dtype=tf.int64), flat.shape[0]))
        kind = first // count % len(flaws)
        time = first // count // len(flaws)
        code, delay = (tf.gather(tf.constant(list(map(int, each)), tf.int64), kind) for each in (codes, delays))
        return Fault.when(first < flat.shape[0], code, first % count, clock + time + delay)

    def _stuck(self, steps: Transition) -> Tensor:
        branches = self.envs.actions.branches
        if not (self.masked and branches):
            return tf.zeros_like(steps.valid)
        legal = branches.legal(tf.reshape(steps.action_mask, [-1, steps.action_mask.shape[-1]]))
        return tf.reshape(~tf.reduce_all(tf.reduce_any(legal, axis=-1), axis=-1), steps.valid.shape)


def _restarted(state: Tensor, first: Tensor) -> Tensor:
    return tf.where(first[..., None], 0.0, state)


def _check_choice(choice: Tensor, envs: EnvBatch) -> None:
    actions = envs.actions
    dtype = actions.choice_spec.dtype
    shape = [envs.num_envs, *actions.choice_spec.shape]
    if not tf.TensorSpec(shape, dtype).is_compatible_with(choice):
        raise ValueError(
            f"For {actions.space}, act must return {dtype.name} {shape}, not {choice.dtype.name} {choice.shape}."
            + ("" if actions.discrete else " To choose among bins of a Box, define the property bins.")
        )


def _check_size(envs: EnvBatch, length: int) -> None:
    numbers = length * envs.num_envs * (sum(leaf.size for leaf in envs.observations.leaves) + envs.actions.size + 64)
    if numbers > MAX_ROLLOUT_NUMBERS:
        raise ValueError(
            f"A rollout of {length:,} steps in {envs.num_envs:,} environments holds about {numbers:,} numbers; the "
            f"limit is {MAX_ROLLOUT_NUMBERS:,}. Lower num_envs or the rollout length."
        )
