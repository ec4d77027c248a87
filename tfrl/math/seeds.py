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

# SplitMix64's constants. Each round is a shift and a factor.
_INCREMENT = 0x9E3779B97F4A7C15
_MIXING_ROUNDS = [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)]


def make_seed(number: Tensor | int) -> Tensor:
    """The seed that a non-negative integer stands for."""
    number = tf.convert_to_tensor(number, dtype_hint=tf.int64)
    return _from_bits(_hash(tf.cast(number, tf.uint64)))


def python_seeds(seed: np.ndarray, count: int) -> list[int]:
    """`count` independent integers below 2**31, for environments and games that run in Python."""
    words = np.random.SeedSequence(seed.view(np.uint32)).generate_state(count)
    return (words >> 1).tolist()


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
    # The top 23 bits pick one of so many cells, whose middles float32 holds exactly.
    top_bits = tf.bitwise.right_shift(_bits(shape, seed), 64 - 23)
    cell = tf.cast(tf.cast(top_bits, tf.int32), tf.float32)
    return low + (high - low) * 2.0**-23 * (cell + 0.5)


def normal(shape: Shape, seed: Tensor) -> Tensor:
    """float32, standard normal."""
    return math.sqrt(2) * tf.math.erfinv(uniform(shape, seed, -1, 1))


def random_rows(rows: T, count: int, seed: Tensor) -> T:
    """`count` rows of a nest of [row, ...], drawn with replacement."""
    size = tf.nest.flatten(rows)[0].shape[0]
    picks = integers([count], seed, size)
    return tf.nest.map_structure(lambda each: tf.gather(each, picks), rows)


def _bits(shape: Shape, seed: Tensor) -> Tensor:
    """uint64, with every bit random."""
    shape = tf.cast(shape, tf.int64)
    counters = tf.reshape(tf.range(tf.reduce_prod(shape)), shape)
    # Hashed once more, so that draws are unrelated to the seeds that `fold` makes.
    return _stream(_hash(_to_bits(seed)), counters)


def _stream(state: Tensor, index: Tensor | int) -> Tensor:
    """The outputs with these numbers, of the generator that starts from `state`."""
    increments = tf.cast(index, tf.uint64) + 1
    return _hash(state + increments * tf.constant(_INCREMENT, tf.uint64))


def _hash(bits: Tensor) -> Tensor:
    for shift, factor in _MIXING_ROUNDS:
        mixed = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift))
        bits = mixed * tf.constant(factor, tf.uint64)
    return bits


def _to_bits(seed: Tensor) -> Tensor:
    # Unstacked first, since a GPU cannot unstack uint64.
    low, high = (tf.cast(tf.cast(each, tf.uint32), tf.uint64) for each in tf.unstack(seed, 2, axis=-1))
    return low + tf.bitwise.left_shift(high, 32)


def _from_bits(bits: Tensor) -> Tensor:
    low_and_high = tf.bitwise.right_shift(bits[..., None], tf.constant([0, 32], tf.uint64))
    return tf.cast(low_and_high, tf.int32)
