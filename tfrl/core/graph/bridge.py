"""Calling Python from an uncompiled graph.

Results cross as one array: each tensor costs TensorFlow as much time as a step of a simple environment. It is int32,
since a GPU can neither split bytes nor list them, and each value in it starts at a whole word.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")


class Bridge:
    """One task's calls from a graph to Python. Run that graph inside `original_errors`."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def call(self, function: Callable[..., Any], arguments: Sequence[Tensor], specs: T) -> T:
        """Calls `function` with NumPy arrays. It returns a nest of arrays that match `specs`, of 8 or 32 bits."""
        return unpack(self.call_packed(lambda *arrays: tf.nest.flatten(function(*arrays)), arguments, specs), specs)

    def call_packed(self, function: Callable[..., Sequence[Any]], arguments: Sequence[Tensor], specs: Any) -> Tensor:
        """As `call`, but `function` returns its arrays as a flat sequence, and they are left packed."""
        layout = [(np.dtype(spec.dtype.as_numpy_dtype), 4 * _words(spec)) for spec in tf.nest.flatten(specs)]

        def guarded(*arrays: Any) -> np.ndarray:
            try:
                results = zip(function(*arrays), layout, strict=True)
                pieces = [np.asarray(each, dtype).tobytes().ljust(size, b"\0") for each, (dtype, size) in results]
                return np.frombuffer(b"".join(pieces), np.int32)
            except BaseException as error:
                self._error = error
                raise RuntimeError(repr(error)) from None

        packed = tf.numpy_function(guarded, arguments, tf.int32)
        packed.set_shape([sum(map(_words, tf.nest.flatten(specs)))])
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


def pack(nest: Any) -> Tensor:
    """A nest of tensors as one vector of words."""
    return tf.concat([_to_words(tf.reshape(each, [-1])) for each in tf.nest.flatten(nest)], axis=0)


def unpack(packed: Tensor, specs: T) -> T:
    """The inverse of `pack`. Leading axes of `packed` lead in each result too."""
    flat = tf.nest.flatten(specs)
    pieces = tf.split(packed, list(map(_words, flat)), axis=-1)
    return tf.nest.pack_sequence_as(specs, list(map(_from_words, pieces, flat)))


def _words(spec: tf.TensorSpec) -> int:
    return -(-spec.shape.num_elements() * spec.dtype.size // 4)


def _to_words(vector: Tensor) -> Tensor:
    if vector.dtype.size == 1:
        padding = tf.zeros([-vector.shape[0] % 4], tf.uint8)
        vector = tf.reshape(tf.concat([tf.cast(vector, tf.uint8), padding], axis=0), [-1, 4])
    return tf.bitcast(vector, tf.int32)


def _from_words(words: Tensor, spec: tf.TensorSpec) -> Tensor:
    leading = words.shape[:-1]
    if spec.shape.num_elements() == 0:
        return tf.zeros(leading + spec.shape, spec.dtype)
    if spec.dtype.size == 4:
        return tf.reshape(tf.bitcast(words, spec.dtype), leading + spec.shape)
    data = tf.reshape(tf.bitcast(words, tf.uint8), [*leading, -1])
    return tf.reshape(tf.cast(data, spec.dtype)[..., : spec.shape.num_elements()], leading + spec.shape)
