"""A log's action masks: the fields that hold them, and the next masks of a log that has none."""

import difflib
from collections.abc import Collection

import numpy as np

from tfrl.core.spaces.mask_sources import MASK_KEYS
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.data.logs.columns import Columns
from tfrl.data.logs.order import TimeOrder

NEXT_MASK_KEY = f"next_{MASK_KEY}"

# Environments give masks several names, and keep them in the info or in the observation.
_NAMES = [*MASK_KEYS, *(f"observation_{key}" for key in MASK_KEYS)]
_NEXT_NAMES = [f"next_{name}" for name in _NAMES]


def has_masks(fields: Collection[str]) -> bool:
    """Whether a log with these fields has masks."""
    return any(name in fields for name in _NAMES)


def mask_field(columns: Columns, size: int) -> str:
    """The name of the field with the masks, each of `size` entries."""
    name = _find(columns, _NAMES, size)
    if name is None:
        raise ValueError(
            f"The task has action masks, but the log has no field {MASK_KEY!r}, so a forced choice would pass for "
            "a free one. Add each row's flat mask, which is all True where every action was legal."
        )
    return name


def next_mask_field(columns: Columns, size: int) -> str | None:
    """The name of the field with the masks of the next observations, if there is one."""
    return _find(columns, _NEXT_NAMES, size)


def _find(columns: Columns, names: list[str], size: int) -> str | None:
    """The first of `names` that the log has. If it has none, a field that seems meant as one is refused."""
    for name in names:
        if name in columns:
            return name
    wanted = names[0]
    for name, values in columns.items():
        is_unread = name not in _NAMES and name not in _NEXT_NAMES
        if is_unread and _seems_a_mask(name, values, size):
            raise ValueError(
                f"The log has no field {wanted!r}, and its field {name!r} would be ignored. If that holds masks, name "
                f"it {MASK_KEY!r} or {NEXT_MASK_KEY!r}. If not, leave it out."
            )
    return None


def _seems_a_mask(name: str, values: np.ndarray, size: int) -> bool:
    if values.shape[1:] != (size,) or not np.isin(values, (0, 1)).all():
        return False
    name = name.casefold()
    is_misspelt = bool(difflib.get_close_matches(name, [MASK_KEY, NEXT_MASK_KEY], cutoff=0.85))
    return is_misspelt or "mask" in name or "legal" in name


def following_masks(masks: np.ndarray, order: TimeOrder) -> np.ndarray:
    """For masks in time order, that of the row which goes on from each. Where none does, all is legal."""
    return np.roll(masks, -1, axis=0) | ~order.goes_on[:, None]


def require_following_rows(order: TimeOrder, terminated: np.ndarray, truncated: np.ndarray) -> None:
    """Raises unless `following_masks` guesses only at time limits, where a task need not give a mask either.

    The flags are those of the rows as they were given.
    """
    is_guessed = ~order.goes_on & ~terminated[order.rows]
    is_gap = is_guessed & ~truncated[order.rows]
    guessed = np.count_nonzero(is_guessed)
    # One gap is the end of the log. Single steps may also come marked as time limits, and then most rows are guessed.
    has_gaps = np.count_nonzero(is_gap) > 1
    is_mostly_guessed = guessed > max(len(order.rows) / 2, 1)
    if has_gaps or is_mostly_guessed:
        raise ValueError(
            f"The log has no field {NEXT_MASK_KEY!r}, and no row goes on from {guessed:,} of its steps, such as row "
            f"{order.rows[is_guessed].min()}. So it does not tell which actions were legal after those. Add the field, "
            "or give whole episodes, each ending in a row that is terminated or truncated."
        )
