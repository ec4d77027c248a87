"""The description of an optimal control problem."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.envs import CompiledEnv
from tfrl.math.seeds import make_seed
from tfrl.ode.events import Event
from tfrl.ode.switches.finding import unwatched
from tfrl.problems.jump_times import checked_jump_times
from tfrl.settings import Natural, Positive, Range, checked

if TYPE_CHECKING:
    from tfrl.problems.env import ProblemEnv

Bounds = tuple[ArrayLike, ArrayLike]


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
        jump_times: Sequence[Any] = (),
        events: Sequence[Event] = (),
        constraints: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        functions = {"dynamics": dynamics, "cost": cost, "initial_states": initial_states}
        for name, function in (functions | {"terminal_cost": terminal_cost, "constraints": constraints}).items():
            if not callable(function) and (name in functions or function is not None):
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
        """n."""
        with tf.init_scope():
            size = draw_states(self, 2, make_seed(0)).shape[1]
        if any(index >= size for index in self.angles):
            raise ValueError(f"angles must be entries of the state, from 0 to {size - 1}, not {self.angles}.")
        return size

    def as_env(
        self, step: float, *, substeps: int = 1, action_bounds: Bounds | None = None, observe_time: bool = False
    ) -> "ProblemEnv":
        """The problem as a compiled environment, whose return is minus the cost.

        Args:
            step: How long each action is held. The last step is shortened to end at the horizon.
            substeps: The Runge-Kutta steps within each. With switches or events, the fewest that it takes.
            action_bounds: Narrows the problem's bounds. `BDQ` needs finite ones.
            observe_time: Whether the observation has the time after the state.
        """
        from tfrl.problems.env import ProblemEnv

        return ProblemEnv(self, step, substeps, action_bounds, observe_time)


def require_problem(task: Any) -> ControlProblem:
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


def draw_states(problem: ControlProblem, count: int, seed: Tensor) -> Tensor:
    """`count` start states, in the problem's dtype."""
    states = tf.convert_to_tensor(problem.initial_states(count, seed), dtype_hint=problem.dtype)
    if states.shape.rank != 2 or states.shape[0] != count or not states.shape[1]:
        raise ValueError(f"initial_states must return shape [count, n] = [{count}, n], not {states.shape}.")
    return tf.cast(states, problem.dtype)


def rates(problem: ControlProblem, t: Tensor, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives of the state and of the cost, under an action that is first clipped to its bounds."""
    u = clipped(problem, x, u)
    return (
        returned("dynamics", problem.dynamics(t, x, u), "[batch, n]", x.shape, problem.dtype),
        returned("cost", problem.cost(t, x, u), "[batch]", x.shape[:1], problem.dtype),
    )


def constraint_values(problem: ControlProblem, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    """[batch, k], under an action that is first clipped to its bounds."""
    assert problem.constraints is not None
    values = problem.constraints(t, x, clipped(problem, x, u))
    return returned("constraints", values, "[batch, k]", [x.shape[0], None], problem.dtype)


def clipped(problem: ControlProblem, x: Tensor, u: Tensor) -> Tensor:
    """A policy's action for the states `x`, checked and within its bounds."""
    u = returned("policy", u, "[batch, action_size]", [x.shape[0], problem.action_size], problem.dtype)
    if not np.isfinite(problem.action_bounds).any():
        return u
    # Unlike a minimum or a maximum under XLA, a selection cannot turn a NaN into a bound.
    largest = problem.dtype.max
    low, high = (tf.constant(np.clip(bound, -largest, largest), problem.dtype) for bound in problem.action_bounds)
    with unwatched():
        return tf.where(u < low, low, tf.where(u > high, high, u))


def with_time(t: Tensor, x: Tensor) -> Tensor:
    """The observation of a policy that sees the time."""
    return tf.concat([x, t[:, None]], axis=1)


def final_cost(problem: ControlProblem, x: Tensor) -> Tensor:
    """The terminal cost [batch], which is zero if the problem has none."""
    if problem.terminal_cost is None:
        return tf.zeros(x.shape[:1], problem.dtype)
    return returned("terminal_cost", problem.terminal_cost(x), "[batch]", x.shape[:1], problem.dtype)


def returned(function: str, value: Any, axes: str, shape: Sequence[int | None], dtype: tf.DType) -> Tensor:
    """What a user's function returned, once checked: broadcasting would hide a wrong shape."""
    if value is None or isinstance(value, list | tuple | dict):
        raise TypeError(f"{function} must return one tensor of shape {axes}, not {type(value).__name__}.")
    value = tf.convert_to_tensor(value, dtype_hint=dtype)
    if not value.shape.is_compatible_with(shape):
        raise ValueError(f"{function} must return shape {axes} = {list(shape)}, not {value.shape.as_list()}.")
    if value.dtype != dtype:
        raise TypeError(f"{function} must return the problem's dtype, {dtype.name}, not {value.dtype.name}.")
    return value if value.shape.is_fully_defined() else tf.ensure_shape(value, shape)


def checked_bounds(bounds: Bounds | None, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest actions, each [size]."""
    message = f"action_bounds must be (low, high) with low < high, each a number or {size} of them, not {bounds!r}."
    try:
        pair = (-np.inf, np.inf) if bounds is None else bounds
        low, high = (np.broadcast_to(np.asarray(each, np.float64), [size]).copy() for each in pair)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if not np.all(low < high):
        raise ValueError(message)
    return low, high


def checked_dtype(dtype: Any) -> tf.DType:
    try:
        if tf.as_dtype(dtype) in (tf.float32, tf.float64):
            return tf.as_dtype(dtype)
    except TypeError:
        pass
    raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
