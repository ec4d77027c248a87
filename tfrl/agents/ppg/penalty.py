"""A penalty on a problem's constraints, which tunes itself."""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.extend import Scales

# These two are shares of a constraint's typical size.
_MARGIN = 0.01
_QUADRATIC_RANGE = 5 * _MARGIN
_RATE = 0.05
_SMALLEST_EXPONENT = -7.0
_LARGEST_EXPONENT = 25.0


class Penalty:
    """A running cost on each constraint, whose weight rises while a batch breaks it and falls while none does.

    It is quadratic from a small margin inside the limit. So a finite weight holds the limit itself, as in the method of
    multipliers, and no trajectory is kept further away than that margin.

    Attributes:
        exponents: For each constraint, the logarithm of its weight over the first weight.
    """

    def __init__(self, scales: Scales, horizon: float, dtype: tf.DType) -> None:
        self._sizes = tf.constant(scales.constraints, dtype)
        self._first_weight = 0.005 * scales.cost / horizon
        self.exponents = tf.Variable(tf.zeros_like(self._sizes), trainable=False)
        self.variables = self.exponents

    def __call__(self, values: Tensor) -> Tensor:
        """The cost, [batch], of the constraints' values, [batch, k]."""
        excess = tf.nn.relu(values / self._sizes + _MARGIN)
        # Huber's loss: far outside it grows only in proportion, so that a runaway does not drown all else.
        within = tf.minimum(excess, _QUADRATIC_RANGE)
        costs = tf.exp(self.exponents) * within * (2 * excess - within)
        return self._first_weight * tf.reduce_sum(costs, axis=1)

    def adapt(self, worst: Tensor) -> None:
        """Follows the largest value of each constraint in a batch, [k]. A weight rises faster than it falls."""
        in_margins = worst / self._sizes / _MARGIN
        moved = self.exponents + _RATE * tf.clip_by_value(in_margins, -1, 3)
        self.exponents.assign(tf.clip_by_value(moved, _SMALLEST_EXPONENT, _LARGEST_EXPONENT))

    def hopeless(self) -> list[int]:
        """The constraints that the largest weight has not enforced."""
        exponents = self.exponents.numpy()
        return [index for index, exponent in enumerate(exponents) if math.isclose(exponent, _LARGEST_EXPONENT)]
