"""The forward pass: through jump times, switches and events, to the end."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode import adaptive
from tfrl.problems.ode.diagnostics import Diagnostics, Pass
from tfrl.problems.ode.euler import euler
from tfrl.problems.ode.hybrid import Hybrid
from tfrl.problems.ode.methods import Euler, Method, forward_accuracy
from tfrl.problems.ode.smooth import Smooth
from tfrl.problems.ode.solution import Solution
from tfrl.problems.ode.steppers import STEPPERS
from tfrl.problems.ode.switches.finding import SMOOTH_FORMS
from tfrl.problems.ode.system import System
from tfrl.problems.ode.watch import Impact

# An error names the last surface that acted, if it did so within this many steps.
_RECENT_STEPS = 64


class Path(NamedTuple):
    """A forward solve. Its state is [batch, n + 1], with the running cost last."""

    start: Tensor  # [batch], the time at which it began.
    solution: Solution
    ended: Tensor  # [batch]: whether an event ended the trajectory.
    diagnostics: Diagnostics
    # The rest is None if the system has no surfaces.
    impacts: Impact | None = None  # Each field is [capacity, batch, ...].
    latest: Tensor | None = None  # [batch], the last step that ended in an act, or -1.
    tolerance: Tensor | None = None  # [batch, n], the error that a step may have made.


def solve(
    system: System,
    x0: Tensor,
    method: Method,
    capacity: int,
    *,
    between: tuple[Tensor, Tensor] | None = None,
    length: float | None = None,
    input_epsilon: float = 0.0,
    outlook: adaptive.Outlook | None = None,
) -> Path:
    """Solves over the horizon, or `between` two times of each row. `Euler` then needs their common `length`.

    `adaptive.solve` explains the other arguments.
    """
    state = tf.pad(x0, [[0, 0], [0, 1]])  # The cost so far is one more entry.
    if between is None:
        start = tf.zeros_like(x0[:, 0])
        end = tf.fill(x0.shape[:1], tf.constant(system.horizon, x0.dtype))
    else:
        start, end = between

    if isinstance(method, Euler):
        _require_no_switches(system)
        solution = euler(system.field, start, state, length or system.horizon, method.step)
        return _smooth_path(start, solution)

    course = Hybrid(system, start, end, x0.shape[1]) if system.has_surfaces else Smooth(system, end)
    solution, watch, impacts = adaptive.solve(
        course,
        STEPPERS[method.solver],
        course.begin(start, x0),
        start,
        state,
        forward_accuracy(method),
        capacity,
        input_epsilon=input_epsilon,
        follow_leaps=capacity > 0,  # Without dense output no gradient follows.
        outlook=outlook,
    )
    if not system.has_surfaces:
        return _smooth_path(start, solution)

    acted_recently = solution.attempts - watch.latest <= _RECENT_STEPS
    suspect = tf.where(acted_recently, watch.which, -1)
    return Path(
        start,
        solution,
        ended=system.ends(watch.which),
        diagnostics=Diagnostics.of_rows(Pass.FORWARD, solution, suspect),
        impacts=impacts,
        latest=watch.latest,
        tolerance=(method.rtol + method.atol) * solution.span[:, :-1],
    )


def _smooth_path(start: Tensor, solution: Solution) -> Path:
    ended = tf.zeros_like(solution.time, tf.bool)
    return Path(start, solution, ended, Diagnostics.of_rows(Pass.FORWARD, solution))


def _require_no_switches(system: System) -> None:
    if system.switches.count:
        raise ValueError(
            f"Euler does not support the switch at {system.switches.lines[0]}: its fixed steps would miss the time of "
            f"the jump. Use Interpolating or Quadrature, or write it smoothly: {SMOOTH_FORMS}."
        )


def compiles(system: System, size: int, method: Method) -> bool:
    """Whether to use XLA. With BDF, functions that XLA cannot compile run as a plain graph without being asked to."""
    if isinstance(method, Euler) or method.solver != "bdf":
        return True

    def rates_and_gradient(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        # Only the shapes matter, since this is never run.
        return system.state_gradient(t, x, modes=None, adjoint=x, weight=t)

    compiled = tf.function(rates_and_gradient, autograph=False, jit_compile=True)
    t = tf.zeros([1], system.dtype)
    x = tf.zeros([1, size], system.dtype)
    try:
        compiled.experimental_get_compiler_ir(t, x)("hlo")
    except (ValueError, tf.errors.OpError):
        return False
    return True
