"""The typical sizes of a problem's states, actions, cost and constraints, in its own units.

They are read off its linearisation at some start states, so they change with the units just as the quantities do, and
the problem's functions are asked only about states that it really has.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import make_seed
from tfrl.problems.functions import constraint_values, draw_states, final_cost, rates
from tfrl.problems.jump_times import present_jump_times
from tfrl.problems.ode.boundaries import Jumps
from tfrl.problems.ode.solution import epsilon
from tfrl.problems.problem import ControlProblem

_SAMPLES = 64
# Bounds that leave out zero, and whose ends are within this ratio, are an operating range such as 280 to 320 K.
_OPERATING_RATIO = 100


class Scales(NamedTuple):
    """Where the entries lie, and by how much they vary."""

    state_center: np.ndarray
    state: np.ndarray
    action_center: np.ndarray
    action: np.ndarray
    cost: float
    constraints: np.ndarray


@np.errstate(all="ignore")
def problem_scales(problem: ControlProblem) -> Scales:
    horizon = problem.horizon
    size = problem.state_size
    low, high = problem.action_bounds
    t = tf.constant((np.arange(_SAMPLES) + 0.5) / _SAMPLES * horizon, problem.dtype)
    t = Jumps(present_jump_times(problem.jump_times, problem.dtype), horizon).beside(t, t, after=True)
    starts = draw_states(problem, _SAMPLES, make_seed(0)).numpy().astype(np.float64)
    near, far = np.sort(np.abs([low, high]), axis=0)
    operating = (np.sign(low) == np.sign(high)) & (far <= _OPERATING_RATIO * near)
    rest = np.where(operating, low / 2 + high / 2, np.clip(0, low, high))
    point = tf.constant(np.hstack([starts, np.tile(rest, [_SAMPLES, 1])]), problem.dtype)

    drift, jacobian = _linearised(lambda z: rates(problem, t, z[:, :size], z[:, size:])[0], point)
    running = _Quadratic.of(lambda z: horizon * rates(problem, t, z[:, :size], z[:, size:])[1], point)
    terminal = _Quadratic.of(lambda z: final_cost(problem, z[:, :size]), point)
    # How far each state is moved in a short time: by itself, and by a unit of each action.
    moved = _responses(jacobian[..., :size], np.concatenate([drift[..., None], jacobian[..., size:]], axis=-1), horizon)
    pushed = moved[:, 1:]

    center = starts.mean(axis=0)
    spread = np.where(starts.std(axis=0) > 4 * epsilon(problem.dtype) * np.abs(center), starts.std(axis=0), 0)
    state = np.maximum.reduce([spread, running.distance[:size], terminal.distance[:size], moved[:, 0]])
    state[list(problem.angles)] = 1
    curvature = running.curvature + terminal.curvature
    pull = _rms(running.gradient + terminal.gradient)[:size]

    levels = _first_known(np.abs(center), _rms(running.value + terminal.value) / pull, 0.0)  # For want of better.

    # An action matters when it moves the cost by what is at stake, or costs that much itself (Bryson's rule).
    stake = curvature[:size] @ state**2
    on_states = _moving(state, pushed)
    effective = np.minimum(_first_known(np.sqrt(stake / (curvature[:size] @ pushed**2)), on_states), 30 * on_states)
    affordable = _first_known(np.sqrt(stake / curvature[size:]), 10 * pull @ pushed / curvature[size:], np.inf)
    action = np.minimum.reduce([affordable, np.sqrt(affordable * effective), 10 * effective]) / 2
    half = high / 2 - low / 2
    action = _first_known(action, np.where(half < 1e30, half, 0), _moving(levels, pushed), 1.0)
    # Bounds near that size are the machine's own, and say more. Far ones stand for none.
    action = np.clip(action, np.where(half < _OPERATING_RATIO * action, half / 4, 0), half)
    cheapest = rest - np.nan_to_num(running.gradient.mean(axis=0) / running.curvature, posinf=0, neginf=0)[size:]

    state = np.maximum(state, (pushed * action).max(axis=1))
    # A state that costs little will be let go further.
    slack = _first_known(np.sqrt(stake / curvature[:size]) / state, 1.0)
    state = _first_known(state * np.sqrt(np.clip(slack, 1, 100)), levels, 1.0)
    sizes = np.concatenate([state, action])
    cost = _first_known(np.concatenate([pull, _rms(running.gradient)[size:]]) @ sizes + curvature @ sizes**2, 1.0)
    limits = np.zeros(0)
    if problem.constraints is not None:
        values, slopes = _linearised(lambda z: constraint_values(problem, t, z[:, :size], z[:, size:]), point)
        swing = _rms(slopes * sizes).max(axis=1)
        limits = _first_known(np.clip(_rms(values), swing / 10, swing), _rms(values), 1.0)
    return Scales(center, state, np.clip(cheapest, low + action, high - action), action, float(cost), limits)


class _Quadratic(NamedTuple):
    """A cost and its gradient at the samples, and along each entry its curvature and the distance to its least."""

    value: np.ndarray
    gradient: np.ndarray
    curvature: np.ndarray
    distance: np.ndarray

    @staticmethod
    def of(cost: Callable[[Tensor], Tensor], point: Tensor) -> "_Quadratic":
        def gradient(z: Tensor) -> Tensor:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(z)
                value = cost(z)
            return tf.convert_to_tensor(tape.gradient(value, z, unconnected_gradients="zero"))

        value = cost(point).numpy().astype(np.float64)
        try:
            slope, hessian = _linearised(gradient, point)
            bend = np.diagonal(hessian, axis1=1, axis2=2)
        except LookupError:  # An operation has no second derivative.
            slope = _finite(gradient(point))
            bend = np.zeros_like(slope)
        # Newton's step, or on a hilltop its width, but no further than it takes to use up the whole cost.
        used_up = np.abs(2 * value[:, None] / slope)
        distance = np.fmin(
            np.where(bend > 0, np.abs(slope / bend), np.sqrt(np.abs(2 * value[:, None] / bend))), used_up
        )
        distance = np.where(bend != 0, distance, 0)
        return _Quadratic(value, slope, np.abs(bend).mean(axis=0), np.quantile(distance, 0.7, axis=0))


def _linearised(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """A function's values [samples, outputs], and its Jacobian [samples, outputs, inputs]."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(point)
        values = function(point)
        columns = tf.unstack(values, axis=1)
    rows = [tf.convert_to_tensor(tape.gradient(each, point, unconnected_gradients="zero")) for each in columns]
    return _finite(values), _finite(tf.stack(rows, axis=1))


