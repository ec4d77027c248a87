"""The description of an optimal control problem."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import gymnasium
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Natural, Positive, Range, checked
from tfrl.envs import CompiledEnv
from tfrl.math.seeds import make_seed
from tfrl.problems.functions import Bounds, checked_bounds, draw_states
from tfrl.problems.jump_times import JumpTime, checked_jump_times
from tfrl.problems.ode.events import Event

if TYPE_CHECKING:
    from tfrl.problems.env import ProblemEnv


class ControlProblem:
    """Minimise the integral of `cost` over [0, horizon], plus `terminal_cost`, subject to x' = dynamics(t, x, u).

    The functions are differentiable TensorFlow code. They take batches of any size and treat each row separately.

    Args:
        dynamics: (t [batch], x [batch, n], u [batch, m]) -> [batch, n].
        cost: (t, x, u) -> [batch].
        initial_states: (count, seed) -> [count, n], drawn with `tf.random.stateless_*` and that seed.
        horizon: The final time.
        action_size: m.
        terminal_cost: x -> [batch].
        action_bounds: (low, high), each a number or m of them, possibly infinite. Actions are clipped to them.
        angles: The entries of the state that are angles. The `PPG` agent's policy sees their sines and cosines.
        dtype: float32 or float64, for the whole solve.
        jump_times: Times at which a solve must stop: numbers, scalar variables, or functions without arguments such as
            `lambda: opening + 1`, in any order. A switch that is written in TensorFlow is found without them.
        events: What happens where a condition on the state falls through zero. Each is a `tfrl.ppg.Event`.
        constraints: (t, x, u) -> [batch, k]. The `PPG` agent keeps each entry at or below zero.
    """

    def __init__(
        self,
        dynamics: Callable[[Tensor, Tensor, Tensor], Tensor],
        cost: Callable[[Tensor, Tensor, Tensor], Tensor],
        initial_states: Callable[[int, Tensor], Tensor],
        horizon: float,
        action_size: int,
        *,
        terminal_cost: Callable[[Tensor], Tensor] | None = None,
        action_bounds: Bounds | None = None,
        angles: Sequence[int] = (),
        dtype: tf.DType | str = "float32",
        jump_times: Sequence[JumpTime] = (),
        events: Sequence[Event] = (),
        constraints: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        required = {"dynamics": dynamics, "cost": cost, "initial_states": initial_states}
        optional = {"terminal_cost": terminal_cost, "constraints": constraints}
        for name, function in (required | optional).items():
            left_out = name in optional and function is None
            if not (callable(function) or left_out):
                raise TypeError(f"{name} must be a function of tensors, not {function!r}.")
        self.dynamics = dynamics
        self.cost = cost
        self.initial_states = initial_states
        self.terminal_cost = terminal_cost
        self.horizon: float = checked("horizon", horizon, Positive)
        self.action_size: int = checked("action_size", action_size, Annotated[int, Range(1, 65_536)])
        self.action_bounds = checked_bounds(action_bounds, self.action_size)
        self.angles: tuple[int, ...] = checked("angles", angles, tuple[Natural, ...])
        self.dtype = checked_dtype(dtype)
        self.jump_times = checked_jump_times(jump_times, self.dtype)
        if not isinstance(events, list | tuple) or not all(isinstance(each, Event) for each in events):
            raise TypeError(f"events must be a list of tfrl.ppg.Event, not {events!r}.")
        self.events = tuple(events)
        self.constraints = constraints

    @functools.cached_property
    def state_size(self) -> int:
        """The number n of entries in a state, as `initial_states` draws them."""
        with tf.init_scope():  # The first use may come while a graph is traced.
            size = draw_states(self, 2, make_seed(0)).shape[1]
        if any(index >= size for index in self.angles):
            raise ValueError(f"angles must be entries of the state, from 0 to {size - 1}, not {self.angles}.")
        return size

    def as_env(
        self, step: float, *, substeps: int = 1, action_bounds: Bounds | None = None, observe_time: bool = False
    ) -> "ProblemEnv":
        """The problem as a compiled environment, whose return is minus the cost.

        Its `info` gives the constraints as costs, for `cost_limits`.

        Args:
            step: How long each action is held. The last step is shortened to end at the horizon.
            substeps: The Runge-Kutta steps within each. With switches or events, the fewest that it takes.
            action_bounds: Narrows the problem's bounds. `BDQ` needs finite ones.
            observe_time: Whether the observation has the time after the state.
        """
        from tfrl.problems.env import ProblemEnv  # Loads the solvers, which describing a problem does not need.

        return ProblemEnv(self, step, substeps, action_bounds, observe_time)


def require_problem(task: object) -> ControlProblem:
    """`task`, if it is a problem."""
    if isinstance(task, ControlProblem):
        return task
    if isinstance(task, type) and issubclass(task, ControlProblem):
        raise TypeError(f"Pass a problem, not its class: {task.__name__}().")
    if isinstance(task, str | gymnasium.Env | gymnasium.vector.VectorEnv | CompiledEnv) or callable(task):
        raise TypeError(
            f"Continuous-time policy gradients differentiate the dynamics, and an environment ({task!r}) only samples "
            "steps of them. Write the dynamics as a tfrl.ControlProblem, take one from tfrl.problems, "
            "or train on a Gymnasium environment with TRPO or BDQ."
        )
    raise TypeError(f"Expected a tfrl.ControlProblem, not {task!r}.")


def checked_dtype(dtype: tf.DType | str) -> tf.DType:
    try:
        if tf.as_dtype(dtype) in (tf.float32, tf.float64):
            return tf.as_dtype(dtype)
    except TypeError:
        pass
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
