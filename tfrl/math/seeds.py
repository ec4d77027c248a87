"""Stateless seeds: int32 tensors of shape [2], as `tf.random.stateless_*` takes them.

New seeds come from the SplitMix64 hash (Steele et al. 2014). Unlike `tf.random.split`, it gives the same result
eagerly and under XLA, and it adds only a few scalar operations to a compiled loop.
"""

import tensorflow as tf
from tensorflow import Tensor


def make_seed(number: Tensor | int) -> Tensor:
    """The seed that a non-negative integer stands for."""
    return _hash(tf.cast(tf.convert_to_tensor(number, dtype_hint=tf.int64), tf.uint64))


def fold(seed: Tensor, data: Tensor | int) -> Tensor:
    """An independent seed for each integer in `data`: [..., 2]."""
    offset = (tf.cast(data, tf.uint64) + 1) * tf.constant(0x9E3779B97F4A7C15, tf.uint64)
    return _hash(tf.bitcast(seed, tf.uint64) + offset)


def split(seed: Tensor, count: int) -> list[Tensor]:
    """`count` independent seeds: those of `fold(seed, 0)`, `fold(seed, 1)` and so on."""
    return tf.unstack(fold(seed, tf.range(count)), count)


def _hash(bits: Tensor) -> Tensor:
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint64)
    return tf.bitcast(bits, tf.int32)
