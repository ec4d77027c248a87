"""The fields of a memory: what may be declared, whether it fits, and whether given rows match."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import psutil
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.spaces.resolution import require_resolved

Fields = dict[str, tf.TensorSpec]
Rows = dict[str, Tensor]

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
#: Fewer rows say nothing of how much their values differ.
_FEWEST_COMPARED = 4


class Described(Protocol):
    """What tells the shape and dtype of one row: a `tf.TensorSpec`, a Gymnasium space or an array."""

    @property
    def shape(self) -> Any: ...

    @property
    def dtype(self) -> Any: ...


def checked_fields(fields: Mapping[str, Described]) -> Fields:
    """A `tf.TensorSpec` for each entry of `fields`."""
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError(f"fields must map names to specs, as in {{'reward': tf.TensorSpec([])}}, not {fields!r}.")
    return {name: _checked_field(name, spec) for name, spec in fields.items()}


def _checked_field(name: str, described: Described) -> tf.TensorSpec:
    if not (isinstance(name, str) and name.isidentifier()):
        raise ValueError(f"A field's name must be a Python identifier, not {name!r}.")
    if getattr(described, "shape", None) is None or getattr(described, "dtype", None) is None:
        raise TypeError(f"Field {name!r} needs a shape and a dtype, as a tf.TensorSpec has; got {described!r}.")
    try:
        spec = tf.TensorSpec(described.shape, described.dtype)
    except (TypeError, ValueError):
        raise TypeError(f"Field {name!r} has dtype {described.dtype}. {_remedy(described.dtype)}") from None
    if not spec.shape.num_elements():
        raise ValueError(f"Field {name!r} has shape {spec.shape}. Give the full shape of one row, with no empty axis.")
    if spec.dtype.name not in DTYPES:
        raise TypeError(f"Field {name!r} has dtype {spec.dtype.name}. Choose from: {', '.join(DTYPES)}.")
    return spec


def stored_dtype(spec: tf.TensorSpec) -> tf.DType:
    """TensorFlow keeps int32 variables on the host, where compiled GPU code cannot reach them, so they are widened."""
    return tf.int64 if spec.dtype == tf.int32 else spec.dtype


def check_fits(capacity: int, fields: Fields, overhead: int, setting: str = "the capacity") -> None:
    """Refuses a memory that is larger than the RAM left.

    Args:
        overhead: The bookkeeping for a row, in bytes.
        setting: What the user calls `capacity`.
    """
    row = overhead
    for spec in fields.values():
        row += math.prod(spec.shape) * stored_dtype(spec).size
    available = psutil.virtual_memory().available
    if capacity * row > available:
        raise ValueError(
            f"A memory of {capacity:,} rows of {row:,} bytes needs {capacity * row / 1e9:,.1f} GB, but only "
            f"{available / 1e9:,.1f} GB is available. Lower {setting} to less than {available // row:,}."
        )


def as_batch(fields: Fields, rows: Mapping[str, ArrayLike], where: ArrayLike | None) -> tuple[Rows, Tensor]:
    """One row, or rows with any leading axes, as tensors of shape [batch, ...], and a mask of shape [batch]."""
    if not isinstance(rows, Mapping):
        raise TypeError(f"Rows must be a dict with the fields {list(fields)}, not a {type(rows).__name__}.")
    if rows.keys() != fields.keys():
        raise ValueError(f"Rows must have the fields {list(fields)}, not {list(rows)}.")
    values = {name: _converted(name, rows[name], spec.dtype) for name, spec in fields.items()}
    mask = None
    if where is not None:
        mask = _converted("where", where, tf.bool)
    _check_shapes(fields, values, mask)

    arrays: Any = np if tf.executing_eagerly() else tf  # For single rows NumPy is many times quicker.
    batch = {name: arrays.reshape(values[name], [-1, *spec.shape]) for name, spec in fields.items()}
    if mask is None:
        any_column = next(iter(batch.values()))
        keep = arrays.ones(arrays.shape(any_column)[:1], "bool")
    else:
        keep = arrays.reshape(mask, [-1])

    # Compiled code cannot raise, so only eager calls have their values checked.
    if tf.executing_eagerly():
        for name, spec in fields.items():
            _check_cells(name, rows[name], spec, keep)
        _check_finite(batch, keep)
    tensors = {name: tf.convert_to_tensor(value) for name, value in batch.items()}
    return tensors, tf.convert_to_tensor(keep)


def _converted(name: str, value: ArrayLike, dtype: tf.DType) -> Tensor | np.ndarray:
    """`value` as `dtype`. Floats may be rounded; no other value may change."""
    target = np.dtype(dtype.as_numpy_dtype)
    if tf.is_tensor(value) and not tf.executing_eagerly():
        tensor = tf.convert_to_tensor(value)
        if dtype.is_floating or np.can_cast(tensor.dtype.as_numpy_dtype, target):
            return tf.cast(tensor, dtype)
        raise TypeError(f"{name!r} holds {dtype.name}, but was given {tensor.dtype.name}. Cast it first.")
    try:
        given = np.asarray(_with_masks(value))
    except ValueError as error:
        raise ValueError(f"{name!r} must be an array of numbers, with rows of one shape: {error}") from None
    is_whole = given.dtype.kind in "biu"
    may_round = given.dtype.kind == "f" and dtype.is_floating
    if given.size and not (is_whole or may_round):
        raise TypeError(f"{name!r} holds {dtype.name}, but was given {given.dtype.name}. {_remedy(given.dtype)}")
    with np.errstate(over="ignore"):
        converted = given.astype(target, copy=False)
    if not dtype.is_floating and (converted != given).any():
        raise ValueError(f"{name!r} holds {dtype.name}, which cannot represent {given[converted != given][0]}.")
    return converted


def _remedy(dtype: object) -> str:
    is_time = getattr(dtype, "kind", None) in ("M", "m")
    if is_time:
        return "Give times as numbers, such as the seconds since the first row."
    return f"Cast it first. A field holds one of: {', '.join(DTYPES)}."


def _with_masks(value: ArrayLike) -> ArrayLike:
    """`value`, or one masked array if it is a list of them: NumPy's conversion of a list would drop their masks."""
    if not isinstance(value, list | tuple):
        return value
    members = [_with_masks(each) for each in value]
    if any(isinstance(each, np.ma.MaskedArray) for each in members):
        return np.ma.stack(members)
    return value


