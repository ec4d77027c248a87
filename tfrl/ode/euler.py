"""Euler's method with a fixed step."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.ode.methods import step_count
from tfrl.ode.solution import Dense, Solution, Status, finite_rows, first_status


def fixed_times(horizon: float, step: float, dtype: tf.DType) -> Tensor:
    """0, step, 2 step and so on, and last the horizon itself."""
    return tf.constant(np.append(np.arange(step_count(horizon, step)) * step, horizon), dtype)


def euler(field: Callable[[Tensor, Tensor], Tensor], start: Tensor, horizon: float, step: float) -> Solution:
    """Solves with fixed steps, and stops at the first state that is not finite. The dense output is linear."""
    times = fixed_times(horizon, step, start.dtype)
    count = times.shape[0] - 1
    batch, size = start.shape

    def advance(index: Tensor, state: Tensor, pieces: tf.TensorArray) -> tuple[Tensor, Tensor, tf.TensorArray]:
        time = tf.gather(times, index)
        change = (tf.gather(times, index + 1) - time) * field(tf.fill([batch], time), state)
        return index + 1, state + change, pieces.write(index, tf.stack([change, state], axis=1))

    steps, state, pieces = tf.while_loop(
        lambda index, state, _: (index < count) & all_finite(state),
        advance,
        (tf.constant(0), start, tf.TensorArray(start.dtype, count, element_shape=[batch, 2, size])),
    )
    failed = ~finite_rows(state)
    time = tf.gather(times, tf.maximum(steps - tf.cast(failed, tf.int32), 0))
    knots = tf.tile(times[:, None], [1, batch])
    dense = Dense(knots, pieces.stack(), knots[1:] - knots[:-1], tf.constant(count))
    status = first_status((failed, Status.NON_FINITE))
    return Solution(state, time, tf.abs(state - start), status, tf.fill([batch], steps), steps, steps, 0 * steps, dense)
