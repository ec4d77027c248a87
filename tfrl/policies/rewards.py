"""Standardising rewards without changing which policy is best."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Fraction, checked
from tfrl.policies.normalizer import RunningNormalizer

# Below this share of the rewards' size, a deviation is float64's rounding.
_ROUNDING = 1e-12
# Past so many deviations from zero, float32 would round away the differences between values.
_LARGEST_OFFSET = 1e4


class RewardNormalizer(keras.layers.Layer):
    """Takes the offset and the scale out of rewards, by the statistics of all that `update` was given.

    Subtracting a constant from each reward would change what it is worth to end an episode. So the constant comes off
    the values instead, as a potential (Ng et al. 1999): the one that leaves the rewards a mean of zero.

    Called as a layer, it turns values that were learned from standardised rewards back into the task's units, for a
    policy to choose by. So it holds back an offset that would round their differences away: `omitted_offset`.
    """

    def __init__(self, discount: float) -> None:
        super().__init__(name="reward_normalizer", dtype="float32", autocast=False)
        self.discount = checked("discount", discount, Fraction)
        self._moments = RunningNormalizer([3])  # of the reward, of termination, and of their product
        self._scale = self.add_weight((), "ones", trainable=False, name="scale")
        self._offset = self.add_weight((), "zeros", trainable=False, name="offset")
        self.built = True

    def update(self, steps: Any) -> None:
        """Adds a `Distributed` rollout to the statistics."""
        self._moments.absorb(steps.moments(_statistics))
        mean, loss, scale = self._constants()
        offset = tf.math.divide_no_nan(mean, loss)
        self._scale.value.assign(tf.cast(scale, tf.float32))
        self._offset.value.assign(tf.cast(tf.where(tf.abs(offset) < _LARGEST_OFFSET * scale, offset, 0), tf.float32))

    def standardized(self, steps: Any) -> Any:
        """Adds a `Distributed` rollout to the statistics, and returns it with standardised rewards."""
        self.update(steps)
        return steps.map(lambda own: own._replace(reward=self.standardize(own.reward, own.terminated)))

    def standardize(self, reward: Tensor, terminated: Tensor, steps: Tensor | int = 1) -> Tensor:
        """Rewards of any shape. Each may be the discounted sum of so many `steps`."""
        mean, loss, scale = self._constants()
        steps = tf.cast(steps, tf.float64)
        lost = 1 - tf.cast(~terminated, tf.float64) * tf.constant(self.discount, tf.float64) ** steps
        # With no discount and no termination, the share is that of the limit.
        share = tf.where(loss > 0, tf.math.divide_no_nan(lost, loss), steps)
        centered = tf.cast(reward, tf.float64) - mean * share
        return tf.cast(tf.where(tf.abs(centered) > _ROUNDING * tf.abs(mean), centered / scale, 0), tf.float32)

    def omitted_offset(self) -> Tensor:
        """What the layer's output lacks of the task's units."""
        mean, loss, _ = self._constants()
        return tf.cast(tf.math.divide_no_nan(mean, loss), tf.float32) - self._offset.value

    def call(self, values: Tensor) -> Tensor:
        return values * self._scale.value + self._offset.value

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def _constants(self) -> tuple[Tensor, Tensor, Tensor]:
        """The mean reward, the share of a constant value that an average step loses, and the scale."""
        mean, endings, product = tf.unstack(self._moments.mean.value)
        variance, ending_variance, _ = tf.unstack(self._moments.variance.value)
        loss = 1 - self.discount * (1 - endings)
        ending_cost = self.discount * tf.math.divide_no_nan(mean, loss)
        limit = tf.sqrt(variance * ending_variance)  # It keeps rounding out of the covariance of a constant.
        covariance = tf.clip_by_value(product - mean * endings, -limit, limit)
        centered = variance - 2 * ending_cost * covariance + tf.square(ending_cost) * ending_variance
        # Centring may shrink the scale but not raise it: a rare ending would dwarf a task's other rewards.
        square = variance + tf.square(mean)
        square = tf.where(centered > _ROUNDING**2 * square, tf.minimum(centered, square), square)
        scale = tf.where(square > 0, tf.sqrt(square), 1)
        return mean, loss, scale


def _statistics(steps: Any) -> tuple[Tensor, Tensor]:
    ended = tf.cast(steps.terminated, steps.reward.dtype)
    return tf.stack([steps.reward, ended, steps.reward * ended], axis=-1), steps.valid
