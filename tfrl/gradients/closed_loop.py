"""A problem under a policy: its cost and gradient as pure functions of tensors, which return their failures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.ode import adjoints
from tfrl.ode.adjoints import Backward, Evaluations
from tfrl.ode.diagnostics import Diagnostics, Pass
from tfrl.ode.methods import Backsolve, Interpolating, Method, Quadrature, backward_accuracy
from tfrl.ode.solution import Dense, Status, first_status
from tfrl.ode.system import System
from tfrl.problems.problem import ControlProblem, final_cost, rates


class GradientResult(NamedTuple):
    """The cost of a batch of trajectories, and its gradients.

    Attributes:
        loss: The mean cost over the batch, terminal cost included.
        gradients: One for each variable: of `loss`, or from a pullback, of the sum that its cotangents weight.
        x0_gradient: [batch, n], of the same.
        final_state: [batch, n].
        evaluations: The work that this call did.
        error_estimate: For `Quadrature`, the quadrature's error in the norm of all `gradients`. For `Backsolve`, its
            largest miss of an entry of `x0`. The other methods have None.
    """

    loss: Tensor
    gradients: list[Tensor]
    x0_gradient: Tensor
    final_state: Tensor
    evaluations: Evaluations
    error_estimate: Tensor | None


class Forward(NamedTuple):
    """A forward solve."""

    x0: Tensor
    final_state: Tensor
    cost: Tensor  # [batch], terminal cost included.
    path: Dense | None  # Of the state and, last, the running cost.
    evaluations: Evaluations
    diagnostics: Diagnostics


class CheckedGradient(NamedTuple):
    """A gradient, which is NaN unless the solve succeeded."""

    result: GradientResult
    trusted: Tensor | None  # Whether Backsolve came back close enough to the start.
    diagnostics: Diagnostics


class ClosedLoop:
    """`problem` under `policy(t, x)`, differentiated by `variables`. `capacity` is the steps of dense output."""

    def __init__(
        self, problem: ControlProblem, policy: Callable[[Tensor, Tensor], Tensor], variables: Sequence[tf.Variable]
    ) -> None:
        self._problem = problem
        self._system = System(
            lambda t, x: rates(problem, t, x, policy(t, x)), variables, problem.horizon, problem.dtype
        )

    def gradient(self, x0: Tensor, method: Method, capacity: int) -> CheckedGradient:
        """The gradient of the mean cost."""
        forward = self.solve(x0, method, 0 if isinstance(method, Backsolve) else capacity)
        mean = tf.fill(x0.shape[:1], tf.constant(1 / x0.shape[0], x0.dtype))
        checked_gradient = self.pull(forward, mean, tf.zeros_like(x0), method, capacity)
        total = Evaluations(*map(tf.add, forward.evaluations, checked_gradient.result.evaluations))
        return checked_gradient._replace(result=checked_gradient.result._replace(evaluations=total))

    def solve(self, x0: Tensor, method: Method, capacity: int) -> Forward:
        solution = adjoints.solve(self._system, x0, method, capacity)
        final_state = solution.state[:, :-1]
        cost = solution.state[:, -1] + final_cost(self._problem, final_state)
        terminal = Diagnostics.of(Pass.FORWARD, first_status((~all_finite(cost), Status.NON_FINITE)), solution.time)
        diagnostics = Diagnostics.forward(solution).then(terminal)._replace(steps=solution.steps)
        evaluations = Evaluations(solution.evaluations, solution.jacobian_rows, tf.constant(0))
        return Forward(
            x0,
            diagnostics.nan_if_failed(final_state),
            diagnostics.nan_if_failed(cost),
            solution.dense,
            evaluations,
            diagnostics,
        )

    def pull(
        self, forward: Forward, weight: Tensor, cotangent: Tensor, method: Method, capacity: int
    ) -> CheckedGradient:
        """The gradient of `sum(weight * cost) + sum(cotangent * final_state)`."""
        # The adjoint is linear in these. Scaled to 1, the absolute tolerance means the same whatever their size.
        scale = tf.maximum(tf.reduce_max(tf.abs(weight)), tf.reduce_max(tf.abs(cotangent)))
        weight = tf.math.divide_no_nan(weight, scale)
        cotangent = tf.math.divide_no_nan(cotangent, scale)
        by_state, by_variables = self._terminal_gradients(forward.final_state, weight)
        backward = self._backward(
            forward, forward.diagnostics.nan_if_failed(cotangent + by_state), weight, method, capacity
        )

        batch = forward.x0.shape[0]
        gradient = scale * (batch * backward.gradient + by_variables)
        finite = first_status((~all_finite(gradient), Status.NON_FINITE))
        diagnostics = forward.diagnostics.then(backward.diagnostics).then(
            Diagnostics.of(Pass.BACKWARD, finite, tf.zeros_like(scale))
        )
        result = GradientResult(
            loss=tf.reduce_mean(forward.cost),
            gradients=self._system.separate(diagnostics.nan_if_failed(gradient)),
            x0_gradient=diagnostics.nan_if_failed(scale * backward.adjoint),
            final_state=forward.final_state,
            evaluations=Evaluations(*map(tf.convert_to_tensor, backward.evaluations)),
            error_estimate=scale * batch * backward.error if isinstance(method, Quadrature) else backward.error,
        )
        trusted = backward.error <= _allowed_miss(forward, method) if isinstance(method, Backsolve) else None
        return CheckedGradient(result, trusted, diagnostics)

    def _backward(self, forward: Forward, adjoint: Tensor, weight: Tensor, method: Method, capacity: int) -> Backward:
        if isinstance(method, Backsolve):
            return adjoints.backsolve(self._system, forward.x0, forward.final_state, adjoint, weight, method)
        assert forward.path is not None
        if isinstance(method, Interpolating):
            return adjoints.interpolating(self._system, forward.path, adjoint, weight, method)
        if isinstance(method, Quadrature):
            return adjoints.quadrature(self._system, forward.path, adjoint, weight, method, capacity)
        return adjoints.backpropagate(self._system, forward.path, adjoint, weight)

    def _terminal_gradients(self, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        sources = [x, *self._system.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            cost = final_cost(self._problem, x)
        by_state, *by_variables = tape.gradient(cost, sources, weight, unconnected_gradients="zero")
        return by_state, self._system.join(by_variables)


def _allowed_miss(forward: Forward, method: Backsolve) -> Tensor:
    """A hundred times the tolerance, kept between 1e-5 and 1e-2 of the states' size."""
    backward = backward_accuracy(method)
    rtol = max(method.rtol, backward.rtol)
    atol = max(method.atol, backward.atol)
    size = tf.reduce_max(tf.abs([forward.x0, forward.final_state]))
    return tf.clip_by_value(100 * (atol + rtol * size), 1e-5 * size, atol + 0.01 * size)
