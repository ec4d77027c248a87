"""A plant's records: a table's times, inputs and outputs, checked and in time order."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import signal

from tfrl.data.tables.reading import TableLike, read_table
from tfrl.problems.identification import bad_cells

if TYPE_CHECKING:
    from tfrl.data.tables.table import Table

WARM_UP = 5  # The rows from which a free run finds its state, by default.
MAX_ROWS = 1_000_000
MAX_STEPS = 10_000_000  # Of a record that is subdivided.

_GAP = 10  # An interval of more than so many usual ones is a gap.
_INTERLEAVED = 4  # Two runs of rows that take turns so often in time are on different clocks.
_NAMED_ROWS = 5  # In one message.


class Columns(NamedTuple):
    """The names of a table's columns."""

    time: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @staticmethod
    def checked(time: str, inputs: str | Sequence[str], outputs: str | Sequence[str]) -> "Columns":
        """From a user's arguments, where one name stands for a list of one."""

        def listed(role: str, names: str | Sequence[str]) -> tuple[str, ...]:
            if isinstance(names, str):
                return (names,)
            if not np.iterable(names):
                raise TypeError(f"{role} must be a list of the names of columns, not {names!r}.")
            return tuple(names)

        columns = Columns(time, listed("inputs", inputs), listed("outputs", outputs))
        if not columns.outputs:
            raise ValueError("outputs must name at least one column.")
        for name in columns.names:
            if columns.names.count(name) > 1:
                raise ValueError(f"The column {name!r} is named twice. Each is the time, one input or one output.")
        return columns

    @property
    def names(self) -> list[str]:
        return [self.time, *self.inputs, *self.outputs]


class Record(NamedTuple):
    """Rows in time order. An input holds until the next row."""

    time: np.ndarray  # [rows]
    inputs: np.ndarray  # [rows, inputs]
    outputs: np.ndarray  # [rows, outputs], NaN where nothing was measured.

    @property
    def size(self) -> int:
        return len(self.time)

    @property
    def warm_up(self) -> int:
        """The default warm-up, counted from the first row that has an output."""
        first = int(np.argmax(~np.isnan(self.outputs).all(axis=1)))
        return min(first + WARM_UP, self.size)

    def rows(self, which: slice | np.ndarray) -> "Record":
        return Record(*(each[which] for each in self))


def read_record(table: TableLike, columns: Columns, used_outputs: int | None = None) -> Record:
    """A table's rows in time order. Of rows that are equal in all columns, one is kept.

    Args:
        used_outputs: The first rows, in whose outputs a bad value matters. By default it does in all.
    """
    cells = read_table(table, columns.names)
    require_rows(len(cells))
    time = cells.times(columns.time)
    inputs = [cells.numbers(name) for name in columns.inputs]
    outputs = [cells.numbers(name, blanks=True) for name in columns.outputs]
    values = np.reshape([*inputs, *outputs], [-1, len(time)]).T

    order = np.argsort(time, kind="stable")
    is_repeat = np.diff(time[order]) == 0
    earlier = order[:-1][is_repeat]
    later = order[1:][is_repeat]
    differs = ~np.isclose(values[earlier], values[later], rtol=0, atol=0, equal_nan=True).all(axis=1)
    if differs.any():
        raise cells.error(
            columns.time,
            later[differs][0],
            f"is also the time of {cells.row(earlier[differs][0])}, which has other values. If the clock was set back, "
            "give the times in UTC. If these are several records, pass a list of tables.",
        )
    kept = order[np.append(True, ~is_repeat)]
    _require_one_clock(cells, columns.time, time, np.sort(kept))
    record = Record(time[kept], *np.split(values[kept], [len(inputs)], axis=1))
    _require_measurements(cells, columns, record, kept, used_outputs)
    return record


def require_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise ValueError(f"A model takes at most {MAX_ROWS:,} rows, not {count:,}. Use a part of them.")


def _require_one_clock(cells: "Table", name: str, time: np.ndarray, rows: np.ndarray) -> None:
    """Raises where the time steps back and then passes again over rows above, which sorting would shuffle together."""
    time = time[rows]
    steps_back = np.flatnonzero(np.diff(time) < 0) + 1
    if 10 * len(steps_back) > len(time):  # The rows are in no order.
        return
    for before, after in itertools.pairwise(np.split(np.arange(len(time)), steps_back)):
        places = np.searchsorted(time[before], time[after])
        if len(np.unique(places)) >= _INTERLEAVED:
            raise cells.error(
                name,
                rows[after[0]],
                "goes back into the times above it. If the clock was set back, give the times in UTC. If these are "
                "several records, pass a list of tables. If they are one, sort its rows.",
            )


