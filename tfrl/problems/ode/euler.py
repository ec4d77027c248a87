"""Euler's method with a fixed step."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.problems.ode.methods import step_count
from tfrl.problems.ode.solution import Dense, Solution, Status, finite_rows, first_status


def fixed_times(horizon: float, step: float, dtype: tf.DType) -> Tensor:
    """0, step, 2 step and so on, and last the horizon itself."""
    return tf.constant(np.append(np.arange(step_count(horizon, step)) * step, horizon), dtype)


def euler(
    field: Callable[[Tensor, Tensor], Tensor], begin: Tensor, start: Tensor, length: float, step: float
) -> Solution:
    """Solves from the times `begin` [batch] with fixed steps, and stops at the first state that is not finite."""
    times = fixed_times(length, step, start.dtype)
    count = times.shape[0] - 1
    batch, size = start.shape

    def advance(index: Tensor, state: Tensor, pieces: tf.TensorArray) -> tuple[Tensor, Tensor, tf.TensorArray]:
        time = tf.gather(times, index)
        change = (tf.gather(times, index + 1) - time) * field(begin + time, state)
        return index + 1, state + change, pieces.write(index, tf.stack([change, state], axis=1))

    steps, state, pieces = tf.while_loop(
        lambda index, state, _: (index < count) & all_finite(state),
        advance,
        (tf.constant(0), start, tf.TensorArray(start.dtype, count, element_shape=[batch, 2, size])),
    )
    failed = ~finite_rows(state)
    time = begin + tf.gather(times, tf.maximum(steps - tf.cast(failed, tf.int32), 0))
    paces = tf.tile((times[1:] - times[:-1])[:, None], [1, batch])
    dense = Dense(begin + times[:, None], pieces.stack(), paces, tf.constant(count))
    status = first_status((failed, Status.NON_FINITE))
    return Solution(state, time, tf.abs(state - start), status, tf.fill([batch], steps), steps, steps, 0 * steps, dense)
