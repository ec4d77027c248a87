"""Which logged rows a run has been given, so that a script that gives them again does not double them."""

import collections

import numpy as np
import tensorflow as tf

_HEADER = b"tfrl.preloaded.1"
_ENTRY = np.dtype([("fingerprint", "<i8"), ("steps", "<i8")])


class PreloadedRows:
    """A record of all logged rows that a replay memory was given, also of those that it has since dropped.

    Attributes:
        variables: One string, since the record grows: a header, and then each row's fingerprint and the run's steps
            when it was given. It is empty after restoring a checkpoint that has no such record.
    """

    def __init__(self) -> None:
        with tf.device("CPU"):
            self.variables = tf.Variable(_HEADER, trainable=False)

    @property
    def is_kept(self) -> bool:
        """False for a run that began without this record."""
        return bool(self.variables.numpy())

    def entries(self) -> np.ndarray:
        """The rows in the order that they were given, with the fields `fingerprint` and `steps`."""
        return np.frombuffer(self.variables.numpy().removeprefix(_HEADER), _ENTRY)

    def add(self, fingerprints: np.ndarray, steps: np.ndarray) -> None:
        entries = np.empty(len(fingerprints), _ENTRY)
        entries["fingerprint"] = fingerprints
        entries["steps"] = steps
        self.variables.assign((self.variables.numpy() or _HEADER) + entries.tobytes())


class RestoredRows:
    """The logged rows that came with a checkpoint. Each answers for one equal row of the logs that the agent is given.

    Args:
        entries: From `PreloadedRows`.
        steps: Of the run.
        capacity: Of its memories together.
    """

    def __init__(self, entries: np.ndarray, steps: int, capacity: int) -> None:
        rows_since = steps - entries["steps"] + np.arange(len(entries), 0, -1)
        is_held = rows_since <= capacity
        self._held = collections.Counter(entries["fingerprint"][is_held].tolist())
        self._dropped = collections.Counter(entries["fingerprint"][~is_held].tolist())

    def claim(self, fingerprints: np.ndarray, *, also_dropped: bool) -> np.ndarray:
        """bool [row]: which rows the memory holds, or with `also_dropped`, ever did."""
        counters = [self._dropped, self._held] if also_dropped else [self._held]
        is_known = np.zeros(len(fingerprints), bool)
        for counter in filter(None, counters):
            for row, fingerprint in enumerate(fingerprints.tolist()):
                if counter[fingerprint] and not is_known[row]:
                    counter[fingerprint] -= 1
                    is_known[row] = True
        return is_known


class UnrecordedRows:
    """The same for a run without a record. Its rows are told by the observations that its memory still holds.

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
        """As `RestoredRows.claim`, from the fingerprints of the rows' observations."""
        was_dropped = np.arange(len(observations)) < (self._dropped if also_dropped else 0)
        is_held = np.isin(observations, self._observations) & ~was_dropped
        is_held &= np.cumsum(is_held) <= self._held
        self._dropped -= int(np.count_nonzero(was_dropped))
        self._held -= int(np.count_nonzero(is_held))
        return was_dropped | is_held
