"""What a solver returns. Every solver runs from time 0 to a horizon."""

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

#: The right-hand side of an ODE: (scalar time, state) -> the state's derivative.
Field = Callable[[Tensor, Tensor], Tensor]

_SEARCH_FAN = 64


class Status(enum.IntEnum):
    """How a pass over the horizon ended. XLA drops assertions, so failure is data."""

    OK = 0
    NON_FINITE = 1
    STALLED = 2  # The step shrank to the resolution of the time axis.
    TOO_MANY_STEPS = 3
    FULL = 4  # The pass succeeded, but took more steps than the capacity of its dense output.


class Dense(NamedTuple):
    """A piecewise polynomial with a piece for each step, and perhaps unused capacity after the last."""

    times: Tensor  # [capacity + 1], rising from 0. Unused entries hold the horizon.
    coefficients: Tensor  # [capacity, degree + 1, ...], in the fraction of the step, highest power first.

    def at(self, time: Tensor) -> Tensor:
        """The value at a scalar time, or [times, ...] at a vector of them."""
        piece = count_below(self.times[1:], time)
        start = tf.gather(self.times, piece)
        end = tf.gather(self.times, piece + 1)
        value, *lower = tf.unstack(tf.gather(self.coefficients, piece), axis=time.shape.rank)
        fraction = tf.reshape((time - start) / (end - start), time.shape + [1] * (self.coefficients.shape.rank - 2))
        for coefficient in lower:
            value = value * fraction + coefficient
        return value


class Solution(NamedTuple):
    """The end of a solve, and the work that it took."""

    state: Tensor
    time: Tensor  # The time reached: the horizon, unless the solve failed.
    status: Tensor
    steps: Tensor  # Accepted steps.
    evaluations: Tensor  # Calls of the field.
    jacobian_rows: Tensor  # Calls of the field's vector-Jacobian product, which only an implicit solver makes.
    dense: Dense | None


def count_below(rising: Tensor, values: Tensor) -> Tensor:
    """How many entries of the vector `rising` lie below each value, which must not exceed the last entry.

    Under XLA `tf.searchsorted` compares with every entry, which would make a backward pass quadratic in its steps.
    """
    size = rising.shape[0]
    if size is None:
        return tf.reshape(tf.searchsorted(rising, tf.reshape(values, [-1])), values.shape)
    if size <= 4 * _SEARCH_FAN:
        return tf.reduce_sum(tf.cast(rising < values[..., None], tf.int32), axis=-1)
    blocks = tf.reshape(tf.pad(rising, [[0, -size % _SEARCH_FAN]], constant_values=np.inf), [-1, _SEARCH_FAN])
    block = count_below(blocks[:, -1], values)
    return block * _SEARCH_FAN + tf.reduce_sum(tf.cast(tf.gather(blocks, block) < values[..., None], tf.int32), axis=-1)


def first_status(*cases: tuple[Tensor, Status]) -> Tensor:
    """The status of the first case that holds, or else OK."""
    status = tf.constant(Status.OK.value)
    for holds, value in reversed(cases):
        status = tf.where(holds, value.value, status)
    return status


def too_short(step: Tensor, time: Tensor, horizon: float) -> Tensor:
    """Whether a step from `time` is lost in rounding, or NaN."""
    eps = float(np.finfo(step.dtype.as_numpy_dtype).eps)
    return ~(step > 4 * eps * tf.maximum(time, eps * horizon))
