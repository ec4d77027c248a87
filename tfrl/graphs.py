"""Building graphs that compile with XLA, in whole or in part."""

import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

#: A value whose operations are made only when it is called, so that they join the caller's XLA program. Between two
#: steps of a Python environment, calling a program costs more than the arithmetic in a small one.
Deferred = Callable[[], T]

_tracing = threading.local()


def graph_function(function: Callable[..., Any], *, xla: bool) -> tf.types.experimental.PolymorphicFunction:
    """`function` as a `tf.function`, which `xla` compiles whole."""

    # TensorFlow warns of retracing when many functions share their code. A partial has none to share.
    traced = functools.partial(_trace, function, xla)
    vars(traced)["__name__"] = re.sub(r"\W", "", getattr(function, "__name__", "function"))
    return tf.function(traced, jit_compile=xla or None, autograph=False)


def _trace(function: Callable[..., T], xla: bool, *args: Any) -> T:
    outer = getattr(_tracing, "xla", False)
    _tracing.xla = xla
    try:
        return function(*args)
    finally:
        _tracing.xla = outer


def compiled(function: Callable[..., T], *args: Any) -> T:
    """Calls `function` from a graph under XLA: as a program of its own, unless the caller is being compiled too."""
    if getattr(_tracing, "xla", False):
        return function(*args)
    return graph_function(lambda: function(*args), xla=True)()


def on_arrays(graph: tf.types.experimental.ConcreteFunction) -> Callable[..., np.ndarray]:
    """A graph with one output as a function of NumPy arrays, which must match its inputs."""
    captured = graph.captured_inputs
    dtypes = [graph.outputs[0].dtype]

    def call(*arrays: np.ndarray) -> np.ndarray:
        # An ordinary call matches its arguments and changes threads, which takes longer than a small network does.
        arguments = [*map(tf.constant, arrays), *captured]
        return tf.raw_ops.StatefulPartitionedCall(args=arguments, Tout=dtypes, f=graph)[0].numpy()

    return call


def specs_of(nest: T) -> T:
    """The shape and dtype of each array or tensor in `nest`."""
    return tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), nest)


def select(condition: Tensor, chosen: T, otherwise: T) -> T:
    """`tf.where` over nests, with `condition` spanning the leading axes."""

    def pick(first: Tensor, second: Tensor) -> Tensor:
        spread = condition[(..., *[None] * (first.shape.rank - condition.shape.rank))]
        return tf.where(spread, first, second)

    return tf.nest.map_structure(pick, chosen, otherwise)


def entries(values: Tensor, index: Tensor) -> Tensor:
    """The entry numbered `index`, [...], in each row of `values`, [..., size]."""
    # The gradient of a gather is a scatter, which is slower than this selection.
    chosen = tf.one_hot(index, values.shape[-1], True, False)
    return tf.reduce_sum(tf.where(chosen, values, tf.zeros_like(values)), axis=-1)


def all_finite(tensors: Sequence[Tensor]) -> Tensor:
    """Whether no entry of any of these tensors is NaN, or infinite in float32."""
    flat = [tf.reshape(tf.cast(each, tf.float32), [-1]) for each in tensors]
    # Small tensors are joined, to spare XLA a kernel for each; large ones are not, to spare the copy.
    small, large = ([each for each in flat if (each.shape[0] > 2**13) == wanted] for wanted in (False, True))
    return tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in [tf.concat([[0.0], *small], 0), *large]])


class StoredNest:
    """A nest of tensors that lasts from one call of a graph to the next, in variables named by their place in it."""

    def __init__(self, initial: Any) -> None:
        self._specs = specs_of(initial)
        # TensorFlow keeps int32 variables on the host, where a program compiled for a GPU cannot reach them.
        values = [tf.cast(each, tf.int64) if each.dtype == tf.int32 else each for each in tf.nest.flatten(initial)]
        self.variables = {str(index): tf.Variable(each, trainable=False) for index, each in enumerate(values)}

    def read(self) -> Any:
        values = tf.nest.pack_sequence_as(self._specs, [each.read_value() for each in self.variables.values()])
        return tf.nest.map_structure(lambda value, spec: tf.cast(value, spec.dtype), values, self._specs)

    def write(self, values: Any) -> None:
        for variable, value in zip(self.variables.values(), tf.nest.flatten(values), strict=True):
            variable.assign(tf.cast(value, variable.dtype))
