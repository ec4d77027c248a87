"""Playing a batch of environments for some steps."""

import json
import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw, closed_on_error
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.reports import Fault, Mean, Metrics, Report, Total
from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.checks import non_finite, outside_space
from tfrl.core.spaces.picks import Picks
from tfrl.core.state import StoredNest
from tfrl.envs.adapters import sharing
from tfrl.envs.adapters.groups import Snapshot
from tfrl.envs.batches import BatchState, Decision, EnvBatch, Unroll
from tfrl.envs.collection.costs import Costs, first_cost_fault
from tfrl.envs.collection.ledger import Sample, Sums, episode_metrics, sum_where
from tfrl.envs.collection.trials import Trials
from tfrl.envs.source import Source
from tfrl.envs.task_record import TaskRecord

MAX_ROLLOUT_NUMBERS = 2**30
#: An allowance for what a step holds besides its observation and its action.
_OTHER_NUMBERS = 64
_STATE = "recurrent_state"
_OWN = "rollout/"  # In a snapshot, before the names of all that is not the environments' own.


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
    valid: Tensor  # False where there is nothing to learn from: a reset, a greedy trial, or a rollout with a fault.
    first: Tensor  # True where `observation` starts an episode.
    costs: Any = ()  # `Costs`, if the config has `cost_limits`.

    def rows(self) -> "Transition":
        """These steps of [time, batch, ...] as [time * batch, ...]."""
        count = self.reward.shape.num_elements()
        return tf.nest.map_structure(lambda each: tf.reshape(each, [count, *each.shape[2:]]), self)


#: Gives a choice for each environment, from the observation, the mask, where an episode starts, and this step's noise.
Act = Callable[[tuple[Tensor, ...], Tensor, Tensor, Any], Tensor]


class Greedy(NamedTuple):
    """How a rollout holds greedy trials.

    Attributes:
        act: Gives the most likely choices, from the observation and the mask.
        share: Of all steps, how many are greedy in the long run.
        step_limit: The most steps of a new trial. At 0, none begins.
    """

    act: Callable[[tuple[Tensor, ...], Tensor], Tensor]
    share: float
    step_limit: Tensor


class _Carried(NamedTuple):
    """What the choices carry from one step to the next. Each is () if it does not apply."""

    recurrent: Any = ()  # a tensor, [batch, size]
    trials: Any = ()  # `Trials`


class _Accounts(NamedTuple):
    """What is kept of the episodes besides `_Running`. Its shapes depend on the info keys, which a run may change."""

    info: Tensor
    info_counts: Tensor
    sample: Sample


class _Running(NamedTuple):
    """The episodes under way."""

    current: BatchState
    returns: Tensor
    lengths: Tensor


