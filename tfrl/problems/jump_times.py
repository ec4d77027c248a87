"""The times at which a problem's functions jump."""

import math
import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

#: A number, or a time that can move: a scalar variable, or a function without arguments.
JumpTime: TypeAlias = float | tf.Variable | keras.Variable | Callable[[], Tensor]

_KINDS = "jump_times must be a list of finite numbers, scalar variables and functions without arguments"


def checked_jump_times(given: Iterable[JumpTime], dtype: tf.DType) -> tuple[JumpTime, ...]:
    """The times that can move, and then the numbers. Of equal times the first gets the gradient."""
    if isinstance(given, tf.Variable | keras.Variable | str) or not isinstance(given, Iterable):
        raise TypeError(f"{_KINDS}, not {given!r}.")
    given = list(given)
    moving = [time for time in given if _can_move(time)]
    fixed = [time for time in given if not _can_move(time)]
    if moving and any(map(tf.is_tensor, fixed)):
        warnings.warn(
            "A tensor in jump_times keeps the value that it has now. To follow a variable, pass a function, such as "
            "lambda: opening + 1.",
            stacklevel=3,
        )
    times = (*moving, *map(_checked_number, fixed))
    present_jump_times(times, dtype)  # Raises now if one that moves has the wrong shape or dtype.
    return times


def _can_move(time: JumpTime) -> bool:
    return isinstance(time, tf.Variable | keras.Variable) or callable(time)


def _checked_number(time: object) -> float:
    number = np.asarray(time).tolist()  # A Python value, from a tensor or a NumPy scalar too.
    message = f"{_KINDS}, but it holds {number!r}."
    if not isinstance(number, numbers.Real) or isinstance(number, bool):
        raise TypeError(message)
    if not math.isfinite(number):
        raise ValueError(message)
    return float(number)


def present_jump_times(times: tuple[JumpTime, ...], dtype: tf.DType) -> Tensor:
    """The values that the times have now, [jumps]."""
    values = [time() if callable(time) else time for time in times if _can_move(time)]
    tensors = [tf.convert_to_tensor(value, dtype_hint=dtype) for value in values]
    for each in tensors:
        if each.shape.rank or each.dtype != dtype:
            raise TypeError(
                f"Each of jump_times must be a scalar of the problem's dtype, {dtype.name}, not {each.dtype.name} of "
                f"shape {each.shape}."
            )
    fixed = tf.constant([time for time in times if not _can_move(time)], dtype)
    if not tensors:
        return fixed
    return tf.concat([tf.stack(tensors), fixed], axis=0)
