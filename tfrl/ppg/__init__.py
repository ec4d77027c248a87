"""Continuous-time policy gradients (Ainsworth et al. 2021). This is not Phasic Policy Gradient."""

from typing import TYPE_CHECKING

from tfrl._lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.ode.adjoints import Evaluations
    from tfrl.ode.methods import Backsolve, Euler, Interpolating, Quadrature
    from tfrl.ppg.closed_loop import GradientResult
    from tfrl.ppg.gradient import PolicyGradient
    from tfrl.ppg.trajectory import Trajectory

__all__ = [
    "Backsolve",
    "Euler",
    "Evaluations",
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
        "tfrl.ode.methods": ["Backsolve", "Euler", "Interpolating", "Quadrature"],
        "tfrl.ppg.closed_loop": ["GradientResult"],
        "tfrl.ppg.gradient": ["PolicyGradient"],
        "tfrl.ppg.trajectory": ["Trajectory"],
    },
)
