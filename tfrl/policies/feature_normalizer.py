"""Standardising observations, of which some entries are rare, constant, or only rounding noise."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.moments import Moments
from tfrl.policies.normalizer import RunningNormalizer

_GAUSSIAN_KURTOSIS = 3.0
#: A value counts towards an entry's size as if it lay at most so many sizes from the mean.
_FARTHEST = 10.0

#: A size below this share of the mean is a few steps of float32.
_FLOAT32_ROUNDING = 3e-7
#: What float64's rounding leaves of numbers near 1.
_FLOAT64_ROUNDING = 1e-13
#: Where numbers cancel, what is left is smaller than this, and has none of these last 12 bits of a float32.
_LARGEST_RESIDUE = 1e-4
_LAST_BITS = 0xFFF

#: A log counts as at most so many rows, so that training can show what it lacks.
_MOST_SETTLED_ROWS = 20_000
#: A value so many sizes from the mean is unlike those that were seen.
_STRANGE = 4.0
#: A running mean creeps for ever as its first rows fade, which pushes a policy aside and leaves a mean of its weights
#: behind. So after the first rows, features gain slack: in the end one size in their mean, and a factor of 2 in it.
_EXACT_ROWS = 30_000
_ROWS_TO_FULL_SLACK = 200_000


class FeatureNormalizer(RunningNormalizer):
    """Divides each entry by its size: its deviation, or about the size of its spikes if it mostly stands still.

    An entry that has shown only one value, or only rounding noise, gives 0. No rule has a unit, but those for noise.
    """

    def __init__(self, shape: Sequence[int], *, center: bool = True, clip: float | None = 10.0) -> None:
        super().__init__(shape, center=center, clip=clip, epsilon=0)
        # The running means of what `details_of` gives.
        self._details = self._statistic("details", (3, *self.shape), "zeros", "float64")
        self._is_settled = self._statistic("is_settled", (), "zeros", "float32")

    def preview(self, batch: Moments) -> tuple[Tensor, Tensor]:
        """Each entry's mean and size, as far as the moments of a new batch tell them."""
        merged = self.moments().merged(batch)
        return merged.mean, _size(merged, self._details.value.read_value())

    def absorb(self, batch: Moments, details: Tensor | None = None) -> Tensor:
        """Takes in the moments of a batch, and the mean of its details. Without those, it counts as Gaussian."""
        if details is None:
            fourth = _GAUSSIAN_KURTOSIS * tf.square(batch.variance)
            details = tf.stack([batch.variance, fourth, tf.ones_like(fourth)])
        share = tf.math.divide_no_nan(batch.size, self.count.value + batch.size)
        old = self._details.value.read_value()
        merged = old + share * (details - old)
        self._details.value.assign(tf.where(tf.reduce_all(tf.math.is_finite(merged)), merged, old))
        return super().absorb(batch)

    def is_strange(self, values: Tensor) -> Tensor:
        """For each of the rows [row, entry], whether any entry is far from all that was seen."""
        moments = self.moments()
        size = _size(moments, self._details.value.read_value())
        reach = _STRANGE * size + _FLOAT32_ROUNDING * tf.abs(moments.mean)
        distance = tf.abs(tf.cast(values, tf.float64) - moments.mean)
        return tf.reduce_any(distance > reach, axis=1)

    def forget(self, when: Tensor | bool = True) -> None:
        """Makes the next batch the first."""
        for statistic in (self.count, self._details, self._is_settled):
            held = statistic.value.read_value()
            statistic.value.assign(tf.where(when, tf.zeros_like(held), held))

    def settle(self) -> None:
        """Keeps the features as they are, for as long as later values fit them."""
        self.count.value.assign(tf.minimum(self.count.value, _MOST_SETTLED_ROWS))
        self._is_settled.value.assign(1.0)

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "center", "clip")}

    def _affine(self, moments: Moments) -> tuple[Tensor, Tensor]:
        details = self._details.value.read_value()
        size = _size(moments, details)
        shift = moments.mean
        scale = tf.minimum(1 / size, tf.float32.max)

        # The features stay as they are for as long as they are within the slack of what the statistics say.
        is_settled = self._is_settled.value > 0
        rows_before = self.count.value.read_value()
        slack = tf.clip_by_value((rows_before - _EXACT_ROWS) / _ROWS_TO_FULL_SLACK, 0, 1)
        slack = tf.where(is_settled, tf.ones_like(slack), slack)
        held_shift = tf.cast(self._shift.value, tf.float64)
        shift = tf.clip_by_value(held_shift, shift - slack * size, shift + slack * size)

        held_scale = tf.cast(self._scale.value, tf.float64)
        least_scale = tf.where(is_settled, tf.zeros_like(scale), scale / (1 + slack))
        scale = tf.where(held_scale > 0, tf.clip_by_value(held_scale, least_scale, scale * (1 + slack)), scale)

        is_silent = _is_noise(moments, size, details) & (moments.size > 0)
        if not self.center:
            shift = tf.zeros_like(shift)
        return shift, tf.where(is_silent, tf.zeros_like(scale), scale)


def details_of(values: Tensor, mean: Tensor, size: Tensor) -> Tensor:
    """What is averaged besides the moments, [row, 3, *shape], for float32 values and a normaliser's `preview`.

    That is the square and the fourth power of the distance from the mean, and whether a value is more than residue.
    """
    # One wild reading must not set the size for good. Spikes that come again raise this limit.
    distance = tf.minimum(tf.abs(tf.cast(values, tf.float64) - mean), _FARTHEST * size)
    square = tf.square(distance)

    has_last_bits = tf.bitwise.bitwise_and(tf.bitcast(values, tf.int32), _LAST_BITS) != 0
    is_reading = has_last_bits | (tf.abs(values) >= _LARGEST_RESIDUE)
    return tf.stack([square, tf.square(square), tf.cast(is_reading, tf.float64)], axis=1)


def _size(moments: Moments, details: Tensor) -> Tensor:
    """The ratio of the fourth moment to the second is the square of the spikes, however rare they are."""
    second, fourth, _ = tf.unstack(details)
    spike_square = tf.math.divide_no_nan(fourth, second)
    return tf.sqrt(tf.maximum(moments.variance, spike_square / _GAUSSIAN_KURTOSIS))


def _is_noise(moments: Moments, size: Tensor, details: Tensor) -> Tensor:
    """Whether each entry is constant, but for rounding."""
    _, _, share_of_readings = tf.unstack(details)
    magnitude = tf.abs(moments.mean)
    # If all entries are tiny, that is their unit.
    unit = tf.minimum(tf.reduce_max(magnitude + size), 1)
    rounding = tf.maximum(_FLOAT32_ROUNDING * magnitude, _FLOAT64_ROUNDING * unit)
    return (size <= rounding) | (share_of_readings == 0)
