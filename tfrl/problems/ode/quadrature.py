"""Adaptive Gauss-Lobatto-Kronrod quadrature of a vector that is a sum over rows, each with its own panels.

The rules include a panel's ends, so no jump of the integrand can hide between the last node and the next panel.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from numpy.polynomial import Legendre, legendre
from tensorflow import Tensor

from tfrl.problems.ode.methods import Accuracy
from tfrl.problems.ode.solution import Status, first_status, resolution

#: (a panel's start [batch], its nodes [nodes, batch], several weights like those) -> for each, the weighted sum of the
#: integrand [size]. Backpropagation gives such a sum far more cheaply than its terms.
WeightedSums = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor]]

#: A panel's start [batch] -> for each row, the time that it must not cross, and its largest width.
PanelBounds = Callable[[Tensor], tuple[Tensor, Tensor]]

# Panels double in width after one whose error is below this share of the allowed.
_EASY = 1 / 32


class Rule(NamedTuple):
    """Nodes in [0, 1], the weights of the integral, and those of its error."""

    nodes: np.ndarray
    weights: np.ndarray
    errors: np.ndarray


def lobatto_kronrod(points: int, caution: float = 1.0) -> Rule:
    """Lobatto's rule of `points` nodes and those that Kronrod adds. The error is `caution` times their difference."""
    # On [-1, 1], Lobatto's nodes are the two ends and the extremes of a Legendre polynomial.
    lobatto = Legendre.basis(points - 1).deriv() * Legendre.fromroots([-1, 1])
    inner_nodes = lobatto.roots()[1:-1]

    # The added nodes are the roots of the polynomial that is orthogonal, with that weight, to all of lower degree.
    gauss_nodes, gauss_weights = legendre.leggauss(2 * points)
    basis = legendre.legvander(gauss_nodes, points - 1)
    products = (basis[:, :-1].T * gauss_weights * lobatto(gauss_nodes)) @ basis
    lower_coefficients = np.linalg.solve(products[:, :-1], -products[:, -1])
    added_nodes = Legendre([*lower_coefficients, 1]).roots()

    nodes = np.concatenate([[-1], inner_nodes, [1], added_nodes])
    weights = _interpolatory_weights(nodes)
    lobatto_weights = np.pad(_interpolatory_weights(nodes[:points]), [0, points - 1])
    return Rule(nodes=(nodes + 1) / 2, weights=weights, errors=caution * (weights - lobatto_weights))


def _interpolatory_weights(nodes: np.ndarray) -> np.ndarray:
    """The weights that give the mean over [-1, 1] of any polynomial of a lower degree than there are nodes."""
    count = len(nodes)
    values = legendre.legvander(nodes, count - 1).T
    means = np.eye(count)[0]  # Of the Legendre polynomials, only the constant has a mean.
    return np.linalg.solve(values, means)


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
        return Integral(value, sizes=tf.zeros([2], tf.float64), error=tf.zeros([], tf.float64), attempts=tf.constant(0))

    @property
    def finite(self) -> Tensor:
        return tf.math.is_finite(self.sizes[0])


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
        self, integral: Integral, sums: WeightedSums, start: Tensor, end: Tensor, bounds: PanelBounds
    ) -> tuple[Integral, Tensor, Tensor]:
        """`integral` plus that from `start` to `end`; and for each row, the time reached and a status."""
        accuracy = self.accuracy
        nodes, weights, error_weights = (tf.constant(each[:, None], start.dtype) for each in self.rule)

        def attempt(total: Integral, time: Tensor, share: Tensor) -> tuple[Integral, Tensor, Tensor]:
            """Tries one panel in each row, about `share` of the widest that the row allows."""
            limit, widest = bounds(time)
            shortest = resolution(time, self.horizon)
            remaining = limit - time
            wanted_width = tf.maximum(share * widest, shortest)
            # Equal panels leave no sliver at the end.
            panels = tf.math.ceil(remaining / wanted_width - 0.01)
            panel_end = tf.where(panels > 1, time + remaining / panels, limit)
            width = panel_end - time

            times = tf.minimum(time + nodes * width, panel_end)
            value, error = sums(time, times, [weights * width, error_weights * width])
            errors = self._norms(error)
            sizes = total.sizes + self._norms(value)
            allowed = accuracy.atol * tf.cast(self.unit, tf.float64) + accuracy.rtol * sizes
            error_ratio = tf.reduce_max(errors / allowed)
            can_halve = tf.reduce_any(width > 2 * shortest)
            # A NaN is accepted, and ends the loop: no smaller panel would cure it.
            rejected = (error_ratio > 1) & can_halve

            attempts = total.attempts + 1
            halved = tf.reduce_max(tf.math.divide_no_nan(width, widest)) / 2
            if_rejected = (total._replace(attempts=attempts), time, halved)
            grown = tf.minimum(tf.where(error_ratio > _EASY, share, 2 * share), 1)
            added = Integral(total.value + value, sizes, total.error + errors[0], attempts)
            if_accepted = (added, panel_end, grown)
            return tf.nest.map_structure(functools.partial(tf.where, rejected), if_rejected, if_accepted)

        def going(total: Integral, time: Tensor, _: Tensor) -> Tensor:
            unfinished = tf.reduce_any(time < end)
            return unfinished & (total.attempts < accuracy.max_steps) & total.finite

        whole_share = tf.ones([], start.dtype)
        total, time, _ = tf.while_loop(going, attempt, (integral, start, whole_share))
        status = first_status((~total.finite, Status.NON_FINITE), (time < end, Status.TOO_MANY_STEPS))
        return total, time, status

    def _norms(self, vector: Tensor) -> Tensor:
        """Two norms: of the vector as it is, and with each entry times the size of its variable."""
        vector = tf.cast(vector, tf.float64)
        scaled = vector * tf.cast(self.magnitudes, tf.float64)
        return tf.stack([tf.norm(vector), tf.norm(scaled)])
