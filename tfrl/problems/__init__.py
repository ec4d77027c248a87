"""Optimal control problems with known, differentiable dynamics."""

from tfrl.problems.lqr import LQR
from tfrl.problems.mechanical import CartPoleSwingUp, DifferentialDrive, Pendulum, Quadrotor
from tfrl.problems.problem import ControlProblem

__all__ = ["LQR", "CartPoleSwingUp", "ControlProblem", "DifferentialDrive", "Pendulum", "Quadrotor"]
