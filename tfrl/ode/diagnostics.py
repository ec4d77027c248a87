"""How a computation of several passes ended, and the error that says so."""

import enum
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.errors import SolverError
from tfrl.ode.methods import Backsolve, Euler, Method
from tfrl.ode.solution import Solution, Status


class Pass(enum.IntEnum):
    FORWARD = 0
    BACKWARD = 1
    QUADRATURE = 2


class Diagnostics(NamedTuple):
    """The first pass that failed, or else the last."""

    status: Tensor
    during: Tensor  # A `Pass`.
    time: Tensor  # The time that it reached.
    steps: Tensor  # The steps that it took.

    @staticmethod
    def of(during: Pass, status: Tensor, time: Tensor, steps: Tensor | int = 0) -> "Diagnostics":
        return Diagnostics(status, tf.constant(during.value), time, tf.convert_to_tensor(steps))

    @staticmethod
    def forward(solution: Solution) -> "Diagnostics":
        return Diagnostics.of(Pass.FORWARD, solution.status, solution.time, solution.steps)

    @staticmethod
    def backward(solution: Solution, horizon: float) -> "Diagnostics":
        return Diagnostics.of(Pass.BACKWARD, solution.status, horizon - solution.time, solution.steps)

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


def solver_error(diagnostics: Diagnostics, method: Method, horizon: float) -> SolverError:
    """The error for a failed solve: what happened, when, and what to try."""
    status = Status(int(diagnostics.status))
    during = Pass(int(diagnostics.during))
    name = {Pass.FORWARD: "forward solve", Pass.BACKWARD: "backward solve", Pass.QUADRATURE: "quadrature"}[during]
    cause = {
        Status.NON_FINITE: "it met a NaN or an infinity",
        Status.STALLED: "its step shrank to nothing",
        Status.TOO_MANY_STEPS: f"it used up max_steps={getattr(method, 'max_steps', None)}",
    }[status]
    where = f"The {name} stopped at t = {float(diagnostics.time):.6g} of [0, {horizon:g}]"
    return SolverError(f"{where}: {cause}. {_remedy(status, during, method)}")


def _remedy(status: Status, during: Pass, method: Method) -> str:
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
    return (
        "The dynamics, the costs or the policy may have no finite gradient there, as sqrt and norm have none at 0. "
        "If they have, loosen the tolerances or use float64."
    )
