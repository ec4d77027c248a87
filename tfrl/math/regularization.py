"""What the `regularizer` and `constraint` of Keras weights ask of them. `values` stand in for the weights' own."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor


def penalty(weights: Sequence[keras.Variable], values: Sequence[Tensor]) -> Tensor:
    """The sum of the regularisers, as float32."""
    terms = [tf.zeros([])]
    for weight, value in zip(weights, values, strict=True):
        if weight.regularizer:
            terms.append(tf.cast(weight.regularizer(value), tf.float32))
    return tf.add_n(terms)


def with_penalty(weights: Sequence[keras.Variable], gradients: Sequence[Tensor]) -> list[Tensor]:
    """`gradients` plus those of the regularisers."""

    def add(weight: keras.Variable, gradient: Tensor) -> Tensor:
        if not weight.regularizer:
            return gradient
        value = tf.convert_to_tensor(weight.value)
        with tf.GradientTape() as tape:
            tape.watch(value)
            term = tf.convert_to_tensor(weight.regularizer(value))
        return gradient + tape.gradient(term, value, unconnected_gradients="zero")

    return [add(weight, gradient) for weight, gradient in zip(weights, gradients, strict=True)]


def constrained(weights: Sequence[keras.Variable], values: Sequence[Tensor]) -> list[Tensor]:
    """`values`, each brought within its constraint."""

    def project(weight: keras.Variable, value: Tensor) -> Tensor:
        if not weight.constraint:
            return value
        return weight.constraint(value)

    return [project(weight, value) for weight, value in zip(weights, values, strict=True)]
