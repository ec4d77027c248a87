"""A model that is the mean of several neural ODEs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tqdm.auto import tqdm

from tfrl.core.errors import SolverError
from tfrl.core.graph.functions import graph_function
from tfrl.math.seeds import random_rows, split
from tfrl.policies.networks import seeded_initializers
from tfrl.problems.identification.model import Model, Summary, sample_rows
from tfrl.problems.identification.model_file import Contents, Entries
from tfrl.problems.identification.neural import fitting, history
from tfrl.problems.identification.neural.network import MEMBERS, StateSpaces
from tfrl.problems.identification.neural.units import Units
from tfrl.problems.identification.records import (
    Columns,
    Record,
    joined,
    root_mean_square,
    split_at_gaps,
    subdivided,
    usual_interval,
)

MAX_STATES = 64

_CHUNK = 256  # The steps of a free run in one call.
_ASTRAY = 2.5  # A member whose error is so many times the median is left out.


class _Run(NamedTuple):
    """Each member's free run, standardised."""

    states: np.ndarray  # [rows, members, n]
    outputs: np.ndarray  # [rows, members, outputs]


class _Runner:
    """Runs the members on records of any length."""

    def __init__(self, network: StateSpaces, units: Units, interval: float) -> None:
        self.network = network
        self.units = units
        self.lag = max(interval, units.step)  # The width of a history's youngest bins.
        self._program = graph_function(network.run, xla=True)

    def __call__(self, record: Record, warm_up: int) -> _Run:
        """The run on a standardised record. A state in the warm-up is estimated from the rows up to its own."""
        seen = record.rows(slice(warm_up))
        features = history.features(seen, np.full(seen.size, seen.time[0]), seen.time, self.lag)
        estimates = np.swapaxes(self.network.encoder(tf.constant(features[None])), 0, 1)

        steps, own_rows = subdivided(record.rows(slice(seen.size - 1, None)), self.units.step)
        intervals = np.diff(steps.time) / self.units.time
        parts = [estimates[-1:]]
        for first in range(0, len(intervals), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            held = [_for_each_member(each[chunk]) for each in (steps.inputs[:-1], intervals)]
            states = self._program(tf.constant(parts[-1][-1, :, None]), *held)
            parts.append(states.numpy()[1:, :, 0])
        states = np.concatenate([estimates[:-1], np.concatenate(parts)[own_rows]])
        return _Run(states, self.network.outputs(tf.constant(states[:, :, None])).numpy()[:, :, 0])


def _for_each_member(values: np.ndarray) -> Tensor:
    """From [steps, ...] to a whole chunk of [steps, members, 1, ...]."""
    chunk = np.zeros([_CHUNK, MEMBERS, 1, *values.shape[1:]], np.float32)
    chunk[: len(values)] = values[:, None, None]
    return tf.constant(chunk)


class NeuralModel(Model):
    """Neural ODEs with hidden states. Each was fitted without one fold of the outputs, on which it was then tested."""

    kind = "neural"
    _error_name = "Held-out RMS error"

    def __init__(self, summary: Summary, runner: _Runner, members: np.ndarray, states: np.ndarray) -> None:
        super().__init__(summary)
        self._runner = runner
        self._network = runner.network
        self._units = runner.units
        self._members = members  # Those that are in use.
        self._states = states  # [points, members, n], at the summary's points.

    @staticmethod
    def fitted(
        columns: Columns, records: Sequence[Record], states: int, updates: int, seed: int, bar: tqdm
    ) -> "NeuralModel":
        interval = usual_interval(records)
        # In a gap the inputs may have been anything.
        parts = [part for record in records for part in split_at_gaps(record, interval)]
        record, _ = joined(parts)
        units = Units.of(parts, interval)
        parts = [units.standardised(part) for part in parts]
        with seeded_initializers(seed):
            network = StateSpaces(states, len(columns.inputs), len(columns.outputs))
        runner = _Runner(network, units, interval)
        fitting.fit(network, parts, units, runner.lag, updates, seed, bar)

        warm_ups = [part.warm_up for part in parts]
        run = _Run(*map(np.concatenate, zip(*map(runner, parts, warm_ups), strict=True)))
        is_free = np.concatenate([np.arange(part.size) >= rows for part, rows in zip(parts, warm_ups, strict=True)])
        targets = np.where(is_free[:, None], units.standardised(record).outputs, np.nan)
        # A member that has blown up has infinite errors, not missing ones.
        errors = np.where(np.isnan(run.outputs), np.inf, run.outputs) - targets[:, None]
        folds = fitting.folds(parts)
        members = _sound_members(errors, folds)

        held_out = errors[np.arange(record.size), folds] * units.deviation[len(columns.inputs) :]
        held_out[~np.isin(folds, members)] = np.nan
        summary = Summary.of(columns, record, interval, held_out)
        return NeuralModel(summary, runner, members, np.nan_to_num(run.states[sample_rows(record.size)]))

    @staticmethod
    def restored(summary: Summary, stored: Entries) -> "NeuralModel":
        """The model of a file."""
        _, inputs, outputs = summary.columns
        states = stored.array("states", [summary.points.size, MEMBERS, None])
        members = stored.array("members", [None]).astype(int)
        if states.shape[2] > MAX_STATES or not np.isin(members, range(MEMBERS)).all():
            raise stored.damaged("members")
        mean, deviation = (stored.array(name, [len(inputs) + len(outputs)]) for name in ("mean", "deviation"))
        units = Units(mean, deviation, stored.positive("time_unit"), stored.positive("step"))
        network = StateSpaces(states.shape[2], len(inputs), len(outputs))
        for place, weight in enumerate(network.weights):
            weight.assign(stored.array(f"weights_{place}", weight.shape))
        return NeuralModel(summary, _Runner(network, units, summary.interval), members, states)

    def _contents(self) -> Contents:
        weights = {f"weights_{place}": values for place, values in enumerate(self._network.get_weights())}
        return weights | {
            "mean": self._units.mean,
            "deviation": self._units.deviation,
            "time_unit": self._units.time,
            "step": self._units.step,
            "members": self._members,
            "states": self._states,
        }

    def _free_run(self, record: Record, warm_up: int) -> np.ndarray:
        if not warm_up:
            raise ValueError("A neural model finds its state from the first outputs, so warm_up must be at least 1.")
        run = self._runner(self._units.standardised(record), warm_up)
        outputs = self._in_output_units(np.mean(run.outputs[:, self._members], axis=1, dtype=np.float64))
        if not np.isfinite(outputs).all():
            raise SolverError("The model blows up on this record. Fit it to records with such inputs.")
        return outputs

    def _scenarios(self, count: int, seed: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        point_seed, member_seed = split(seed, 2)
        states, u0 = random_rows((self._states, self._summary.points.inputs), count, point_seed)
        member = random_rows(self._members.astype(np.int32), count, member_seed)
        return tf.gather(states, member, batch_dims=1), u0, {"member": member}

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor, p: dict[str, Tensor]) -> Tensor:
        count = len(self.inputs)
        standard = (u - self._units.mean[:count]) / self._units.deviation[:count]
        rates = self._network.rates(tf.cast(x, tf.float32)[None], tf.cast(standard, tf.float32)[None])
        return tf.cast(_of_own_member(rates, p), x.dtype) / self._units.time

    def _measure(self, t: Tensor | None, x: Tensor, p: dict[str, Tensor]) -> Tensor:
        outputs = self._network.decoder(tf.cast(x, tf.float32)[None])
        return self._in_output_units(tf.cast(_of_own_member(outputs, p), x.dtype))

    def _on_visible_state(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def with_outputs(*arguments: Tensor) -> Tensor:
            *tensors, p = arguments
            place = min(1, len(tensors) - 1)  # After the time, if there is one.
            tensors[place] = tf.concat([self._measure(None, tensors[place], p), tensors[place]], axis=1)
            return function(*tensors, p)

        return with_outputs

    def _in_output_units(self, standard: Tensor) -> Tensor:
        count = len(self.inputs)
        return standard * self._units.deviation[count:] + self._units.mean[count:]


def _of_own_member(values: Tensor, p: dict[str, Tensor]) -> Tensor:
    """From [members, batch, size] to [batch, size]."""
    is_own = tf.range(MEMBERS)[:, None] == p["member"]
    return tf.reduce_sum(tf.where(is_own[..., None], values, 0), axis=0)


def _sound_members(errors: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Those whose free runs, [rows, members, outputs], do not go astray on the rows that they were fitted to."""
    sizes = np.array([root_mean_square(errors[folds != each, each].reshape(-1, 1))[0] for each in range(MEMBERS)])
    members = np.flatnonzero(np.isfinite(sizes) & (sizes <= _ASTRAY * np.median(sizes)))
    if not members.size:
        raise SolverError(
            "The neural model has no free run that stays finite for longer than its warm-up. Pass longer records of a "
            "stable plant, or else its equations."
        )
    return members
