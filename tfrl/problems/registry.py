"""The built-in problems, by the names of their presets."""

from collections.abc import Callable

from tfrl.problems.lqr import LQR
from tfrl.problems.mechanical import CartPoleSwingUp, DifferentialDrive, Pendulum, Quadrotor
from tfrl.problems.problem import ControlProblem

PROBLEMS: dict[str, Callable[[], ControlProblem]] = {
    "lqr": LQR,
    "pendulum": Pendulum,
    "differential_drive": DifferentialDrive,
    "cartpole_swingup": CartPoleSwingUp,
    "quadrotor": Quadrotor,
}
