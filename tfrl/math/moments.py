"""Means and variances that can be pooled exactly."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import along_leading_axes


class Moments(NamedTuple):
    """The size, mean and population variance of a sample, in float64."""

    size: Tensor
    mean: Tensor
    variance: Tensor

    @classmethod
    def of(cls, values: Tensor, where: Tensor | None = None) -> "Moments":
        """The moments along the first axis of `values`, over the rows for which `where` is true."""
        values = tf.cast(values, tf.float64)
        if where is None:
            where = tf.ones(tf.shape(values)[:1], tf.bool)
        # Each row is a sample of one value, or of none.
        rows = cls(size=tf.cast(where, tf.float64), mean=values, variance=tf.zeros_like(values))
        return rows.pooled()

    def pooled(self) -> "Moments":
        """The moments of the union of the samples that lie along the first axis."""
        total = tf.reduce_sum(self.size)
        share = along_leading_axes(tf.math.divide_no_nan(self.size, total), self.mean)
        mean = tf.reduce_sum(share * self.mean, axis=0)
        # The law of total variance: that within the samples, plus that between their means.
        variance = tf.reduce_sum(share * (self.variance + tf.square(self.mean - mean)), axis=0)
        return Moments(total, mean, variance)

    def about_zero(self) -> "Moments":
        """The same with the mean square in place of the variance, and no mean."""
        return Moments(self.size, tf.zeros_like(self.mean), self.variance + tf.square(self.mean))

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both samples together."""
        both = Moments(*(tf.stack(pair) for pair in zip(self, other, strict=True)))
        return both.pooled()
