"""Continuous-time policy gradients (Ainsworth et al. 2021). This is not Phasic Policy Gradient."""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.problems.gradients.closed_loop import GradientResult
    from tfrl.problems.gradients.policy_gradient import PolicyGradient
    from tfrl.problems.gradients.trajectory import Trajectory
    from tfrl.problems.ode.adjoints import Evaluations
    from tfrl.problems.ode.events import Event
    from tfrl.problems.ode.methods import Backsolve, Euler, Interpolating, Quadrature

__all__ = [
    "Backsolve",
    "Euler",
    "Evaluations",
    "Event",
    "GradientResult",
    "Interpolating",
    "PolicyGradient",
    "Quadrature",
    "Trajectory",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.problems.ode.adjoints": ["Evaluations"],
        "tfrl.problems.ode.events": ["Event"],
        "tfrl.problems.ode.methods": ["Backsolve", "Euler", "Interpolating", "Quadrature"],
        "tfrl.problems.gradients.closed_loop": ["GradientResult"],
        "tfrl.problems.gradients.policy_gradient": ["PolicyGradient"],
        "tfrl.problems.gradients.trajectory": ["Trajectory"],
    },
)
