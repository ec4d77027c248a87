"""Fitting the members to windows of the records, each without its own fold of the outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tqdm.auto import tqdm

from tfrl.core.devices.replicas import Replicas
from tfrl.core.errors import NonFiniteError
from tfrl.core.graph.functions import graph_function
from tfrl.core.trainer import Trainer
from tfrl.math.seeds import fold, make_seed, random_rows
from tfrl.problems.identification.neural import history
from tfrl.problems.identification.neural.network import MEMBERS, StateSpaces
from tfrl.problems.identification.neural.units import Units
from tfrl.problems.identification.records import Record, joined, subdivided

_WINDOW = 64  # In steps.
_BATCH = 12  # Windows for each member.
_POOL = 8_192  # The windows of each member that batches are drawn from.
_LEARNING_RATE = 1e-2
_DECAY = 1.2
_UPDATES_IN_A_CALL = 100
_BLOCKS_IN_A_FOLD = 4


class _Windows(NamedTuple):
    """The records' steps, and the windows in them."""

    inputs: Tensor  # [steps, inputs]
    intervals: Tensor  # [steps]
    outputs: Tensor  # [steps, outputs], NaN where nothing was measured.
    folds: Tensor  # [steps], the member that may not see a step's outputs.
    lasts: Tensor  # [steps], the last step of the same record.
    starts: Tensor  # [pool, members]
    features: Tensor  # [pool, members, features], of what came before each start.


