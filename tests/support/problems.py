"""Small control problems, as plain graphs, which trace in a fraction of the time that XLA compiles."""

import tensorflow as tf

from tfrl.ppg import PolicyGradient
from tfrl.problems import ControlProblem

TIGHT = {"rtol": 1e-10, "atol": 1e-12}


def name(value):
    return type(value).__name__ if hasattr(value, "to_dict") else None


def number(value):
    return tf.Variable(value, dtype=tf.float64)


def uncontrolled(field, size, horizon, **more):
    """x' = field(t, x), which returns a list. By default the cost is the first entry at the end."""
    parts = {"cost": lambda t, x, u: 0 * t, "terminal_cost": lambda x: x[:, 0], "dtype": "float64"} | more
    return ControlProblem(
        lambda t, x, u: tf.stack([each + 0 * t for each in field(t, x)], axis=1),
        initial_states=lambda count, seed: tf.ones([count, size]),
        horizon=horizon,
        action_size=1,
        **parts,
    )


def gradient_of(problem, variables=(), method=None):
    return PolicyGradient(problem, lambda t, x: 0 * x[:, :1], list(variables), method, jit_compile=False)
