"""Continuous-time policy gradients (Ainsworth et al. 2021). This is not Phasic Policy Gradient."""

from typing import TYPE_CHECKING

from tfrl.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.gradients.closed_loop import GradientResult
    from tfrl.gradients.policy_gradient import PolicyGradient
    from tfrl.gradients.trajectory import Trajectory
    from tfrl.ode.adjoints import Evaluations
    from tfrl.ode.events import Event
    from tfrl.ode.methods import Backsolve, Euler, Interpolating, Quadrature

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
        "tfrl.ode.adjoints": ["Evaluations"],
        "tfrl.ode.events": ["Event"],
        "tfrl.ode.methods": ["Backsolve", "Euler", "Interpolating", "Quadrature"],
        "tfrl.gradients.closed_loop": ["GradientResult"],
        "tfrl.gradients.policy_gradient": ["PolicyGradient"],
        "tfrl.gradients.trajectory": ["Trajectory"],
    },
)
