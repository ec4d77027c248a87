"""The four tanks as a `ControlLoop`."""

import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.control import four_tanks as tanks


def scenarios(count, seed):
    names = list(tanks.scenarios(1, 0))

    def draw(seed):
        plants = tanks.scenarios(count, seed.view(np.uint32))
        return [plants[name].astype(np.float32) for name in names]

    p = dict(zip(names, tf.numpy_function(draw, [seed], [tf.float32] * len(names)), strict=True))
    return p.pop("x0"), p.pop("u0"), p


def dynamics(t, x, u, p):
    outflow = p["outlets"] * tf.sqrt(2 * tanks.GRAVITY * tf.maximum(x, 0))
    pumped = u * tanks.PUMPS
    lower = outflow[:, 2:] + p["valves"] * pumped + p["inflow"]
    upper = tf.reverse((1 - p["valves"]) * pumped, [1])
    return (tf.concat([lower, upper], axis=1) - outflow) / tanks.SECTIONS


def set_point(t, p):
    return tf.where(t[:, None] < tanks.SWITCH, p["first"], p["second"])


def tanks_loop():
    return tfrl.ControlLoop(
        dynamics=dynamics,
        cost=lambda t, x, u, p: tf.reduce_sum((x[:, :2] - set_point(t, p)) ** 2, axis=1),
        scenarios=scenarios,
        measure=lambda t, x, p: x[:, :2],
        set_point=set_point,
        horizon=tanks.HORIZON,
        sample_time=tanks.SAMPLE_TIME,
        delay=1,
        noise=tanks.NOISE,
        action_bounds=tanks.VOLTS,
        max_move=tanks.MAX_MOVE,
        move_cost=tanks.MOVE_COST,
    )


def stepping(policy, count):
    """A policy as a function of the measurement, the set point and the last action, which keeps its state."""
    state = policy.initial_state(count)

    def controller(measured, set_point, last_action):
        nonlocal state
        observation = {"measurement": measured, "set_point": set_point, "last_action": last_action}
        action, state = policy.step(observation, state)
        return action

    return controller
