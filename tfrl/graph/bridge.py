"""Calling Python from an uncompiled graph.

Results cross as one array of bytes: each tensor costs TensorFlow as much time as a step of a simple environment.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

_errors: dict[int, BaseException] = {}
_error_numbers = itertools.count()


def call_python(function: Callable[..., Any], arguments: Sequence[Tensor], specs: T) -> T:
    """Calls `function` with NumPy arrays. It returns a nest of arrays that match `specs`.

    Run the graph inside `original_errors`.
    """
    return unpack(call_packed(lambda *arrays: tf.nest.flatten(function(*arrays)), arguments, specs), specs)


def call_packed(function: Callable[..., Sequence[Any]], arguments: Sequence[Tensor], specs: Any) -> Tensor:
    """As `call_python`, but `function` returns its arrays as a flat sequence, and they are left packed."""
    dtypes = [np.dtype(spec.dtype.as_numpy_dtype) for spec in tf.nest.flatten(specs)]

    def guarded(*arrays: Any) -> np.ndarray:
        try:
            results = zip(function(*arrays), dtypes, strict=True)
            return np.frombuffer(b"".join([np.asarray(each, dtype).tobytes() for each, dtype in results]), np.uint8)
        except BaseException as error:
            number = next(_error_numbers)
            _errors[number] = error
            raise RuntimeError(f"tfrl error {number}: {error!r}") from None

    packed = tf.numpy_function(guarded, arguments, tf.uint8)
    packed.set_shape([sum(_sizes(specs))])
    return packed


def pack(nest: Any) -> Tensor:
    """The bytes of a nest of tensors."""
    tensors = [tf.cast(each, tf.uint8) if each.dtype == tf.bool else each for each in tf.nest.flatten(nest)]
    return tf.concat([tf.reshape(tf.bitcast(each, tf.uint8), [-1]) for each in tensors], axis=0)


def unpack(packed: Tensor, specs: T) -> T:
    """The inverse of `pack`. Leading axes of `packed` lead in each result too."""
    pieces = tf.split(packed, _sizes(specs), axis=-1)
    return tf.nest.pack_sequence_as(specs, list(map(_from_bytes, pieces, tf.nest.flatten(specs))))


@contextlib.contextmanager
def original_errors() -> Iterator[None]:
    """Raises what a function under `call_python` raised, in place of the `UnknownError` that TensorFlow makes of it."""
    try:
        yield
    except (tf.errors.OpError, RuntimeError) as error:
        found = re.search(r"tfrl error (\d+):", str(error))
        if not found or int(found[1]) not in _errors:
            raise
        original = _errors.pop(int(found[1]))
        raise original from original.__cause__


def _sizes(specs: Any) -> list[int]:
    return [spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(specs)]


def _from_bytes(data: Tensor, spec: tf.TensorSpec) -> Tensor:
    shape = data.shape[:-1] + spec.shape
    if shape.num_elements() == 0:
        return tf.zeros(shape, spec.dtype)
    if spec.dtype.size == 1:
        return tf.cast(data if data.shape == shape else tf.reshape(data, shape), spec.dtype)
    return tf.bitcast(tf.reshape(data, [*shape, spec.dtype.size]), spec.dtype)
