"""How a computation of several passes ended, and the error that says so."""

import enum
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import SolverError
from tfrl.problems.ode.methods import Backsolve, Euler, Method
from tfrl.problems.ode.solution import Solution, Status
from tfrl.problems.ode.switches.finding import SMOOTH_FORMS
from tfrl.problems.ode.system import System

_CHATTER = (
    "End the trajectory with another event before it comes to rest there, give a switch some hysteresis, "
    "or model the contact as a stiff spring."
)
_SLIDING = f"Both sides push the state back to it, as with dry friction or a relay. Write it smoothly: {SMOOTH_FORMS}."
_BLIND_JUMP = (
    "Write it as a switch, which is located exactly: tf.sign(v) for v / (tf.abs(v) + 1e-9), or tf.where for a very "
    "steep tanh or clip. Or make it wider, use float64, or list its time in jump_times."
)


class Pass(enum.IntEnum):
    """The passes over the horizon that a gradient may take."""

    FORWARD = 0
    BACKWARD = 1
    QUADRATURE = 2


class Diagnostics(NamedTuple):
    """The first pass that failed, or else the last."""

    status: Tensor
    during: Tensor  # A `Pass`.
    time: Tensor  # The time that it reached.
    steps: Tensor  # The steps that it tried.
    event: Tensor  # The surface that had just acted, or -1.

    @staticmethod
    def of(during: Pass, status: Tensor, time: Tensor) -> "Diagnostics":
        """Those of a pass that counts no steps and blames no surface."""
        return Diagnostics(status, tf.constant(during.value), time, steps=tf.constant(0), event=tf.constant(-1))

    @staticmethod
    def of_rows(during: Pass, solution: Solution, events: Tensor | None = None) -> "Diagnostics":
        """Those of the first row that failed."""
        failed = solution.status != Status.OK.value
        row = tf.argmax(tf.cast(failed, tf.float32))
        # The clock of a backward pass is minus the time.
        time = tf.abs(tf.gather(solution.time, row))
        diagnostics = Diagnostics.of(during, tf.gather(solution.status, row), time)
        if events is not None:
            diagnostics = diagnostics._replace(event=tf.gather(events, row))
        return diagnostics._replace(steps=solution.attempts)

    @property
    def ok(self) -> Tensor:
        return tf.equal(self.status, Status.OK.value)

    def then(self, later: "Diagnostics") -> "Diagnostics":
        """These diagnostics after a failure, or else the later ones."""
        ok = self.ok
        return Diagnostics(*(tf.where(ok, new, old) for old, new in zip(self, later, strict=True)))

    def nan_if_failed(self, values: Tensor) -> Tensor:
        """`values`, or NaNs after a failure. A later pass that starts from NaNs gives up at once."""
        return tf.where(self.ok, values, np.nan)


def solver_error(diagnostics: Diagnostics, method: Method, system: System) -> SolverError:
    """The error for a failed solve: what happened, when, and what to try."""
    status = Status(int(diagnostics.status))
    during = Pass(int(diagnostics.during))
    name = {Pass.FORWARD: "forward solve", Pass.BACKWARD: "backward solve", Pass.QUADRATURE: "quadrature"}[during]
    cause = {
        Status.NON_FINITE: "it met a NaN or an infinity",
        Status.STALLED: "its step shrank to nothing",
        Status.TOO_MANY_STEPS: f"it used up max_steps={getattr(method, 'max_steps', None)}",
        Status.CHATTER: "an event fires again and again in no time",
        Status.SLIDING: "the trajectory slides along a switch",
        Status.BLIND_JUMP: "the dynamics, the cost or the policy change there too abruptly for a gradient to follow",
    }[status]
    where = f"The {name} stopped at t = {float(diagnostics.time):.6g} of [0, {system.horizon:g}]"
    remedy = _remedy(status, during, method)
    surface = int(diagnostics.event)
    if surface >= 0:
        remedy = _with_blame(remedy, status, surface, system)
    return SolverError(f"{where}: {cause}. {remedy}")


def _with_blame(remedy: str, status: Status, surface: int, system: System) -> str:
    """`remedy`, with the name of the surface that acted last."""
    lines = system.switches.lines
    if surface < len(lines):
        name = f"the switch at {lines[surface]}"
        if_endless = f"If it switches without end, write it smoothly: {SMOOTH_FORMS}."
    else:
        index = surface - len(lines)
        condition = getattr(system.events[index].condition, "__name__", "<lambda>")
        name = f"events[{index}]"
        if condition != "<lambda>":
            name += f" ({condition})"
        if_endless = f"If that event chatters: {_CHATTER}"
    if status in (Status.CHATTER, Status.SLIDING):
        return f"It is {name}. {remedy}"
    blame = f"{remedy} Just before, {name} fired."
    if status == Status.TOO_MANY_STEPS:
        return f"{blame} {if_endless}"
    return blame


def _remedy(status: Status, during: Pass, method: Method) -> str:
    if status == Status.CHATTER:
        return _CHATTER
    if status == Status.SLIDING:
        return _SLIDING
    if status == Status.BLIND_JUMP:
        return _BLIND_JUMP
    if isinstance(method, Backsolve) and during == Pass.BACKWARD:
        return "Backsolve is unstable on a system that is stable forwards: use Interpolating or Quadrature."
    if status == Status.TOO_MANY_STEPS:
        return (
            "Raise max_steps or loosen the tolerances (float32 cannot meet an rtol much below 1e-6). "
            "If the problem is stiff, use Quadrature(solver='bdf')."
        )
    if isinstance(method, Euler):
        return "Use a shorter step, and check that the dynamics, the costs, the policy and their gradients are finite."
    if during == Pass.FORWARD:
        return (
            "The state may blow up there, or the start states, dynamics, costs or policy may not be finite. "
            "Check them, bound the actions or shorten the horizon."
        )
    if status == Status.STALLED:
        return f"Something there may be too steep for a gradient to follow, as a root is at 0. {_BLIND_JUMP}"
    return (
        "The dynamics, the costs or the policy may have no finite gradient there, as sqrt and norm have none at 0. "
        "Nor has an event that is only just touched. Otherwise, loosen the tolerances or use float64."
    )
