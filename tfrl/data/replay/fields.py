"""The fields of a memory: what may be declared, whether it fits, and whether given rows match."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import psutil
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.spaces.resolution import require_resolved

Fields = dict[str, tf.TensorSpec]
Rows = dict[str, Tensor]

DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
#: Fewer rows say nothing of how much their values differ.
_FEWEST_COMPARED = 4


def checked_fields(fields: Mapping[str, Any]) -> Fields:
    """A `tf.TensorSpec` for each entry of `fields`, which may be anything with a `shape` and a `dtype`."""
    if not isinstance(fields, Mapping) or not fields:
        raise TypeError(f"fields must map names to specs, as in {{'reward': tf.TensorSpec([])}}, not {fields!r}.")
    return {name: _checked_field(name, spec) for name, spec in fields.items()}


def _checked_field(name: str, described: Any) -> tf.TensorSpec:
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
    row = overhead + sum(math.prod(spec.shape) * stored_dtype(spec).size for spec in fields.values())
    available = psutil.virtual_memory().available
    if capacity * row > available:
        raise ValueError(
            f"A memory of {capacity:,} rows of {row:,} bytes needs {capacity * row / 1e9:,.1f} GB, but only "
            f"{available / 1e9:,.1f} GB is available. Lower {setting} to less than {available // row:,}."
        )


def as_batch(fields: Fields, rows: Mapping[str, Any], where: Any) -> tuple[Rows, Tensor]:
    """One row, or rows with any leading axes, as tensors of shape [batch, ...], and a mask of shape [batch]."""
    if not isinstance(rows, Mapping):
        raise TypeError(f"Rows must be a dict with the fields {list(fields)}, not a {type(rows).__name__}.")
    if rows.keys() != fields.keys():
        raise ValueError(f"Rows must have the fields {list(fields)}, not {list(rows)}.")
    values = {name: _converted(name, rows[name], spec.dtype) for name, spec in fields.items()}
    where = None if where is None else _converted("where", where, tf.bool)
    _check_shapes(fields, values, where)
    arrays: Any = np if tf.executing_eagerly() else tf  # For single rows NumPy is many times quicker.
    batch = {name: arrays.reshape(values[name], [-1, *spec.shape]) for name, spec in fields.items()}
    first = next(iter(batch.values()))
    keep = arrays.ones(arrays.shape(first)[:1], "bool") if where is None else arrays.reshape(where, [-1])
    if tf.executing_eagerly():
        for name, spec in fields.items():
            _check_cells(name, rows[name], spec, keep)
        _check_finite(batch, keep)
    return {name: tf.convert_to_tensor(value) for name, value in batch.items()}, tf.convert_to_tensor(keep)


def _converted(name: str, value: Any, dtype: tf.DType) -> Tensor | np.ndarray:
    """`value` as `dtype`. Floats may be rounded; no other value may change."""
    target = np.dtype(dtype.as_numpy_dtype)
    if tf.is_tensor(value) and not tf.executing_eagerly():
        if dtype.is_floating or np.can_cast(value.dtype.as_numpy_dtype, target):
            return tf.cast(value, dtype)
        raise TypeError(f"{name!r} holds {dtype.name}, but was given {value.dtype.name}. Cast it first.")
    try:
        given = np.asarray(_with_masks(value))
    except ValueError as error:
        raise ValueError(f"{name!r} must be an array of numbers, with rows of one shape: {error}") from None
    if given.dtype.kind not in ("biuf" if dtype.is_floating else "biu") and given.size:
        raise TypeError(f"{name!r} holds {dtype.name}, but was given {given.dtype.name}. {_remedy(given.dtype)}")
    with np.errstate(over="ignore"):
        converted = given.astype(target, copy=False)
    if not dtype.is_floating and (converted != given).any():
        raise ValueError(f"{name!r} holds {dtype.name}, which cannot represent {given[converted != given][0]}.")
    return converted


def _remedy(dtype: Any) -> str:
    if getattr(dtype, "kind", None) in ("M", "m"):
        return "Give times as numbers, such as the seconds since the first row."
    return f"Cast it first. A field holds one of: {', '.join(DTYPES)}."


def _with_masks(value: Any) -> Any:
    """`value`, or one masked array if it is a list of them: NumPy's conversion of a list would drop their masks."""
    if not isinstance(value, list | tuple):
        return value
    members = [_with_masks(each) for each in value]
    return np.ma.stack(members) if any(isinstance(each, np.ma.MaskedArray) for each in members) else value


def _check_cells(name: str, value: Any, spec: tf.TensorSpec, keep: np.ndarray) -> None:
    """Raises if a kept row has a masked cell, or if rounding to float32 would merge what the rows tell apart."""
    rows = np.asanyarray(_with_masks(value)).reshape(-1, *spec.shape)
    if np.ma.is_masked(rows):
        missing = keep & np.ma.getmaskarray(rows).any(axis=tuple(range(1, rows.ndim)))
        if missing.any():
            raise ValueError(
                f"{name!r} has a masked cell in row {missing.argmax()} of those given. Fill it, or leave the row out "
                "with where=. Nothing was added."
            )
    if spec.dtype == tf.float32 and len(rows) >= _FEWEST_COMPARED:
        require_resolved(name, np.asarray(rows)[keep])


def _check_shapes(fields: Fields, values: Rows, where: Tensor | None) -> None:
    """Each value must end in the shape of its row, and all must agree on the axes before that."""
    leading = {} if where is None else {"where=": tf.TensorShape(where.shape)}
    for name, spec in fields.items():
        shape = tf.TensorShape(values[name].shape)
        axes = shape.rank - spec.shape.rank
        if axes < 0 or shape[axes:] != spec.shape:
            raise ValueError(f"A row of {name!r} has shape {spec.shape}, but the value given has shape {shape}.")
        leading[name] = shape[:axes]
    if not all(shape.is_compatible_with(leading[name]) for shape in leading.values()):
        found = ", ".join(f"{name} {shape}" for name, shape in leading.items())
        raise ValueError(f"All fields must hold the same number of rows, but their leading axes are: {found}.")


def _check_finite(batch: Mapping[str, np.ndarray], keep: np.ndarray) -> None:
    for name, value in batch.items():
        bad = keep & ~np.isfinite(value).all(axis=tuple(range(1, value.ndim)))
        if bad.any():
            raise NonFiniteError(f"{name!r} is not finite in row {bad.argmax()} of those given. Nothing was added.")
