"""Rollouts as the rows that TRPO learns from."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import math
from tfrl.extend import Transition
from tfrl.math.moments import Moments
from tfrl.math.sequences import AnyFeatures, count_and_length, gather_sequences


class Samples(NamedTuple):
    """Steps that are ready to learn from. Each field is [row, ...]."""

    features: AnyFeatures
    action_mask: Tensor
    action: Tensor
    advantage: Tensor
    value_target: Tensor
    weight: Tensor  # 0 for a step that is no transition, and 1 on average
    cost_advantage: Any = ()  # [row, key] under `cost_limits`, as is the next
    cost_target: Any = ()


def advantages(steps: Transition, value: Tensor, next_value: Tensor, discount: Tensor, gae_lambda: float) -> Tensor:
    """[row], for a rollout and the values of its rows."""
    advantage = math.generalized_advantages(
        steps.reward,
        tf.reshape(value, steps.reward.shape),
        tf.reshape(next_value, steps.reward.shape),
        steps.terminated,
        steps.truncated,
        discount=tf.cast(discount, steps.reward.dtype),
        gae_lambda=gae_lambda,
    )
    return tf.reshape(advantage, [-1])


def advantage_and_target(rows: Samples) -> tuple[Tensor, Tensor]:
    """The two side by side, [row, 2], and their weights. One exchange between devices then gives both spreads."""
    return tf.stack([rows.advantage, rows.value_target], axis=1), rows.weight


def standardized(rows: Samples, spread: Moments, steps: Tensor) -> Samples:
    """Gives the advantages mean 0 and deviation 1, and the weights mean 1.

    Args:
        spread: Of `advantage_and_target`, over all devices.
        steps: The rows of all devices, those of weight 0 included.
    """
    mean = tf.cast(spread.mean[0], tf.float32)
    deviation = tf.cast(tf.sqrt(spread.variance[0]), tf.float32)
    advantage = (rows.advantage - mean) / (deviation + 1e-8)
    weight_scale = tf.cast(tf.math.divide_no_nan(steps, spread.size), tf.float32)
    return rows._replace(advantage=advantage, weight=rows.weight * weight_scale)


def explained_variance(spread: Moments) -> Tensor:
    """The share of the targets' variance that the critic accounts for. An advantage is what it misses."""
    advantage_variance, target_variance = tf.unstack(spread.variance)
    return tf.math.divide_no_nan(target_variance - advantage_variance, target_variance)


def thinned(rows: Samples, num_envs: int, subsample: int) -> Samples:
    """One in `subsample` of each environment's steps or sequences. Neighbouring environments give different times."""
    count, _ = count_and_length(rows)
    time, env = np.divmod(np.arange(count), num_envs)
    is_kept = (time + env) % subsample == 0
    return gather_sequences(rows, np.flatnonzero(is_kept))
