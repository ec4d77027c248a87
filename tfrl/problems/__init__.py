"""Optimal control problems with differentiable dynamics, known or learned."""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes

if TYPE_CHECKING:
    from tfrl.problems.learned.problem import LearnedProblem
    from tfrl.problems.lqr import LQR
    from tfrl.problems.mechanical import CartPoleSwingUp, DifferentialDrive, Pendulum, Quadrotor
    from tfrl.problems.problem import ControlProblem

__all__ = ["LQR", "CartPoleSwingUp", "ControlProblem", "DifferentialDrive", "LearnedProblem", "Pendulum", "Quadrotor"]

# Lazy, because a config names one of this package's ODE methods and has no need of TensorFlow.
__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.problems.learned.problem": ["LearnedProblem"],
        "tfrl.problems.lqr": ["LQR"],
        "tfrl.problems.mechanical": ["CartPoleSwingUp", "DifferentialDrive", "Pendulum", "Quadrotor"],
        "tfrl.problems.problem": ["ControlProblem"],
    },
)
