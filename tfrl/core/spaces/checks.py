"""Checks on the batches that environments and games give."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.spaces.observations import Observations
from tfrl.math.tensors import specs_of


class TracedBatch(NamedTuple):
    """Checks the shapes and dtypes of a compiled task's tensors while tracing, and makes their shapes static."""

    task: str
    size: int

    def shaped(self, name: str, value: Any, row_shape: Sequence[int], dtype: tf.DType | None = None) -> Tensor:
        """`value` as [size, *row_shape]. It is cast to `dtype`, but never from floats to integers or flags."""
        value = tf.convert_to_tensor(value)
        shape = (self.size, *row_shape)
        dtype = dtype or value.dtype
        if not value.shape.is_compatible_with(shape):
            raise ValueError(f"{name} of {self.task} has shape {value.shape}, but this batch needs {shape}.")
        if value.dtype.is_floating and not dtype.is_floating:
            raise TypeError(f"{name} of {self.task} must be {dtype.name}, not {value.dtype.name}.")
        return tf.ensure_shape(tf.cast(value, dtype), shape)

    def first_state(self, state: Any) -> Any:
        """What `reset` returned."""
        state = tf.nest.map_structure(tf.convert_to_tensor, state)
        return tf.nest.map_structure(lambda each: self.shaped("A state from reset()", each, each.shape[1:]), state)

    def next_state(self, before: Any, after: Any) -> Any:
        """What `step` made of the state `before`."""
        after = tf.nest.map_structure(tf.convert_to_tensor, after)
        old = tf.nest.flatten(specs_of(before))
        new = tf.nest.flatten(specs_of(after))
        if len(old) != len(new) or not all(map(tf.TensorSpec.is_compatible_with, old, new)):
            raise ValueError(f"step() of {self.task} gives a state of {new}, but reset() gives {old}. They must agree.")
        return tf.nest.map_structure(lambda like, value: tf.ensure_shape(value, like.shape), before, after)


def non_finite(leaves: Sequence[Tensor], batch_axes: int = 1) -> Tensor:
    """For each place in the batch, whether any of the leaves has a NaN or an infinity there."""
    found = tf.zeros(leaves[0].shape[:batch_axes], tf.bool)
    for leaf in leaves:
        if leaf.dtype.is_floating:
            found |= ~tf.reduce_all(tf.math.is_finite(leaf), axis=list(range(batch_axes, leaf.shape.rank)))
    return found


def outside_space(observations: Observations, leaves: Sequence[Tensor], batch_axes: int = 1) -> Tensor:
    """For each place in the batch, whether a leaf has a value there that its discrete space lacks."""
    found = tf.zeros(leaves[0].shape[:batch_axes], tf.bool)
    for leaf, values in zip(observations.leaves, leaves, strict=True):
        if leaf.limits is not None:
            least, greatest = leaf.limits
            outside = (values < least) | (values > greatest)
            found |= tf.reduce_any(outside, axis=list(range(batch_axes, values.shape.rank)))
    return found


def is_finite(values: np.ndarray) -> bool:
    """Whether there is no NaN and no infinity. For a small array, counting is several times as quick as `all`."""
    return values.dtype.kind != "f" or np.count_nonzero(np.isfinite(values)) == values.size


def require_finite(flaw: Flaw, values: np.ndarray, step: int, field: str | None = None) -> None:
    """Raises the error of `flaw` for the first row of `values` that has a NaN or an infinity."""
    if not is_finite(values):
        raise flaw.error(int(np.argwhere(~np.isfinite(values))[0, 0]), step, field)
