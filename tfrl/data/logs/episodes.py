"""A log as episodes: which to set aside, and which a policy has seen."""

import collections
import functools
import hashlib
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tfrl.data.logs.fingerprints import row_bytes
from tfrl.data.logs.log import Log

#: Observations recur if no more than this share of them are the only one of their kind.
_MOST_SINGLES = 0.05
#: The share of the episodes that tell whether two logs are related, and how many of those may be equal by chance.
_RAREST = 0.1
_MOST_COINCIDENCES = 0.01


class Episodes:
    """The episodes of a checked log.

    Attributes:
        firsts: The row in which each begins.
        lasts: The row in which it ends.
        of_row: The episode of each row.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.lasts = np.flatnonzero(log.terminated | log.truncated)
        self.firsts = np.append(0, self.lasts[:-1] + 1)
        self.lengths = self.lasts - self.firsts + 1
        self.of_row = np.repeat(np.arange(len(self.lasts)), self.lengths)

    def __len__(self) -> int:
        return len(self.lasts)

    def rows_of(self, chosen: np.ndarray) -> Log:
        """The rows of the episodes that bool [episode] marks."""
        is_kept = chosen[self.of_row]
        return tf.nest.map_structure(lambda column: column[is_kept], self.log)

    @functools.cached_property
    def observations_recur(self) -> bool:
        """Whether the task has so few observations that nearly all come more than once."""
        counts = np.bincount(distinct_rows(self.log.observation))
        return bool(np.count_nonzero(counts == 1) <= _MOST_SINGLES * len(self.of_row))

    def set_aside(self, count: int) -> np.ndarray:
        """bool [episode]: `count` episodes, chosen as by lot, whatever the order of the log or the seed of a run."""
        is_aside = np.zeros(len(self), bool)
        is_aside[np.argsort(self._contents)[:count]] = True
        return is_aside

    def fingerprints(self, chosen: np.ndarray) -> np.ndarray:
        """int64 hashes, by which `seen_by` knows the chosen episodes again. Exports store them: never change them."""
        outlines, is_telling = self._outlines
        return np.union1d(self._contents[chosen], outlines[chosen & is_telling])

    def seen_by(self, fingerprints: np.ndarray) -> np.ndarray:
        """bool [episode]: those that `fingerprints` were taken of, in this log or in another."""
        outlines, is_telling = self._outlines
        is_seen = np.isin(self._contents, fingerprints) | (is_telling & np.isin(outlines, fingerprints))
        if is_seen.any() and self.observations_recur and self._is_coincidence(is_seen):
            return np.zeros(len(self), bool)
        return is_seen

    def _is_coincidence(self, is_seen: np.ndarray) -> bool:
        """Whether only ordinary episodes match, as they do between any two logs of a small task.

        To leave those out would tilt an estimate towards the unusual ones.
        """
        steps = distinct_rows([*self.log.observation, *self.log.action])
        frequency = np.bincount(steps)[steps] / len(steps)
        rarity = np.bincount(self.of_row, -np.log(frequency))
        is_rare = rarity >= np.quantile(rarity, 1 - _RAREST)
        return bool(is_seen[is_rare].mean() < _MOST_COINCIDENCES)

    @functools.cached_property
    def _contents(self) -> np.ndarray:
        """A hash of each episode and of how many equal ones precede it, so that equal ones can be told apart."""
        log = self.log
        rows = row_bytes([*log.observation, *log.action, log.reward])
        earlier = collections.Counter[bytes]()
        numbered = []
        for episode in np.split(rows, self.firsts[1:]):
            digest = hashlib.blake2b(episode.tobytes()).digest()
            numbered.append(digest + earlier[digest].to_bytes(8, "little"))
            earlier[digest] += 1
        return _hashes(numbered, b"contents")

    @functools.cached_property
    def _outlines(self) -> tuple[np.ndarray, np.ndarray]:
        """A hash that lasts when rewards are defined anew, and whether it tells its episode from all others."""
        log = self.log
        if self.observations_recur:
            outlines = np.split(row_bytes([*log.observation, *log.action]), self.firsts[1:])
        else:
            # The first step is enough, and it also lasts when an episode goes on in a later version of the log.
            columns = [*log.observation, *log.action, *log.next_observation]
            outlines = list(row_bytes([column[self.firsts] for column in columns]))
        hashes = _hashes((outline.tobytes() for outline in outlines), b"outline")
        _, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        return hashes, counts[kinds] == 1


def distinct_rows(columns: list[np.ndarray]) -> np.ndarray:
    """A number for each row of columns of [row, ...], from 0 on, which is equal for rows that are equal in float32."""
    rows = np.ascontiguousarray(row_bytes(columns))
    _, numbers = np.unique(rows.view(f"V{rows.shape[1]}")[:, 0], return_inverse=True)
    return numbers


def _hashes(messages: Iterable[bytes], purpose: bytes) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(each, digest_size=8, person=purpose).digest() for each in messages)
    return np.frombuffer(digests, "<i8")
