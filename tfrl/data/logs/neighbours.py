"""Knowing an episode again by its place among its neighbours, however it was cut, ended or rewarded.

In a small task one episode's first step tells nothing, and its hash could be guessed. Those of many in a row do tell.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

_NEIGHBOURS = 64
#: Fewer nats than these could recur by chance, or be guessed.
_LEAST_SURPRISE = 30


class Neighbourhoods:
    """Runs of episodes that follow each other in a log. Exports store their hashes: never change them.

    Args:
        openings: uint8 [episode, byte], each one's first step.
        surprise: [episode], minus the log of how common that is.
        goes_on: bool [episode]. The others have one row, and a table's log has them only if they terminate.
    """

    def __init__(self, openings: np.ndarray, surprise: np.ndarray, goes_on: np.ndarray) -> None:
        self._members = np.flatnonzero(goes_on)
        self._openings = openings[goes_on]
        self._surprise = np.append(0, np.cumsum(surprise[goes_on]))
        self._count = len(goes_on)
        self._starts = range(len(self._members) - _NEIGHBOURS + 1)

    def fingerprints(self, chosen: np.ndarray) -> np.ndarray:
        """int64 hashes of runs that cover the log, and of the chosen episodes' places in them."""
        hashes = []
        for start in {*self._starts[::_NEIGHBOURS], *self._starts[-1:]}:
            if self._surprise[start + _NEIGHBOURS] - self._surprise[start] >= _LEAST_SURPRISE:
                hashes.append(_hash(self._run(start)))
                hashes += [place for episode, place in self._places(start) if chosen[episode]]
        return np.array(hashes, np.int64)

    def seen_by(self, fingerprints: np.ndarray) -> np.ndarray:
        """bool [episode]: those whose places are among the fingerprints."""
        known = set(fingerprints.tolist())
        is_seen = np.zeros(self._count, bool)
        for start in self._starts:
            if _hash(self._run(start)) in known:
                is_seen[[episode for episode, place in self._places(start) if place in known]] = True
        return is_seen

    def _run(self, start: int) -> bytes:
        return hashlib.blake2b(self._openings[start : start + _NEIGHBOURS].tobytes()).digest()

    def _places(self, start: int) -> Iterator[tuple[int, int]]:
        """Each episode of a run with its hash. One of a single row is counted from the member before it."""
        run = self._run(start)
        for member in range(start, start + _NEIGHBOURS):
            anchor = self._members[member]
            first = anchor if member else 0
            stop = self._members[member + 1] if member + 1 < len(self._members) else self._count
            for episode in range(first, stop):
                yield episode, _hash(run + f"{member - start} {episode - anchor}".encode())


def _hash(message: bytes) -> int:
    digest = hashlib.blake2b(message, digest_size=8, person=b"neighbours").digest()
    return int.from_bytes(digest, "little", signed=True)
