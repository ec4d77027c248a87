"""Telling whether float32 would merge values that a task means to differ. Nothing here needs TensorFlow.

Rounding always merges some values, and mostly no harm is done. It is harm when the differences that it takes are most
of what there is to see, and are too large to be noise.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

#: Differences below this are taken for a solver's noise, or for a value that has settled.
_SMALLEST_DIFFERENCE = 1e-4
#: So are those below this share of the value: float64's own rounding, added up.
_ROUNDING_NOISE = 1e-13
#: An entry that only ever takes a few values holds no noise, so there much smaller differences count.
_FEW_VALUES = 4
_SMALLEST_SHARE_OF_FEW = 1e-11
#: An entry that ranges widely is refused only if steps as large as this vanish.
_SMALLEST_MOVE = 1e-2
#: A range of fewer float32 steps than this is blurred.
FEWEST_STEPS = 8
#: A few values may lie close by chance. It takes this many, or half of all rows, to show a rule.
_FEWEST_CASES = 8
#: An entry that moves in fewer rows than this share mostly stands still, and is no clock.
_RARE = 0.05

# The first check comes after about so many rows, but within these numbers of steps.
_FIRST_ROWS = 1024
_EARLIEST_FIRST_CHECK = 8
_LATEST_FIRST_CHECK = 64
_CHECKS = 6
_MOST_NUMBERS = 2**22


class ResolutionWatch:
    """Keeps what a batch of environments gives in its first steps, and applies `require_resolved` as that doubles.

    It ends early on purpose: a task that has trained for long is not refused because its values have settled.

    Args:
        names: What the user calls each of the values of a step.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._steps: list[list[np.ndarray]] = []
        self._numbers = 0
        self.checks = 0
        self.active = bool(names)

    def add(self, values: Sequence[ArrayLike]) -> None:
        """Takes one step's values as they were given, each [batch, ...]."""
        if not self.active:
            return
        arrays = [np.array(each) for each in values]
        self._steps.append(arrays)
        self._numbers += sum(each.size for each in arrays)
        batch_size = len(arrays[0])
        first_check = min(max(_FIRST_ROWS // batch_size, _EARLIEST_FIRST_CHECK), _LATEST_FIRST_CHECK)
        is_due = len(self._steps) >= first_check * 2**self.checks
        is_full = self._numbers >= _MOST_NUMBERS
        if not (is_due or is_full):
            return
        all_series = zip(*self._steps, strict=True)
        for name, series in zip(self._names, all_series, strict=True):
            # One environment after the other, so that neighbouring rows are steps in a row.
            require_resolved(name, np.concatenate(np.stack(series, axis=1)))
        self.checks += 1
        if is_full or self.checks == _CHECKS:
            self.active = False
            self._steps.clear()


def float32_step(values: ArrayLike) -> np.ndarray:
    """The distance from each value to the next float32."""
    largest = np.finfo(np.float32).max / 2
    sizes = np.minimum(np.abs(values), largest).astype(np.float32)
    return np.spacing(sizes).astype(np.float64)


def is_wider_than_float32(dtype: np.dtype) -> bool:
    """Whether values of this dtype can differ by less than float32 keeps."""
    return dtype.kind in "iuf" and not np.can_cast(dtype, np.float32)


def require_resolved(name: str, values: ArrayLike) -> None:
    """Raises a `ValueError` that names the entry and the remedy if float32 would merge the values of an entry.

    Args:
        name: What the user calls the values, such as "reward" or "observation_time".
        values: [rows, ...] as they were given, before any cast, and in the order of time as far as there is one.
    """
    array = np.asarray(values)
    if not (is_wider_than_float32(array.dtype) and array.size):
        return
    columns = array.reshape(len(array), -1)
    for index in _suspects(columns):
        column = columns[:, index].astype(np.float64)
        column = column[np.abs(column) <= np.finfo(np.float32).max]  # The rest is refused as not finite.
        pair = _few_close_values(column) or _blurred_level(column) or _lost_move(column)
        if pair:
            one, other = pair
            step = float(float32_step(one))
            entry = "".join(f"[{each}]" for each in np.unravel_index(index, array.shape[1:]))
            raise ValueError(
                f"{name}{entry} takes values such as {one:.15g} and {other:.15g}, but tfrl computes in float32, "
                f"whose steps there are {step:.3g} wide, so their differences would be lost. "
                f"Subtract an offset, such as {one:.15g}, where the values are made. If the differences do not "
                "matter, cast the values to float32 there."
            )


def _suspects(columns: np.ndarray) -> np.ndarray:
    """The columns that are large or nearly constant. That leaves few for a closer look."""
    low = columns.min(axis=0).astype(np.float64)
    high = columns.max(axis=0).astype(np.float64)
    step = float32_step(np.maximum(-low, high))
    with np.errstate(invalid="ignore"):
        narrow = high - low < step
    large = step > _SMALLEST_DIFFERENCE
    varies = high > low
    return np.flatnonzero(varies & (narrow | large))


def _few_close_values(column: np.ndarray) -> tuple[float, float] | None:
    """The ends of an entry that keeps to a few values, all within one float32 step."""
    distinct = np.unique(column)
    if not 1 < len(distinct) <= min(_FEW_VALUES, len(column) / 4):
        return None
    low = distinct[0]
    high = distinct[-1]
    noise = _SMALLEST_SHARE_OF_FEW * abs(low)
    if noise < high - low < float32_step(low) / 2:
        return low, high
    return None


def _blurred_level(column: np.ndarray) -> tuple[float, float] | None:
    """The ends of a level that rounding blurs, if most values that are not 0 lie on such levels.

    A level is a run of values with no gap of a tenth of their size. A value that settles on a set point shares its
    level with those that led there, which makes that level wide.
    """
    values = np.sort(column[column != 0])
    if not values.size:
        return None
    gaps = np.diff(values, prepend=-np.inf)
    starts = np.flatnonzero(gaps > np.abs(values) / 10)
    counts = np.diff(starts, append=len(values))
    low = values[starts]
    high = values[starts + counts - 1]
    errors = values - values.astype(np.float32)
    distortion = np.maximum.reduceat(errors, starts) - np.minimum.reduceat(errors, starts)
    noise = np.maximum(_SMALLEST_DIFFERENCE, _ROUNDING_NOISE * np.abs(low))
    width = high - low
    blurred = (width > noise) & (distortion > width / FEWEST_STEPS)
    fewest_cases = min(_FEWEST_CASES, len(column) / 2)
    if counts[blurred].sum() < max(len(values) / 2, fewest_cases):
        return None
    fullest = np.argmax(counts * blurred)
    return low[fullest], high[fullest]


def _lost_move(column: np.ndarray) -> tuple[float, float] | None:
    """Two values in a row, if most moves from one row to the next are under a float32 step, as a clock's are."""
    moves = np.abs(np.diff(column))
    before = column[:-1]
    noise = np.maximum(_SMALLEST_MOVE, _ROUNDING_NOISE * np.abs(before))
    below_step = moves < float32_step(before) * 0.99
    lost = np.flatnonzero((moves >= noise) & below_step)
    if len(lost) <= max(np.count_nonzero(moves) / 2, _RARE * len(column)):
        return None
    row = lost[0]
    return column[row], column[row + 1]
