"""The equations of the branching dueling Q-network (Tavakoli et al. 2018).

Values for all choices are padded to [batch, branch, widest]. `legal` broadcasts against them, and is false for the
padding and for what a mask rules out.
"""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.graphs import entries


def dueling_values(value: Tensor, advantages: Tensor, real: Tensor) -> Tensor:
    """Q = V + A - mean(A), with each branch's mean taken over its real choices.

    Args:
        value: [batch].
        advantages: [batch, branch, widest].
        real: [branch, widest], false for the padding.
    """
    total = tf.reduce_sum(tf.where(real, advantages, 0.0), axis=-1, keepdims=True)
    size = tf.reduce_sum(tf.cast(real, tf.float32), axis=-1, keepdims=True)
    return value[:, None, None] + advantages - total / size


def best_choice(scores: Tensor, legal: Tensor) -> Tensor:
    """The legal choice with the highest score in each branch, as int32 [batch, branch]."""
    return tf.argmax(tf.where(legal, scores, -math.inf), axis=-1, output_type=tf.int32)


def next_values(judge: Tensor, chooser: Tensor, legal: Tensor) -> Tensor:
    """What `judge` thinks of the best legal choices of `chooser`: [batch, branch]. Double Q makes the two differ."""
    return entries(judge, best_choice(chooser, legal))


def branching_target(reward: Tensor, terminated: Tensor, next_values: Tensor, discount: Tensor | float) -> Tensor:
    """One TD target, [batch], for all branches.

    Args:
        reward: [batch].
        terminated: [batch]. False at a time limit, which must still bootstrap.
        next_values: [batch, branch].
        discount: What the next values are worth now: one number, or [batch].
    """
    return reward + discount * tf.where(terminated, 0.0, tf.reduce_mean(next_values, axis=-1))


def td_loss(errors: Tensor, weights: Tensor | float) -> Tensor:
    """The mean squared error over branches, [batch, branch], averaged over the batch with importance weights."""
    return tf.reduce_mean(weights * tf.reduce_mean(tf.square(errors), axis=-1))


def priorities(errors: Tensor) -> Tensor:
    """[batch], from errors [batch, branch]. Errors of opposite sign must not cancel."""
    return tf.reduce_sum(tf.abs(errors), axis=-1)


def scale_gradient(features: Tensor, scale: float) -> Tensor:
    """`features` unchanged, with the gradient that flows back through them multiplied by `scale`."""
    constant = tf.stop_gradient(features)
    return constant + scale * (features - constant)
