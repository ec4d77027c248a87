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
from tfrl.problems.ode.quadrature import PANEL_RULE, STEP_RULE, Integrator
from tfrl.problems.ode.solution import Solution, Status, first_status, own
from tfrl.problems.ode.steppers import STEPPERS
from tfrl.problems.ode.system import System

# A panel of so many longest steps has its nodes as close together as such a step has.
_LONGEST_STEPS_IN_A_PANEL = 5
_SHORTEST_STEPS_IN_A_PANEL = 16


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
    path = path._replace(diagnostics=path.diagnostics.then(_blind_jumps(path.solution)))
    if isinstance(method, Quadrature):
        backward = _quadrature(system, path, cotangents, unit, method, capacity)
    else:
        backward = _step_by_step(system, path, cotangents, unit, method)
    return backward._replace(diagnostics=path.diagnostics.then(backward.diagnostics))


def _blind_jumps(forward: Solution) -> Diagnostics:
    """A jump that is no switch has no surface from which to tell how its time moves."""
    if forward.blind_jump is None:
        return Diagnostics.of(Pass.BACKWARD, first_status(), forward.time[0])
    time = tf.reduce_min(forward.blind_jump)
    status = first_status((tf.math.is_finite(time), Status.BLIND_JUMP))
    return Diagnostics.of(Pass.BACKWARD, status, time)


def pull_state(
    system: System, path: Path, cotangents: Cotangents, method: Adaptive, outlook: adaptive.Outlook
) -> tuple[Tensor, Diagnostics]:
    """The adjoint at the start, for a system that has no variables."""
    course = Adjoint(system, path, cotangents, integrator=None)
    solution, _ = _solve(course, path, method, capacity=0, outlook=outlook)
    return solution.state, _blind_jumps(path.solution).then(Diagnostics.of_rows(Pass.BACKWARD, solution))


def _step_by_step(system: System, path: Path, cotangents: Cotangents, unit: Tensor, method: Adaptive) -> Backward:
    """Adds each step's share of the gradient while it solves for the adjoint: `Interpolating` and `Backsolve`."""
    integrator = Integrator(STEP_RULE, backward_accuracy(method), system.magnitudes(), unit, system.horizon)
    course_type = Reversal if isinstance(method, Backsolve) else Adjoint
    course = course_type(system, path, cotangents, integrator)
    solution, totals = _solve(course, path, method, capacity=0)

    gradient = _gradient(system, course, totals)
    diagnostics = Diagnostics.of_rows(Pass.BACKWARD, solution)
    nodes = len(STEP_RULE.nodes) * totals.integral.attempts
    evaluations = Evaluations(f=0, state_gradient=solution.evaluations, parameter_gradient=nodes)
    if isinstance(method, Backsolve):
        x0, adjoint = tf.split(solution.state, 2, axis=1)
        return Backward(adjoint, gradient, evaluations._replace(f=solution.evaluations), diagnostics, x0=x0)
    return Backward(solution.state, gradient, evaluations, diagnostics)


def _solve(
    course: Adjoint, path: Path, method: Adaptive, capacity: int, outlook: adaptive.Outlook | None = None
) -> tuple[Solution, Totals]:
    totals, clock, state = course.begin()
    forward = path.solution
    # Backsolve need not have stored the steps among which the scout is chosen. An outlook says what it would find.
    scout = None if isinstance(method, Backsolve) or outlook is not None else _busiest_step(forward)
    solution, totals, _ = adaptive.solve(
        course,
        STEPPERS[method.solver],
        totals,
        clock,
        path.diagnostics.nan_if_failed(state),
        backward_accuracy(method),
        capacity,
        scout=scout,
        noise=adaptive.rounding_noise(forward.state, forward.span),
        outlook=outlook,
    )
    return solution, totals


def _busiest_step(forward: Solution) -> tuple[Tensor, Tensor]:
    """For each row, the backward clock and the length of the step that moved it most."""
    dense = forward.dense
    assert dense is not None
    # Over a whole step, a polynomial changes by the sum of its coefficients but the constant.
    changes = tf.abs(tf.reduce_sum(dense.coefficients[:, :, :-1], axis=2))
    motion = tf.reduce_sum(tf.math.divide_no_nan(changes, forward.span), axis=-1)
    piece = tf.cast(tf.argmax(motion), tf.int32)
    piece = tf.minimum(piece, dense.used - 1)
    start = own(dense.knots, piece)
    end = own(dense.knots, piece + 1)
    return -end, end - start


