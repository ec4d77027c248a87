"""Constraints along trajectories: their worst values."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.solution import polynomial
from tfrl.problems.ode.system import System

_FRACTIONS = np.linspace(0, 1, 9)[:, None]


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
