"""Standardising rewards without changing which policy is best."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.settings import Fraction, checked
from tfrl.policies.normalizer import RunningNormalizer

# Below this share of the rewards' size, a deviation is float64's rounding.
_ROUNDING = 1e-12
# Past so many deviations from zero, float32 would round away the differences between values.
_LARGEST_OFFSET = 1e4


class _Constants(NamedTuple):
    """What the statistics say, in float64."""

    discount: Tensor
    mean_reward: Tensor
    decay: Tensor  # The share of a constant value that an average step loses, to discounting and to termination.
    scale: Tensor

    def offset(self) -> Tensor:
        """The constant value whose decay makes up for the mean reward."""
        return tf.math.divide_no_nan(self.mean_reward, self.decay)


class RewardNormalizer(keras.layers.Layer):
    """Takes the offset and the scale out of rewards, by the statistics of all that `update` was given.

    Subtracting a constant from each reward would change what it is worth to end an episode. So the constant comes off
    the values instead, as a potential (Ng et al. 1999): the one that leaves the rewards a mean of zero.

    Called as a layer, it turns values that were learned from standardised rewards back into the task's units, for a
    policy to choose by. So it holds back an offset that would round their differences away: `omitted_offset`.

    A learner whose discount changes gives the methods its present one, in float64, in place of the first.
    """

    def __init__(self, discount: float) -> None:
        super().__init__(name="reward_normalizer", dtype="float32", autocast=False)
        self.discount = checked("discount", discount, Fraction)
        self._moments = RunningNormalizer([3])  # of the reward, of termination, and of their product
        self._scale = self.add_weight((), "ones", trainable=False, name="scale")
        self._offset = self.add_weight((), "zeros", trainable=False, name="offset")
        self.built = True

    def update(self, steps: Distributed, discount: Tensor | None = None) -> None:
        """Adds a rollout to the statistics."""
        self._moments.absorb(steps.moments(_statistics))
        constants = self._constants(discount)
        offset = constants.offset()
        is_small = tf.abs(offset) < _LARGEST_OFFSET * constants.scale
        kept_offset = tf.where(is_small, offset, 0)
        self._scale.value.assign(tf.cast(constants.scale, tf.float32))
        self._offset.value.assign(tf.cast(kept_offset, tf.float32))

    def standardized(self, steps: Distributed, discount: Tensor | None = None) -> Distributed:
        """Adds a rollout to the statistics, and returns it with standardised rewards."""
        self.update(steps, discount)
        return steps.map(lambda own: own._replace(reward=self.standardize(own.reward, own.terminated, 1, discount)))

    def standardize(
        self, reward: Tensor, terminated: Tensor, steps: Tensor | int = 1, discount: Tensor | None = None
    ) -> Tensor:
        """Rewards of any shape. Each may be the discounted sum of so many `steps`.

        Taking a constant c from every value is the same as taking c * (1 - discount ** steps) from a reward, or all of
        c where the episode terminates. That factor is the reward's own decay. With c = mean reward / mean decay, the
        rewards are centred, and the best policy stays the same.
        """
        discount, mean_reward, decay, scale = self._constants(discount)
        steps = tf.cast(steps, tf.float64)
        goes_on = tf.cast(~terminated, tf.float64)
        own_decay = 1 - goes_on * discount**steps
        # With no discount and no termination, the share is that of the limit.
        share = tf.where(decay > 0, tf.math.divide_no_nan(own_decay, decay), steps)
        centered = tf.cast(reward, tf.float64) - mean_reward * share
        exceeds_rounding = tf.abs(centered) > _ROUNDING * tf.abs(mean_reward)
        standard = tf.where(exceeds_rounding, centered / scale, 0)
        return tf.cast(standard, tf.float32)

    @property
    def scale(self) -> Tensor:
        """What `standardize` divides by."""
        return tf.convert_to_tensor(self._scale.value)

    def omitted_offset(self) -> Tensor:
        """What the layer's output lacks of the task's units."""
        whole_offset = tf.cast(self._constants().offset(), tf.float32)
        return whole_offset - self._offset.value

    def shortfall(self, steps: Distributed) -> Tensor:
        """By how many of their deviations the rewards so far exceed a new rollout's on average, in float64."""
        gap = self._moments.mean.value[0] - steps.moments(_statistics).mean[0]
        return gap / tf.sqrt(self._moments.variance.value[0])

    def has_seen_endings(self) -> Tensor:
        """Whether any step so far has terminated its episode."""
        _, ending_rate, _ = tf.unstack(self._moments.mean.value)
        return ending_rate > 0

    def has_seen_differences(self) -> Tensor:
        """Whether the steps so far show any to be better than another."""
        mean_reward = self._moments.mean.value[0]
        reward_variance = self._moments.variance.value[0]
        return self.has_seen_endings() | (reward_variance > tf.square(_ROUNDING * mean_reward))

    def call(self, values: Tensor) -> Tensor:
        return values * self._scale.value + self._offset.value

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def _constants(self, discount: Tensor | None = None) -> _Constants:
        if discount is None:
            discount = tf.constant(self.discount, tf.float64)
        mean_reward, ending_rate, mean_product = tf.unstack(self._moments.mean.value)
        reward_variance, ending_variance, _ = tf.unstack(self._moments.variance.value)
        decay = 1 - discount * (1 - ending_rate)

        # But for a constant, a centred reward is the reward less `ending_cost` where the episode terminates.
        ending_cost = discount * tf.math.divide_no_nan(mean_reward, decay)
        limit = tf.sqrt(reward_variance * ending_variance)  # It keeps rounding out of the covariance of a constant.
        covariance = tf.clip_by_value(mean_product - mean_reward * ending_rate, -limit, limit)
        centered_square = reward_variance - 2 * ending_cost * covariance + tf.square(ending_cost) * ending_variance

        # Centring may shrink the scale but not raise it: a rare ending would dwarf a task's other rewards.
        raw_square = reward_variance + tf.square(mean_reward)
        exceeds_rounding = centered_square > _ROUNDING**2 * raw_square
        square = tf.where(exceeds_rounding, tf.minimum(centered_square, raw_square), raw_square)
        scale = tf.where(square > 0, tf.sqrt(square), 1)
        return _Constants(discount, mean_reward, decay, scale)


def _statistics(steps: Any) -> tuple[Tensor, Tensor]:
    """The samples in one replica's steps, any record with `reward`, `terminated` and `valid`, and which count."""
    ended = tf.cast(steps.terminated, steps.reward.dtype)
    samples = tf.stack([steps.reward, ended, steps.reward * ended], axis=-1)
    return samples, steps.valid
