"""The rules of Q-learning. Values are [..., choice], and `legal` broadcasts against them."""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import entries


def greedy_choice(values: Tensor, legal: Tensor) -> Tensor:
    """The legal choice with the highest value, as int32 [...]."""
    return tf.argmax(tf.where(legal, values, -math.inf), axis=-1, output_type=tf.int32)


def greedy_value(values: Tensor, legal: Tensor, online_values: Tensor | None = None) -> Tensor:
    """The value of the best legal choice, [...]. In double Q (van Hasselt et al. 2016), `online_values` choose it."""
    if online_values is None:
        return tf.reduce_max(tf.where(legal, values, -math.inf), axis=-1)
    return entries(values, greedy_choice(online_values, legal))


def td_target(reward: Tensor, terminated: Tensor, next_value: Tensor, discount: Tensor | float) -> Tensor:
    """What a Q-value should be, with no gradient. `terminated` is false at a time limit, which must still bootstrap."""
    # Select rather than multiply: a terminal state's value may be NaN.
    return tf.stop_gradient(reward + discount * tf.where(terminated, 0.0, next_value))
