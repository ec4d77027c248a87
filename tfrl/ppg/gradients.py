"""The public names that need TensorFlow."""

from tfrl.problems.gradients.closed_loop import GradientResult as GradientResult
from tfrl.problems.gradients.policy_gradient import PolicyGradient as PolicyGradient
from tfrl.problems.gradients.trajectory import Trajectory as Trajectory
from tfrl.problems.ode.adjoints import Evaluations as Evaluations
from tfrl.problems.ode.events import Event as Event