def _gradient(system: System, course: Adjoint, totals: Totals) -> Tensor:
    """The whole gradient by the variables: the integral, and what they do by moving the jump times."""
    if not course.jumps.count:
        return totals.integral.value

    def sorted_jump_times() -> Tensor:
        return tf.gather(system.jump_times(), course.jumps.order)

    (through_jumps,) = system.pull(sorted_jump_times, [], totals.by_jumps)
    return totals.integral.value + through_jumps


def _quadrature(
    system: System, path: Path, cotangents: Cotangents, unit: Tensor, method: Quadrature, capacity: int
) -> Backward:
    """Solves for the adjoint alone, and then integrates the gradient along both solutions."""
    course = Adjoint(system, path, cotangents, integrator=None)
    solution, totals = _solve(course, path, method, capacity)
    states = path.solution.dense
    adjoints = solution.dense
    assert states is not None
    assert adjoints is not None
    accuracy = quadrature_accuracy(method)

    def sums(clock: Tensor, nodes: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
        # The adjoint may jump at either end of a panel. Both ends take the value from inside it.
        pieces = tf.maximum(adjoints.piece_before(nodes), adjoints.piece_after(clock))
        return course.sums(clock, nodes, adjoints.at(nodes, pieces), rules)

    def bounds(clock: Tensor) -> tuple[Tensor, Tensor]:
        for_adjoint = adjoints.reach(clock, _SHORTEST_STEPS_IN_A_PANEL, forwards=True)
        for_state = states.reach(-clock, _SHORTEST_STEPS_IN_A_PANEL, forwards=False)
        longest = _LONGEST_STEPS_IN_A_PANEL * accuracy.longest_step(system.horizon)
        widest = tf.minimum(tf.minimum(for_adjoint, for_state), longest)
        return course.boundary(clock), widest

    solve_diagnostics = Diagnostics.of_rows(Pass.BACKWARD, solution)
    # After a failed solve, NaN sizes stop the quadrature before its first panel.
    begun = totals.integral._replace(sizes=solve_diagnostics.nan_if_failed(totals.integral.sizes))
    integrator = Integrator(PANEL_RULE, accuracy, system.magnitudes(), unit, system.horizon)
    integral, clock, status = integrator.add(begun, sums, -path.solution.time, -path.start, bounds)
    quadrature_diagnostics = Diagnostics.of_rows(Pass.QUADRATURE, solution._replace(time=clock, status=status))

    evaluations = Evaluations(
        f=0,
        state_gradient=solution.evaluations + solution.jacobian_rows,
        parameter_gradient=len(PANEL_RULE.nodes) * integral.attempts,
    )
    return Backward(
        adjoint=solution.state,
        gradient=_gradient(system, course, totals._replace(integral=integral)),
        evaluations=evaluations,
        diagnostics=solve_diagnostics.then(quadrature_diagnostics),
        error=tf.cast(integral.error, system.dtype),
    )


def _backpropagate(system: System, path: Path, cotangents: Cotangents) -> Backward:
    """Differentiates the Euler steps exactly."""
    dense = path.solution.dense
    assert dense is not None
    count = dense.coefficients.shape[0]

    def retreat(index: Tensor, adjoint: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        piece = index - 1
        t = tf.gather(dense.knots, piece)
        step = tf.gather(dense.paces, piece)[0]  # The same in every row.
        # The constant coefficient is the state at the step's start, with the cost last.
        x = tf.gather(dense.coefficients, piece)[:, -1, :-1]
        by_x, by_variables = system.pull(lambda x: system.rates(t, x), [x], (adjoint, cotangents.cost))
        return piece, adjoint + step * by_x, gradient + step * by_variables

    def going(index: Tensor, adjoint: Tensor, _: Tensor) -> Tensor:
        return (index > 0) & all_finite(adjoint)

    final_adjoint = path.diagnostics.nan_if_failed(cotangents.final)
    index, adjoint, gradient = tf.while_loop(going, retreat, (tf.constant(count), final_adjoint, system.zeros()))

    finite = all_finite(adjoint) & all_finite(gradient)
    status = first_status((~finite, Status.NON_FINITE))
    time_reached = tf.gather(dense.knots, index)[0]
    steps = count - index
    evaluations = Evaluations(f=0, state_gradient=steps, parameter_gradient=steps)
    return Backward(adjoint, gradient, evaluations, Diagnostics.of(Pass.BACKWARD, status, time_reached))
