"""Optimal control problems with differentiable dynamics, known or learned."""

from typing import TYPE_CHECKING

from tfrl.lazy import lazy_attributes
from tfrl.problems.lqr import LQR
from tfrl.problems.mechanical import CartPoleSwingUp, DifferentialDrive, Pendulum, Quadrotor
from tfrl.problems.problem import ControlProblem

if TYPE_CHECKING:
    from tfrl.learned.problem import LearnedProblem

__all__ = ["LQR", "CartPoleSwingUp", "ControlProblem", "DifferentialDrive", "LearnedProblem", "Pendulum", "Quadrotor"]

__getattr__ = lazy_attributes(__name__, {"tfrl.learned.problem": ["LearnedProblem"]})
