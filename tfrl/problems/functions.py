"""Calling a problem's functions, and checking what they return."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.problems.jump_times import JumpTime
from tfrl.problems.ode.events import Event
from tfrl.problems.ode.switches.finding import unwatched

Bounds = tuple[ArrayLike, ArrayLike]


class Problem(Protocol):
    """What the solvers read of a problem. `ControlProblem` explains each member."""

    dynamics: Callable[[Tensor, Tensor, Tensor], Tensor]
    cost: Callable[[Tensor, Tensor, Tensor], Tensor]
    initial_states: Callable[[int, Tensor], Tensor]
    terminal_cost: Callable[[Tensor], Tensor] | None
    constraints: Callable[[Tensor, Tensor, Tensor], Tensor] | None
    horizon: float
    action_size: int
    action_bounds: tuple[np.ndarray, np.ndarray]
    dtype: tf.DType
    jump_times: tuple[JumpTime, ...]
    events: tuple[Event, ...]

    @property
    def state_size(self) -> int: ...


def draw_states(problem: Problem, count: int, seed: Tensor) -> Tensor:
    """`count` start states, in the problem's dtype."""
    states = tf.convert_to_tensor(problem.initial_states(count, seed), dtype_hint=problem.dtype)
    if states.shape.rank != 2 or states.shape[0] != count or not states.shape[1]:
        raise ValueError(f"initial_states must return shape [count, n] = [{count}, n], not {states.shape}.")
    return tf.cast(states, problem.dtype)


def rates(problem: Problem, t: Tensor, x: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
    """The derivatives of the state and of the cost, under an action that is first clipped to its bounds."""
    u = clipped(problem, x, u)
    return (
        returned("dynamics", problem.dynamics(t, x, u), "[batch, n]", x.shape, problem.dtype),
        returned("cost", problem.cost(t, x, u), "[batch]", x.shape[:1], problem.dtype),
    )


def constraint_values(problem: Problem, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
    """[batch, k], under an action that is first clipped to its bounds."""
    assert problem.constraints is not None
    values = problem.constraints(t, x, clipped(problem, x, u))
    return returned("constraints", values, "[batch, k]", [x.shape[0], None], problem.dtype)


def clipped(problem: Problem, x: Tensor, u: Tensor) -> Tensor:
    """A policy's action for the states `x`, checked and within its bounds."""
    u = returned("policy", u, "[batch, action_size]", [x.shape[0], problem.action_size], problem.dtype)
    if not np.isfinite(problem.action_bounds).any():
        return u
    largest = problem.dtype.max
    finite_bounds = np.clip(problem.action_bounds, -largest, largest)
    low, high = (tf.constant(bound, problem.dtype) for bound in finite_bounds)
    # Unlike a minimum or a maximum under XLA, a selection cannot turn a NaN into a bound.
    with unwatched():  # A clip is continuous, so its comparisons are no switches.
        return tf.where(u < low, low, tf.where(u > high, high, u))


def with_time(t: Tensor, x: Tensor) -> Tensor:
    """The observation of a policy that sees the time."""
    return tf.concat([x, t[:, None]], axis=1)


def observes_time(problem: Problem, observation_shape: tuple[int, ...] | None) -> bool:
    """Whether a policy from outside, such as an export or a bare model, takes the observation of `with_time`.

    It has only its shape to say so. An agent's own policy goes by its config.
    """
    return observation_shape == (problem.state_size + 1,)


def final_cost(problem: Problem, x: Tensor) -> Tensor:
    """The terminal cost [batch], which is zero if the problem has none."""
    if problem.terminal_cost is None:
        return tf.zeros(x.shape[:1], problem.dtype)
    return returned("terminal_cost", problem.terminal_cost(x), "[batch]", x.shape[:1], problem.dtype)


def returned(function: str, value: object, axes: str, shape: Sequence[int | None], dtype: tf.DType) -> Tensor:
    """What a user's function returned, once checked: broadcasting would hide a wrong shape."""
    if value is None or isinstance(value, list | tuple | dict):
        raise TypeError(f"{function} must return one tensor of shape {axes}, not {type(value).__name__}.")
    tensor = tf.convert_to_tensor(value, dtype_hint=dtype)
    if not tensor.shape.is_compatible_with(shape):
        # The batch may be one that tfrl chose, to trace the function.
        raise ValueError(
            f"{function} must return shape {axes}. For a batch of {shape[0]} that is {list(shape)}, "
            f"not {tensor.shape.as_list()}."
        )
    if tensor.dtype != dtype:
        raise TypeError(f"{function} must return the problem's dtype, {dtype.name}, not {tensor.dtype.name}.")
    if tensor.shape.is_fully_defined():
        return tensor
    return tf.ensure_shape(tensor, shape)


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
