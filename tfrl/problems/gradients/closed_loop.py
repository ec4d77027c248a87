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
        forward_capacity = capacity if self.needs_dense_output(method) else 0
        solved = self.solve(x0, method, forward_capacity)
        return self.mean_gradient(solved, method, capacity)

    def mean_gradient(
        self, solved: Forward, method: Method, capacity: int, window: Window | None = None
    ) -> CheckedGradient:
        """The gradient of the mean cost of a solve, with the work of both passes."""
        x0 = solved.x0
        equal_weights = tf.fill(x0.shape[:1], tf.constant(1 / x0.shape[0], x0.dtype))
        cotangents = at_the_end(equal_weights, tf.zeros_like(x0))
        pulled = self.pull(solved, cotangents, method, capacity, window)
        both_passes = Evaluations(*map(tf.add, solved.evaluations, pulled.result.evaluations))
        return pulled._replace(result=pulled.result._replace(evaluations=both_passes))

    def solve(self, x0: Tensor, method: Method, capacity: int, window: Window | None = None) -> Forward:
        """The forward pass. In a window the cost includes the penalty, since a value must."""
        if window:
            between = (window.start, window.end)
            path = forward.solve(self._penalised, x0, method, capacity, between=between, length=window.length)
        else:
            path = forward.solve(self.system, x0, method, capacity)
        solution = path.solution
        final_state = solution.state[:, :-1]
        cost = solution.state[:, -1] + self._closing_cost(final_state, path, window)
        finite = all_finite(cost)
        worst = None
        if self.problem.constraints is not None:
            worst = worst_values(self._constraints, self.system, path)
            finite &= ~tf.reduce_any(tf.math.is_nan(worst))

        # The solver has seen neither the terminal cost nor the constraints.
        status = first_status((~finite, Status.NON_FINITE))
        diagnostics = path.diagnostics.then(Diagnostics.of(Pass.FORWARD, status, tf.reduce_max(solution.time)))
        return Forward(
            horizon=tf.constant(self.problem.horizon, x0.dtype),
            x0=x0,
            final_state=diagnostics.nan_if_failed(final_state),
            cost=diagnostics.nan_if_failed(cost),
            worst=worst,
            path=path._replace(diagnostics=diagnostics),
            evaluations=Evaluations(solution.evaluations, solution.jacobian_rows, tf.constant(0)),
        )

    def pull(
        self, solved: Forward, cotangents: Cotangents, method: Method, capacity: int, window: Window | None = None
    ) -> CheckedGradient:
        """The gradient of the sum that `cotangents` weight. The terminal cost has the weight of the running cost."""
        # The adjoint is linear in these. Scaled to 1, their size cannot make it overflow or vanish.
        weights = cotangents.cost, cotangents.final, cotangents.states
        scale = tf.reduce_max([tf.reduce_max(tf.abs(each)) for each in weights])
        weight, final, states = (tf.math.divide_no_nan(each, scale) for each in weights)

        def closing_cost(x: Tensor) -> Tensor:
            return self._closing_cost(x, solved.path, window)

        closing_by_state, closing_by_variables = self.system.pull(closing_cost, [solved.final_state], weight)
        # The size of the sum that is differentiated: each weight times how far its entry moved.
        spans = solved.path.solution.span
        on_states = tf.abs(final) + tf.reduce_sum(tf.abs(states), axis=0) + tf.abs(closing_by_state)
        on_entries = tf.concat([on_states, tf.abs(weight)[:, None]], axis=1)
        unit = tf.reduce_sum(on_entries * spans)

        scaled = Cotangents(weight, final + closing_by_state, cotangents.times, states)
        backward = adjoints.pull(self._penalised, solved.path, scaled, unit, method, capacity)
        gradient = scale * (backward.gradient + closing_by_variables)

        finite = all_finite(gradient) & all_finite(backward.adjoint)
        status = first_status((~finite, Status.NON_FINITE))
        at_the_start = Diagnostics.of(Pass.BACKWARD, status, time=tf.zeros_like(scale))
        diagnostics = solved.diagnostics.then(backward.diagnostics).then(at_the_start)
        error = None if backward.error is None else scale * backward.error
        trusted = None
        if isinstance(method, Backsolve):
            miss = tf.abs(backward.x0 - solved.x0)
            error = tf.reduce_max(miss)
            sizes = tf.maximum(tf.abs(solved.x0), spans[:, :-1])
            trusted = tf.reduce_all(miss <= _allowed_miss(method) * sizes)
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

    def _constraints(self, t: Tensor, x: Tensor) -> Tensor:
        return constraint_values(self.problem, t, x, self._policy(t, x))

    def _closing_cost(self, x: Tensor, path: Path, window: Window | None) -> Tensor:
        """The terminal cost, or the window's value for a row that goes on."""
        cost = final_cost(self.problem, x)
        if window is None:
            return cost
        return tf.where(self.goes_on(path), window.value(path.solution.time, x), cost)


def at_the_end(cost: Tensor, final: Tensor) -> Cotangents:
    """Cotangents on the cost and the final state alone."""
    no_times = tf.zeros([0], cost.dtype)
    no_states = tf.zeros([0, *final.shape], cost.dtype)
    return Cotangents(cost, final, no_times, no_states)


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
    tolerance = max(method.rtol, backward.rtol) + max(method.atol, backward.atol)
    return float(np.clip(100 * tolerance, 1e-5, 1e-2))
