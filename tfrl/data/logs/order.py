"""Finding the order in time of a log's rows, from where each step began and where it led."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.data.logs.fingerprints import fingerprints

#: A gap between two rows may be rounding only if it is below this share of a typical step's move.
_LARGEST_ROUNDING = 0.5

Leaves = Sequence[np.ndarray]


class TimeOrder(NamedTuple):
    """The rows of a log as episodes.

    Attributes:
        rows: Their numbers, in the order of time within each episode.
        goes_on: For each of `rows`, whether the next one continues from it.
        is_ambiguous: Whether the log was out of order, and steps that begin alike keep it from being sorted.
    """

    rows: np.ndarray
    goes_on: np.ndarray
    is_ambiguous: bool = False


def time_order(before: Leaves, after: Leaves, ended: np.ndarray) -> TimeOrder:
    """Sorts a log that is newest first, shuffled, or of several environments in turn. One that is in order stays so.

    Args:
        before: The leaves of each row's observation, [row, ...].
        after: Those of its next observation.
        ended: bool [row], where a flag ends an episode.
    """
    rows = np.arange(len(ended))
    goes_on = _goes_on(before, after, ended)
    backwards = _goes_on(_sliced(before, np.s_[::-1]), _sliced(after, np.s_[::-1]), ended[::-1])
    if _breaks(backwards, ended[::-1]) < _breaks(goes_on, ended) / 2:
        rows = rows[::-1]
        goes_on = backwards
    origins = fingerprints(before)[rows]
    targets = fingerprints(after)[rows]
    return _joined(TimeOrder(rows, goes_on), origins, targets, ended[rows])


def _sliced(leaves: Leaves, rows: slice) -> Leaves:
    return [leaf[rows] for leaf in leaves]


def _breaks(goes_on: np.ndarray, ended: np.ndarray) -> int:
    """How often the next row is no continuation, though no flag says so."""
    return int(np.count_nonzero(~(goes_on | ended)[:-1]))


def _goes_on(before: Leaves, after: Leaves, ended: np.ndarray) -> np.ndarray:
    """bool [row]: whether the next row begins where this one led, but for rounding."""
    is_open = ~ended[:-1]
    gaps = _distances(_sliced(after, np.s_[:-1]), _sliced(before, np.s_[1:]), before)
    moves = _distances(after, before, before, exact_parts=False)
    is_near = is_open & (gaps < _LARGEST_ROUNDING * np.median(moves))

    # Rounding shows in most rows of a log that has it. Without that, a near miss is a coincidence.
    is_mostly_near = np.count_nonzero(is_near) > np.count_nonzero(is_open) / 2
    tolerance = 0.0
    if is_mostly_near:
        tolerance = 4 * float(np.quantile(gaps[is_near], 0.99, method="lower"))
    return np.append(is_open & (gaps <= tolerance), False)


def _distances(first: Leaves, second: Leaves, whole: Leaves, *, exact_parts: bool = True) -> np.ndarray:
    """[row], the largest difference in any entry, in deviations of `whole`.

    With `exact_parts`, it is infinite where whole numbers differ: nothing rounds those. Without, they are left out.
    """
    distances = np.zeros(len(first[0]))
    for one, other, sample in zip(first, second, whole, strict=True):
        entries = tuple(range(1, one.ndim))
        if one.dtype.kind == "f" or other.dtype.kind == "f":
            differences = np.abs(np.subtract(one.astype(np.float32), other.astype(np.float32), dtype=np.float64))
            distances = np.maximum(distances, (differences / _unit(sample)).max(axis=entries))
        elif exact_parts:
            distances[(one != other).any(axis=entries)] = np.inf
    return distances


def _unit(values: np.ndarray) -> np.ndarray:
    """Each entry's deviation, or its size if it never changes."""
    size = np.where(values[0] == 0, 1, np.abs(values[0].astype(np.float64)))
    changes = (values != values[0]).any(axis=0)
    return np.where(changes, values.std(axis=0, dtype=np.float64), size)


def _joined(order: TimeOrder, origins: np.ndarray, targets: np.ndarray, ended: np.ndarray) -> TimeOrder:
    """`order`, with each run of rows followed by the run that begins at its end, if no other row begins there.

    Args:
        origins: The fingerprint of each row's observation, in that order, as are `targets` and `ended`.
        targets: That of its next observation.
    """
    # The runs of rows that already follow each other, and the one run that begins at each observation.
    lasts = np.flatnonzero(~order.goes_on)
    firsts = np.append(0, lasts[:-1] + 1)
    values, counts = np.unique(origins, return_counts=True)
    repeated = values[counts > 1]
    is_single = ~np.isin(origins[firsts], repeated)
    run_from = dict(zip(origins[firsts][is_single].tolist(), np.flatnonzero(is_single).tolist(), strict=True))

    open_runs = np.flatnonzero(~ended[lasts])
    wanted = targets[lasts[open_runs]]
    following = {}
    for run, target in zip(open_runs.tolist(), wanted.tolist(), strict=True):
        if target in run_from:
            following[run] = run_from.pop(target)  # No run follows two.

    rows = []
    goes_on = []
    for chain in _chains(len(lasts), following):
        episode = np.concatenate([order.rows[firsts[run] : lasts[run] + 1] for run in chain])
        rows.append(episode)
        goes_on.append(np.arange(len(episode)) < len(episode) - 1)
    was_out_of_order = len(open_runs) > np.count_nonzero(~ended) / 2
    is_ambiguous = bool(was_out_of_order and np.isin(wanted, repeated).any())
    return TimeOrder(np.concatenate(rows), np.concatenate(goes_on), is_ambiguous)


def _chains(count: int, following: dict[int, int]) -> list[list[int]]:
    """The numbers below `count`, in chains along `following`. A ring is cut before its least number."""
    followers = set(following.values())
    left = set(range(count))
    chains = []
    # Those that follow nothing come first. What is left after their chains lies on rings.
    for start in sorted(range(count), key=followers.__contains__):
        chain = []
        run: int | None = start
        while run in left:
            left.remove(run)
            chain.append(run)
            run = following.get(run)
        if chain:
            chains.append(chain)
    return chains
