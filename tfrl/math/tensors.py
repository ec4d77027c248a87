"""Selecting from tensors and nests of them."""

from typing import TypeVar

import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")


def specs_of(nest: T) -> T:
    """The shape and dtype of each array or tensor in `nest`."""
    return tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), nest)


def select(condition: Tensor, chosen: T, otherwise: T) -> T:
    """`tf.where` over nests, with `condition` spanning the leading axes."""

    def pick(first: Tensor, second: Tensor) -> Tensor:
        spread = condition[(..., *[None] * (first.shape.rank - condition.shape.rank))]
        return tf.where(spread, first, second)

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
    order = list(range(values.shape.rank))
    order.insert(destination % len(order), order.pop(source))
    return values if order == sorted(order) else tf.transpose(values, order)


def all_finite(values: Tensor) -> Tensor:
    """Whether no entry is NaN or infinite."""
    return tf.reduce_all(tf.math.is_finite(values))


def few_vectors(tensors: list[Tensor]) -> list[Tensor]:
    """All their entries: small tensors are joined, to spare XLA a kernel for each, and large ones are not copied."""
    flat = [tf.reshape(each, [-1]) for each in tensors]
    small = [each for each in flat if each.shape[0] <= 2**13]
    large = [each for each in flat if each.shape[0] > 2**13]
    return [tf.concat(small, axis=0), *large] if small else large
