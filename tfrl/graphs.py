"""Building graphs in which some parts compile with XLA and others call Python."""

import contextlib
import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")

_tracing = threading.local()
_errors: dict[int, BaseException] = {}
_error_numbers = itertools.count()


def graph_function(function: Callable[..., T], *, xla: bool) -> Callable[..., T]:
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
    # Each array costs about as much to hand over as a simple environment's step, so empty ones stay behind.
    filled = [index for index, spec in enumerate(flat_specs) if spec.shape.num_elements() != 0]

    def guarded(*arrays: Any) -> list[Any]:
        try:
            results = tf.nest.flatten(function(*arrays))
            return [results[index] for index in filled]
        except BaseException as error:
            number = next(_error_numbers)
            _errors[number] = error
            raise RuntimeError(f"tfrl error {number}: {error!r}") from None

    results = iter(tf.nest.flatten(tf.numpy_function(guarded, arguments, [flat_specs[each].dtype for each in filled])))
    tensors = [next(results) if i in filled else tf.zeros(spec.shape, spec.dtype) for i, spec in enumerate(flat_specs)]
    for tensor, spec in zip(tensors, flat_specs, strict=True):
        tensor.set_shape(spec.shape)
    return tf.nest.pack_sequence_as(specs, tensors)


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


def all_finite(tensors: Sequence[Tensor]) -> Tensor:
    """Whether no entry of any of these tensors is NaN, or infinite in float32."""
    return tf.reduce_all(
        tf.math.is_finite(tf.concat([tf.reshape(tf.cast(each, tf.float32), [-1]) for each in tensors], 0))
    )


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
