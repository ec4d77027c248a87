"""Building graphs in which some parts compile with XLA and others call Python."""

import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

_tracing = threading.local()
_errors: dict[int, BaseException] = {}
_error_numbers = itertools.count()


def graph_function(function: Callable[..., Any], *, xla: bool) -> tf.types.experimental.PolymorphicFunction:
    """`function` as a `tf.function`, which `xla` compiles whole."""

    # TensorFlow warns of retracing when many functions share their code. A partial has none to share.
    traced = functools.partial(_trace, function, xla)
    vars(traced)["__name__"] = re.sub(r"\W", "", getattr(function, "__name__", "function"))
    return tf.function(traced, jit_compile=xla or None, autograph=False)


def _trace(function: Callable[..., T], xla: bool, *args: Any) -> T:
    outer, _tracing.xla = getattr(_tracing, "xla", False), xla
    try:
        return function(*args)
    finally:
        _tracing.xla = outer


def compiled(function: Callable[..., T], *args: Any) -> T:
    """Calls `function` from a graph under XLA: as a program of its own, unless the caller is being compiled too."""
    if getattr(_tracing, "xla", False):
        return function(*args)
    return graph_function(lambda: function(*args), xla=True)()


def call_python(function: Callable[..., Any], arguments: Sequence[Tensor], specs: T) -> T:
    """Calls `function` with NumPy arrays from an uncompiled graph. It returns a nest of arrays that match `specs`.

    Run the graph inside `original_errors`.
    """
    flat_specs = tf.nest.flatten(specs)
    dtypes = [spec.dtype.as_numpy_dtype for spec in flat_specs]

    def guarded(*arrays: Any) -> np.ndarray:
        # One array of bytes: TensorFlow takes as long over each result as a simple environment takes over a step.
        try:
            results = zip(tf.nest.flatten(function(*arrays)), dtypes, strict=True)
            return np.frombuffer(b"".join([np.asarray(each, dtype).tobytes() for each, dtype in results]), np.uint8)
        except BaseException as error:
            number = next(_error_numbers)
            _errors[number] = error
            raise RuntimeError(f"tfrl error {number}: {error!r}") from None

    sizes = [spec.shape.num_elements() * spec.dtype.size for spec in flat_specs]
    packed = tf.numpy_function(guarded, arguments, tf.uint8)
    packed.set_shape([sum(sizes)])
    return tf.nest.pack_sequence_as(specs, list(map(_from_bytes, tf.split(packed, sizes), flat_specs)))


def _from_bytes(data: Tensor, spec: tf.TensorSpec) -> Tensor:
    if spec.shape.num_elements() == 0:
        return tf.zeros(spec.shape, spec.dtype)
    if spec.dtype.size == 1:
        return tf.cast(data if data.shape == spec.shape else tf.reshape(data, spec.shape), spec.dtype)
    return tf.bitcast(tf.reshape(data, [*spec.shape, spec.dtype.size]), spec.dtype)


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
