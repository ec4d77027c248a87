"""The round: collect on every replica, update, and undo the update if anything failed."""

import contextlib
import dataclasses
import enum
import functools
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed, Replicas
from tfrl.core.errors import NonFiniteError
from tfrl.core.graph.functions import Deferred, compiled, graph_function
from tfrl.core.reports import Fault, Iteration, Metrics, Report, ScalarVector, summable
from tfrl.core.state import Local, named_variables
from tfrl.math.seeds import fold, make_seed
from tfrl.math.tensors import all_finite, few_vectors

_FAULT_SIZE = 8
_METRICS_SIZE = 1024
_COUNTS = ("steps", "episodes", "total_return", "total_length")


class _Purpose(enum.IntEnum):
    """Each round has a stream of random numbers for each of these. Stored runs depend on the values."""

    COLLECT = 0
    UPDATE = 1
    RESTART = 2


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
            earning_steps = tf.maximum(steps - tf.cast(after, tf.float64), 0)
            own_steps = earning_steps / self.local.replicas.count
            # The margin keeps a product that should be whole from being rounded down.
            return tf.cast(own_steps * per_step + 1e-6, tf.int64)

        # Counted from the start of the run, so that fractions of an update carry over.
        steps = tf.cast(self.steps, tf.float64)
        due = earned(steps) - earned(steps - self.new_steps)
        return due * tf.cast(self.sound, tf.int64)


Update = Callable[[Distributed[Any], Round], Metrics]