def _check_cells(name: str, value: ArrayLike, spec: tf.TensorSpec, keep: np.ndarray) -> None:
    """Raises if a kept row has a masked cell, or if rounding to float32 would merge what the rows tell apart."""
    rows = np.asanyarray(_with_masks(value)).reshape(-1, *spec.shape)
    if np.ma.is_masked(rows):
        missing = keep & _any_in_row(np.ma.getmaskarray(rows))
        if missing.any():
            raise ValueError(
                f"{name!r} has a masked cell in row {missing.argmax()} of those given. Fill it, or leave the row out "
                "with where=. Nothing was added."
            )
    if spec.dtype == tf.float32 and len(rows) >= _FEWEST_COMPARED:
        require_resolved(name, np.asarray(rows)[keep])


def _check_shapes(fields: Fields, values: Rows, where: Tensor | None) -> None:
    """Each value must end in the shape of its row, and all must agree on the axes before that."""
    leading = {}
    if where is not None:
        leading["where="] = tf.TensorShape(where.shape)
    for name, spec in fields.items():
        shape = tf.TensorShape(values[name].shape)
        axes = shape.rank - spec.shape.rank
        if axes < 0 or shape[axes:] != spec.shape:
            raise ValueError(f"A row of {name!r} has shape {spec.shape}, but the value given has shape {shape}.")
        leading[name] = shape[:axes]
    *others, last = leading.values()
    if not all(last.is_compatible_with(shape) for shape in others):
        found = ", ".join(f"{name} {shape}" for name, shape in leading.items())
        raise ValueError(f"All fields must hold the same number of rows, but their leading axes are: {found}.")


def _check_finite(batch: Mapping[str, np.ndarray], keep: np.ndarray) -> None:
    for name, value in batch.items():
        bad = keep & _any_in_row(~np.isfinite(value))
        if bad.any():
            raise NonFiniteError(f"{name!r} is not finite in row {bad.argmax()} of those given. Nothing was added.")


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
