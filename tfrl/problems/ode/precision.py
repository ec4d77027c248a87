"""Keeping TensorFloat-32 out of a solve."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turns off TF32, which rounds a GPU's float32 matrix products to three digits: a solver takes that for its error.

    The switch is the whole process's, and is read when a graph runs. So while a graph of the user's is traced where
    there is a GPU, it is left off.
    """
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        if tf.executing_eagerly() or not tf.config.list_logical_devices("GPU"):
            tf.config.experimental.enable_tensor_float_32_execution(before)
