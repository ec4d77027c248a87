"""The ways to differentiate through an ODE, as settings. This module does not import TensorFlow."""

import dataclasses
import math
from typing import Annotated, Literal, NamedTuple

from tfrl.core.settings import Positive, Range, Settings

MAX_STEPS = 1_000_000

Tolerance = Annotated[float, Range(1e-18, 1)]


class Accuracy(NamedTuple):
    """What one pass over the horizon must achieve, and the attempts that it may spend."""

    rtol: float
    atol: float
    max_steps: int
    max_step: float | None = None

    def longest_step(self, horizon: float) -> float:
        if self.max_step is None:
            return horizon / 10
        return min(self.max_step, horizon)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Adaptive(Settings):
    """The settings that the adaptive methods share.

    Attributes:
        rtol: Each step keeps its error in an entry `x` below `atol * span + rtol * min(|x|, span)`, where `span` is the
            farthest that this entry of this trajectory has been from its start. So neither tolerance has a unit.
        atol: See `rtol`.
        max_step: The longest step of either pass. None means a tenth of the horizon.
        max_steps: The steps that one pass may try, rejected ones included.
        solver: "dormand_prince", or "bdf" for a stiff problem.
        backward_rtol: `rtol` for the adjoint. None means the same as forwards.
        backward_atol: `atol` for the adjoint. None means the same as forwards.
    """

    rtol: Tolerance = 1e-5
    atol: Tolerance = 1e-6
    max_step: Positive | None = None
    max_steps: Annotated[int, Range(1, MAX_STEPS)] = 10_000
    solver: Literal["dormand_prince", "bdf"] = "dormand_prince"
    backward_rtol: Tolerance | None = None
    backward_atol: Tolerance | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.solver == "bdf" and not isinstance(self, Quadrature):
            raise ValueError(
                f"{type(self).__name__} cannot use solver='bdf': it would pass the gradient through the policy several "
                "times in each of BDF's many steps. Use Quadrature(solver='bdf')."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interpolating(Adaptive):
    """Solves for the adjoint and adds up the gradient step by step, reading the state from the stored solution.

    The safe default.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Quadrature(Adaptive):
    """Solves for the adjoint alone, then integrates the gradient by adaptive Gauss-Kronrod quadrature.

    Usually the fastest, and the only method for stiff problems.

    Attributes:
        quadrature_rtol: Each panel keeps its error below `atol * |cost| + rtol * |gradient so far|`. None means
            `rtol`.
        quadrature_atol: See `quadrature_rtol`. None means `atol`.
    """

    quadrature_rtol: Tolerance | None = None
    quadrature_atol: Tolerance | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backsolve(Adaptive):
    """Solves for the state backwards too, as neural ODEs do, and so stores nothing.

    A system that is stable forwards is unstable backwards: the better the controller, the worse this gradient.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class Euler(Settings):
    """Backpropagates through fixed Euler steps: the exact gradient of a first-order approximation.

    Attributes:
        step: The length of a step. The last one is shortened to end at the horizon.
    """

    step: Positive = 0.01


Method = Interpolating | Quadrature | Backsolve | Euler


def forward_accuracy(method: Adaptive) -> Accuracy:
    return Accuracy(method.rtol, method.atol, method.max_steps, method.max_step)


def backward_accuracy(method: Adaptive) -> Accuracy:
    rtol = method.backward_rtol or method.rtol
    atol = method.backward_atol or method.atol
    return forward_accuracy(method)._replace(rtol=rtol, atol=atol)


def quadrature_accuracy(method: Quadrature) -> Accuracy:
    rtol = method.quadrature_rtol or method.rtol
    atol = method.quadrature_atol or method.atol
    return forward_accuracy(method)._replace(rtol=rtol, atol=atol)


def step_count(horizon: float, step: float) -> int:
    """How many fixed steps cover the horizon. A remainder that is only rounding error gets no step of its own."""
    if horizon / step > MAX_STEPS:
        raise ValueError(
            f"A step of {step:g} divides the horizon {horizon:g} into more than {MAX_STEPS:,} steps. Use a longer step."
        )
    return max(1, math.ceil(horizon / step * (1 - 1e-7)))
