"""Small sampled loops."""

import numpy as np
import tensorflow as tf

import tfrl


def lag_scenarios(count, seed):
    draws = tf.random.stateless_uniform([count, 3], seed, [0.8, -0.3, 0.5], [1.2, 0.3, 1.5])
    zeros = tf.zeros([count, 1])
    return zeros, zeros, {"gain": draws[:, :1], "load": draws[:, 1:2], "target": draws[:, 2:]}


def lag(**changes):
    """x' = gain u + load - x, which is to follow a target."""
    arguments = {
        "dynamics": lambda t, x, u, p: p["gain"] * u + p["load"] - x,
        "cost": lambda t, x, u, p: (x - p["target"])[:, 0] ** 2,
        "scenarios": lag_scenarios,
        "measure": lambda t, x, p: x,
        "set_point": lambda t, p: p["target"],
        "horizon": 5.0,
        "sample_time": 0.5,
        "delay": 1,
        "move_cost": 0.2,
    }
    return tfrl.ControlLoop(**arguments | changes)


def seen(measurement, set_point, last_action):
    values = {"measurement": measurement, "set_point": set_point, "last_action": last_action}
    return {name: np.array(value, np.float32, ndmin=1) for name, value in values.items()}
