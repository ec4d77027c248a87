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
_UNBOUNDED = 1e30  # Bounds so far apart stand for none.


class Scales(NamedTuple):
    """Where the entries lie, and by how much they vary."""

    state_center: np.ndarray
    state: np.ndarray
    action_center: np.ndarray
    action: np.ndarray
    cost: float
    constraints: np.ndarray


# Dividing by zero is meant: a guess that comes out as zero, infinite or NaN is unknown, and gives way to the next.
@np.errstate(all="ignore")
def problem_scales(problem: ControlProblem) -> Scales:
    """Estimates the scales in turn: the states as they move alone, the actions, and the states under those actions."""
    size = problem.state_size
    t = _sample_times(problem)
    starts = draw_states(problem, _SAMPLES, make_seed(0)).numpy().astype(np.float64)
    rest = _resting_action(problem)
    # Each point is a state and an action side by side.
    points = tf.constant(np.hstack([starts, np.tile(rest, [_SAMPLES, 1])]), problem.dtype)

    def rates_at(points: Tensor) -> tuple[Tensor, Tensor]:
        return rates(problem, t, points[:, :size], points[:, size:])

    drift, jacobian = linearised(lambda points: rates_at(points)[0], points)
    running = _Quadratic.of(lambda points: problem.horizon * rates_at(points)[1], points)
    terminal = _Quadratic.of(lambda points: final_cost(problem, points[:, :size]), points)
    curvature = running.curvature + terminal.curvature
    state_slope = rms(running.gradient + terminal.gradient)[:size]

    # How far each state is moved in a short time: by itself, and by a unit of each action.
    pushes = np.concatenate([drift[..., None], jacobian[..., size:]], axis=-1)
    responses = _responses(jacobian[..., :size], pushes, problem.horizon)
    drifted = responses[:, 0]
    pushed = responses[:, 1:]

    center = starts.mean(axis=0)
    deviation = starts.std(axis=0)
    rounding = 4 * epsilon(problem.dtype) * np.abs(center)
    spread = np.where(deviation > rounding, deviation, 0)
    state = np.maximum.reduce([spread, running.distance[:size], terminal.distance[:size], drifted])
    state[list(problem.angles)] = 1
    # For want of better: where a state starts, or how far it must go to use up the cost.
    levels = first_known(np.abs(center), rms(running.value + terminal.value) / state_slope, 0.0)

    stake = curvature[:size] @ state**2  # What it costs to leave the states off by their sizes.
    action = _action_sizes(state, stake, pushed, state_slope, curvature)
    action = _fitted_to_bounds(problem, action, fallback=_action_to_move(levels, pushed))
    newton_step = np.nan_to_num(running.gradient.mean(axis=0) / running.curvature, posinf=0, neginf=0)
    cheapest = rest - newton_step[size:]
    low, high = problem.action_bounds
    action_center = np.clip(cheapest, low + action, high - action)

    state = np.maximum(state, (pushed * action).max(axis=1))
    # A state that costs little will be let go further.
    slack = first_known(np.sqrt(stake / curvature[:size]) / state, 1.0)
    state = first_known(state * np.sqrt(np.clip(slack, 1, 100)), levels, 1.0)

    sizes = np.concatenate([state, action])
    slopes = np.concatenate([state_slope, rms(running.gradient)[size:]])
    cost = first_known(slopes @ sizes + curvature @ sizes**2, 1.0)
    return Scales(center, state, action_center, action, float(cost), _constraint_sizes(problem, t, points, sizes))


def _sample_times(problem: ControlProblem) -> Tensor:
    """Times spread evenly over the horizon, none of them right at a jump."""
    fractions = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
    t = tf.constant(fractions * problem.horizon, problem.dtype)
    jumps = Jumps(present_jump_times(problem.jump_times, problem.dtype), problem.horizon)
    return jumps.beside(t, t, after=True)


def _resting_action(problem: ControlProblem) -> np.ndarray:
    """The middle of an operating range, or else the allowed action that is nearest to zero."""
    low, high = problem.action_bounds
    near, far = np.sort(np.abs([low, high]), axis=0)
    is_operating_range = (np.sign(low) == np.sign(high)) & (far <= _OPERATING_RATIO * near)
    return np.where(is_operating_range, low / 2 + high / 2, np.clip(0, low, high))


