"""The user's own measures: chosen keys of each step's `info`. Nothing here needs TensorFlow."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.core.spaces.masked_cells import require_unmasked

_LARGEST = float(np.finfo(np.float32).max)


def info_values(info: Mapping[str, Any], keys: Sequence[str]) -> np.ndarray:
    """The value of each key as float64, and NaN for one that is missing or None."""
    values = [_number(key, info.get(key)) for key in keys]
    return np.array(values, np.float64)


def step_values(infos: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> np.ndarray:
    """[batch, key]: the values in the infos of one step of a batch, as float32."""
    return np.array([info_values(info, keys) for info in infos], np.float32)


def warn_of_missing(keys: Sequence[str]) -> None:
    """Says that episodes have ended, and no step of theirs had a value for these keys."""
    if keys:
        warnings.warn(
            f"No step so far has had {' or '.join(map(repr, keys))} in its info, so that measure is NaN. "
            "Check info_keys, and that step() gives it.",
            stacklevel=3,
        )


def _number(key: str, value: object) -> float:
    if value is None:
        return np.nan
    if isinstance(value, int | float) and abs(value) <= _LARGEST:
        return value
    require_unmasked(f"info[{key!r}]", value)
    if isinstance(value, list | tuple) and len(value) != 1:
        array = np.asarray(value, object)  # NumPy's own error for a ragged list would not name the key.
    else:
        array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TypeError(f"info[{key!r}] must be one number or bool to be in info_keys or cost_limits, not {value!r}.")
    number = float(array.item())
    if abs(number) > _LARGEST:
        raise ValueError(f"info[{key!r}] is {number}, which has no mean in float32. Give NaN where there is no value.")
    return number
