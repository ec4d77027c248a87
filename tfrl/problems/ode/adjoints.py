"""Four ways to carry cotangents back through a solved ODE (Ainsworth et al. 2021).

The gradient by the variables is the integral of dH/dθ, plus what events and jump times add.
"""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.problems.ode import adaptive
from tfrl.problems.ode.backward import Adjoint, Cotangents, Reversal, Totals
from tfrl.problems.ode.diagnostics import Diagnostics, Pass
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.methods import (
    Adaptive,
    Backsolve,
    Euler,
    Method,
    Quadrature,
    backward_accuracy,
    quadrature_accuracy,
)
from tfrl.problems.ode.quadrature import PANEL_RULE, STEP_RULE, Integrator, reach
from tfrl.problems.ode.solution import Solution, Status, first_status, own
from tfrl.problems.ode.steppers import STEPPERS
from tfrl.problems.ode.system import System

# A panel of so many longest steps has its nodes as close together as such a step has.
_LONGEST_STEPS_IN_A_PANEL = 5


class Evaluations(NamedTuple):
    """Counts of calls, each on the whole batch, of the closed loop f and of its two vector-Jacobian products."""

    f: Tensor | int
    state_gradient: Tensor | int
    parameter_gradient: Tensor | int


class Backward(NamedTuple):
    """The end of a backward pass."""

    adjoint: Tensor  # [batch, n], at time 0.
    gradient: Tensor  # By the variables, joined.
    evaluations: Evaluations
    diagnostics: Diagnostics
    error: Tensor | None = None  # Of `Quadrature`'s integral.
    x0: Tensor | None = None  # The state that `Backsolve` came back to.


def pull(system: System, path: Path, cotangents: Cotangents, unit: Tensor, method: Method, capacity: int) -> Backward:
    """The backward pass. `unit` is the size of the sum that is differentiated."""
    if isinstance(method, Euler):
        return _backpropagate(system, path, cotangents)
    if isinstance(method, Quadrature):
        return _quadrature(system, path, cotangents, unit, method, capacity)
    integrator = Integrator(STEP_RULE, backward_accuracy(method), system.magnitudes(), unit, system.horizon)
    course = (Reversal if isinstance(method, Backsolve) else Adjoint)(system, path, cotangents, integrator)
    solution, totals = _solve(course, path, method, 0)
    nodes = len(STEP_RULE.nodes) * totals.integral.attempts
    gradient = _gradient(system, course, totals)
    diagnostics = Diagnostics.of_rows(Pass.BACKWARD, solution)
    if isinstance(method, Backsolve):
        x0, adjoint = tf.split(solution.state, 2, axis=1)
        evaluations = Evaluations(solution.evaluations, solution.evaluations, nodes)
        return Backward(adjoint, gradient, evaluations, diagnostics, x0=x0)
    return Backward(solution.state, gradient, Evaluations(0, solution.evaluations, nodes), diagnostics)


def _solve(course: Adjoint, path: Path, method: Adaptive, capacity: int) -> tuple[Solution, Totals]:
    totals, clock, state = course.begin()
    forward = path.solution
    solution, totals, _ = adaptive.solve(
        course,
        STEPPERS[method.solver],
        totals,
        clock,
        path.diagnostics.nan_if_failed(state),
        backward_accuracy(method),
        capacity,
        scout=None if isinstance(method, Backsolve) else _busiest_step(forward),
        noise=adaptive.rounding_noise(forward.state, forward.span),
    )
    return solution, totals


def _busiest_step(forward: Solution) -> tuple[Tensor, Tensor]:
    """For each row, the backward clock and the length of the step that moved it most."""
    dense = forward.dense
    assert dense is not None
    changes = tf.abs(tf.reduce_sum(dense.coefficients[:, :, :-1], axis=2))
    piece = tf.cast(tf.argmax(tf.reduce_sum(tf.math.divide_no_nan(changes, forward.span), axis=-1)), tf.int32)
    piece = tf.minimum(piece, dense.used - 1)
    end = own(dense.knots, piece + 1)
    return -end, end - own(dense.knots, piece)


def _gradient(system: System, course: Adjoint, totals: Totals) -> Tensor:
    if not course.jumps.count:
        return totals.integral.value
    by_times = system.pull(lambda: tf.gather(system.jump_times(), course.jumps.order), [], totals.by_jumps)
    return totals.integral.value + by_times[0]


def _quadrature(
    system: System, path: Path, cotangents: Cotangents, unit: Tensor, method: Quadrature, capacity: int
) -> Backward:
    """Solves for the adjoint alone, and then integrates the gradient along both solutions."""
    course = Adjoint(system, path, cotangents, None)
    solution, totals = _solve(course, path, method, capacity)
    states = path.solution.dense
    adjoints = solution.dense
    assert states is not None
    assert adjoints is not None
    accuracy = quadrature_accuracy(method)

    def sums(clock: Tensor, nodes: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
        pieces = tf.maximum(adjoints.piece_before(nodes), adjoints.piece_after(clock))
        return course.sums(clock, nodes, adjoints.at(nodes, pieces), rules)

    def bounds(clock: Tensor) -> tuple[Tensor, Tensor]:
        ahead = reach(adjoints.knots, adjoints.paces, adjoints.piece_after(clock), clock, 1)
        back = reach(states.knots, states.paces, states.piece_before(-clock), -clock, -1)
        longest = _LONGEST_STEPS_IN_A_PANEL * accuracy.longest_step(system.horizon)
        return course.boundary(clock), tf.minimum(tf.minimum(ahead, back), longest)

    diagnostics = Diagnostics.of_rows(Pass.BACKWARD, solution)
    begun = totals.integral._replace(sizes=diagnostics.nan_if_failed(totals.integral.sizes))
    integrator = Integrator(PANEL_RULE, accuracy, system.magnitudes(), unit, system.horizon)
    integral, clock, status = integrator.add(begun, sums, -path.solution.time, -path.start, bounds)
    nodes = len(PANEL_RULE.nodes) * integral.attempts
    return Backward(
        solution.state,
        _gradient(system, course, totals._replace(integral=integral)),
        Evaluations(0, solution.evaluations + solution.jacobian_rows, nodes),
        diagnostics.then(Diagnostics.of_rows(Pass.QUADRATURE, solution._replace(time=clock, status=status))),
        error=tf.cast(integral.error, system.dtype),
    )


def _backpropagate(system: System, path: Path, cotangents: Cotangents) -> Backward:
    """Differentiates the Euler steps exactly."""
    dense = path.solution.dense
    assert dense is not None
    count = dense.coefficients.shape[0]

    def retreat(index: Tensor, adjoint: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        t = tf.gather(dense.knots, index - 1)
        step = tf.gather(dense.paces, index - 1)[0]
        x = tf.gather(dense.coefficients, index - 1)[:, -1, :-1]
        by_x, by_variables = system.pull(lambda x: system.rates(t, x), [x], (adjoint, cotangents.cost))
        return index - 1, adjoint + step * by_x, gradient + step * by_variables

    index, adjoint, gradient = tf.while_loop(
        lambda index, adjoint, _: (index > 0) & all_finite(adjoint),
        retreat,
        (tf.constant(count), path.diagnostics.nan_if_failed(cotangents.final), system.zeros()),
    )
    status = first_status((~(all_finite(adjoint) & all_finite(gradient)), Status.NON_FINITE))
    diagnostics = Diagnostics.of(Pass.BACKWARD, status, tf.gather(dense.knots, index)[0])
    return Backward(adjoint, gradient, Evaluations(0, count - index, count - index), diagnostics)
