"""A log as episodes: which to set aside, and which a policy has seen."""

import collections
import functools
import hashlib
from collections.abc import Iterable

import numpy as np

from tfrl.data.logs.fingerprints import row_bytes
from tfrl.data.logs.log import Log
from tfrl.data.logs.neighbours import Neighbourhoods

#: Observations recur if no more than this share of them are the only one of their kind.
_MOST_SINGLES = 0.05
#: The share of the episodes that tell whether two logs are related, and how many of those may be equal by chance.
_RAREST = 0.1
_MOST_COINCIDENCES = 0.01
#: So many equal episodes, each against such odds, show that two logs overlap.
_FEWEST_WITNESSES = 3
_ODDS = 1_000
_STANDARD_ERRORS = 5


class Episodes:
    """The episodes of a checked log.

    Attributes:
        firsts: The row in which each begins.
        lasts: The row in which it ends.
        of_row: The episode of each row.
        times: How many rows of its episode precede each row.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self.lasts = np.flatnonzero(log.terminated | log.truncated)
        self.firsts = np.append(0, self.lasts[:-1] + 1)
        self.lengths = self.lasts - self.firsts + 1
        self.of_row = np.repeat(np.arange(len(self.lasts)), self.lengths)
        self.times = np.arange(len(self.of_row)) - self.firsts[self.of_row]

    def __len__(self) -> int:
        return len(self.lasts)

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
        own = np.union1d(self._contents[chosen], outlines[chosen & is_telling])
        return np.union1d(own, self._neighbourhoods.fingerprints(chosen)) if self.observations_recur else own

    def seen_by(self, fingerprints: np.ndarray) -> np.ndarray:
        """bool [episode]: those that `fingerprints` were taken of, in this log or in another.

        Raises if some are known, and others of them are likely to be here in a form that is not.
        """
        log = self.log
        outlines, is_telling = self._outlines
        has_contents = np.isin(self._contents, fingerprints)
        has_outline = is_telling & np.isin(outlines, fingerprints)
        is_placed = self._neighbourhoods.seen_by(fingerprints)
        # A new episode of one row may have taken an old one's place. Contents tell better, if the rewards are the same.
        is_single = log.terminated[self.firsts]
        if 2 * np.sum(has_contents & is_placed & is_single) > np.sum(is_placed & is_single):
            is_placed = np.where(is_single, has_contents, is_placed)
        if not self.observations_recur:
            return has_contents | has_outline | is_placed

        # In a small task, only an episode this surprising is unlikely to equal one of another log by chance.
        least_surprise = np.log(_ODDS * (len(fingerprints) + 1))
        surprise = self._surprise([*log.action, log.reward])
        matches = has_contents | (has_outline & (self._surprise(log.action) > least_surprise))
        witnesses = matches[~is_placed & (surprise > least_surprise)]
        overlaps = witnesses.sum() >= max(_FEWEST_WITNESSES, _MOST_COINCIDENCES * len(witnesses))
        is_seen = matches | is_placed
        is_lopsided = any(_goes_with(is_seen, each) for each in (self.lengths, log.terminated[self.lasts], surprise))
        if overlaps and is_lopsided:
            raise ValueError(
                f"The policy has learned from {np.count_nonzero(is_seen):,} of this log's episodes, and probably from "
                "others that are cut, continued or rewarded differently here, which cannot be told from new ones. "
                "Give it the log as it was in training, or only episodes that were not in that."
            )
        if overlaps or (is_placed.any() and has_contents[is_placed].all()):
            return is_seen
        is_chance = is_placed.any() or is_lopsided or self._is_coincidence(is_seen)
        return is_placed if is_chance else is_seen

    def _surprise(self, outcomes: list[np.ndarray]) -> np.ndarray:
        """[episode]: minus the log of the chance of its steps' outcomes and successors, by the log's own counts."""
        log = self.log
        states = distinct_rows(log.observation)
        steps = distinct_rows([*log.observation, *outcomes, *log.next_observation])
        return np.bincount(self.of_row, np.log(np.bincount(states)[states] / np.bincount(steps)[steps]))

    @functools.cached_property
    def _neighbourhoods(self) -> Neighbourhoods:
        log = self.log
        openings = [column[self.firsts] for column in (*log.observation, *log.action, *log.next_observation)]
        goes_on = ~log.terminated[self.firsts]
        kinds = distinct_rows([*openings, goes_on])
        surprise = np.log(max(goes_on.sum(), 1) / np.bincount(kinds)[kinds])
        return Neighbourhoods(row_bytes(openings), surprise, goes_on)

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


def _goes_with(is_marked: np.ndarray, values: np.ndarray) -> bool:
    """Whether the marked values differ from the rest by more than a choice by lot would."""
    excess = np.sum(values[is_marked] - values.mean())
    standard_error = np.sqrt(len(values)) * is_marked.std() * values.std()
    return bool(abs(excess) > _STANDARD_ERRORS * standard_error + 1e-6 * len(values))


def _hashes(messages: Iterable[bytes], purpose: bytes) -> np.ndarray:
    digests = b"".join(hashlib.blake2b(each, digest_size=8, person=purpose).digest() for each in messages)
    return np.frombuffer(digests, "<i8")
