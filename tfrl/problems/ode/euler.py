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
    starts = np.arange(step_count(horizon, step)) * step
    return tf.constant(np.append(starts, horizon), dtype)


def euler(
    field: Callable[[Tensor, Tensor], Tensor], begin: Tensor, start: Tensor, length: float, step: float
) -> Solution:
    """Solves from the times `begin` [batch] with fixed steps, and stops at the first state that is not finite."""
    times = fixed_times(length, step, start.dtype)
    count = times.shape[0] - 1
    batch, size = start.shape

    def advance(index: Tensor, state: Tensor, pieces: tf.TensorArray) -> tuple[Tensor, Tensor, tf.TensorArray]:
        time = tf.gather(times, index)
        step_length = tf.gather(times, index + 1) - time
        change = step_length * field(begin + time, state)
        line = tf.stack([change, state], axis=1)  # The step's coefficients in the dense output.
        return index + 1, state + change, pieces.write(index, line)

    def going(index: Tensor, state: Tensor, _: tf.TensorArray) -> Tensor:
        return (index < count) & all_finite(state)

    pieces = tf.TensorArray(start.dtype, count, element_shape=[batch, 2, size])
    steps, state, pieces = tf.while_loop(going, advance, (tf.constant(0), start, pieces))

    # A row that failed reached only the start of its last step.
    failed = ~finite_rows(state)
    good_steps = tf.maximum(steps - tf.cast(failed, tf.int32), 0)
    lengths = times[1:] - times[:-1]
    dense = Dense(
        knots=begin + times[:, None],
        coefficients=pieces.stack(),
        paces=tf.tile(lengths[:, None], [1, batch]),
        used=tf.constant(count),
    )
    return Solution(
        state=state,
        time=begin + tf.gather(times, good_steps),
        span=tf.abs(state - start),
        status=first_status((failed, Status.NON_FINITE)),
        steps=tf.fill([batch], steps),
        attempts=steps,
        evaluations=steps,
        jacobian_rows=tf.zeros_like(steps),
        dense=dense,
    )
