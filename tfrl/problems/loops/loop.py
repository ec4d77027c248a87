"""The description of a sampled control loop."""

import inspect
from typing import TYPE_CHECKING, Any

from tfrl.core.errors import suggestion
from tfrl.problems.functions import Bounds
from tfrl.problems.loops.definition import LoopDefinition

if TYPE_CHECKING:
    from tfrl.problems.loops.env import LoopEnv


class ControlLoop(LoopDefinition):
    """A plant x' = dynamics(t, x, u, p), under a controller that samples measurements and holds each action.

    The cost is the integral of `cost` over [0, horizon], plus that of the moves, plus `terminal_cost`. The functions
    are differentiable TensorFlow code. They take batches of any size and treat each row separately.

    Args:
        dynamics: (t [batch], x [batch, n], u [batch, m], p) -> [batch, n]. `p` is a dict of [batch, ...].
        cost: (t, x, u, p) -> [batch], a rate.
        scenarios: (count, seed) -> (x0, u0, p): the start, the action in force then, and the parameters, which are
            constant in a trajectory. Draw them with `tf.random.stateless_*` and that seed.
        measure: (t, x, p) -> [batch, measurements], all that the controller sees of the plant.
        horizon: The final time.
        sample_time: The time between the controller's actions.
        set_point: (t, p) -> [batch, j], for the first j measurements.
        delay: The samples before an action takes effect.
        noise: The deviation of the normal noise on the measurements: a number, or one for each.
        action_bounds: (low, high), each a number or m of them, possibly infinite.
        max_move: The largest change of an action from one sample to the next: a number or m of them.
        move_cost: Times the squared change, at each sample: a number or m of them.
        constraints: (t, x, u, p) -> [batch, k]. The `PPG` agent keeps each entry at or below zero.
        terminal_cost: (x, p) -> [batch].
        dtype: float32 or float64, for the plant. The controller computes in float32.
    """

    def replace(self, **changes: Any) -> "ControlLoop":
        """A loop with some other arguments, as in `loop.replace(delay=3)`."""
        names = inspect.signature(LoopDefinition).parameters
        for name in changes.keys() - names.keys():
            raise TypeError(f"A ControlLoop has no argument {name!r}. {suggestion(name, names)}")
        arguments = {name: getattr(self, name) for name in names}
        return ControlLoop(**(arguments | changes))

    def as_env(self, *, action_bounds: Bounds | None = None) -> "LoopEnv":
        """The loop as a compiled environment with a step for each sample, whose return is minus the cost.

        Its `info` gives the constraints as costs, for `cost_limits`.

        Args:
            action_bounds: Narrows the loop's bounds. `BDQ` needs finite ones.
        """
        from tfrl.problems.loops.env import LoopEnv  # Loads the solvers, which describing a loop does not need.

        return LoopEnv(self, action_bounds)
