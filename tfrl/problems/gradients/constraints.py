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

    def worst_in_step(piece: Tensor) -> Tensor:
        start = tf.gather(dense.knots, piece)
        end = tf.gather(dense.knots, piece + 1)
        t = jumps.beside(start, start + fractions * (end - start), after=True)
        x = polynomial(tf.gather(dense.coefficients, piece), fractions)[..., :-1]

        # All points go through the function as one batch.
        values = constraints(tf.reshape(t, [-1]), tf.reshape(x, [-1, x.shape[-1]]))
        values = tf.reshape(values, [*t.shape, -1])
        # A sum keeps a NaN, which a maximum under XLA may drop.
        has_nan = tf.math.is_nan(tf.reduce_sum(tf.abs(values), axis=0))
        worst = tf.where(~has_nan, tf.reduce_max(values, axis=0), np.nan)
        # A rejected step has no length. The first counts even so, for the start state.
        counts = (end > start) | (piece == 0)
        return tf.where(counts[:, None], worst, -np.inf)

    def advance(piece: Tensor, worst: Tensor) -> tuple[Tensor, Tensor]:
        values = worst_in_step(piece)
        is_worse = tf.math.is_nan(values) | (values > worst)
        return piece + 1, tf.where(is_worse, values, worst)

    first = (tf.constant(1), worst_in_step(tf.constant(0)))
    _, worst = tf.while_loop(lambda piece, _: piece < dense.used, advance, first)
    return worst
