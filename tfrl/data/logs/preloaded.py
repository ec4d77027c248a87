"""Which logged rows a run has been given, so that a script that gives them again does not double them."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_HEADER = b"tfrl.preloaded.2"
#: A row's fingerprint, the run's steps when it was given, and the number of its log. All versions of a log share one.
_ENTRY = np.dtype([("fingerprint", "<i8"), ("steps", "<i8"), ("log", "<i8")])

#: A log with a larger share of repeated rows is of a task so small that other logs have the same rows by chance.
_MOST_REPEATS = 0.01
#: So many equal rows on end are no chance in any task.
_TELLING_RUN = 64
_RUNS_TRIED = 16


class Comparison(NamedTuple):
    """How a log stands to those that a run was given before."""

    is_known: np.ndarray  # bool [row]: the rows that the run has already
    log: int  # its number, which is that of an earlier log if it is a version of one
    withdrawn: int  # how many rows of that earlier version it lacks, though the memory still holds them


class PreloadedRows:
    """A record of all logged rows that a replay memory was given, also of those that it has since dropped.

    Attributes:
        variables: One string, since the record grows: a header, and then an entry for each row. It is empty after
            restoring a checkpoint that has no such record.
    """

    def __init__(self) -> None:
        with tf.device("CPU"):
            self.variables = tf.Variable(_HEADER, trainable=False)

    @property
    def is_kept(self) -> bool:
        """False for a run that began without this record."""
        return bool(self.variables.numpy())

    def add(self, fingerprints: np.ndarray, steps: np.ndarray | int, log: int) -> None:
        """Records rows that were given after so many `steps`, as part of the log with that number."""
        entries = np.empty(len(fingerprints), _ENTRY)
        entries["fingerprint"] = fingerprints
        entries["steps"] = steps
        entries["log"] = log
        earlier = self.variables.numpy() or _HEADER
        self.variables.assign(earlier + entries.tobytes())

    def compare(self, fingerprints: np.ndarray, *, steps: int, capacity: int, also_dropped: bool) -> Comparison:
        """Finds a log's rows among the recorded ones. Each of those answers for one equal row.

        Args:
            fingerprints: Of the log's rows, in time order.
            steps: Of the run.
            capacity: Of its memories together.
            also_dropped: Whether a row counts as known once the memories have dropped it.
        """
        entries = np.frombuffer(self.variables.numpy().removeprefix(_HEADER), _ENTRY)
        new_number = int(entries["log"].max(initial=-1)) + 1
        rows_since = steps - entries["steps"] + np.arange(len(entries), 0, -1)
        is_held = rows_since <= capacity
        is_related = _is_related(entries, fingerprints)

        counted = entries[is_related & (is_held | also_dropped)]
        is_known = _is_among(fingerprints, counted["fingerprint"])

        # The log is a version of the earlier one with which it shares the most rows, if it has most of that one's.
        held = entries[is_related & is_held]
        is_shared = _is_among(held["fingerprint"], fingerprints)
        if is_shared.any():
            nearest = int(np.bincount(held["log"][is_shared]).argmax())
            is_kept = is_shared[held["log"] == nearest]
            if is_kept.mean() >= 1 / 2:
                return Comparison(is_known, nearest, withdrawn=int(np.count_nonzero(~is_kept)))
        return Comparison(is_known, new_number, withdrawn=0)


def _is_related(entries: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """bool [entry]: whether a row of the log that equals the entry is the same step, and not merely one like it."""
    repeats = len(fingerprints) - len(np.unique(fingerprints))
    if repeats <= _MOST_REPEATS * len(fingerprints):
        return np.ones(len(entries), bool)
    related_logs = []
    for log in np.unique(entries["log"]):
        earlier = entries["fingerprint"][entries["log"] == log]
        if _share_a_run(earlier, fingerprints):
            related_logs.append(log)
    return np.isin(entries["log"], related_logs)


def _share_a_run(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a long run of the shorter one's rows comes in the other too. Runs from all along it are tried."""
    shorter, longer = sorted([first, second], key=len)
    # At most half of it, so that one changed row leaves a run whole.
    length = int(np.clip(len(shorter) // 2, 1, _TELLING_RUN))
    starts = np.linspace(0, len(shorter) - length, _RUNS_TRIED, dtype=int)
    whole = longer.tobytes()
    return any(shorter[start : start + length].tobytes() in whole for start in starts)


def _is_among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """bool, like `values`: whether `others` has an equal for each. One that it has n times matches the first n."""
    order = np.argsort(values, kind="stable")
    ascending = values[order]
    earlier_equals = np.arange(len(values)) - np.searchsorted(ascending, ascending)
    others = np.sort(others)
    available = np.searchsorted(others, ascending, side="right") - np.searchsorted(others, ascending)
    is_among = np.empty(len(values), bool)
    is_among[order] = earlier_equals < available
    return is_among


class UnrecordedRows:
    """The logged rows of a run without a record. They are told by the observations that its memory still holds.

    Args:
        count: How many logged rows the run was given.
        dropped: How many rows its memories have dropped. Logs are taken to have come first.
        observations: The fingerprints of those that they hold.
    """

    def __init__(self, count: int, dropped: int, observations: np.ndarray) -> None:
        self._dropped = min(dropped, count)
        self._held = count - self._dropped
        self._observations = observations

    def claim(self, observations: np.ndarray, *, also_dropped: bool) -> np.ndarray:
        """bool [row]: which rows the memory holds, or with `also_dropped`, ever did. Each is claimed only once.

        `observations` are the fingerprints of the rows' observations.
        """
        was_dropped = (np.arange(len(observations)) < self._dropped) & also_dropped
        is_held = np.isin(observations, self._observations) & ~was_dropped
        is_held &= np.cumsum(is_held) <= self._held
        self._dropped -= int(np.count_nonzero(was_dropped))
        self._held -= int(np.count_nonzero(is_held))
        return was_dropped | is_held
