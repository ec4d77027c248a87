from .learned.problem import LearnedProblem as LearnedProblem
from .loops.analysis import Analysis as Analysis, analyze as analyze
from .loops.loop import ControlLoop as ControlLoop
from .lqr import LQR as LQR
from .mechanical import (
    CartPoleSwingUp as CartPoleSwingUp,
    DifferentialDrive as DifferentialDrive,
    Pendulum as Pendulum,
    Quadrotor as Quadrotor,
)
from .problem import ControlProblem as ControlProblem
