"""Building graphs that compile with XLA, in whole or in part."""

import ctypes
import functools
import re
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import tensorflow as tf

T = TypeVar("T")

#: A value whose operations are made only when it is called, so that they join the caller's XLA program. Between two
#: steps of a Python environment, calling a program costs more than the arithmetic in a small one.
Deferred = Callable[[], T]

_ALIGNMENT = 64  # TensorFlow aborts on a tensor that starts at any other multiple of bytes.
_tracing = threading.local()


def graph_function(
    function: Callable[..., object], *, xla: bool, inline: bool = True
) -> tf.types.experimental.PolymorphicFunction:
    """`function` as a `tf.function`, which `xla` compiles whole. Only with `inline` may it merge into its caller."""

    # TensorFlow warns of retracing when many functions share their code. A partial has none to share.
    traced = functools.partial(_trace, function, xla)
    name = getattr(function, "__name__", "function")
    vars(traced)["__name__"] = re.sub(r"\W", "", name)  # A graph cannot be called <lambda>.
    attributes = None if inline else {"_noinline": True}
    return tf.function(traced, jit_compile=xla or None, autograph=False, experimental_attributes=attributes)


def _trace(function: Callable[..., T], xla: bool, *args: object) -> T:
    outer = getattr(_tracing, "xla", False)
    _tracing.xla = xla
    try:
        return function(*args)
    finally:
        _tracing.xla = outer


def compiled(function: Callable[..., T], *args: object) -> T:
    """Calls `function` from a graph under XLA: as a program of its own, unless the caller is being compiled too."""
    if getattr(_tracing, "xla", False):
        return function(*args)
    return graph_function(lambda: function(*args), xla=True)()


def on_arrays(graph: tf.types.experimental.ConcreteFunction) -> Callable[..., list[np.ndarray]]:
    """A graph as a function of NumPy arrays, which must match its inputs."""
    captured = graph.captured_inputs
    dtypes = [each.dtype.as_datatype_enum for each in graph.outputs]

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        # An ordinary call matches its arguments and changes threads, which takes longer than a small network does.
        arguments = [*map(_as_tensor, arrays), *captured]
        results = tf.raw_ops.StatefulPartitionedCall(args=arguments, Tout=dtypes, f=graph)
        return [result.numpy() for result in results]

    return call


def _as_tensor(array: np.ndarray) -> tf.Tensor:
    """A copy, by DLPack. `tf.constant` runs an operation, which takes half as long as a small network."""
    if not array.size:
        return tf.constant(array)
    room = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room.data))
    start = -address % _ALIGNMENT
    copy = np.ndarray(array.shape, array.dtype, room, start)
    copy[...] = array
    return tf.experimental.dlpack.from_dlpack(copy.__dlpack__())