class _Outcomes:
    """All that Python learns of a round, as one vector, which is the quickest thing to fetch and can be summed.

    It holds whether the round failed, then the report's counts, its fault, and the metrics.
    """

    SIZE = 1 + len(_COUNTS) + _FAULT_SIZE + _METRICS_SIZE

    def __init__(self) -> None:
        self._fault = ScalarVector[str](_FAULT_SIZE)
        self._metrics = ScalarVector[tuple[str, str]](_METRICS_SIZE)

    def pack_metrics(self, metrics: Metrics) -> Tensor:
        """The numbers that add up over rounds: each metric's total, and a mean's count."""
        fields = {}
        for name, metric in summable(metrics).items():
            for field, value in metric._asdict().items():
                fields[name, field] = value
        return self._metrics.pack(fields)

    def pack(self, failed: Tensor, report: Report, packed_metrics: Tensor) -> Tensor:
        counts = [getattr(report, name) for name in _COUNTS]
        fault = self._fault.pack({"code": report.fault.code, **report.fault.details})
        return tf.concat([[tf.cast(failed, tf.float64), *counts], fault, packed_metrics], axis=0)

    @staticmethod
    def failed(vector: Tensor | np.ndarray) -> Tensor:
        return vector[0] != 0

    def unpack(self, vector: np.ndarray) -> Iteration:
        numbers = vector.tolist()
        fault_start = 1 + len(_COUNTS)
        counts = dict(zip(_COUNTS, numbers[1:fault_start], strict=True))
        details = self._fault.unpack(numbers[fault_start:])
        code = details.pop("code")
        report = Report(**counts, fault=Fault(code, details), metrics={})

        sums = self._sums(numbers)
        metrics = {}
        for (name, field), total in sums.items():
            if field != "total":
                continue
            if (name, "count") in sums:
                metrics[name] = total / (sums[name, "count"] or math.nan)
            else:
                metrics[name] = round(total)
        return Iteration(report, metrics)

    def non_finite(self, vector: np.ndarray) -> list[str]:
        """The metrics that are NaN or infinite."""
        sums = self._sums(vector.tolist())
        return [name for (name, field), value in sums.items() if field == "total" and not math.isfinite(value)]

    def _sums(self, numbers: list[float]) -> dict[tuple[str, str], float]:
        return self._metrics.unpack(numbers[-_METRICS_SIZE:])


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
            self._seed = tf.Variable(seed, dtype=tf.int64, trainable=False)
            self.steps = tf.Variable(0, dtype=tf.int64, trainable=False)
            self._rounds_done = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.episodes_lost = False
        self.busy = threading.Lock()
        self._outcomes = _Outcomes()
        self._sources = [own.source for own in local.values if own.source]
        self.task_compiles = all(source.compiled for source in self._sources)
        counters = {"seed": self._seed, "steps": self.steps, "rounds": self._rounds_done}
        if taken := counters.keys() & state.keys():
            raise ValueError(f"Checkpoints use the name {taken.pop()!r} for a counter. Give that state another name.")
        self.shared = named_variables({**counters, **state})
        self.retrace(task_compiles=self.task_compiles)

    def retrace(self, *, task_compiles: bool) -> None:
        """Makes the next iteration trace and compile anew."""
        self.task_compiles = task_compiles
        self._offline_programs: dict[Update, tuple[Callable[..., Tensor], _Outcomes]] = {}
        self.program = graph_function(self._iteration, xla=task_compiles and self.replicas.strategy is None)

    def iterate(self) -> Iteration:
        """Runs one iteration. It raises if an update was not finite, and leaves a fault for the caller to explain."""
        with self.busy, self._placed():
            must_restart = self.episodes_lost or any(source.disturbed for source in self._sources)
            # Until the iteration has ended well: an error may leave the environments in the middle of a step.
            self.episodes_lost = True
            if must_restart:
                self._restart()
            with self.replicas.running(), contextlib.ExitStack() as stack:
                for source in self._sources:
                    stack.enter_context(source.bridge.original_errors())
                vector = self.program().numpy()
            self.episodes_lost = bool(_Outcomes.failed(vector))
        return self._checked(vector, self._outcomes)

    def run_offline(self, update: Update, parts: Sequence[Any], *, recurs: bool = False) -> Iteration:
        """Runs a round of no steps, in which `update` gets these parts, one for each replica, as its data.

        If it `recurs`, its program is kept for the next parts of these shapes.
        """
        program, outcomes = self._offline_programs.get(update) or self._offline_program(update)
        if recurs:
            self._offline_programs[update] = (program, outcomes)
        with self.busy, self._placed(), self.replicas.running():
            vector = program(parts).numpy()
        return self._checked(vector, outcomes)

    def update(self, data: Distributed[Any], report: Report, seed: Tensor, update: Update | None = None) -> Metrics:
        """Counts a round, and learns from its data. `report` covers all replicas."""
        steps = self.steps.read_value() + tf.cast(tf.round(report.steps), tf.int64)
        self.steps.assign(steps)
        self._rounds_done.assign_add(1)
        round = Round(
            seed=seed,
            steps=steps,
            new_steps=report.steps,
            episodes=report.episodes,
            total_return=report.total_return,
            local=self.replicas.distribute(own.state for own in self.local.values),
            sound=report.fault.code == 0,
        )
        return (update or self._update)(data, round)

    def _checked(self, vector: np.ndarray, outcomes: _Outcomes) -> Iteration:
        iteration = outcomes.unpack(vector)
        if outcomes.failed(vector) and not iteration.report.fault.code:
            culprits = " and ".join(outcomes.non_finite(vector)) or "weights"
            raise NonFiniteError(
                f"The update after step {int(self.steps.numpy()):,} gave NaN or infinite {culprits}, and was undone. "
                "Look for a loss or gradient that overflows: lower the learning rate, or scale down rewards."
            )
        return iteration

    def _offline_program(self, update: Update) -> tuple[Callable[..., Tensor], _Outcomes]:
        outcomes = _Outcomes()

        def round(parts: Sequence[Any]) -> Tensor:
            collected = self.replicas.distribute((part, Report.of(0)) for part in parts)
            return self._guarded_update(collected, update, outcomes)

        return graph_function(round, xla=self.replicas.strategy is None), outcomes

    def _placed(self) -> contextlib.AbstractContextManager[object]:
        """The device that the agent was made on. A user's `tf.device` scope holds only on its own thread."""
        if self.replicas.strategy:
            return contextlib.nullcontext()
        return tf.device(self.steps.device)

    def _iteration(self) -> Tensor:
        """The sum of the rounds' outcomes, up to the first that fails."""
        if self.rounds == 1:
            return self._round()
        (total,) = tf.while_loop(
            lambda total: ~_Outcomes.failed(total),
            lambda total: (total + self._round(),),
            (tf.zeros([_Outcomes.SIZE], tf.float64),),
            maximum_iterations=self.rounds,
            parallel_iterations=1,
        )
        return total

    def _round(self) -> Tensor:
        replicas = self.replicas
        update = functools.partial(self._guarded_update, update=self._update, outcomes=self._outcomes)

        def collect(local: Local, replica: int) -> Deferred[tuple[Any, Report]]:
            return self.collect(local, lambda: fold(self._round_seed(_Purpose.COLLECT), replica))

        if replicas.strategy is None:
            # The end of the collecting and the whole update are one XLA program.
            finish_collecting = collect(self.local.values[0], 0)
            return compiled(lambda: update(replicas.distribute([finish_collecting()])))

        def collect_whole(local: Local, replica: int) -> tuple[Any, Report]:
            return compiled(collect(local, replica))

        collected = replicas.map(collect_whole, self.local, replicas.distribute(replicas.ids), xla=self.task_compiles)
        return update(collected)

    def _guarded_update(
        self, collected: Distributed[tuple[Any, Report]], update: Update, outcomes: _Outcomes
    ) -> Tensor:
        """Updates, and puts the shared variables back after a fault or if anything comes out non-finite."""
        data = self.replicas.distribute(part for part, _ in collected.values)
        reports = self.replicas.distribute(report for _, report in collected.values)
        report = self.replicas.gather(lambda own: own, reports).combined()
        seed = self._round_seed(_Purpose.UPDATE)

        before = self._read_shared()
        metrics = self.update(data, report, seed, update)
        after = self._read_shared()

        packed_metrics = outcomes.pack_metrics(summable(metrics) | report.metrics)
        floats = [value for value in after.values() if value.dtype.is_floating]
        sound = _finite([packed_metrics, *floats]) & (report.fault.code == 0)
        kept = tf.cond(sound, lambda: after, lambda: before)
        for name, value in kept.items():
            self.shared[name].assign(value)
        return outcomes.pack(~sound, report, packed_metrics)

    def _read_shared(self) -> dict[str, Tensor]:
        return {name: variable.read_value() for name, variable in self.shared.items()}

    def _round_seed(self, purpose: _Purpose) -> Tensor:
        return _stream(self._seed.read_value(), self._rounds_done.read_value(), purpose)

    def _restart(self) -> None:
        for replica, local in zip(self.replicas.ids, self.local.values, strict=True):
            if local.source:
                local.source.restart(fold(self._round_seed(_Purpose.RESTART), replica))


def first_seed(seed: int, replica: int) -> Tensor:
    """The seed of a replica's first episodes."""
    return fold(_stream(seed, 0, _Purpose.RESTART), replica)


def _stream(seed: Tensor | int, rounds_done: Tensor | int, purpose: _Purpose) -> Tensor:
    return fold(make_seed(seed), len(_Purpose) * rounds_done + int(purpose))


def _finite(tensors: Iterable[Tensor]) -> Tensor:
    """Whether all entries are finite. They are joined into a few float32 vectors, since each check is a kernel."""
    singles = []
    for tensor in tensors:
        if tensor.dtype == tf.float64:
            # It may be finite beyond float32, as the variance of huge observations is.
            tensor = tensor * 1e-270
        singles.append(tf.cast(tensor, tf.float32))
    return tf.reduce_all([all_finite(vector) for vector in few_vectors(singles)])
