"""The pieces of a natural-gradient step inside a KL bound (Schulman et al. 2015). Parameters are flat vectors."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.distributions import Distribution, coordinates, fisher_product
from tfrl.math.tensors import all_finite, along_leading_axes, select

T = TypeVar("T")


def fisher_vector_product(
    distribution: Callable[[Tensor, T], Distribution],
    parameters: Tensor,
    vector: Tensor,
    data: T,
    *,
    weights: Tensor | None = None,
    subsample: int = 1,
) -> Tensor:
    """The Fisher matrix, which is the Hessian of the batch-mean KL at `parameters`, times `vector`.

    It is computed as J'MJv, with J the Jacobian of the distribution and M its own Fisher matrix in closed form. That
    takes fewer matrix products than differentiating the KL twice.

    Args:
        distribution: Gives a batch of distributions for parameters and data.
        parameters: [size].
        vector: [size].
        data: A nest of tensors with a leading batch axis.
        weights: [batch]. Multiplies each row's part in the mean.
        subsample: Use only one row in so many.
    """
    if subsample < 1:
        raise ValueError(f"subsample must be at least 1, not {subsample!r}.")
    if subsample > 1:
        data = tf.nest.map_structure(lambda each: each[::subsample], data)
        if weights is not None:
            weights = weights[::subsample]
    parameters = tf.convert_to_tensor(parameters)
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(parameters)
        current = distribution(parameters, data)
        outputs = coordinates(current)

    def transposed_jacobian(cotangents: list[Tensor]) -> Tensor:
        return tape.gradient(outputs, parameters, cotangents, unconnected_gradients="zero")

    # J'u is linear in u, so differentiating it by u, at any u, gives Jv.
    anywhere = [tf.zeros_like(each) for each in outputs]
    with tf.GradientTape(watch_accessed_variables=False) as linear:
        linear.watch(anywhere)
        pulled = transposed_jacobian(anywhere)
    tangents = linear.gradient(pulled, anywhere, tf.convert_to_tensor(vector), unconnected_gradients="zero")

    products = fisher_product(current, tangents)
    if weights is not None:
        weights = tf.convert_to_tensor(weights, dtype_hint=parameters.dtype)
        products = [product * along_leading_axes(weights, product) for product in products]
    batch_size = tf.cast(tf.shape(outputs[0])[0], parameters.dtype)
    return transposed_jacobian(products) / batch_size


class _Descent(NamedTuple):
    solution: Tensor
    residual: Tensor
    direction: Tensor
    squared_error: Tensor


def conjugate_gradient(
    product: Callable[[Tensor], Tensor], target: Tensor, *, iterations: int = 10, tolerance: float = 1e-5
) -> Tensor:
    """Solves `product(x) = target` for a symmetric, positive definite linear map.

    It stops after `iterations` products, once the residual is within `tolerance` of zero relative to `target`, or at a
    direction without positive curvature.
    """
    target = tf.convert_to_tensor(target)
    scale = tf.reduce_max(tf.abs(target))
    target = tf.math.divide_no_nan(target, scale)  # Keeps the squares below from overflowing or vanishing.
    start = _Descent(tf.zeros_like(target), target, target, dot(target, target))

    def improve(now: _Descent) -> tuple[_Descent]:
        mapped = product(now.direction)
        curvature = dot(now.direction, mapped)
        usable = curvature > 0
        length = now.squared_error / curvature
        solution = tf.where(usable, now.solution + length * now.direction, now.solution)
        residual = now.residual - length * mapped
        # An error of zero ends the loop.
        squared_error = tf.where(usable, dot(residual, residual), tf.zeros_like(curvature))
        direction = residual + squared_error / now.squared_error * now.direction
        return (_Descent(solution, residual, direction, squared_error),)

    def unsolved(now: _Descent) -> Tensor:
        return now.squared_error > tolerance**2 * start.squared_error

    (end,) = tf.while_loop(unsolved, improve, (start,), maximum_iterations=iterations, parallel_iterations=1)
    return end.solution * scale


class LineSearchResult(NamedTuple):
    """Where a line search ended. If it failed, these are the parameters that it was given, and zeros."""

    parameters: Tensor
    fraction: Tensor  # of the proposed step
    gain: Tensor
    kl: Tensor


def line_search(
    score: Callable[[Tensor], tuple[Tensor, Tensor]],
    parameters: Tensor,
    step: Tensor,
    *,
    max_kl: Tensor | float,
    trials: int = 10,
    shrink: float = 0.8,
) -> LineSearchResult:
    """The longest of `step`, `shrink * step` and so on that improves the objective and keeps within `max_kl`.

    `score(candidate)` gives the objective's gain over `parameters` and the real KL from them, both as scalars.
    """
    parameters = tf.convert_to_tensor(parameters)
    zero = tf.zeros([], parameters.dtype)

    def attempt(fraction: Tensor, found: LineSearchResult) -> tuple[Tensor, LineSearchResult]:
        candidate = parameters + fraction * step
        gain, kl = (tf.reshape(tf.cast(each, zero.dtype), []) for each in score(candidate))
        is_finite = all_finite(tf.concat([candidate, [gain, kl]], axis=0))
        is_accepted = (gain > 0) & (kl <= max_kl) & is_finite
        tried = LineSearchResult(candidate, fraction, gain, kl)
        return fraction * shrink, select(is_accepted, tried, found)

    def goes_on(_: Tensor, found: LineSearchResult) -> Tensor:
        return found.fraction == 0

    no_step = LineSearchResult(parameters, zero, zero, zero)
    whole = tf.ones_like(zero)
    _, found = tf.while_loop(goes_on, attempt, (whole, no_step), maximum_iterations=trials, parallel_iterations=1)
    return found


def dot(left: Tensor, right: Tensor) -> Tensor:
    """The inner product of two vectors."""
    return tf.reduce_sum(left * right)
