"""Dense output for a solver that reports only the end of each step."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.ode.solution import Dense, too_short

_POINTS = 5


def through_points(times: Tensor, states: Tensor, horizon: float) -> Dense:
    """Joins the points with quartics, each through the ends of its step and three neighbours.

    It uses no slopes, because a stiff field magnifies the error of a state.

    Args:
        times: [points], from 0 to the horizon. Of points that coincide, only the last counts.
        states: [points, batch, size].
    """
    apart = tf.concat([~too_short(times[1:] - times[:-1], times[:-1], horizon), [True]], axis=0)
    times = tf.concat([tf.boolean_mask(times, apart)[:-1], tf.constant([horizon], times.dtype)], axis=0)
    # A failed solve may have a single point. It gets a piece all the same, so that reading it raises nothing.
    times = tf.pad(times[-tf.maximum(tf.size(times) - 1, 1) :], [[1, 0]])
    states = tf.boolean_mask(states, apart)
    count = tf.size(times)
    last = tf.shape(states)[0] - 1

    # Each step lies in several runs of consecutive points: [steps, runs, points].
    step = tf.range(count - 1)
    first = tf.clip_by_value(step[:, None] - tf.range(_POINTS - 1), 0, tf.maximum(count - _POINTS, 0))
    runs = tf.minimum(first[..., None] + tf.range(_POINTS), last)
    bases = _bases((tf.gather(times, runs) - times[:-1, None, None]) / (times[1:] - times[:-1])[:, None, None])

    # Steps change size up to tenfold, so take the run that magnifies errors least in the middle of the step.
    middle = tf.constant([0.5**power for power in reversed(range(_POINTS))], times.dtype)
    best = tf.argmin(tf.reduce_sum(tf.abs(tf.linalg.matvec(bases, middle)), axis=-1), axis=1) % (_POINTS - 1)
    origin = tf.gather(states, tf.minimum(step, last))[:, None]
    changes = tf.gather(states, tf.gather(runs, best, batch_dims=1)) - origin
    coefficients = tf.einsum("spc,spbi->scbi", tf.gather(bases, best, batch_dims=1)[..., :-1], changes)
    return Dense(times, tf.ensure_shape(tf.concat([coefficients, origin], axis=1), [None, _POINTS, *states.shape[1:]]))


def _bases(nodes: Tensor) -> Tensor:
    """The Lagrange polynomials of [..., points] nodes: [..., points, coefficients], highest power first."""
    polynomials = tf.ones_like(nodes)[..., None]
    zeros = tf.zeros_like(polynomials)
    for shift in range(1, _POINTS):
        other = tf.roll(nodes, shift, axis=-1)[..., None]
        product = tf.concat([polynomials, zeros], axis=-1) - other * tf.concat([zeros, polynomials], axis=-1)
        polynomials = product / (nodes[..., None] - other)
    return polynomials