def _require_measurements(
    cells: "Table", columns: Columns, record: Record, rows: np.ndarray, used_outputs: int | None
) -> None:
    """Raises for markers of bad values and for dropouts. `rows` are the places of the record's rows in the table."""

    def refuse(name: str, is_bad: np.ndarray, problem: str, remedy: str) -> None:
        bad = rows[np.flatnonzero(is_bad)]
        if bad.size:
            others = ", ".join(cells.row(each) for each in bad[1:_NAMED_ROWS])
            rest = f" and {bad.size - _NAMED_ROWS:,} more" if bad.size > _NAMED_ROWS else ""
            likewise = f" The same holds for {others}{rest}." if others else ""
            raise cells.error(name, bad[0], f"{problem}{likewise} {remedy}")

    marker = "is far from the column's other values, and looks like a marker of a bad value."
    for name, values in zip(columns.inputs, record.inputs.T, strict=True):
        refuse(name, bad_cells.markers(values), marker, "Fill in the true input, or remove such rows.")
    for name, values in zip(columns.outputs, record.outputs.T, strict=True):
        refuse(name, bad_cells.markers(values)[:used_outputs], marker, "Leave such cells empty.")
        refuse(
            name,
            bad_cells.spikes(values, record.inputs)[:used_outputs],
            "stands far apart from its neighbours and its column, and no input explains it.",
            "Leave such cells empty. If the leap is real, add its cause to the inputs, or record more often.",
        )


def joined(records: Sequence[Record]) -> tuple[Record, np.ndarray]:
    """All rows, one record after another, and for each whether a record begins there."""
    begins = np.concatenate([np.arange(record.size) == 0 for record in records])
    return Record(*map(np.concatenate, zip(*records, strict=True))), begins


def usual_interval(records: Sequence[Record]) -> float:
    """The mean time between two rows, without the longest tenth."""
    intervals = np.concatenate([np.diff(record.time) for record in records])
    return float(np.mean(intervals[intervals <= np.quantile(intervals, 0.9, method="lower")]))


def split_at_gaps(record: Record, interval: float) -> list[Record]:
    """The parts between the gaps of a record whose rows are usually `interval` apart."""
    resumptions = np.flatnonzero(np.diff(record.time) > _GAP * interval) + 1
    return [record.rows(slice(*ends)) for ends in itertools.pairwise([0, *resumptions, record.size])]


def subdivided(record: Record, step: float) -> tuple[Record, np.ndarray]:
    """The record with more rows, without outputs, so that they are about `step` apart at most; and its own rows."""
    intervals = np.diff(record.time, append=record.time[-1])
    parts = np.maximum(np.round(intervals / step), 1)
    if parts.sum() > MAX_STEPS:
        raise ValueError(
            f"The record lasts {np.ptp(record.time):g}, which is more than {MAX_STEPS:,} of the model's steps. Give "
            "its times in the unit that the model was fitted with, and split it at long gaps."
        )
    origin = np.repeat(np.arange(record.size), parts.astype(int))
    own_rows = np.searchsorted(origin, np.arange(record.size))
    part = np.arange(len(origin)) - own_rows[origin]
    time = record.time[origin] + part * (intervals / parts)[origin]
    outputs = np.where(part[:, None] == 0, record.outputs[origin], np.nan)
    return Record(time, record.inputs[origin], outputs), own_rows


def correlation_time(records: Sequence[Record], interval: float) -> float:
    """The time in which the quickest output loses all but 1/e of its likeness to itself, noise aside."""
    record, begins = joined(records)
    # One record after another, with the gaps closed.
    advances = np.where(begins, interval, np.diff(record.time, prepend=0))
    clock = np.cumsum(np.minimum(advances, _GAP * interval))
    even_clock = np.arange(clock[0], clock[-1], interval)
    times = []
    for values in record.outputs.T:
        seen = ~np.isnan(values)
        even = np.interp(even_clock, clock[seen], values[seen])
        even -= even.mean()
        # From a lag of one row on, where white noise has no share.
        covariances = signal.correlate(even, even, method="fft")[len(even) :]
        has_faded = np.append(covariances <= covariances[0] / np.e, True)
        times.append(interval * (1 + np.argmax(has_faded)))
    return float(min(times))


def root_mean_square(errors: np.ndarray) -> np.ndarray:
    """Of each column of [rows, outputs], without its NaNs. It is NaN if nothing else is left."""
    counts = np.sum(~np.isnan(errors), axis=0)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.sqrt(np.nansum(np.square(errors), axis=0) / counts)


def white_noise(errors: np.ndarray) -> np.ndarray:
    """The deviation of the share of each column's errors that does not last from one measurement to the next."""
    changes = [np.diff(column[~np.isnan(column)]) for column in errors.T]
    return np.array([np.sqrt(np.mean(np.square(each)) / 2) for each in changes])
