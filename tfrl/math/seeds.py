"""Stateless seeds, and noise drawn from them. A seed is an int32 tensor of shape [2], as `tf.random.stateless_*` takes.

All comes from SplitMix64 (Steele et al. 2014). Unlike TensorFlow's generators it gives the same numbers eagerly and
under XLA, and it compiles to one small kernel, where each Philox draw adds about a second of compiling on a CPU.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")
Shape: TypeAlias = Sequence[int] | Tensor


def make_seed(number: Tensor | int) -> Tensor:
    """The seed that a non-negative integer stands for."""
    return _from_bits(_hash(tf.cast(tf.convert_to_tensor(number, dtype_hint=tf.int64), tf.uint64)))


def python_seeds(seed: np.ndarray, count: int) -> list[int]:
    """`count` independent integers below 2**31, for environments and games that run in Python."""
    return (np.random.SeedSequence(seed.view(np.uint32)).generate_state(count) >> 1).tolist()


def fold(seed: Tensor, data: Tensor | int) -> Tensor:
    """An independent seed for each integer in `data`: [..., 2]."""
    return _from_bits(_stream(_to_bits(seed), data))


def split(seed: Tensor, count: int) -> list[Tensor]:
    """`count` independent seeds: those of `fold(seed, 0)`, `fold(seed, 1)` and so on."""
    return tf.unstack(fold(seed, tf.range(count)), count)


def integers(shape: Shape, seed: Tensor, high: Tensor | int) -> Tensor:
    """int64, uniform from 0 to `high` - 1."""
    return tf.cast(_bits(shape, seed) % tf.cast(high, tf.uint64), tf.int64)


def random_bits(count: Tensor | int, seed: Tensor) -> Tensor:
    """`count` int64 numbers, uniform from 0 to 2**63 - 1."""
    words = tf.bitcast(fold(seed, tf.range(count)), tf.int64)
    return tf.bitwise.bitwise_and(words, tf.int64.max)


def uniform(shape: Shape, seed: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    """float32, uniform between `low` and `high`. It is never exactly 0 or 1 by default."""
    top = tf.cast(tf.cast(tf.bitwise.right_shift(_bits(shape, seed), 41), tf.int32), tf.float32)
    return low + (high - low) * 2.0**-23 * (top + 0.5)


def normal(shape: Shape, seed: Tensor) -> Tensor:
    """float32, standard normal."""
    return math.sqrt(2) * tf.math.erfinv(uniform(shape, seed, -1, 1))


def random_rows(rows: T, count: int, seed: Tensor) -> T:
    """`count` rows of a nest of [row, ...], drawn with replacement."""
    picks = integers([count], seed, tf.nest.flatten(rows)[0].shape[0])
    return tf.nest.map_structure(lambda each: tf.gather(each, picks), rows)


def _bits(shape: Shape, seed: Tensor) -> Tensor:
    # Hashed once more, so that draws are unrelated to the seeds that `fold` makes.
    counters = tf.range(tf.reduce_prod(tf.cast(shape, tf.int64)))
    return _stream(_hash(_to_bits(seed)), tf.reshape(counters, tf.cast(shape, tf.int64)))


def _stream(state: Tensor, index: Tensor | int) -> Tensor:
    return _hash(state + (tf.cast(index, tf.uint64) + 1) * tf.constant(0x9E3779B97F4A7C15, tf.uint64))


def _hash(bits: Tensor) -> Tensor:
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]:
        bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift)) * tf.constant(factor, tf.uint64)
    return bits


def _to_bits(seed: Tensor) -> Tensor:
    # Unstacked first, since a GPU cannot unstack uint64.
    low, high = (tf.cast(tf.cast(each, tf.uint32), tf.uint64) for each in tf.unstack(seed, 2, axis=-1))
    return low + tf.bitwise.left_shift(high, 32)


def _from_bits(bits: Tensor) -> Tensor:
    return tf.cast(tf.bitwise.right_shift(bits[..., None], tf.constant([0, 32], tf.uint64)), tf.int32)
