"""The time of one gradient as the number of switches grows, and at surfaces across which nothing jumps.

The plant is a pendulum under a network of two layers of 64 units, from 32 start states, at the default tolerances.
"""

import timeit

import keras
import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.store import record

HORIZON = 5.0
LIMIT = tf.Variable(0.5)


def milliseconds(torque=lambda t, u: u, angle=lambda angle: angle):
    def dynamics(t, x, u):
        return tf.stack([x[:, 1], torque(t, u[:, 0]) - 9.8 * tf.sin(angle(x[:, 0]))], axis=1)

    def starts(count, seed):
        return tf.random.stateless_uniform([count, 2], seed, -3, 3)

    keras.utils.set_random_seed(0)
    policy = keras.Sequential([keras.layers.Dense(64, "tanh"), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])
    problem = tfrl.ControlProblem(dynamics, lambda t, x, u: x[:, 1] ** 2 + u[:, 0] ** 2, starts, HORIZON, 1)
    gradient = tfrl.ppg.PolicyGradient(problem, policy)
    x0 = starts(32, [0, 0])
    gradient(x0)
    return 1000 * min(timeit.repeat(lambda: gradient(x0), number=1, repeat=20))


def logged_push(switches):
    log = np.random.default_rng(0).normal(size=switches + 1).astype(np.float32)
    return lambda t, u: u + tf.gather(log, tf.cast(t / HORIZON * len(log), tf.int32))


def clip_by_where(limit):
    return lambda t, u: tf.where(u > limit, limit, tf.where(u < -limit, -limit, u))


smooth = milliseconds()
record("switches", {"Switches": "0"}, {"Milliseconds": f"{smooth:.1f}"})
for switches in (1, 10, 1000):
    record("switches", {"Switches": f"{switches:,}"}, {"Milliseconds": f"{milliseconds(logged_push(switches)):.1f}"})

clipped = milliseconds(lambda t, u: tf.clip_by_value(u, -LIMIT, LIMIT))
continuous = {
    "a clip by tf.where": (clipped, {"torque": clip_by_where(0.5)}),
    "the same at a variable limit, which is followed as a switch": (clipped, {"torque": clip_by_where(LIMIT)}),
    "an angle wrapped by %": (smooth, {"angle": lambda angle: (angle + np.pi) % (2 * np.pi) - np.pi}),
    "one wrapped by atan2, which is followed": (
        smooth,
        {"angle": lambda angle: tf.atan2(tf.sin(angle), tf.cos(angle))},
    ),
}
for name, (plain, functions) in continuous.items():
    ratio = milliseconds(**functions) / plain
    record("surfaces", {"Surface": name}, {"Times as long as without one": f"{ratio:.2f}"})