def folds(records: Sequence[Record]) -> np.ndarray:
    """For each row of all records, the member that holds it out. Each holds out a few long blocks."""
    record, _ = joined(records)
    is_measured = ~np.isnan(record.outputs).all(axis=1)
    measured_before = np.cumsum(is_measured) - is_measured
    return (measured_before * MEMBERS * _BLOCKS_IN_A_FOLD // is_measured.sum()) % MEMBERS


def fit(
    network: StateSpaces, records: Sequence[Record], units: Units, lag: float, updates: int, seed: int, bar: tqdm
) -> None:
    """Descends the error of simulated windows of standardised records that have no gaps."""
    windows = _windows(records, units, lag, np.random.default_rng(seed))
    trainer = Trainer(network, keras.optimizers.Adam(), max_gradient_norm=1.0)
    replicas = Replicas(None)

    # The more data, the less a model is held to be linear.
    decay = _DECAY / windows.intervals.shape[0]

    def loss(windows: _Windows, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        error = _error(network, windows, seed)
        return error + decay * network.squared_weights(), {"error": error}

    def descend(windows: _Windows, count: Tensor, rate: Tensor, seed: Tensor) -> Tensor:
        data = replicas.distribute([windows])
        metrics = trainer.fit(loss, data, updates=count, seed=seed, learning_rate=rate)
        return metrics["error"].total

    program = graph_function(descend, xla=True)
    for done in range(0, updates, _UPDATES_IN_A_CALL):
        count = min(_UPDATES_IN_A_CALL, updates - done)
        rate = _LEARNING_RATE * (1 - (done + count / 2) / updates)
        error = float(program(windows, tf.constant(count), tf.constant(rate), fold(make_seed(seed), done))) / count
        if not np.isfinite(error):
            raise NonFiniteError("The neural model blew up while it was fitted. Try another seed, or fewer states.")
        bar.set_postfix_str(f"error={error:.1%}", refresh=False)
        bar.update(count)


def _error(network: StateSpaces, windows: _Windows, seed: Tensor) -> Tensor:
    """The root-mean-square error of a batch, as a mean over the members and the outputs."""
    starts, features = random_rows((windows.starts, windows.features), _BATCH, seed)
    starts = tf.transpose(starts)
    wanted = starts + np.arange(_WINDOW + 1, dtype=np.int32)[:, None, None]  # [steps, members, batch]
    steps = tf.minimum(wanted, tf.gather(windows.lasts, starts))

    start_states = network.encoder(tf.transpose(features, [1, 0, 2]))
    states = network.run(start_states, tf.gather(windows.inputs, steps[:-1]), tf.gather(windows.intervals, steps[:-1]))

    targets = tf.gather(windows.outputs, steps)
    is_own = tf.gather(windows.folds, steps) != np.arange(MEMBERS, dtype=np.int32)[:, None]
    counts = (is_own & (steps == wanted))[..., None] & tf.math.is_finite(targets)
    errors = tf.where(counts, network.outputs(states) - targets, 0)
    totals = tf.reduce_sum(tf.square(errors), axis=[0, 2])
    mean_squares = tf.math.divide_no_nan(totals, tf.reduce_sum(tf.cast(counts, tf.float32), axis=[0, 2]))
    return tf.reduce_mean(tf.sqrt(mean_squares + 1e-8))


def _windows(records: Sequence[Record], units: Units, lag: float, random: np.random.Generator) -> _Windows:
    rows, begins = joined(records)
    row_folds = folds(records)
    # On one clock, each record begins too long after the last for any history to reach back.
    advances = np.where(begins, 2 * history.OLDEST * lag, np.diff(rows.time, prepend=0))
    rows = rows._replace(time=np.cumsum(advances))

    parts = [rows.rows(each) for each in np.split(np.arange(rows.size), np.flatnonzero(begins)[1:])]
    steps, begins = joined([subdivided(_thinned(part, units.step), units.step)[0] for part in parts])
    step_folds = row_folds[np.searchsorted(rows.time, steps.time, side="right") - 1]
    is_last = np.roll(begins, -1)
    intervals = np.where(is_last, 0, np.diff(steps.time, append=0)) / units.time

    starts = []
    features = []
    for member in range(MEMBERS):
        is_candidate = (step_folds != member) & ~np.isnan(steps.outputs).all(axis=1) & ~is_last
        if not is_candidate.any():
            raise ValueError("The outputs are too few for a neural model. Record for longer, or pass equations.")
        chosen = random.choice(np.flatnonzero(is_candidate), _POOL)
        # Histories of every length, since a warm-up may have any.
        ages = lag * (np.exp(random.uniform(0, np.log(2 * history.OLDEST), _POOL)) - 1)
        ages = np.minimum(ages, history.OLDEST * lag)
        visible = rows._replace(outputs=np.where(row_folds[:, None] == member, np.nan, rows.outputs))
        starts.append(chosen)
        features.append(history.features(visible, steps.time[chosen] - ages, steps.time[chosen], lag))

    return _Windows(
        inputs=tf.constant(steps.inputs, tf.float32),
        intervals=tf.constant(intervals, tf.float32),
        outputs=tf.constant(steps.outputs, tf.float32),
        folds=tf.constant(step_folds, tf.int32),
        lasts=tf.constant(np.flatnonzero(is_last)[np.cumsum(begins) - 1], tf.int32),
        starts=tf.constant(np.stack(starts, axis=1), tf.int32),
        features=tf.constant(np.stack(features, axis=1)),
    )


def _thinned(record: Record, step: float) -> Record:
    """Rows that are far closer than `step`, merged: each kept row has the mean input after it and output around it."""
    if record.size < 3 or np.median(np.diff(record.time)) > 0.6 * step:
        return record
    _, kept = np.unique(np.floor((record.time - record.time[0]) / step + 1e-6), return_index=True)
    time = record.time[kept]
    # The last row's input holds for no time, but may be all that the last kept row has.
    durations = np.diff(record.time, append=record.time[-1] + 1e-6 * step)[:, None]
    inputs = np.add.reduceat(record.inputs * durations, kept) / np.add.reduceat(durations, kept)

    # A row halfway between two kept ones counts for both, or the mean would lean to one side.
    middles = (time[1:] + time[:-1]) / 2
    lows = np.append(0, np.searchsorted(record.time, middles - 1e-6 * step))
    highs = np.append(np.searchsorted(record.time, middles + 1e-6 * step), record.size)

    def around(values: np.ndarray) -> np.ndarray:
        totals = np.pad(np.cumsum(values, axis=0), [[1, 0], [0, 0]])
        return totals[highs] - totals[lows]

    counts = around(~np.isnan(record.outputs))
    means = around(np.nan_to_num(record.outputs)) / np.maximum(counts, 1)
    return Record(time, inputs, np.where(counts > 0, means, np.nan))
