"""Checks on the batches that environments and games give."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.spaces.nests import Nest
from tfrl.core.spaces.observations import Observations
from tfrl.math.tensors import specs_of


class TracedBatch(NamedTuple):
    """Checks the shapes and dtypes of a compiled task's tensors while tracing, and makes their shapes static."""

    task: str
    size: int

    def shaped(
        self, name: str, value: ArrayLike | Tensor, row_shape: Sequence[int], dtype: tf.DType | None = None
    ) -> Tensor:
        """`value` as [size, *row_shape]. It is cast to `dtype`, but never from floats to integers or flags."""
        value = tf.convert_to_tensor(value)
        shape = (self.size, *row_shape)
        dtype = dtype or value.dtype
        if not value.shape.is_compatible_with(shape):
            raise ValueError(f"{name} of {self.task} has shape {value.shape}, but this batch needs {shape}.")
        if value.dtype.is_floating and not dtype.is_floating:
            raise TypeError(f"{name} of {self.task} must be {dtype.name}, not {value.dtype.name}.")
        return tf.ensure_shape(tf.cast(value, dtype), shape)

    def first_state(self, state: Nest) -> Nest:
        """What `reset` returned."""
        state = tf.nest.map_structure(tf.convert_to_tensor, state)
        return tf.nest.map_structure(lambda each: self.shaped("A state from reset()", each, each.shape[1:]), state)

    def next_state(self, before: Nest, after: Nest) -> Nest:
        """What `step` made of the state `before`."""
        after = tf.nest.map_structure(tf.convert_to_tensor, after)
        old = tf.nest.flatten(specs_of(before))
        new = tf.nest.flatten(specs_of(after))
        agree = len(old) == len(new) and all(map(tf.TensorSpec.is_compatible_with, old, new))
        if not agree:
            raise ValueError(f"step() of {self.task} gives a state of {new}, but reset() gives {old}. They must agree.")
        return tf.nest.map_structure(lambda like, value: tf.ensure_shape(value, like.shape), before, after)


def non_finite(leaves: Sequence[Tensor], batch_axes: int = 1) -> Tensor:
    """For each place in the batch, whether any of the leaves has a NaN or an infinity there."""
    found = tf.zeros(leaves[0].shape[:batch_axes], tf.bool)
    for leaf in leaves:
        if leaf.dtype.is_floating:
            entry_axes = list(range(batch_axes, leaf.shape.rank))
            found |= ~tf.reduce_all(tf.math.is_finite(leaf), axis=entry_axes)
    return found


def outside_space(observations: Observations, leaves: Sequence[Tensor], batch_axes: int = 1) -> Tensor:
    """For each place in the batch, whether a leaf has a value there that its discrete space lacks."""
    found = tf.zeros(leaves[0].shape[:batch_axes], tf.bool)
    for leaf, values in zip(observations.leaves, leaves, strict=True):
        if leaf.limits is not None:
            least, greatest = leaf.limits
            outside = (values < least) | (values > greatest)
            entry_axes = list(range(batch_axes, values.shape.rank))
            found |= tf.reduce_any(outside, axis=entry_axes)
    return found


def is_finite(values: np.ndarray) -> bool:
    """Whether there is no NaN and no infinity. For a small array, counting is several times as quick as `all`."""
    if values.dtype.kind != "f":
        return True
    return np.count_nonzero(np.isfinite(values)) == values.size


def require_finite(flaw: Flaw, values: np.ndarray, step: int, field: str | None = None) -> None:
    """Raises the error of `flaw` for the first row of `values` that has a NaN or an infinity."""
    if not is_finite(values):
        bad_places = np.argwhere(~np.isfinite(values))
        first_row = int(bad_places[0, 0])
        raise flaw.error(first_row, step, field)
