"""Adaptive Gauss-Lobatto-Kronrod quadrature of a vector that is a sum over rows, each with its own panels.

The rules include a panel's ends, so no jump of the integrand can hide between the last node and the next panel.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.polynomial import Legendre, legendre
from tensorflow import Tensor

from tfrl.problems.ode.methods import Accuracy
from tfrl.problems.ode.solution import Status, first_status, own, resolution

#: (a panel's start [batch], its nodes [nodes, batch], several weights like those) -> for each, the weighted sum of the
#: integrand [size]. Backpropagation gives such a sum far more cheaply than its terms.
WeightedSums = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]

_STEPS_IN_A_PANEL = 16


class Rule(NamedTuple):
    """Nodes in [0, 1], the weights of the integral, and those of its error."""

    nodes: np.ndarray
    weights: np.ndarray
    errors: np.ndarray


def lobatto_kronrod(points: int, caution: float = 1.0) -> Rule:
    """Lobatto's rule of `points` nodes and those that Kronrod adds. The error is a share of their difference."""
    lobatto = Legendre.basis(points - 1).deriv() * Legendre.fromroots([-1, 1])
    # The added nodes are the roots of the polynomial that is orthogonal, with that weight, to all of lower degree.
    x, w = legendre.leggauss(2 * points)
    basis = legendre.legvander(x, points - 1)
    products = (basis[:, :-1].T * w * lobatto(x)) @ basis
    added = Legendre([*np.linalg.solve(products[:, :-1], -products[:, -1]), 1])
    nodes = np.concatenate([[-1], lobatto.roots()[1:-1], [1], added.roots()])

    def weights(nodes: np.ndarray) -> np.ndarray:
        return np.linalg.solve(legendre.legvander(nodes, len(nodes) - 1).T, np.eye(len(nodes))[0])

    difference = weights(nodes) - np.pad(weights(nodes[:points]), [0, points - 1])
    return Rule((nodes + 1) / 2, weights(nodes), caution * difference)


PANEL_RULE = lobatto_kronrod(8)  # Of degree 21.
# Of degree 7. Its whole difference from Simpson's rule would be 30 times as strict as the step that it goes with.
STEP_RULE = lobatto_kronrod(3, 0.05)


class Integral(NamedTuple):
    """A sum over panels."""

    value: Tensor
    sizes: Tensor  # The sums of the panels' norms, which cancellation cannot shrink.
    error: Tensor  # The sum of the norms of their errors.
    attempts: Tensor

    @staticmethod
    def starting_at(value: Tensor) -> "Integral":
        return Integral(value, tf.zeros([2], tf.float64), tf.zeros([], tf.float64), tf.constant(0))


class Integrator(NamedTuple):
    """Integrates panel by panel, and halves all rows' panels until the error of their sum is small enough.

    Entries may have any units. So the error must be small both as it is, and times the size of each entry's variable.

    Attributes:
        magnitudes: [size], those sizes.
        unit: The size of what is differentiated, of which `accuracy.atol` is a share.
    """

    rule: Rule
    accuracy: Accuracy
    magnitudes: Tensor
    unit: Tensor
    horizon: float

    def add(
        self, integral: Integral, sums: WeightedSums, start: Tensor, end: Tensor, bounds: Callable[[Tensor], tuple]
    ) -> tuple[Integral, Tensor, Tensor]:
        """`integral` plus that from `start` to `end`; and for each row, the time reached and a status.

        Args:
            bounds: The start of a panel -> for each row, the time that it must not cross, and its largest width.
        """
        accuracy = self.accuracy
        nodes, *weights = (tf.constant(each[:, None], start.dtype) for each in self.rule)

        def attempt(total: Integral, time: Tensor, share: Tensor) -> tuple[Integral, Tensor, Tensor]:
            limit, widest = bounds(time)
            shortest = resolution(time, self.horizon)
            # Equal panels leave no sliver at the end.
            panels = tf.math.ceil((limit - time) / tf.maximum(share * widest, shortest) - 0.01)
            target = tf.where(panels > 1, time + (limit - time) / panels, limit)
            width = target - time
            value, error = sums(time, tf.minimum(time + nodes * width, target), [each * width for each in weights])
            errors = self._norms(error)
            sizes = total.sizes + self._norms(value)
            excess = tf.reduce_max(errors / (accuracy.atol * tf.cast(self.unit, tf.float64) + accuracy.rtol * sizes))
            # A NaN is accepted, and ends the loop: no smaller panel would cure it.
            rejected = (excess > 1) & tf.reduce_any(width > 2 * shortest)
            grown = tf.minimum(tf.where(excess > 1 / 32, share, 2 * share), 1)
            halved = tf.reduce_max(tf.math.divide_no_nan(width, widest)) / 2
            total = total._replace(attempts=total.attempts + 1)
            accepted = Integral(total.value + value, sizes, total.error + errors[0], total.attempts)
            pick = lambda old, new: tf.where(rejected, old, new)  # noqa: E731
            return tf.nest.map_structure(pick, (total, time, halved), (accepted, target, grown))

        def going(total: Integral, time: Tensor, _: Tensor) -> Tensor:
            return tf.reduce_any(time < end) & (total.attempts < accuracy.max_steps) & tf.math.is_finite(total.sizes[0])

        total, time, _ = tf.while_loop(going, attempt, (integral, start, tf.ones([], start.dtype)))
        finite = tf.math.is_finite(total.sizes[0])
        return total, time, tf.where(finite, first_status((time < end, Status.TOO_MANY_STEPS)), Status.NON_FINITE.value)

    def _norms(self, vector: Tensor) -> Tensor:
        vector = tf.cast(vector, tf.float64)
        return tf.stack([tf.norm(vector), tf.norm(vector * tf.cast(self.magnitudes, tf.float64))])


def reach(knots: Tensor, paces: Tensor, piece: Tensor, time: Tensor, direction: int) -> Tensor:
    """[batch], the widest panel from `time` in `piece` that is no wider than a few of the shortest step in it.

    The nodes of a wider one could straddle a short transient, and agree on a wrong answer.
    """
    pieces = piece + direction * np.arange(_STEPS_IN_A_PANEL, dtype=np.int32)[:, None]
    distances = tf.abs(own(knots, pieces + (direction > 0)) - time)
    steps = own(paces, pieces)
    shortest = tf.reduce_min(tf.where(np.tri(_STEPS_IN_A_PANEL, dtype=bool)[..., None], steps, np.inf), axis=1)
    return tf.maximum(tf.reduce_max(tf.minimum(distances, _STEPS_IN_A_PANEL * shortest), axis=0), steps[0])
