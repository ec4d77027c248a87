"""The time of one gradient as the number of switches grows, and at surfaces across which nothing jumps.

The plant is a pendulum under a network of two layers of 64 units, from 32 start states, at the default tolerances.
A time is the least of 20 calls, by the CPU clock.
"""

import time
import timeit

import keras
import numpy as np
import tensorflow as tf

import tfrl
from benchmarks.store import record

HORIZON = 5.0
LIMIT = 0.5


def milliseconds(torque=lambda t, u: u, wrap=lambda angle: angle):
    """The time of a warm gradient, where `torque` shapes the policy's action, and `wrap` the pendulum's angle."""

    def dynamics(t, x, u):
        acceleration = torque(t, u[:, 0]) - 9.8 * tf.sin(wrap(x[:, 0]))
        return tf.stack([x[:, 1], acceleration], axis=1)

    def cost(t, x, u):
        return x[:, 1] ** 2 + u[:, 0] ** 2

    def starts(count, seed):
        return tf.random.stateless_uniform([count, 2], seed, -3, 3)

    keras.utils.set_random_seed(0)
    policy = keras.Sequential([keras.layers.Dense(64, "tanh"), keras.layers.Dense(64, "tanh"), keras.layers.Dense(1)])
    problem = tfrl.ControlProblem(dynamics, cost, starts, HORIZON, action_size=1)
    gradient = tfrl.ppg.PolicyGradient(problem, policy)
    x0 = starts(32, [0, 0])
    gradient(x0)  # The first call compiles.
    seconds = timeit.repeat(lambda: gradient(x0), timer=time.process_time, number=1, repeat=20)
    return 1000 * min(seconds)


def logged_push(switches):
    """A torque with a disturbance that jumps so many times."""
    log = np.random.default_rng(0).normal(size=switches + 1).astype(np.float32)
    return lambda t, u: u + tf.gather(log, tf.cast(t / HORIZON * len(log), tf.int32))


def clip_by_where(limit):
    return lambda t, u: tf.where(u > limit, limit, tf.where(u < -limit, -limit, u))


def wrap_by_remainder(angle):
    return (angle + np.pi) % (2 * np.pi) - np.pi


def wrap_by_atan2(angle):
    return tf.atan2(tf.sin(angle), tf.cos(angle))


def record_surface(surface, against, ratio):
    record("surfaces", {"Surface": surface}, {"Against": against, "Times as long": f"{ratio:.2f}"})


smooth = milliseconds()
record("switches", {"Switches": "0"}, {"Milliseconds": f"{smooth:.1f}"})
for switches in (1, 10, 1000):
    pushed = milliseconds(logged_push(switches))
    record("switches", {"Switches": f"{switches:,}"}, {"Milliseconds": f"{pushed:.1f}"})

clipped = milliseconds(lambda t, u: tf.clip_by_value(u, -LIMIT, LIMIT))
at_constant = milliseconds(clip_by_where(LIMIT))
record_surface("A clip by `tf.where`", "`tf.clip_by_value`", at_constant / clipped)
at_variable = milliseconds(clip_by_where(tf.Variable(LIMIT)))
record_surface("The same at a variable limit, which is followed", "`tf.clip_by_value`", at_variable / clipped)

by_remainder = milliseconds(wrap=wrap_by_remainder)
record_surface("An angle wrapped by `%`", "no wrapping", by_remainder / smooth)
by_atan2 = milliseconds(wrap=wrap_by_atan2)
record_surface("An angle wrapped by `tf.atan2`, which is followed", "no wrapping", by_atan2 / smooth)
