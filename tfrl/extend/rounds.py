"""The round: collect on every replica, update, and undo the update if anything failed."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed, Replicas
from tfrl.core.graph.functions import Deferred, compiled, graph_function
from tfrl.core.reports import Fault, Metrics, Report, ScalarVector, summable
from tfrl.core.state import Local, named_variables
from tfrl.math.seeds import fold, make_seed
from tfrl.math.tensors import all_finite, few_vectors

_COLLECT, _UPDATE, _RESTART = range(3)
_REPORT_SIZE = 9
_METRICS_SIZE = 1024


@dataclasses.dataclass(frozen=True)
class Round:
    """What an update knows besides its data. Counts are over all devices.

    Attributes:
        seed: A stateless seed for this update alone.
        steps: int64, the steps of the run, this round's included.
        new_steps: float64, this round's.
        episodes: float64, how many ended in this round.
        total_return: float64, the sum of their returns.
        local: What `build_local` made on each device.
        sound: False if the task gave a bad value. The round will then be undone.
    """

    seed: Tensor
    steps: Tensor
    new_steps: Tensor
    episodes: Tensor
    total_return: Tensor
    local: Distributed[Any]
    sound: Tensor

    def updates_due(self, per_step: float, *, after: Tensor | int = 0) -> Tensor:
        """The updates, int64, that fall in this round if each of one device's steps past `after` earns `per_step`."""

        def earned(steps: Tensor) -> Tensor:
            own_steps = tf.maximum(steps - tf.cast(after, tf.float64), 0) / self.local.replicas.count
            return tf.cast(own_steps * per_step + 1e-6, tf.int64)

        # Counted from the start of the run, so that fractions of an update carry over.
        steps = tf.cast(self.steps, tf.float64)
        return (earned(steps) - earned(steps - self.new_steps)) * tf.cast(self.sound, tf.int64)


Update = Callable[[Distributed[Any], Round], Metrics]


class Iteration(NamedTuple):
    """One or more rounds, as Python numbers."""

    report: Report
    metrics: dict[str, float]
    failed: bool  # If so, its last round was undone.
    non_finite: list[str]  # the metrics that made it fail


