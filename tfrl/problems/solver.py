"""The two passes that an agent makes its gradients from."""

import dataclasses

import numpy as np
from tensorflow import Tensor

from tfrl.problems.gradients.closed_loop import CheckedGradient, ClosedLoop, Forward, Window
from tfrl.problems.ode.methods import Method, step_count


@dataclasses.dataclass(frozen=True)
class AdjointSolver:
    """A problem under the agent's policy, with the config's method. A failed solve gives NaN, and is reported.

    Attributes:
        capacity: The steps of dense output that a solve has room for.
    """

    loop: ClosedLoop
    method: Method
    capacity: int

    def forward(self, x0: Tensor, window: Window | None = None) -> Forward:
        """Plays the policy from start states, [batch, n], over the horizon or a window: `cost` and `final_state`."""
        capacity = self.capacity
        if window is None and not self.loop.needs_dense_output(self.method):
            capacity = 0
        return self.loop.solve(x0, self.method, capacity, window)

    def backward(self, solved: Forward, window: Window | None = None) -> CheckedGradient:
        """Solves the adjoint along those trajectories. `result` has the gradients of their mean cost."""
        return self.loop.mean_gradient(solved, self.method, self.capacity, window)

    def window_edges(self, longest: float) -> np.ndarray:
        """The times, from 0 to the horizon, that cut it into equal windows of at most `longest`."""
        horizon = self.loop.problem.horizon
        return np.linspace(0, horizon, step_count(horizon, longest) + 1)

    def goes_on(self, solved: Forward) -> Tensor:
        """For each row, whether its trajectory goes on after its window."""
        return self.loop.goes_on(solved.path)

    def running_cost(self, solved: Forward) -> Tensor:
        """Each row's cost on the way, without the terminal cost or the value that closes a window."""
        return solved.path.solution.state[:, -1]
