"""The typical sizes of a loop's signals, and its plant as a linear system at the starts of some scenarios."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.loops.definition import (
    EXAMPLES,
    LoopDefinition,
    end_cost,
    loop_constraints,
    loop_rates,
    measured,
    set_points,
)
from tfrl.problems.problem import ControlProblem
from tfrl.problems.scales import Scales, first_known, linearised, problem_scales, rms

#: A measurement that is held at a set point covers about this share of the range that it could.
_SHARE_UNDER_CONTROL = 0.25


class LinearPlant(NamedTuple):
    """x' = A x + B u and y = C x, for each example. All three are multiples of their typical sizes."""

    a: np.ndarray  # [examples, n, n]
    b: np.ndarray  # [examples, n, m]
    c: np.ndarray  # [examples, measurements, n]


class LoopScales(NamedTuple):
    """Where the signals lie, and by how much they vary. A set point goes by its measurement."""

    plant: Scales
    measurement_center: np.ndarray
    measurement: np.ndarray
    error: np.ndarray  # [j], between the set points and where their measurements start.
    linear: LinearPlant


def loop_scales(loop: LoopDefinition) -> LoopScales:
    """Estimates the plant's scales as for a control problem, and those of the measurements from them."""
    x0, u0, p = loop.examples
    size = loop.state_size
    action_center = np.asarray(u0, np.float64).mean(axis=0)
    plant = problem_scales(_about_first_actions(loop, action_center))._replace(action_center=action_center)

    t = tf.constant((np.arange(EXAMPLES) + 0.5) / EXAMPLES * loop.horizon, loop.dtype)
    y, by_state = linearised(lambda x: measured(loop, t, x, p), x0)
    points = tf.concat([x0, u0], axis=1)
    _, jacobian = linearised(lambda z: loop_rates(loop, t, z[:, :size], z[:, size:], p)[0], points)

    tracked = loop.set_point_size
    errors = np.zeros_like(y)
    errors[:, :tracked] = set_points(loop, t, p) - y[:, :tracked]
    center = np.mean(y + errors / 2, axis=0)
    swing = np.linalg.norm(rms(by_state) * plant.state, axis=1)
    swing[:tracked] *= _SHARE_UNDER_CONTROL
    measurement = np.maximum.reduce([swing, y.std(axis=0), rms(errors), loop.noise])
    measurement = first_known(measurement, np.abs(center), 1.0)

    state = plant.state
    linear = LinearPlant(
        a=jacobian[..., :size] * state / state[:, None],
        b=jacobian[..., size:] * plant.action / state[:, None],
        c=by_state * state / measurement[:, None],
    )
    return LoopScales(plant, center, measurement, rms(errors)[:tracked], linear)


def _about_first_actions(loop: LoopDefinition, center: np.ndarray) -> ControlProblem:
    """The examples as the rows of a problem, whose action is the change from the one in force at the start."""
    x0, u0, p = loop.examples

    def constraints(t: Tensor, x: Tensor, change: Tensor) -> Tensor:
        return loop_constraints(loop, t, x, u0 + change, p)

    low, high = loop.action_bounds
    return ControlProblem(
        dynamics=lambda t, x, change: loop_rates(loop, t, x, u0 + change, p)[0],
        cost=lambda t, x, change: loop_rates(loop, t, x, u0 + change, p)[1],
        initial_states=lambda count, seed: x0[:count],
        horizon=loop.horizon,
        action_size=loop.action_size,
        terminal_cost=lambda x: end_cost(loop, x, p),
        action_bounds=(np.minimum(low - center, 0), np.maximum(high - center, 0)),
        dtype=loop.dtype,
        constraints=None if loop.constraints is None else constraints,
    )
