"""Selecting from tensors and nests of them."""

from typing import TypeVar

import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

#: The most entries of a tensor that `few_vectors` counts as small.
_SMALL = 2**13


def specs_of(nest: T) -> T:
    """The shape and dtype of each array or tensor in `nest`."""
    return tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), nest)


def along_leading_axes(values: Tensor, other: Tensor) -> Tensor:
    """`values` with axes of size 1 appended, so that it broadcasts against the leading axes of `other`."""
    new_axes = [None] * (len(other.shape) - len(values.shape))
    return values[(..., *new_axes)]


def select(condition: Tensor, chosen: T, otherwise: T) -> T:
    """`tf.where` over nests, with `condition` spanning the leading axes."""

    def pick(first: Tensor, second: Tensor) -> Tensor:
        return tf.where(along_leading_axes(condition, first), first, second)

    return tf.nest.map_structure(pick, chosen, otherwise)


def overwrite(condition: Tensor, number: float, values: Tensor) -> Tensor:
    """`values`, with `number` where `condition` holds. `tf.where` would take its dtype from the number."""
    return tf.where(condition, tf.constant(number, values.dtype), values)


def entries(values: Tensor, index: Tensor) -> Tensor:
    """The entry numbered `index`, [...], in each row of `values`, [..., size]."""
    # The gradient of a gather is a scatter, which is slower than this selection.
    chosen = tf.one_hot(index, values.shape[-1], True, False)
    return tf.reduce_sum(tf.where(chosen, values, tf.zeros_like(values)), axis=-1)


def move_axis(values: Tensor, source: int, destination: int) -> Tensor:
    """`values` with the axis `source` in the place `destination`, and the others in their order."""
    order = list(range(values.shape.rank))
    order.insert(destination % len(order), order.pop(source))
    if order == sorted(order):
        return values
    return tf.transpose(values, order)


def all_finite(values: Tensor) -> Tensor:
    """Whether no entry is NaN or infinite."""
    return tf.reduce_all(tf.math.is_finite(values))


def few_vectors(tensors: list[Tensor]) -> list[Tensor]:
    """All their entries: small tensors are joined, to spare XLA a kernel for each, and large ones are not copied."""
    flat = [tf.reshape(each, [-1]) for each in tensors]
    small = [vector for vector in flat if vector.shape[0] <= _SMALL]
    large = [vector for vector in flat if vector.shape[0] > _SMALL]
    if not small:
        return large
    return [tf.concat(small, axis=0), *large]
