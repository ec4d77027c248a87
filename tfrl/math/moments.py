"""Means and variances that can be pooled exactly."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor


class Moments(NamedTuple):
    """The size, mean and population variance of a sample, in float64."""

    size: Tensor
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, values: Tensor, where: Tensor | None = None) -> "Moments":
        """The moments along the first axis of `values`, over the rows for which `where` is true."""
        values = tf.cast(values, tf.float64)
        size = tf.ones(tf.shape(values)[:1], tf.float64) if where is None else tf.cast(where, tf.float64)
        return cls(size, values, tf.zeros_like(values)).pooled()

    def pooled(self) -> "Moments":
        """The moments of the union of the samples that lie along the first axis."""
        total = tf.reduce_sum(self.size)
        share = tf.reshape(tf.math.divide_no_nan(self.size, total), [-1] + [1] * (self.mean.shape.rank - 1))
        mean = tf.reduce_sum(share * self.mean, axis=0)
        return Moments(total, mean, tf.reduce_sum(share * (self.variance + tf.square(self.mean - mean)), axis=0))

    def about_zero(self) -> "Moments":
        """The same with the mean square in place of the variance, and no mean."""
        return Moments(self.size, tf.zeros_like(self.mean), self.variance + tf.square(self.mean))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together."""
        return Moments(*(tf.stack(pair) for pair in zip(self, other, strict=True))).pooled()
