"""The only code that knows tf.distribute.

On CPU, neither an optimiser nor a collective may sit inside XLA, or inside a loop, in a replica function. So under a
strategy only the leaves that `map` and `mean` run are compiled, and loops, reductions and updates stay in the graph
around them. Without a strategy, the same calls are plain function calls.
"""

import contextlib
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.gpus import gpu_advice, installed_gpus, visible_gpus
from tfrl.core.graph.functions import compiled, graph_function
from tfrl.math.flat import flatten, unflatten
from tfrl.math.moments import Moments
from tfrl.math.seeds import fold
from tfrl.math.tensors import specs_of

T = TypeVar("T")
U = TypeVar("U")

_OPTIMIZER_OPTIONS = (
    "weight_decay",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "use_ema",
    "loss_scale_factor",
    "gradient_accumulation_steps",
)
_STRATEGIES = (
    tf.distribute.OneDeviceStrategy,
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
)


class Distributed(Generic[T]):
    """Data of which each device holds its own part. An update reaches it only by these methods.

    Each calls `function(part, *arguments)` on every device, and replaces an argument that is `Distributed` by that
    device's part of it. A function may change local state, but not shared state, and may not call these methods itself.
    """

    def __init__(self, replicas: "Replicas", values: Iterable[T]) -> None:
        self.replicas = replicas
        self.values = tuple(values)

    def map(self, function: Callable[..., U], *arguments: Any) -> "Distributed[U]":
        """The results, each left on its device."""
        return self.replicas.map(function, self, *arguments)

    def mean(self, function: Callable[..., U], *arguments: Any) -> U:
        """The mean over the devices of the result, a nest of floating-point tensors."""
        return self.replicas.mean(function, self, *arguments)

    def max(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        """The largest value over the devices of each entry of the result, a floating-point tensor."""
        return tf.reduce_max(self.replicas.gather(function, self, *arguments), axis=0)

    def moments(self, function: Callable[..., tuple[Tensor, Tensor]], *arguments: Any) -> Moments:
        """The `size`, `mean` and `variance` of values over all devices.

        `function` returns the values, [..., *shape], and their weights, [...], such as `Transition.valid`.
        """

        def own_moments(*own: Any) -> Moments:
            values, weights = function(*own)
            rows = tf.reshape(values, [-1, *values.shape[weights.shape.rank :]])
            return Moments.of(rows, tf.reshape(weights, [-1]))

        return self.replicas.gather(own_moments, self, *arguments).pooled()

    def seeds(self, seed: Tensor) -> "Distributed[Tensor]":
        """An independent seed for each device."""
        return self.replicas.distribute(fold(seed, number) for number in self.replicas.ids)


class Replicas:
    """Runs functions on every replica and reduces their results.

    Of the arguments that such a function gets, each `Distributed` is replaced by the replica's own value.

    Attributes:
        count: The number of replicas over all workers.
        ids: The numbers of the replicas in this process.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None) -> None:
        if strategy is None and tf.distribute.has_strategy():
            raise ValueError("Pass the strategy as strategy=, instead of making the agent inside strategy.scope().")
        if strategy is not None and strategy is tf.distribute.get_strategy() and not tf.distribute.has_strategy():
            strategy = None
        if strategy is not None and not isinstance(strategy, _STRATEGIES):
            names = ", ".join(each.__name__ for each in _STRATEGIES)
            raise TypeError(f"{type(strategy).__name__} is not supported as a strategy. Use one of: {names}.")
        self.strategy = strategy
        self.count = 1
        self.ids = [0]
        if strategy is not None:
            numbers = strategy.experimental_distribute_values_from_function(lambda at: at.replica_id_in_sync_group)
            self.count = strategy.num_replicas_in_sync
            self.ids = [int(each) for each in strategy.experimental_local_results(numbers)]
        self.is_chief = 0 in self.ids
        self.spans_workers = len(self.ids) < self.count
        self._cpu_only = all(each.device_type == "CPU" for each in tf.config.list_logical_devices())
        self._vote = graph_function(lambda flags: self.mean(lambda: flags), xla=False)
        if not tf.config.list_physical_devices("GPU") and visible_gpus() and installed_gpus():
            warnings.warn(f"This machine has a GPU that TensorFlow cannot see. {gpu_advice()}", stacklevel=3)

    @property
    def devices(self) -> str:
        """Those of this process that train, such as "GPU:0, GPU:1"."""
        names = self.strategy.extended.worker_devices if self.strategy else [tf.zeros([]).device]
        return ", ".join(each.rpartition("device:")[2] for each in names)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make and update the variables that all replicas share."""
        return contextlib.nullcontext() if self.strategy is None else self.strategy.scope()

    def distribute(self, values: Iterable[T]) -> Distributed[T]:
        """One value for each replica in this process."""
        return Distributed(self, values)

    def each(self, make: Callable[[T], U], inputs: Distributed[T]) -> Distributed[U]:
        """Calls `make` eagerly on each replica's device, to make state that is the replica's own."""
        if self.strategy is None:
            return self.distribute(map(make, inputs.values))
        values = []
        for own, device in zip(inputs.values, self.strategy.extended.worker_devices, strict=True):
            with tf.device(device):
                values.append(make(own))
        return self.distribute(values)

    def map(self, function: Callable[..., T], *arguments: Any, xla: bool = True) -> Distributed[T]:
        """The result of `function` on each replica."""
        results: list[Any] = [None] * len(self.ids)

        def run(index: int) -> None:
            own = _own(arguments, index)
            results[index] = compiled(function, *own) if xla else self._uncompiled(function, own)

        self._on_each(run)
        return self.distribute(results)

    def mean(self, function: Callable[..., T], *arguments: Any) -> T:
        """The mean over all replicas of the floating-point tensors that `function` returns, in one reduction."""
        if self.strategy is None:
            return self.map(function, *arguments).values[0]
        layouts = []

        def packed(*own: Any) -> Tensor:
            result = function(*own)
            layouts.append(specs_of(result))
            parts = tf.nest.flatten(result)
            dtype = tf.float64 if any(part.dtype == tf.float64 for part in parts) else tf.float32
            return flatten([tf.cast(part, dtype) for part in parts])

        vectors = self._on_each(lambda index: compiled(packed, *_own(arguments, index)))
        mean = self.strategy.reduce(tf.distribute.ReduceOp.SUM, vectors, axis=None) / self.count
        specs = tf.nest.flatten(layouts[0])
        parts = [tf.cast(part, spec.dtype) for part, spec in zip(unflatten(mean, specs), specs, strict=True)]
        return tf.nest.pack_sequence_as(layouts[0], parts)

    def gather(self, function: Callable[..., T], *arguments: Any) -> T:
        """The floating-point tensors that `function` returns on all replicas, stacked along a new first axis."""

        def placed(number: int, *own: Any) -> T:
            def place(value: Tensor) -> Tensor:
                return tf.stack(
                    [value * self.count if row == number else tf.zeros_like(value) for row in range(self.count)]
                )

            return tf.nest.map_structure(place, function(*own))

        return self.mean(placed, self.distribute(self.ids), *arguments)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is set on any worker. Every worker waits here for the others."""
        if not self.spans_workers:
            return list(flags)
        with self.running():
            return (self._vote(tf.constant(np.array(flags, np.float32))).numpy() > 0).tolist()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Where to call a graph that uses the replicas. It explains the errors that mean a worker is gone."""
        try:
            with self._context():
                yield
        except tf.errors.OpError as error:
            if not self.spans_workers:
                raise
            raise ConnectionError(
                "Another worker of the cluster has died, failed or stopped answering; its own output says why. Start "
                f"all workers again to resume from the last checkpoint. TensorFlow reported: {type(error).__name__}."
            ) from error

    def _uncompiled(self, function: Callable[..., T], arguments: Sequence[Any]) -> T:
        """Reductions need the ordinary executor, but what lies between them can have the quicker one."""
        if not self._cpu_only:
            return function(*arguments)
        with _on_one_thread():
            return graph_function(lambda: function(*arguments), xla=False, inline=False)()

    def _context(self) -> contextlib.AbstractContextManager[Any]:
        return _on_one_thread() if self.strategy is None and self._cpu_only else self.scope()

    def _on_each(self, function: Callable[[int], Any]) -> Any:
        if self.strategy is None:
            return function(0)
        index = self.strategy.experimental_distribute_values_from_function(
            lambda at: self.ids.index(at.replica_id_in_sync_group)
        )
        return self.strategy.run(lambda index: function(index), (index,))


def apply_gradients(optimizer: keras.Optimizer, gradients: Sequence[Tensor], weights: Sequence[keras.Variable]) -> None:
    """One step of a built optimiser with gradients that are already reduced, and then the weights' constraints."""
    if not tf.distribute.has_strategy():
        optimizer.apply(gradients, weights)
        return
    # `optimizer.apply` works only inside a replica function, and there it would sum over the replicas once more.
    for option in _OPTIMIZER_OPTIONS:
        if getattr(optimizer, option):
            raise ValueError(f"An optimiser's {option} does not work under a strategy. Leave it unset.")
    rate = optimizer.learning_rate

    def step(copy: tf.Variable, gradient: Tensor, constraint: Any) -> None:
        optimizer.update_step(gradient, copy, rate)
        if constraint:
            copy.assign(constraint(copy.read_value()))

    for gradient, weight in zip(gradients, weights, strict=True):
        tf.distribute.get_strategy().extended.update(weight.value, step, (gradient, weight.constraint), group=False)
    optimizer.iterations.value.assign_add(1)


def _on_one_thread() -> contextlib.AbstractContextManager[Any]:
    """The loop around a Python environment is many tiny operations, which gain nothing from changing threads."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def _own(arguments: Sequence[Any], index: int) -> list[Any]:
    return [each.values[index] if isinstance(each, Distributed) else each for each in arguments]
