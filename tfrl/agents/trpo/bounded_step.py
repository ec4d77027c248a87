"""A step within the trust region that also holds linear models of the costs (Achiam et al. 2017; Yang et al. 2020)."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

#: Each bound gives way a little, so that bounds which contradict each other have a compromise.
_SOFTNESS = 0.01
_ITERATIONS_PER_PAIR = 50

#: From the most that a step can change each cost's surrogate, to the most that it may, as a share of that. Both [key].
Allowance = Callable[[Tensor], Tensor]


class Bounds(NamedTuple):
    """How the bounds on the costs bore on a step. Each is [key]."""

    reach: Tensor  # The most that the step could have changed the cost's surrogate.
    multipliers: Tensor  # 0 where the bound changed nothing


def bounded_mixture(gram: Tensor, max_kl: Tensor, allowance: Allowance) -> tuple[Tensor, Bounds]:
    """The step nearest to the unconstrained one that keeps each cost within its allowance, cut to the trust region.

    Args:
        gram: [1 + key, 1 + key], x'Fy for the natural gradients x and y of the return and of each cost.

    Returns:
        The step as weights on those natural gradients, [1 + key], and how the bounds bore on it.
    """
    radius = tf.sqrt(2 * max_kl)
    norms = tf.sqrt(tf.maximum(tf.linalg.diag_part(gram), 0.0))
    inverse_norms = tf.math.divide_no_nan(1.0, norms)
    cosines = gram * inverse_norms[:, None] * inverse_norms

    # In units of the radius, the unconstrained step changes each cost by its cosine with the return.
    reach = radius * norms[1:]
    overshoot = cosines[0, 1:] - allowance(reach)
    multipliers = _projection_multipliers(cosines[1:, 1:], overshoot)
    weights = tf.concat([[1.0], -multipliers], axis=0)
    squared_length = tf.reduce_sum(weights * tf.linalg.matvec(cosines, weights))
    shrink = tf.math.rsqrt(tf.maximum(squared_length, 1.0))
    return radius * shrink * weights * inverse_norms, Bounds(reach, multipliers)


def _projection_multipliers(cosines: Tensor, overshoot: Tensor) -> Tensor:
    """Solves the dual of a projection onto half-spaces by projected gradient steps. For one, a single step is exact."""
    count = overshoot.shape[0]
    rate = 1 / (count + _SOFTNESS)

    def improve(multipliers: Tensor) -> tuple[Tensor]:
        remaining = overshoot - tf.linalg.matvec(cosines, multipliers) - _SOFTNESS * multipliers
        return (tf.maximum(multipliers + rate * remaining, 0.0),)

    iterations = 1 + _ITERATIONS_PER_PAIR * (count - 1)
    start = (tf.zeros_like(overshoot),)
    (multipliers,) = tf.while_loop(lambda _: True, improve, start, maximum_iterations=iterations, parallel_iterations=1)
    return multipliers