class Rollout(Source):
    """A batch of environments that takes `length` steps in each call. Episodes go on from one call to the next.

    `cost_keys` are those of the batch's info keys that are costs.
    """

    def __init__(self, envs: EnvBatch, length: int, seed: Tensor, cost_keys: Sequence[str] = ()) -> None:
        self._cost_keys = cost_keys
        self._cost_columns = [envs.info_keys.index(key) for key in cost_keys]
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
        self._picks = Picks(envs.observations, envs.actions.space)
        self._running = StoredNest(start)
        self.variables = dict(self._running.variables)
        self._trials = StoredNest(Trials.none(envs.num_envs))
        self._accounts = StoredNest(self._new_accounts(0.0))
        if not envs.compiled:
            sharing.hold(envs)

    @property
    def disturbed(self) -> bool:
        return self.envs.disturbed

    def carry_state(self, size: int) -> None:
        """Makes room for a recurrent agent's state."""
        if _STATE not in self.variables:
            state = tf.Variable(tf.zeros([self.envs.num_envs, size]), trainable=False)
            self.variables = {**self.variables, _STATE: state}

    def collect(
        self,
        act: Act,
        noise: Any,
        seed: Deferred[Tensor],
        *,
        actions: Actions | None = None,
        next_state: Callable[[tuple[Tensor, ...]], Tensor] | None = None,
        greedy: Greedy | None = None,
    ) -> Deferred[tuple[Transition, Report]]:
        """Plays the next steps. The result, which must be called once, gives their transitions, [time, batch, ...].

        Args:
            noise: A nest of [time, ...] tensors, because one large draw is much quicker than one in each step. It may
                be deferred.
            actions: What the choices stand for, by default in the task's own units.
            next_state: A recurrent agent's state after an observation.
            greedy: With it, some episodes are greedy trials. Their steps are not `valid`, and they have metrics of
                their own.
        """
        running = self._running.read()
        start = _Carried()
        if next_state:
            start = start._replace(recurrent=self.variables[_STATE].read_value())
        if greedy:
            start = start._replace(trials=self._trials.read())
        clock = running.current.clock
        decode = (actions or self.envs.actions).decode_parts
        # A single step draws its noise inside the program that acts, which saves a call.
        if callable(noise) and self.length > 1:
            noise = compiled(noise)

        def choose(current: BatchState, carried: _Carried, time: Tensor) -> tuple[Decision, list[Tensor]]:
            state, trials = carried
            observation = current.observed.observation
            mask = self._picks.mask(*current.observed)
            if next_state:
                observation = (*observation, _restarted(state, current.first))
                state = next_state(observation)
            drawn = noise() if callable(noise) else noise
            # Not each[time]: a slice's start must be a constant, so XLA would compile this anew for each step.
            step_noise = tf.nest.map_structure(lambda each: tf.gather(each, time), drawn)
            choice = act(observation, mask, current.first, step_noise)
            _check_choice(choice, self.envs)
            if greedy:
                now = clock + tf.cast(time, tf.int64)
                trials = trials.advance(current.first, now, greedy.share, greedy.step_limit)
                most_likely = greedy.act(observation, mask)
                choice = tf.where(trials.greedy[:, None], most_likely, choice)
            return Decision(choice, _Carried(state, trials)), decode(choice)

        play = self.envs.play(running.current, start, choose, self.length, seed)

        def result() -> tuple[Transition, Report]:
            unroll = play()
            steps, report = self._conclude(running, unroll)
            if next_state:
                steps = self._with_states(steps, start.recurrent, unroll)
            return steps, report

        return result

    def restart(self, seed: Tensor) -> None:
        self._running.write(self._start(seed))
        # The trials keep their credit, or each restart would begin with one.
        self._accounts.write(self._new_accounts(0.0))

    def snapshot(self) -> Snapshot | None:
        snapshot = self.envs.snapshot()
        if snapshot is None:
            return None
        return snapshot | {name: variable.numpy() for name, variable in self._snapshot_variables().items()}

    def resume(self, snapshot: Snapshot) -> bool:
        # These stay if the snapshot lacks them. Then the totals of the episodes under way are unknown.
        self._trials.write(Trials.none(self.envs.num_envs))
        self._accounts.write(self._new_accounts(math.nan))
        for name, variable in self._snapshot_variables().items():
            if name in snapshot:
                variable.assign(snapshot[name])
        of_envs = {name: array for name, array in snapshot.items() if not name.startswith(_OWN)}
        return self.envs.resume(of_envs)

    def close(self) -> None:
        self.envs.close()

    def _start(self, seed: Tensor) -> _Running:
        zeros = tf.zeros([self.envs.num_envs], tf.float64)
        return _Running(self.envs.reset(seed), zeros, zeros)

    def _new_accounts(self, info_total: float) -> _Accounts:
        keys = self.envs.info_keys
        counts = tf.zeros([self.envs.num_envs, len(keys)], tf.float64)
        return _Accounts(counts + info_total, counts, Sample.empty(self.envs.num_envs, keys))

    def _snapshot_variables(self) -> dict[str, tf.Variable]:
        """Accounts that were kept for other info keys have other names."""
        keys = zlib.crc32(json.dumps(list(self.envs.info_keys)).encode())
        nests = {"trials": self._trials, f"accounts-{keys}": self._accounts}
        return {
            f"{_OWN}{name}/{place}": variable
            for name, nest in nests.items()
            for place, variable in nest.variables.items()
        }

    def _conclude(self, before: _Running, play: Unroll) -> tuple[Transition, Report]:
        result = play.result
        next_is_first = result.terminated | result.truncated | ~result.valid
        steps = Transition(
            observation=play.observed.observation,
            action_mask=self._picks.mask(*play.observed),
            action=play.decision.choice,
            reward=result.reward,
            next_observation=result.observed.observation,
            next_action_mask=self._picks.next_mask(*result.observed),
            terminated=result.terminated,
            truncated=result.truncated,
            valid=result.valid,
            first=_delayed(next_is_first, before.current.first),
        )
        if self.compiled:
            fault = self._first_fault(steps, before.current.clock)
        else:
            # A Python environment's values were checked as they came.
            fault = Fault.none()
        if self._cost_keys:
            cost_fault = first_cost_fault(result.info, result.valid, self._cost_columns, before.current.clock)
            fault = fault.otherwise(cost_fault)
        valid = steps.valid & (fault.code == 0)
        trials = play.decision.state.trials
        if trials:
            last = tf.nest.map_structure(lambda each: each[-1], trials)
            self._trials.write(last)
            valid &= ~trials.greedy
        judge = self.envs.judge
        if judge and judge.layout.info_keys:
            columns = [self.envs.info_keys.index(key) for key in judge.layout.info_keys]
            info = tf.gather(result.info, columns, axis=2)
            steps = steps._replace(next_observation=(*steps.next_observation, info))
        report, costs = self._account(before, play)
        return steps._replace(valid=valid, costs=costs), report._replace(fault=fault)

    def _account(self, before: _Running, play: Unroll) -> tuple[Report, Costs | tuple[()]]:
        """Carries the sums of the episodes through a rollout. Reports those that ended, and gives the steps' costs."""
        result = play.result
        trials = play.decision.state.trials
        keys = self.envs.info_keys
        ended = result.terminated | result.truncated
        ordinary = ~trials.began if trials else tf.ones_like(ended)
        info = result.info if keys else tf.zeros([*ended.shape, 0])

        accounts = self._accounts.read()
        # An episode that has taken no step has nothing uncounted.
        begun = before.lengths > 0
        info_totals = tf.where(begun[:, None], accounts.info, tf.zeros_like(accounts.info))
        carried = Sums(before.returns, before.lengths, info_totals, accounts.info_counts)
        sums = carried.after_each_step(result.reward, result.valid, info, ended)
        after = sums.under_way(ended)
        measures = sums.measures(info)
        sample, sampled = accounts.sample.extended(measures, ended, ordinary, begun, after.lengths > 0)
        self._running.write(_Running(play.end, after.returns, after.lengths))
        self._accounts.write(_Accounts(after.info, after.info_counts, sample))

        finished = sum_where(ended & ordinary, measures)
        metrics: Metrics = episode_metrics(keys, finished, sampled)
        if trials:
            metrics |= _trial_metrics(sums.returns, ended & ordinary, trials.concluded(ended))
        costs: Costs | tuple[()] = ()
        if self._cost_keys:
            costs = Costs.of(info, sums, ended & ordinary, self._cost_columns)
            concluded = trials.concluded(ended) if trials else tf.zeros_like(ended)
            metrics |= costs.metrics(self._cost_keys, concluded)
        report = Report.of(
            ended.shape.num_elements(),
            episodes=finished.count[0],
            total_return=finished.total[0],
            total_length=finished.total[1],
        )
        return report._replace(metrics=metrics), costs

    def _with_states(self, steps: Transition, start: Tensor, play: Unroll) -> Transition:
        """Adds the recurrent state before and after each step to its observations, and keeps the last."""
        after = play.decision.state.recurrent
        self.variables[_STATE].assign(after[-1])
        before = _restarted(_delayed(after, start), steps.first)
        observation = (*steps.observation, before)
        next_observation = (*steps.next_observation, after)
        return steps._replace(observation=observation, next_observation=next_observation)

    def _first_fault(self, steps: Transition, clock: Tensor) -> Fault:
        """The earliest flaw: later ones are mostly its consequences."""
        observations = self.envs.observations
        # Each kind of flaw, how many steps after the step's start it shows, and where it is found, [time, batch].
        flaws = [
            (Flaw.OBSERVATION, 0, non_finite(steps.observation, batch_axes=2)),
            (Flaw.OUTSIDE, 0, outside_space(observations, steps.observation, batch_axes=2)),
            (Flaw.MASK, 0, self._stuck(steps)),
            (Flaw.OBSERVATION, 1, non_finite(steps.next_observation, batch_axes=2)),
            (Flaw.OUTSIDE, 1, outside_space(observations, steps.next_observation, batch_axes=2)),
            (Flaw.REWARD, 1, ~tf.math.is_finite(steps.reward)),
        ]
        codes, delays, found = zip(*flaws, strict=True)
        # Flattened from [time, kind, batch], which is the order in which they arise.
        flat = tf.reshape(tf.stack(found, axis=1), [-1])
        size = flat.shape[0]
        places = tf.range(size, dtype=tf.int64)
        first = tf.reduce_min(tf.where(flat, places, size))
        environment = first % self.envs.num_envs
        time_and_kind = first // self.envs.num_envs
        time = time_and_kind // len(flaws)
        kind = time_and_kind % len(flaws)
        code = tf.gather(tf.constant(list(map(int, codes)), tf.int64), kind)
        delay = tf.gather(tf.constant(delays, tf.int64), kind)
        return Fault.when(first < size, code, {"environment": environment, "step": clock + time + delay})

    def _stuck(self, steps: Transition) -> Tensor:
        """[time, batch]: where a mask leaves some branch of the action without a choice."""
        branches = self.envs.actions.branches
        if not (self.masked and branches):
            return tf.zeros_like(steps.valid)
        width = steps.action_mask.shape[-1]
        legal = branches.legal(tf.reshape(steps.action_mask, [-1, width]))
        has_choice = tf.reduce_any(legal, axis=-1)
        playable = tf.reduce_all(has_choice, axis=-1)
        return tf.reshape(~playable, steps.valid.shape)


