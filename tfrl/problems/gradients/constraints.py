"""Constraints along trajectories: their worst values, and a penalty that tunes itself."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.solution import polynomial
from tfrl.problems.ode.system import System
from tfrl.problems.scales import Scales

_FRACTIONS = np.linspace(0, 1, 9)[:, None]
_MARGIN = 0.01
_QUADRATIC = 5 * _MARGIN
_RATE = 0.05
_SMALLEST_EXPONENT = -7.0
_LARGEST_EXPONENT = 25.0


def worst_values(constraints: Callable[[Tensor, Tensor], Tensor], system: System, path: Path) -> Tensor:
    """[batch, k], the largest values of `constraints(t, x)` at nine points of each step."""
    dense = path.solution.dense
    assert dense is not None
    jumps = system.jumps()
    fractions = tf.constant(_FRACTIONS, system.dtype)

    def in_step(piece: Tensor | int) -> Tensor:
        start, end = (tf.gather(dense.knots, piece + each) for each in (0, 1))
        t = jumps.beside(start, start + fractions * (end - start), after=True)
        x = polynomial(tf.gather(dense.coefficients, piece), fractions)[..., :-1]
        values = tf.reshape(constraints(tf.reshape(t, [-1]), tf.reshape(x, [-1, x.shape[-1]])), [*t.shape, -1])
        # A sum keeps a NaN, which a maximum under XLA may drop.
        worst = tf.where(~tf.math.is_nan(tf.reduce_sum(tf.abs(values), axis=0)), tf.reduce_max(values, axis=0), np.nan)
        return tf.where(((end > start) | (piece == 0))[:, None], worst, -np.inf)

    def advance(piece: Tensor, worst: Tensor) -> tuple[Tensor, Tensor]:
        values = in_step(piece)
        return piece + 1, tf.where(tf.math.is_nan(values) | (values > worst), values, worst)

    return tf.while_loop(lambda piece, _: piece < dense.used, advance, (tf.constant(1), in_step(tf.constant(0))))[1]


class Penalty:
    """A running cost on each constraint, whose weight rises while a batch breaks it and falls while none does.

    It is quadratic from a small margin inside the limit. So a finite weight holds the limit itself, as in the method of
    multipliers, and no trajectory is kept further away than that margin.
    """

    def __init__(self, scales: Scales, horizon: float, dtype: tf.DType) -> None:
        self._sizes = tf.constant(scales.constraints, dtype)
        self._first_weight = 0.005 * scales.cost / horizon
        self.exponents = tf.Variable(tf.zeros_like(self._sizes), trainable=False)

    def __call__(self, values: Tensor) -> Tensor:
        excess = tf.nn.relu(values / self._sizes + _MARGIN)
        # Far outside it grows only in proportion, so that a runaway does not drown all else.
        within = tf.minimum(excess, _QUADRATIC)
        return self._first_weight * tf.reduce_sum(tf.exp(self.exponents) * within * (2 * excess - within), axis=1)

    def adapt(self, worst: Tensor) -> None:
        """Follows the largest value of each constraint in a batch."""
        moved = self.exponents + _RATE * tf.clip_by_value(worst / self._sizes / _MARGIN, -1, 3)
        self.exponents.assign(tf.clip_by_value(moved, _SMALLEST_EXPONENT, _LARGEST_EXPONENT))

    def hopeless(self) -> list[int]:
        """The constraints that the largest weight has not enforced."""
        return [index for index, each in enumerate(self.exponents.numpy()) if math.isclose(each, _LARGEST_EXPONENT)]
