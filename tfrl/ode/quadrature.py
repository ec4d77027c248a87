"""Adaptive Gauss-Kronrod quadrature of a vector function that is known through ODE solutions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.ode.methods import Accuracy
from tfrl.ode.solution import Status, count_below, first_status, too_short

#: (times [nodes], several weights [nodes]) -> for each, the weighted sum of the integrand over the nodes [size].
#: Backpropagation gives such a sum far more cheaply than its terms.
WeightedSums = Callable[[Tensor, Sequence[Tensor]], Sequence[Tensor]]

# The 7-point Gauss rule on [-1, 1], and the 8 nodes that Kronrod adds to make it exact up to degree 23.
_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(7)
_ADDED_NODES = np.outer(
    [-1, 1], [0.9914553711208126, 0.8648644233597691, 0.5860872354676911, 0.2077849550078985]
).ravel()
_NODES = np.concatenate([_GAUSS_NODES, _ADDED_NODES])
_KRONROD_WEIGHTS = np.linalg.solve(np.polynomial.legendre.legvander(_NODES, 14).T, 2 * np.eye(15)[0])

_STEPS_IN_A_PANEL = 16


class Integral(NamedTuple):
    value: Tensor
    error: Tensor  # The sum over panels of the norm of Kronrod's result minus Gauss's.
    time: Tensor  # The time reached.
    status: Tensor
    evaluations: Tensor  # Nodes.


class _Progress(NamedTuple):
    time: Tensor
    width: Tensor  # The width to try next.
    value: Tensor
    size: Tensor  # The sum of the panels' norms, which cancellation cannot shrink.
    error: Tensor
    attempts: Tensor


def integrate(
    sums: WeightedSums, zeros: Tensor, horizon: float, meshes: Sequence[Tensor], accuracy: Accuracy
) -> Integral:
    """Integrates over [0, horizon] panel by panel, halving each panel until its error is small enough.

    Args:
        zeros: A vector like the integrand. NaNs instead make the quadrature give up at once.
        meshes: The rising step times of the solutions that the integrand reads. A panel spans only a few steps of
            each, so that its nodes cannot straddle a short transient and agree on a wrong answer.
    """
    end = tf.constant(horizon, zeros.dtype)
    zero = tf.zeros([], zeros.dtype)

    def attempt(now: _Progress) -> tuple[_Progress]:
        width = tf.reduce_min([now.width, *(_reach(mesh, now.time) for mesh in meshes)])
        # Equal panels leave no sliver at the end.
        panels = tf.math.ceil((end - now.time) / width - 0.01)
        target = tf.where(panels > 1, now.time + (end - now.time) / panels, end)
        value, error = _panel(sums, now.time, target)
        size = now.size + tf.norm(value)
        allowed = accuracy.atol + accuracy.rtol * size
        width = (target - now.time) * tf.where(error > allowed, zero + 0.5, tf.where(error > allowed / 32, zero + 1, 2))
        accepted = _Progress(target, width, now.value + value, size, now.error + error, now.attempts + 1)
        rejected = now._replace(width=width, attempts=now.attempts + 1)
        # A NaN is accepted, and ends the loop: no smaller panel would cure it.
        return (tf.nest.map_structure(lambda old, new: tf.where(error > allowed, old, new), rejected, accepted),)

    def going(now: _Progress) -> Tensor:
        unfinished = (now.time < end) & (now.attempts < accuracy.max_steps)
        return unfinished & tf.math.is_finite(now.size) & ~too_short(now.width, now.time, horizon)

    (last,) = tf.while_loop(going, attempt, (_Progress(zero, end, zeros, tf.norm(zeros), zero, tf.constant(0)),))
    status = first_status(
        (~tf.math.is_finite(last.size), Status.NON_FINITE),
        ((last.time < end) & too_short(last.width, last.time, horizon), Status.STALLED),
        (last.time < end, Status.TOO_MANY_STEPS),
    )
    return Integral(last.value, last.error, last.time, status, len(_NODES) * last.attempts)


def _panel(sums: WeightedSums, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """Kronrod's integral over one panel, and its distance from Gauss's."""
    half = (end - start) / 2
    shared = len(_GAUSS_NODES)
    times = tf.minimum(start + half * (1 + _NODES), end)
    weights = half * _KRONROD_WEIGHTS
    gauss, kronrod = sums(times[:shared], [half * _GAUSS_WEIGHTS, weights[:shared]])
    kronrod += sums(times[shared:], [weights[shared:]])[0]
    return kronrod, tf.norm(kronrod - gauss)


def _reach(mesh: Tensor, time: Tensor) -> Tensor:
    """The widest panel from `time` that is no wider than `_STEPS_IN_A_PANEL` of the shortest step in it."""
    floats = np.finfo(time.dtype.as_numpy_dtype)
    first = count_below(mesh, tf.maximum(time, floats.tiny)) - 1  # A mesh may start with many zeros.
    knots = tf.gather(mesh, tf.clip_by_value(first + tf.range(-1, _STEPS_IN_A_PANEL + 2), 0, tf.size(mesh) - 1))
    steps = knots[1:] - knots[:-1]
    # One short step among long ones, such as the first or the last, marks no transient.
    steps = tf.maximum(steps[1:-1], tf.maximum(steps[:-2], steps[2:]))
    so_far = tf.reduce_min(tf.where(np.tri(_STEPS_IN_A_PANEL, dtype=bool), steps, np.inf), axis=1)
    return tf.maximum(tf.reduce_max(tf.minimum(knots[2:-1] - time, _STEPS_IN_A_PANEL * so_far)), 64 * floats.eps * time)
