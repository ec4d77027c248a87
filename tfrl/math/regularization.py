"""What the `regularizer` and `constraint` of Keras weights ask of them. `values` stand in for the weights' own."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor


def penalty(weights: Sequence[Any], values: Sequence[Tensor]) -> Tensor:
    """The sum of the regularisers, as float32."""
    terms = [weight.regularizer(value) for weight, value in zip(weights, values, strict=True) if weight.regularizer]
    return tf.add_n([tf.zeros([]), *(tf.cast(each, tf.float32) for each in terms)])


def with_penalty(weights: Sequence[Any], gradients: Sequence[Tensor]) -> list[Tensor]:
    """`gradients` plus those of the regularisers."""

    def add(weight: Any, gradient: Tensor) -> Tensor:
        value = tf.convert_to_tensor(weight.value)
        with tf.GradientTape() as tape:
            tape.watch(value)
            term = tf.convert_to_tensor(weight.regularizer(value))
        return gradient + tape.gradient(term, value, unconnected_gradients="zero")

    return [add(weight, each) if weight.regularizer else each for weight, each in zip(weights, gradients, strict=True)]


def constrained(weights: Sequence[Any], values: Sequence[Tensor]) -> list[Tensor]:
    """`values`, each brought within its constraint."""
    return [
        weight.constraint(each) if weight.constraint else each for weight, each in zip(weights, values, strict=True)
    ]
