"""Pure functions of tensors, usable eagerly, in `tf.function` and under XLA."""

from tfrl.math.distributions import Categorical, Gaussian
from tfrl.math.flat import assign_flat, flat_gradient, flatten, unflatten
from tfrl.math.returns import discounted_returns, generalized_advantages
from tfrl.math.trust_region import LineSearchResult, conjugate_gradient, fisher_vector_product, line_search

__all__ = [
    "Categorical",
    "Gaussian",
    "LineSearchResult",
    "assign_flat",
    "conjugate_gradient",
    "discounted_returns",
    "fisher_vector_product",
    "flat_gradient",
    "flatten",
    "generalized_advantages",
    "line_search",
    "unflatten",
]
