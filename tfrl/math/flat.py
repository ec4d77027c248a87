"""Many tensors as one vector."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor


def flatten(tensors: Sequence[Any]) -> Tensor:
    """The entries of tensors or variables, one after the other, as a vector."""
    return tf.concat([tf.reshape(each, [-1]) for each in tensors], axis=0)


def unflatten(vector: Tensor, like: Sequence[Any]) -> list[Tensor]:
    """The inverse of `flatten`: `vector` cut into tensors with the shapes of those in `like`."""
    vector = tf.convert_to_tensor(vector)
    sizes = [math.prod(each.shape) for each in like]
    if not vector.shape.is_compatible_with([sum(sizes)]):
        raise ValueError(f"These tensors take a vector of {sum(sizes)} entries, not one of shape {vector.shape}.")
    return [tf.reshape(part, each.shape) for part, each in zip(tf.split(vector, sizes), like, strict=True)]


def assign_flat(variables: Sequence[Any], vector: Tensor) -> None:
    """Sets TensorFlow or Keras variables to the entries of `vector`."""
    for variable, value in zip(variables, unflatten(vector, variables), strict=True):
        variable.assign(value)


def flat_gradient(function: Callable[[], Tensor], variables: Sequence[Any]) -> tuple[Tensor, Tensor]:
    """The scalar `function()`, and its gradient by `variables` as a vector. An unconnected variable gets zeros."""
    # A tape cannot watch a Keras variable, only the TensorFlow variable inside it.
    sources = [each if isinstance(each, tf.Tensor | tf.Variable) else each.value for each in variables]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        value = function()
    return value, flatten(tape.gradient(value, sources, unconnected_gradients="zero"))