class Engine:
    """Runs an agent's rounds as one graph, and holds all its state.

    Args:
        collect: Gathers one replica's data, and changes no shared state. Its result is called under XLA.
        update: Learns from all replicas' data, and returns scalar metrics.
        rounds: How many rounds make an iteration, which is one call of the graph.

    Attributes:
        shared: The variables that all replicas share, by the names that checkpoints store them under.
        episodes_lost: Set while the episodes under way are unusable, so that new ones must begin before collecting.
        busy: Held while the state is in use. An iteration goes on by itself after a second Ctrl-C.
    """

    def __init__(
        self,
        replicas: Replicas,
        seed: int,
        state: Mapping[str, Any],
        local: Distributed[Local],
        collect: Callable[[Local, Deferred[Tensor]], Deferred[tuple[Any, Report]]],
        update: Update,
        rounds: int,
    ) -> None:
        self.replicas = replicas
        self.local = local
        self.collect = collect
        self.rounds = rounds
        self._update = update
        with replicas.scope():
            self._seed, self.steps, self._rounds_done = (
                tf.Variable(each, dtype=tf.int64, trainable=False) for each in (seed, 0, 0)
            )
        self.episodes_lost = False
        self.busy = threading.Lock()
        self._metrics = ScalarVector(_METRICS_SIZE)
        self._sources = [each.source for each in local.values if each.source]
        self.task_compiles = all(each.compiled for each in self._sources)
        self.share(state)

    def share(self, state: Mapping[str, Any]) -> None:
        """Makes `state` the agent's shared state."""
        counters = {"seed": self._seed, "steps": self.steps, "rounds": self._rounds_done}
        if taken := counters.keys() & state.keys():
            raise ValueError(f"Checkpoints use the name {taken.pop()!r} for a counter. Give that state another name.")
        self.shared = named_variables({**counters, **state})
        self.retrace(task_compiles=self.task_compiles)

    def retrace(self, *, task_compiles: bool) -> None:
        """Makes the next iteration trace and compile anew."""
        self.task_compiles = task_compiles
        self._studies: dict[Update, tuple[Callable[..., Tensor], ScalarVector]] = {}
        self.program = graph_function(self._iteration, xla=task_compiles and self.replicas.strategy is None)

    def iterate(self) -> Iteration:
        """Runs one iteration."""
        with self.busy, self._placed():
            restart = self.episodes_lost or any(each.disturbed for each in self._sources)
            self.episodes_lost = True
            if restart:
                self._restart()
            with self.replicas.running(), contextlib.ExitStack() as stack:
                for source in self._sources:
                    stack.enter_context(source.bridge.original_errors())
                iteration = _fetched(self.program(), self._metrics)
            self.episodes_lost = iteration.failed
        return iteration

    def study(self, update: Update, parts: Sequence[Any], *, recurs: bool = False) -> Iteration:
        """Runs a round of no steps, in which `update` gets these parts, one for each replica, as its data.

        If it `recurs`, its program is kept for the next parts of these shapes.
        """
        program, metrics = self._studies.get(update) or self._study_program(update)
        if recurs:
            self._studies[update] = (program, metrics)
        with self.busy, self._placed(), self.replicas.running():
            return _fetched(program(parts), metrics)

    def update(self, data: Distributed[Any], report: Report, seed: Tensor, update: Update | None = None) -> Metrics:
        """Counts a round, and learns from its data. `report` covers all replicas."""
        steps = self.steps.read_value() + tf.cast(tf.round(report.steps), tf.int64)
        self.steps.assign(steps)
        self._rounds_done.assign_add(1)
        own = self.replicas.distribute(each.state for each in self.local.values)
        sound = report.fault.code == 0
        round = Round(seed, steps, report.steps, report.episodes, report.total_return, own, sound)
        return (update or self._update)(data, round)

    def _study_program(self, update: Update) -> tuple[Callable[..., Tensor], ScalarVector]:
        metrics = ScalarVector(_METRICS_SIZE)

        def round(parts: Sequence[Any]) -> Tensor:
            collected = self.replicas.distribute((each, Report.of(0)) for each in parts)
            return self._guarded_update(collected, update, metrics)

        return graph_function(round, xla=self.replicas.strategy is None), metrics

    def _placed(self) -> contextlib.AbstractContextManager[Any]:
        """The device that the agent was made on. A user's `tf.device` scope holds only on its own thread."""
        return contextlib.nullcontext() if self.replicas.strategy else tf.device(self.steps.device)

    def _iteration(self) -> Tensor:
        """The sum of the rounds' vectors, up to the first that fails. One vector is the quickest thing to fetch."""
        if self.rounds == 1:
            return self._round()
        return tf.while_loop(
            lambda total: total[0] == 0,
            lambda total: (total + self._round(),),
            (tf.zeros([_REPORT_SIZE + _METRICS_SIZE], tf.float64),),
            maximum_iterations=self.rounds,
            parallel_iterations=1,
        )[0]

    def _round(self) -> Tensor:
        def collect(local: Local, replica: int) -> Deferred[tuple[Any, Report]]:
            return self.collect(local, lambda: fold(self._round_seed(_COLLECT), replica))

        replicas = self.replicas
        update = functools.partial(self._guarded_update, update=self._update, vector=self._metrics)
        if replicas.strategy is None:
            collected = collect(self.local.values[0], 0)
            return compiled(lambda: update(replicas.distribute([collected()])))
        arguments = (self.local, replicas.distribute(replicas.ids))
        return update(replicas.map(lambda *own: compiled(collect(*own)), *arguments, xla=self.task_compiles))

    def _guarded_update(
        self, collected: Distributed[tuple[Any, Report]], update: Update, vector: ScalarVector
    ) -> Tensor:
        """Updates, and puts the shared variables back after a fault or if anything comes out non-finite."""
        report = self.replicas.gather(lambda pair: pair[1], collected).combined()
        seed = self._round_seed(_UPDATE)
        before = {name: variable.read_value() for name, variable in self.shared.items()}
        metrics = self.update(self.replicas.distribute(data for data, _ in collected.values), report, seed, update)
        values = vector.pack(_fields(metrics) | _fields(report.metrics))
        floats = [each for each in self.shared.values() if each.dtype.is_floating]
        sound = _finite([values, *floats]) & (report.fault.code == 0)
        after = {name: variable.read_value() for name, variable in self.shared.items()}
        for name, value in tf.cond(sound, lambda: after, lambda: before).items():
            self.shared[name].assign(value)
        return tf.concat([[tf.cast(~sound, tf.float64), *report[:4], *report.fault], values], axis=0)

    def _round_seed(self, purpose: int) -> Tensor:
        return _stream(self._seed.read_value(), self._rounds_done.read_value(), purpose)

    def _restart(self) -> None:
        for number, local in zip(self.replicas.ids, self.local.values, strict=True):
            if local.source:
                local.source.restart(fold(self._round_seed(_RESTART), number))


def first_seed(seed: int, replica: int) -> Tensor:
    """The seed of a replica's first episodes."""
    return fold(_stream(seed, 0, _RESTART), replica)


def _stream(seed: Tensor | int, rounds_done: Tensor | int, purpose: int) -> Tensor:
    return fold(make_seed(seed), 3 * rounds_done + purpose)


def _fetched(result: Tensor, vector: ScalarVector) -> Iteration:
    failed, *numbers = result.numpy().tolist()
    report = Report._make([*numbers[:4], Fault(*numbers[4 : _REPORT_SIZE - 1]), {}])
    sums = vector.unpack(numbers[_REPORT_SIZE - 1 :])
    totals = {name: value for (name, field), value in sums.items() if field == "total"}
    metrics = {
        name: total / (sums[name, "count"] or math.nan) if (name, "count") in sums else round(total)
        for name, total in totals.items()
    }
    return Iteration(report, metrics, bool(failed), [name for name in totals if not math.isfinite(totals[name])])


def _fields(metrics: Metrics) -> dict[tuple[str, str], Tensor]:
    """The numbers that add up over rounds, by the metric's name and "total" or "count"."""
    named = summable(metrics).items()
    return {(name, field): value for name, each in named for field, value in each._asdict().items()}


def _finite(tensors: Iterable[Tensor]) -> Tensor:
    # A float64, such as the variance of huge observations, may be finite beyond float32. So that one is shrunk first.
    shrunk = [each * 1e-270 if each.dtype == tf.float64 else each for each in map(tf.convert_to_tensor, tensors)]
    return tf.reduce_all([all_finite(each) for each in few_vectors([tf.cast(each, tf.float32) for each in shrunk])])
