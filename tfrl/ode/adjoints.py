"""Four ways to carry a cotangent back through a solved ODE (Ainsworth et al. 2021).

The adjoint obeys a' = -dH/dx, and the gradient by the variables is the integral of dH/dθ. Solvers only run forwards,
so each backward pass is written in the time that remains, `horizon - t`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.ode.adaptive import bdf, dormand_prince
from tfrl.ode.diagnostics import Diagnostics, Pass
from tfrl.ode.euler import euler
from tfrl.ode.methods import (
    Accuracy,
    Backsolve,
    Euler,
    Interpolating,
    Method,
    Quadrature,
    backward_accuracy,
    forward_accuracy,
    quadrature_accuracy,
)
from tfrl.ode.quadrature import integrate
from tfrl.ode.solution import Dense, Field, Solution, Status, first_status
from tfrl.ode.system import System


class Evaluations(NamedTuple):
    """Counts of calls, each on the whole batch, of the closed loop f and of its two vector-Jacobian products."""

    f: Tensor | int
    state_gradient: Tensor | int
    parameter_gradient: Tensor | int


class Backward(NamedTuple):
    """The end of a backward pass."""

    adjoint: Tensor  # [batch, n], at time 0.
    gradient: Tensor  # By the variables, joined, and averaged over the batch so that `atol` suits any batch size.
    error: Tensor | None
    evaluations: Evaluations
    diagnostics: Diagnostics


def solve(system: System, x0: Tensor, method: Method, capacity: int) -> Solution:
    """The forward pass. Its state is [batch, n + 1], with the cost last."""
    start = tf.pad(x0, [[0, 0], [0, 1]])
    if isinstance(method, Euler):
        return euler(system.field, start, system.horizon, method.step)
    return _adaptive(system.field, start, system.horizon, method.solver, forward_accuracy(method), capacity)


def interpolating(system: System, path: Dense, adjoint: Tensor, weight: Tensor, method: Interpolating) -> Backward:
    """Solves for the adjoint and the gradient, and reads the state from `path`."""

    def rates(time: Tensor, adjoint: Tensor) -> tuple[Tensor, Tensor]:
        return system.gradients(time, path.at(time)[:, :-1], adjoint, weight)[1:]

    adjoint, gradient, solution = _solve_with_gradient(system, rates, adjoint, backward_accuracy(method))
    evaluations = Evaluations(0, solution.evaluations, solution.evaluations)
    return Backward(adjoint, gradient, None, evaluations, Diagnostics.backward(solution, system.horizon))


def backsolve(system: System, x0: Tensor, end: Tensor, adjoint: Tensor, weight: Tensor, method: Backsolve) -> Backward:
    """Solves for the state too, from `end`. The error is the largest distance of an entry from where it started."""

    def rates(time: Tensor, both: Tensor) -> tuple[Tensor, Tensor]:
        slope, by_x, by_variables = system.gradients(time, both[0], both[1], weight)
        return tf.stack([-slope, by_x]), by_variables

    both, gradient, solution = _solve_with_gradient(system, rates, tf.stack([end, adjoint]), backward_accuracy(method))
    miss = tf.reduce_max(tf.abs(both[0] - x0))
    evaluations = Evaluations(*[solution.evaluations] * 3)
    return Backward(both[1], gradient, miss, evaluations, Diagnostics.backward(solution, system.horizon))


def quadrature(
    system: System, path: Dense, adjoint: Tensor, weight: Tensor, method: Quadrature, capacity: int
) -> Backward:
    """Solves for the adjoint alone, and then integrates the gradient along both solutions."""
    horizon = system.horizon
    batch = adjoint.shape[0]

    def field(remaining: Tensor, adjoint: Tensor) -> Tensor:
        return system.state_gradient(horizon - remaining, path.at(horizon - remaining)[:, :-1], adjoint, weight)

    solution = _adaptive(field, adjoint, horizon, method.solver, backward_accuracy(method), capacity)
    adjoints = solution.dense
    assert adjoints is not None

    def sums(times: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
        x = path.at(times)[..., :-1]
        adjoint = adjoints.at(horizon - times)
        return system.summed_gradients(times, x, adjoint, weight, [rule / batch for rule in rules])

    diagnostics = Diagnostics.backward(solution, horizon)
    meshes = [path.times, horizon - adjoints.times[::-1]]
    integral = integrate(sums, diagnostics.nan_if_failed(system.zeros()), horizon, meshes, quadrature_accuracy(method))
    evaluations = Evaluations(0, solution.evaluations + solution.jacobian_rows, integral.evaluations)
    diagnostics = diagnostics.then(Diagnostics.of(Pass.QUADRATURE, integral.status, integral.time))
    return Backward(solution.state, integral.value, integral.error, evaluations, diagnostics)


def backpropagate(system: System, path: Dense, adjoint: Tensor, weight: Tensor) -> Backward:
    """Differentiates the Euler steps in `path` exactly."""
    count = path.coefficients.shape[0]

    def retreat(index: Tensor, adjoint: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        time = tf.gather(path.times, index - 1)
        step = tf.gather(path.times, index) - time
        x = tf.gather(path.coefficients, index - 1)[-1, :, :-1]
        _, by_x, by_variables = system.gradients(time, x, adjoint, weight)
        return index - 1, adjoint + step * by_x, gradient + step * by_variables

    index, adjoint, gradient = tf.while_loop(
        lambda index, adjoint, _: (index > 0) & all_finite(adjoint),
        retreat,
        (tf.constant(count), adjoint, system.zeros()),
    )
    status = first_status((~(all_finite(adjoint) & all_finite(gradient)), Status.NON_FINITE))
    diagnostics = Diagnostics.of(Pass.BACKWARD, status, tf.gather(path.times, index))
    return Backward(
        adjoint, gradient / adjoint.shape[0], None, Evaluations(0, count - index, count - index), diagnostics
    )


def _adaptive(field: Field, start: Tensor, horizon: float, solver: str, accuracy: Accuracy, capacity: int) -> Solution:
    if solver == "bdf":
        return bdf(field, start, horizon, accuracy)
    return dormand_prince(field, start, horizon, accuracy, capacity)


def _solve_with_gradient(
    system: System, rates: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], end: Tensor, accuracy: Accuracy
) -> tuple[Tensor, Tensor, Solution]:
    """Solves backwards for a state [..., batch, n] and the gradient, as one vector. `rates` gives both derivatives."""
    size = end.shape.num_elements()
    batch = end.shape[-2]

    def field(remaining: Tensor, joined: Tensor) -> Tensor:
        slope, by_variables = rates(system.horizon - remaining, tf.reshape(joined[:size], end.shape))
        return tf.concat([tf.reshape(slope, [-1]), by_variables / batch], axis=0)

    def atol(joined: Tensor) -> Tensor:
        # A gradient is judged as a whole: its many entries near zero should not each demand `rtol` of themselves.
        typical = tf.norm(joined[size:]) / max(joined.shape[0] - size, 1) ** 0.5
        return accuracy.atol + accuracy.rtol * tf.where(tf.range(joined.shape[0]) < size, 0 * typical, typical)

    start = tf.concat([tf.reshape(end, [-1]), system.zeros()], axis=0)
    solution = dormand_prince(field, start, system.horizon, accuracy, atol=atol)
    return tf.reshape(solution.state[:size], end.shape), solution.state[size:], solution
