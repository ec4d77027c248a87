"""A problem under a policy: its cost and gradient as pure functions of tensors, which return their failures."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.problems.functions import constraint_values, final_cost
from tfrl.problems.gradients.constraints import worst_values
from tfrl.problems.ode import adjoints, forward
from tfrl.problems.ode.adjoints import Evaluations
from tfrl.problems.ode.backward import Cotangents
from tfrl.problems.ode.diagnostics import Diagnostics, Pass
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.methods import Backsolve, Euler, Method, backward_accuracy
from tfrl.problems.ode.solution import Status, first_status
from tfrl.problems.problem import ControlProblem
from tfrl.problems.system import closed_system, penalised_systems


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

    horizon: Tensor
    x0: Tensor
    final_state: Tensor
    cost: Tensor  # [batch], terminal cost included.
    worst: Tensor | None  # [batch, k], the largest value of each constraint.
    path: Path
    evaluations: Evaluations

    @property
    def diagnostics(self) -> Diagnostics:
        return self.path.diagnostics


class CheckedGradient(NamedTuple):
    """A gradient, which is NaN unless the solve succeeded."""

    result: GradientResult
    trusted: Tensor | None  # Whether Backsolve came back close enough to the start.
    worst: Tensor | None
    diagnostics: Diagnostics


class Window(NamedTuple):
    """A part of the horizon for each row, after which `value` stands for all that follows."""

    start: Tensor  # [batch]
    end: Tensor  # [batch]
    length: float
    value: Callable[[Tensor, Tensor], Tensor]  # (t, x) -> [batch]


class ClosedLoop:
    """`problem` under `policy(t, x)`, differentiated by `variables`. `capacity` is the steps of dense output.

    Args:
        penalty: From the constraints' values [batch, k] to a running cost that counts in gradients, but not in costs.
    """

    def __init__(
        self,
        problem: ControlProblem,
        policy: Callable[[Tensor, Tensor], Tensor],
        variables: Sequence[tf.Variable],
        penalty: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.problem = problem
        self._policy = policy
        if penalty is None:
            self.system = self._penalised = closed_system(problem, policy, variables)
        else:
            self.system, self._penalised = penalised_systems(problem, policy, variables, penalty)

    def needs_dense_output(self, method: Method) -> bool:
        """Whether a forward solve over the whole horizon must keep its steps."""
        return not isinstance(method, Backsolve) or self.problem.constraints is not None or self.system.has_surfaces

    def gradient(self, x0: Tensor, method: Method, capacity: int) -> CheckedGradient:
        """The gradient of the mean cost."""
        stores = self.needs_dense_output(method)
        return self.mean_gradient(self.solve(x0, method, capacity if stores else 0), method, capacity)

    def mean_gradient(
        self, solved: Forward, method: Method, capacity: int, window: Window | None = None
    ) -> CheckedGradient:
        """The gradient of the mean cost of a solve, with the work of both passes."""
        x0 = solved.x0
        mean = tf.fill(x0.shape[:1], tf.constant(1 / x0.shape[0], x0.dtype))
        checked_gradient = self.pull(solved, at_the_end(mean, tf.zeros_like(x0)), method, capacity, window)
        total = Evaluations(*map(tf.add, solved.evaluations, checked_gradient.result.evaluations))
        return checked_gradient._replace(result=checked_gradient.result._replace(evaluations=total))

    def solve(self, x0: Tensor, method: Method, capacity: int, window: Window | None = None) -> Forward:
        """In a window the cost includes the penalty, since a value must."""
        if window:
            path = forward.solve(self._penalised, x0, method, capacity, between=window[:2], length=window.length)
        else:
            path = forward.solve(self.system, x0, method, capacity)
        solution = path.solution
        final_state = solution.state[:, :-1]
        cost = solution.state[:, -1] + self._closing_cost(final_state, path, window)
        finite = all_finite(cost)
        worst = None
        if self.problem.constraints is not None:
            worst = worst_values(
                lambda t, x: constraint_values(self.problem, t, x, self._policy(t, x)), self.system, path
            )
            finite &= ~tf.reduce_any(tf.math.is_nan(worst))
        terminal = Diagnostics.of(
            Pass.FORWARD, first_status((~finite, Status.NON_FINITE)), tf.reduce_max(solution.time)
        )
        diagnostics = path.diagnostics.then(terminal)
        evaluations = Evaluations(solution.evaluations, solution.jacobian_rows, tf.constant(0))
        final_state, cost = map(diagnostics.nan_if_failed, (final_state, cost))
        horizon = tf.constant(self.problem.horizon, x0.dtype)
        path = path._replace(diagnostics=diagnostics)
        return Forward(horizon, x0, final_state, cost, worst, path, evaluations)

    def pull(
        self, solved: Forward, cotangents: Cotangents, method: Method, capacity: int, window: Window | None = None
    ) -> CheckedGradient:
        """The gradient of the sum that `cotangents` weight. The terminal cost has the weight of the running cost."""
        # The adjoint is linear in these. Scaled to 1, their size cannot make it overflow or vanish.
        weights = cotangents.cost, cotangents.final, cotangents.states
        scale = tf.reduce_max([tf.reduce_max(tf.abs(each)) for each in weights])
        weight, final, states = (tf.math.divide_no_nan(each, scale) for each in weights)
        terminal = self.system.pull(lambda x: self._closing_cost(x, solved.path, window), [solved.final_state], weight)
        spans = solved.path.solution.span
        on_states = tf.abs(final) + tf.reduce_sum(tf.abs(states), axis=0) + tf.abs(terminal[0])
        unit = tf.reduce_sum(tf.concat([on_states, tf.abs(weight)[:, None]], axis=1) * spans)
        cotangents = Cotangents(weight, final + terminal[0], cotangents.times, states)
        backward = adjoints.pull(self._penalised, solved.path, cotangents, unit, method, capacity)

        gradient = scale * (backward.gradient + terminal[1])
        finite = first_status((~(all_finite(gradient) & all_finite(backward.adjoint)), Status.NON_FINITE))
        diagnostics = solved.diagnostics.then(backward.diagnostics).then(
            Diagnostics.of(Pass.BACKWARD, finite, tf.zeros_like(scale))
        )
        error = None if backward.error is None else scale * backward.error
        trusted = None
        if isinstance(method, Backsolve):
            miss = tf.abs(backward.x0 - solved.x0)
            error = tf.reduce_max(miss)
            trusted = tf.reduce_all(miss <= _allowed_miss(method) * tf.maximum(tf.abs(solved.x0), spans[:, :-1]))
        result = GradientResult(
            loss=tf.reduce_mean(solved.cost),
            gradients=self.system.separate(diagnostics.nan_if_failed(gradient)),
            x0_gradient=diagnostics.nan_if_failed(scale * backward.adjoint),
            final_state=solved.final_state,
            evaluations=Evaluations(*map(tf.convert_to_tensor, backward.evaluations)),
            error_estimate=error,
        )
        return CheckedGradient(result, trusted, solved.worst, diagnostics)

    def goes_on(self, path: Path) -> Tensor:
        """[batch]: whether a row's trajectory goes on after its window."""
        return ~path.ended & (path.solution.time < self.problem.horizon * (1 - 1e-6))

    def _closing_cost(self, x: Tensor, path: Path, window: Window | None) -> Tensor:
        cost = final_cost(self.problem, x)
        return tf.where(self.goes_on(path), window.value(path.solution.time, x), cost) if window else cost


def at_the_end(cost: Tensor, final: Tensor) -> Cotangents:
    """Cotangents on the cost and the final state alone."""
    return Cotangents(cost, final, tf.zeros([0], cost.dtype), tf.zeros([0, *final.shape], cost.dtype))


def require_support(problem: ControlProblem, method: Method, *, saved_times: bool = False) -> None:
    """Raises if `method` cannot differentiate through all that the problem has."""
    needs = {"events": bool(problem.events), "simulate": saved_times}
    needs["jump_times"] = bool(problem.jump_times) and isinstance(method, Euler)
    for name, needed in needs.items():
        if needed and isinstance(method, Euler | Backsolve):
            raise ValueError(f"{type(method).__name__} does not support {name}. Use Interpolating or Quadrature.")


def _allowed_miss(method: Backsolve) -> float:
    """A hundred times the tolerance, kept between 1e-5 and 1e-2, as a share of an entry's size."""
    backward = backward_accuracy(method)
    return float(np.clip(100 * (max(method.rtol, backward.rtol) + max(method.atol, backward.atol)), 1e-5, 1e-2))
