"""Many tensors as one vector."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import keras
import tensorflow as tf
from tensorflow import Tensor

Variable: TypeAlias = tf.Variable | keras.Variable
Value: TypeAlias = Tensor | Variable


def flatten(tensors: Sequence[Value]) -> Tensor:
    """The entries of tensors or variables, one after the other, as a vector."""
    return tf.concat([tf.reshape(each, [-1]) for each in tensors], axis=0)


def unflatten(vector: Tensor, like: Sequence[Value]) -> list[Tensor]:
    """The inverse of `flatten`: `vector` cut into tensors with the shapes of those in `like`."""
    vector = tf.convert_to_tensor(vector)
    sizes = [math.prod(each.shape) for each in like]
    if not vector.shape.is_compatible_with([sum(sizes)]):
        raise ValueError(f"These tensors take a vector of {sum(sizes)} entries, not one of shape {vector.shape}.")
    parts = tf.split(vector, sizes)
    return [tf.reshape(part, model.shape) for part, model in zip(parts, like, strict=True)]


def assign_flat(variables: Sequence[Variable], vector: Tensor) -> None:
    """Sets TensorFlow or Keras variables to the entries of `vector`."""
    for variable, value in zip(variables, unflatten(vector, variables), strict=True):
        variable.assign(value)


def flat_gradient(function: Callable[[], Tensor], variables: Sequence[Value]) -> tuple[Tensor, Tensor]:
    """The scalar `function()`, and its gradient by `variables` as a vector. An unconnected variable gets zeros."""
    # A tape cannot watch a Keras variable, only the TensorFlow variable inside it.
    sources = [each if isinstance(each, tf.Tensor | tf.Variable) else each.value for each in variables]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        value = function()
    gradients = tape.gradient(value, sources, unconnected_gradients="zero")
    return value, flatten(gradients)
