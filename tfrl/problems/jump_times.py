"""The times at which a problem's functions jump."""

import math
import numbers
import warnings
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

_KINDS = "jump_times must be a list of finite numbers, scalar variables and functions without arguments"


def checked_jump_times(given: Any, dtype: tf.DType) -> tuple[Any, ...]:
    """Those that can move, and then the numbers. Of equal times the first gets the gradient."""
    if isinstance(given, tf.Variable | keras.Variable | str) or not isinstance(given, Iterable):
        raise TypeError(f"{_KINDS}, not {given!r}.")
    given = list(given)
    moving = [each for each in given if isinstance(each, tf.Variable | keras.Variable) or callable(each)]
    fixed = [each for each in given if not any(each is other for other in moving)]
    if moving and any(map(tf.is_tensor, fixed)):
        warnings.warn(
            "A tensor in jump_times keeps the value that it has now. To follow a variable, pass a function, such as "
            "lambda: opening + 1.",
            stacklevel=3,
        )
    fixed = [np.asarray(each).tolist() for each in fixed]
    for each in fixed:
        if not isinstance(each, numbers.Real) or isinstance(each, bool) or not math.isfinite(each):
            raise (ValueError if isinstance(each, float) else TypeError)(f"{_KINDS}, but it holds {each!r}.")
    times = (*moving, *map(float, fixed))
    present_jump_times(times, dtype)
    return times


def present_jump_times(times: tuple[Any, ...], dtype: tf.DType) -> Tensor:
    """[jumps], as they are now."""
    values = [each() if callable(each) else each for each in times if not isinstance(each, float)]
    tensors = [tf.convert_to_tensor(each, dtype_hint=dtype) for each in values]
    for each in tensors:
        if each.shape.rank or each.dtype != dtype:
            raise TypeError(
                f"Each of jump_times must be a scalar of the problem's dtype, {dtype.name}, not {each.dtype.name} of "
                f"shape {each.shape}."
            )
    fixed = tf.constant([each for each in times if isinstance(each, float)], dtype)
    return tf.concat([tf.stack(tensors), fixed], axis=0) if tensors else fixed