def _responses(matrix: np.ndarray, pushes: np.ndarray, horizon: float) -> np.ndarray:
    """[n, pushes]: how far x' = matrix x + push gets from 0 in a tenth of the horizon, or before it runs away."""
    growth = np.linalg.eigvals(matrix).real.max(axis=1)
    duration = 1 / np.maximum(10 / horizon, growth)[:, None, None]
    x = farthest = np.zeros_like(pushes)
    # Implicit steps that double in length see each mode at its own speed, however stiff.
    for power in range(-20, 0):
        step = duration * 2.0**power
        x = np.linalg.solve(np.eye(matrix.shape[-1]) - step * matrix, x + step * pushes)
        farthest = np.maximum(farthest, np.abs(x))
    # Where no chain of couplings leads, elimination leaves rounding errors in place of zeros.
    reached = pushes != 0
    for _ in range(matrix.shape[-1]):
        reached |= (matrix != 0) @ reached
    return _rms(farthest * reached)


def _moving(sizes: np.ndarray, pushed: np.ndarray) -> np.ndarray:
    """[m], the geometric mean of the actions that move each state by its size, and infinite if none is moved."""
    logs = np.log(sizes / pushed.T)
    known = np.isfinite(logs)
    return _first_known(np.exp(np.sum(logs, axis=1, where=known) / known.sum(axis=1)), np.inf)


def _first_known(*choices: np.ndarray | float) -> np.ndarray:
    """For each entry, the first choice that is positive and finite, or else the last."""
    *preferred, result = choices
    for each in reversed(preferred):
        result = np.where((each > 0) & np.isfinite(each), each, result)
    return np.asarray(result)


def _finite(values: Tensor) -> np.ndarray:
    return np.nan_to_num(values.numpy().astype(np.float64), posinf=0, neginf=0)


def _rms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.mean(np.square(values), axis=0))
