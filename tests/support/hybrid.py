"""Small problems with switches, drawn from a seed, and their costs by SciPy with explicit modes.

The first entry of the state always rises, so nothing slides. Each switch reads the time, that entry or their mean, less
a threshold. It changes the first entry's speed, the second's, or the cost.
"""

import operator
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.integrate import solve_ivp

from tfrl import ControlProblem

HORIZON = 2.0
KNOTS = [-0.25, 0.0, 0.5]
WHOLE = np.arange(-8.0, 9)


class Operation(NamedTuple):
    in_tensorflow: object
    in_numpy: object  # (a value inside the piece, the value) -> the result.
    ends: np.ndarray  # Of its pieces.


def comparison(compare):
    return Operation(lambda z: tf.where(compare(z, 0), 1 + 0 * z, 0), lambda inside, z: compare(inside, 0), [0.0])


def rounding(in_tensorflow, in_numpy, ends):
    return Operation(
        lambda z: tf.cast(in_tensorflow(2 * z), z.dtype) / 4, lambda inside, z: in_numpy(2 * inside) / 4, ends
    )


OPERATIONS = {
    "<": comparison(operator.lt),
    "<=": comparison(operator.le),
    ">": comparison(operator.gt),
    ">=": comparison(operator.ge),
    "sign": Operation(tf.sign, lambda inside, z: np.sign(inside), [0.0]),
    "floor": rounding(tf.floor, np.floor, WHOLE / 2),
    "ceil": rounding(tf.math.ceil, np.ceil, WHOLE / 2),
    "round": rounding(tf.round, np.round, WHOLE / 2 + 0.25),
    "cast": rounding(lambda z: tf.cast(z, tf.int32), np.trunc, WHOLE / 2),
    "//": rounding(lambda z: z // 1, np.floor, WHOLE / 2),
    "%": Operation(lambda z: z % 0.75, lambda inside, z: z - 0.75 * np.floor(inside / 0.75), 0.75 * WHOLE),
    "table": Operation(
        lambda z: tf.cast(tf.searchsorted(tf.constant(KNOTS, z.dtype), z), z.dtype) / 2,
        lambda inside, z: np.searchsorted(KNOTS, inside) / 2,
        KNOTS,
    ),
}


class Hybrid:
    """Its parameters are three thresholds, a gain, and the start state."""

    def __init__(self, names, seed):
        self.operations = [OPERATIONS[each] for each in names]
        self.shares = np.random.default_rng(seed).permutation([0.0, 0.5, 1.0]).tolist()  # Of the state in each switch.

    @staticmethod
    def parameters(seed, round_numbers):
        generator = np.random.default_rng(seed)
        values = generator.uniform([0.25, 0.25, 0.25, 0.5, 0.0, -1], [1.25, 1.25, 1.25, 1.5, 0.2, 1])
        return np.round(4 * values) / 4 if round_numbers else values

    def arguments(self, t, x, p):
        return [share * x[0] + (1 - share) * t - p[index] for index, share in enumerate(self.shares)]

    @staticmethod
    def rates(xp, t, x, p, results):
        speed, push, price = results
        return 1 + 0.25 * speed, p[3] * push - xp.sin(x[1] + t), (1 + price) * x[1] ** 2

    def problem(self, p):
        def rates(t, x):
            x = tf.unstack(x, axis=1)
            results = [each.in_tensorflow(z) for each, z in zip(self.operations, self.arguments(t, x, p), strict=True)]
            return self.rates(tf, t, x, p, results)

        return ControlProblem(
            lambda t, x, u: tf.stack(rates(t, x)[:2], axis=1),
            lambda t, x, u: rates(t, x)[2],
            lambda count, seed: tf.zeros([count, 2]),
            HORIZON,
            1,
            terminal_cost=lambda x: x[:, 0] + x[:, 1],
            dtype=p[0].dtype,
        )

    def cost(self, p):
        t, y = 0.0, [*p[4:], 0.0]
        ends = [np.array([-99, *each.ends, 99]) for each in self.operations]
        pieces = [np.searchsorted(each, z, "right") for each, z in zip(ends, self.arguments(t, y, p), strict=True)]

        def field(t, y):
            values = zip(self.operations, insides, self.arguments(t, y, p), strict=True)
            return self.rates(np, t, y, p, [each.in_numpy(inside, z) for each, inside, z in values])

        def left(t, y):
            return [each[piece] - z for each, piece, z in zip(ends, pieces, self.arguments(t, y, p), strict=True)]

        def first(t, y):
            return min(left(t, y))

        first.terminal = True
        while t < HORIZON - 1e-13:
            insides = [each[piece - 1 : piece + 1].mean() for each, piece in zip(ends, pieces, strict=True)]
            part = solve_ivp(field, (t, HORIZON), y, "DOP853", events=first, rtol=1e-13, atol=1e-13)
            t, y = part.t[-1], part.y[:, -1]
            pieces = [piece + (gap < 1e-13) for piece, gap in zip(pieces, left(t, y), strict=True)]
        return y.sum()

    def derivatives(self, p, step=1e-6):
        """The cost, and its derivatives from the left and from the right, to second order."""
        cost = self.cost(p)

        def one_sided(change):
            return (4 * self.cost(p + change) - self.cost(p + 2 * change) - 3 * cost) / (2 * change.sum())

        return cost, *(np.array([one_sided(sign * step * each) for each in np.eye(len(p))]) for sign in (-1, 1))