def _action_sizes(
    state: np.ndarray, stake: np.ndarray, pushed: np.ndarray, state_slope: np.ndarray, curvature: np.ndarray
) -> np.ndarray:
    """An action matters when it moves the cost by what is at stake, or costs that much itself (Bryson's rule).

    Args:
        state: [n], the sizes of the states.
        pushed: [n, m], how far a unit of each action moves each state.
        state_slope: [n], of the cost.
        curvature: [n + m], of the cost along each state and each action.
    """
    state_curvature, action_curvature = np.split(curvature, [len(state)])
    moves_states = _action_to_move(state, pushed)
    moves_cost = np.sqrt(stake / (state_curvature @ pushed**2))
    effective = np.minimum(first_known(moves_cost, moves_states), 30 * moves_states)

    costs_the_stake = np.sqrt(stake / action_curvature)
    # Where the states' cost is linear nothing is at stake, so an action's price is set against what it gains.
    outweighs_gain = 10 * state_slope @ pushed / action_curvature
    affordable = first_known(costs_the_stake, outweighs_gain, np.inf)

    compromise = np.sqrt(affordable * effective)
    return np.minimum.reduce([affordable, compromise, 10 * effective]) / 2


def _fitted_to_bounds(problem: ControlProblem, action: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """The sizes of the actions, within their bounds. Those that are unknown come from the bounds, or `fallback`."""
    low, high = problem.action_bounds
    half_range = high / 2 - low / 2
    from_bounds = np.where(half_range < _UNBOUNDED, half_range, 0)
    action = first_known(action, from_bounds, fallback, 1.0)
    # Bounds near that size are the machine's own, and say more. Far ones stand for none.
    bounds_are_near = half_range < _OPERATING_RATIO * action
    least = np.where(bounds_are_near, half_range / 4, 0)
    return np.clip(action, least, half_range)


def _constraint_sizes(problem: ControlProblem, t: Tensor, points: Tensor, sizes: np.ndarray) -> np.ndarray:
    """Each constraint's typical value, kept near what a change of the states and actions by `sizes` does to it."""
    if problem.constraints is None:
        return np.zeros(0)
    size = problem.state_size
    values, slopes = linearised(lambda z: constraint_values(problem, t, z[:, :size], z[:, size:]), points)
    typical = rms(values)
    swing = rms(slopes * sizes).max(axis=1)
    return first_known(np.clip(typical, swing / 10, swing), typical, 1.0)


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
            slope, hessian = linearised(gradient, point)
            bend = np.diagonal(hessian, axis1=1, axis2=2)
        except LookupError:  # An operation has no second derivative.
            slope = _finite(gradient(point))
            bend = np.zeros_like(slope)
        # Newton's step, or on a hilltop its width, but no further than it takes to use up the whole cost.
        twice_value = 2 * value[:, None]
        newton_step = np.abs(slope / bend)
        hill_width = np.sqrt(np.abs(twice_value / bend))
        used_up = np.abs(twice_value / slope)
        distance = np.fmin(np.where(bend > 0, newton_step, hill_width), used_up)
        distance = np.where(bend != 0, distance, 0)
        return _Quadratic(
            value, slope, curvature=np.abs(bend).mean(axis=0), distance=np.quantile(distance, 0.7, axis=0)
        )


def linearised(function: Callable[[Tensor], Tensor], point: Tensor) -> tuple[np.ndarray, np.ndarray]:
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
    identity = np.eye(matrix.shape[-1])
    x = np.zeros_like(pushes)
    farthest = np.zeros_like(pushes)
    # Implicit steps that double in length see each mode at its own speed, however stiff.
    for power in range(-20, 0):
        step = duration * 2.0**power
        x = np.linalg.solve(identity - step * matrix, x + step * pushes)
        farthest = np.maximum(farthest, np.abs(x))
    # Where no chain of couplings leads, elimination leaves rounding errors in place of zeros.
    reached = pushes != 0
    for _ in range(matrix.shape[-1]):
        reached |= (matrix != 0) @ reached
    return rms(farthest * reached)


def _action_to_move(sizes: np.ndarray, pushed: np.ndarray) -> np.ndarray:
    """For each action, the geometric mean of the amounts that move each state by its size. Infinite if none moves."""
    logs = np.log(sizes / pushed.T)
    known = np.isfinite(logs)
    mean_log = np.sum(logs, axis=1, where=known) / known.sum(axis=1)
    return first_known(np.exp(mean_log), np.inf)


def first_known(*choices: np.ndarray | float) -> np.ndarray:
    """For each entry, the first choice that is positive and finite, or else the last."""
    *preferred, result = choices
    for each in reversed(preferred):
        known = (each > 0) & np.isfinite(each)
        result = np.where(known, each, result)
    return np.asarray(result)


def _finite(values: Tensor) -> np.ndarray:
    """As an array of float64, with zero for each NaN or infinity."""
    return np.nan_to_num(values.numpy().astype(np.float64), posinf=0, neginf=0)


def rms(values: np.ndarray) -> np.ndarray:
    """The root mean square over the samples."""
    return np.sqrt(np.mean(np.square(values), axis=0))
