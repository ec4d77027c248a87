"""Calling Python from an uncompiled graph.

Results cross as one array: each tensor costs TensorFlow as much time as a step of a simple environment. It is int32,
since a GPU can neither split bytes nor list them, and each value in it starts at a whole word.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

_WORD_BYTES = 4


class Bridge:
    """One task's calls from a graph to Python. Run that graph inside `original_errors`."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def call(self, function: Callable[..., object], arguments: Sequence[Tensor], specs: T) -> T:
        """Calls `function` with NumPy arrays. It returns a nest of arrays that match `specs`, of 8 or 32 bits."""

        def flat_function(*arrays: np.ndarray) -> list[np.ndarray]:
            return tf.nest.flatten(function(*arrays))

        packed = self.call_packed(flat_function, arguments, specs)
        return unpack(packed, specs)

    def call_packed(
        self, function: Callable[..., Sequence[object]], arguments: Sequence[Tensor], specs: object
    ) -> Tensor:
        """As `call`, but `function` returns its arrays as a flat sequence, and they are left packed."""
        flat_specs = tf.nest.flatten(specs)
        dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in flat_specs]
        byte_counts = [_WORD_BYTES * _words(spec) for spec in flat_specs]

        def guarded(*arrays: np.ndarray) -> np.ndarray:
            try:
                pieces = []
                for result, dtype, byte_count in zip(function(*arrays), dtypes, byte_counts, strict=True):
                    data = np.asarray(result, dtype).tobytes()
                    pieces.append(data.ljust(byte_count, b"\0"))
                return np.frombuffer(b"".join(pieces), np.int32)
            except BaseException as error:
                self._error = error
                raise RuntimeError(repr(error)) from None

        packed = tf.numpy_function(guarded, arguments, tf.int32)
        packed.set_shape([sum(map(_words, flat_specs))])
        return packed

    @contextlib.contextmanager
    def original_errors(self) -> Iterator[None]:
        """Raises what a called function raised, in place of the `UnknownError` that TensorFlow makes of it."""
        self._error = None
        try:
            yield
        except (tf.errors.OpError, RuntimeError):
            if self._error is None:
                raise
            raise self._error from self._error.__cause__


def pack(nest: object) -> Tensor:
    """A nest of tensors as one vector of words."""
    words = [_to_words(tf.reshape(each, [-1])) for each in tf.nest.flatten(nest)]
    return tf.concat(words, axis=0)


def unpack(packed: Tensor, specs: T) -> T:
    """The inverse of `pack`. Leading axes of `packed` lead in each result too."""
    flat = tf.nest.flatten(specs)
    pieces = tf.split(packed, list(map(_words, flat)), axis=-1)
    return tf.nest.pack_sequence_as(specs, list(map(_from_words, pieces, flat)))


def _words(spec: tf.TensorSpec) -> int:
    byte_count = spec.shape.num_elements() * spec.dtype.size
    return math.ceil(byte_count / _WORD_BYTES)


def _to_words(vector: Tensor) -> Tensor:
    if vector.dtype.size == 1:
        padding = tf.zeros([-vector.shape[0] % _WORD_BYTES], tf.uint8)
        padded = tf.concat([tf.cast(vector, tf.uint8), padding], axis=0)
        vector = tf.reshape(padded, [-1, _WORD_BYTES])
    return tf.bitcast(vector, tf.int32)


def _from_words(words: Tensor, spec: tf.TensorSpec) -> Tensor:
    leading = words.shape[:-1]
    shape = leading + spec.shape
    size = spec.shape.num_elements()
    if size == 0:
        return tf.zeros(shape, spec.dtype)
    if spec.dtype.size == _WORD_BYTES:
        return tf.reshape(tf.bitcast(words, spec.dtype), shape)
    padded_bytes = tf.reshape(tf.bitcast(words, tf.uint8), [*leading, -1])
    padded = tf.cast(padded_bytes, spec.dtype)
    return tf.reshape(padded[..., :size], shape)
