"""The masked cells of `numpy.ma` arrays, which stand for missing values. They have nothing to do with action masks."""

import numpy as np


def require_unmasked(name: str, value: object) -> None:
    """Raises if `value` has a masked cell. Call it before `np.asarray`, which gives the number hidden under each.

    Args:
        name: What the user calls the value, such as "The reward".
        value: An array or a number, or lists and tuples of them.
    """
    if _has_masked_cell(value):
        raise ValueError(
            f"{name} has masked cells (numpy.ma), which hold no value. Say what stands for a missing one, as with "
            "numpy.ma.filled(values, 0)."
        )


def _has_masked_cell(value: object) -> bool:
    if isinstance(value, np.ma.MaskedArray):
        return bool(np.ma.is_masked(value))
    if not isinstance(value, list | tuple):
        return False
    # This runs at every step, and going by the types spares a long list of numbers a call for each.
    for kind in set(map(type, value)):
        if issubclass(kind, (np.ma.MaskedArray, list, tuple)):
            return any(map(_has_masked_cell, value))
    return False
