from .gradients import (
    Evaluations as Evaluations,
    Event as Event,
    GradientResult as GradientResult,
    PolicyGradient as PolicyGradient,
    Trajectory as Trajectory,
)
from .methods import Backsolve as Backsolve, Euler as Euler, Interpolating as Interpolating, Quadrature as Quadrature
