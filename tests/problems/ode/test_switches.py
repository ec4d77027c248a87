"""Which operations are surfaces, and which are refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl.problems.ode.switches.held import Switches

LIMIT = tf.Variable(2.0)


def found(function):
    return Switches([lambda t, x: function(t, x[:, 0], x[:, 1])], [], [], 2, tf.float32)


def huber(t, a, b):
    return tf.where(tf.abs(a) < LIMIT, a**2 / 2, LIMIT * (tf.abs(a) - LIMIT / 2))


def gated(t, a, b):
    return tf.where(b > 1e7, 5.0, 0.0)


CONTINUOUS = {
    "no comparison": lambda t, a, b: tf.clip_by_value(a, -1, 1) + tf.sort(tf.stack([a, b], 1))[:, 0],
    "a variable alone": lambda t, a, b: tf.where(LIMIT > 1, a, b),
    "unused": lambda t, a, b: (tf.debugging.assert_less(a, 9.0), a)[1],
    "clip": lambda t, a, b: tf.where(a * b > 1, 1.0, tf.where(a * b < -1, -1.0, a * b)),
    "clip by sign": lambda t, a, b: tf.where(tf.abs(a) > 1, tf.sign(a), a),
    "minimum": lambda t, a, b: tf.where(a < LIMIT, a, LIMIT),
    "weir": lambda t, a, b: tf.cast(a > LIMIT, a.dtype) * (a - LIMIT) * b,
    "huber": huber,
    "orifice": lambda t, a, b: LIMIT * tf.sign(a - b) * tf.sqrt(tf.abs(a - b)),
    "wrapped sine": lambda t, a, b: tf.sin((a + np.pi) % (2 * np.pi) - np.pi),
    "wrapped square": lambda t, a, b: (a % (2 * np.pi) - np.pi) ** 2,
    "wrapped by floor": lambda t, a, b: tf.cos(a - 2 * np.pi * tf.floor(a / (2 * np.pi))),
    "guard": lambda t, a, b: tf.where(a == 0, 1.0, tf.sin(a) / tf.where(a == 0, 1.0, a)),
    "clip in a branch": lambda t, a, b: tf.cond(LIMIT > 1, lambda: tf.where(a > 0, a, 0.0), lambda: b),
}
JUMPING = {
    "written twice": (1, lambda t, a, b: tf.cast((a > 0) & (a > 0), a.dtype)),
    "tiny": (1, lambda t, a, b: b + tf.where(a > 0, 1e-12, 0.0)),
    "small beside an offset": (1, lambda t, a, b: tf.where(a > 1e5, a - 1e5 + 3, 0.0)),
    "at one end of a clip": (1, lambda t, a, b: tf.where(tf.abs(a) > 1, 1.0, a)),
    "where a factor is zero": (1, lambda t, a, b: tf.where(a * b > 0, a, 0.0)),
    "behind another": (2, lambda t, a, b: tf.where(a > 0, a, gated(t, a, b))),
    "under a far bump": (1, lambda t, a, b: tf.where(a > LIMIT, tf.exp(-((a - 1e3) ** 2)), 0.0)),
    "at one entry of a table": (1, lambda t, a, b: tf.cast(tf.floor(t) == 500, a.dtype)),
    "after very long arithmetic": (1, lambda t, a, b: tf.where(a > 0, sum([b] * 600), 0.0)),
    "half a turn": (1, lambda t, a, b: tf.sin(a % np.pi + 1)),
    "each entry": (6, lambda t, a, b: tf.cast(tf.stack([a, b])[..., None] > [1.0, 2, 3], a.dtype)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
def test_what_cannot_jump_is_no_surface(name):
    assert found(CONTINUOUS[name]).count == 0


@pytest.mark.parametrize("name", JUMPING)
def test_what_can_jump_is_one(name):
    count, function = JUMPING[name]
    assert found(function).count == count


def looped(t, a, b):
    return tf.while_loop(lambda i, _: i < 2, lambda i, a: (i + 1, tf.sign(a) + a), (0, a))[1]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t, a, b: tf.cond(LIMIT > 1, lambda: tf.sign(a), lambda: b), "inside a tf.cond"),
        (looped, "inside a tf.cond or a loop"),
        (lambda t, a, b: tf.cond(t[0] > 1, lambda: a, lambda: b), "decided by the time or the state"),
        (lambda t, a, b: tf.cond(tf.reduce_any(a > 1), lambda: a, lambda: b), "decided by the time or the state"),
        (lambda t, a, b: tf.map_fn(lambda each: tf.floor(each), a), "inside a tf.cond or a loop"),
        (lambda t, a, b: tf.where(t[0] > 1, a, b), "no axis for the batch"),
        (lambda t, a, b: tf.cast(tf.argsort(tf.stack([a, b], 1)), a.dtype), "jumps of TopKV2"),
        (lambda t, a, b: a + tf.random.normal(a.shape), "drawn anew"),
        (tf.function(lambda t, a, b: a + tf.random.uniform([])), "drawn anew"),
    ],
)
def test_what_cannot_be_held_is_refused_by_its_line(function, message):
    with pytest.raises(ValueError, match=rf"line \d+ of \S*test_switches.py.*{message}"):
        found(function)


def test_generators_are_refused_in_a_reset_too_but_a_fixed_seed_is_not():
    generator, seeds = tf.random.Generator.from_seed(0), keras.random.SeedGenerator(0)
    for draw in (generator.normal, lambda shape: keras.random.normal(shape, seed=seeds)):
        with pytest.raises(ValueError, match="drawn anew"):
            Switches([lambda t, x: x], [lambda t, x, draw=draw: x + draw([2])], [], 2, tf.float32)
    assert found(lambda t, a, b: a + tf.random.stateless_normal([], [1, 2])).count == 0