def _trial_metrics(returns: Tensor, drawn: Tensor, concluded: Tensor) -> Metrics:
    """What it takes to compare the trials that concluded with the drawn episodes that ended. All are [time, batch]."""
    powers = tf.stack([returns, tf.square(returns)], axis=-1)
    drawn_sums = sum_where(drawn, powers)
    greedy_sums = sum_where(concluded, powers)
    return {
        "greedy_return": Mean(greedy_sums.total[0], greedy_sums.count[0]),
        "trials/greedy_square": Mean(greedy_sums.total[1], greedy_sums.count[1]),
        "trials/greedy_count": Total(greedy_sums.count[0]),
        "trials/drawn_square": Mean(drawn_sums.total[1], drawn_sums.count[1]),
        "trials/drawn_count": Total(drawn_sums.count[0]),
    }


def _restarted(state: Tensor, first: Tensor) -> Tensor:
    """A recurrent state, with zeros where an episode starts."""
    return tf.where(first[..., None], 0.0, state)


def _delayed(values: Tensor, start: Tensor) -> Tensor:
    """Values of [time, ...] one step later, with `start` in the first place."""
    return tf.concat([start[None], values[:-1]], axis=0)


def _check_choice(choice: Tensor, envs: EnvBatch) -> None:
    actions = envs.actions
    dtype = actions.choice_spec.dtype
    shape = [envs.num_envs, *actions.choice_spec.shape]
    if not tf.TensorSpec(shape, dtype).is_compatible_with(choice):
        message = f"For {actions.space}, act must return {dtype.name} {shape}, not {choice.dtype.name} {choice.shape}."
        if not actions.discrete:
            message += " To choose among bins of a Box, define the property bins."
        raise ValueError(message)


def _check_size(envs: EnvBatch, length: int) -> None:
    observation_size = sum(leaf.size + leaf.units for leaf in envs.observations.leaves)
    step_size = observation_size + envs.actions.size + _OTHER_NUMBERS
    numbers = length * envs.num_envs * step_size
    if numbers > MAX_ROLLOUT_NUMBERS:
        raise ValueError(
            f"A rollout of {length:,} steps in {envs.num_envs:,} environments holds about {numbers:,} numbers; the "
            f"limit is {MAX_ROLLOUT_NUMBERS:,}. Lower num_envs, the rollout length or the limit of a set."
        )
