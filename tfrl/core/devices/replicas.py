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
            row_shape = values.shape[weights.shape.rank :]
            rows = tf.reshape(values, [-1, *row_shape])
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
        strategy = _checked_strategy(strategy)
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
        if self.strategy is None:
            full_names = [tf.zeros([]).device]
        else:
            full_names = self.strategy.extended.worker_devices
        return ", ".join(name.rpartition("device:")[2] for name in full_names)

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make and update the variables that all replicas share."""
        if self.strategy is None:
            return contextlib.nullcontext()
        return self.strategy.scope()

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
        # Not returned through the strategy, which would merge the replicas' nests into one.
        results: dict[int, T] = {}

        def run(index: int) -> None:
            own = _own(arguments, index)
            if xla:
                results[index] = compiled(function, *own)
            else:
                results[index] = self._uncompiled(function, own)

        self._on_each(run)
        return self.distribute(results[index] for index in range(len(self.ids)))

    def mean(self, function: Callable[..., T], *arguments: Any) -> T:
        """The mean over all replicas of the floating-point tensors that `function` returns, in one reduction."""
        if self.strategy is None:
            return self.map(function, *arguments).values[0]
        layouts = []  # Each replica's trace adds the specs of its result. They are all alike.

        def packed(*own: Any) -> Tensor:
            result = function(*own)
            layouts.append(specs_of(result))
            parts = tf.nest.flatten(result)
            dtype = tf.float32
            if any(part.dtype == tf.float64 for part in parts):
                dtype = tf.float64
            return flatten([tf.cast(part, dtype) for part in parts])

        vectors = self._on_each(lambda index: compiled(packed, *_own(arguments, index)))
        total = self.strategy.reduce(tf.distribute.ReduceOp.SUM, vectors, axis=None)

        specs = tf.nest.flatten(layouts[0])
        means = unflatten(total / self.count, specs)
        parts = [tf.cast(mean, spec.dtype) for mean, spec in zip(means, specs, strict=True)]
        return tf.nest.pack_sequence_as(layouts[0], parts)

    def gather(self, function: Callable[..., T], *arguments: Any) -> T:
        """The floating-point tensors that `function` returns on all replicas, stacked along a new first axis."""

        # Each replica fills only its own row, so that the mean, which is the one reduction, holds all rows.
        def placed(number: int, *own: Any) -> T:
            def place(value: Tensor) -> Tensor:
                rows = [tf.zeros_like(value)] * self.count
                rows[number] = value * self.count
                return tf.stack(rows)

            return tf.nest.map_structure(place, function(*own))

        return self.mean(placed, self.distribute(self.ids), *arguments)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether it is set on any worker. Every worker waits here for the others."""
        if not self.spans_workers:
            return list(flags)
        own_votes = tf.constant(np.array(flags, np.float32))
        with self.running():
            shares = self._vote(own_votes).numpy()
        return (shares > 0).tolist()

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
        if self.strategy is None and self._cpu_only:
            return _on_one_thread()
        return self.scope()

    def _on_each(self, function: Callable[[int], Any]) -> Any:
        """Calls `function` in each replica's context, with the replica's place among those of this process."""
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

    strategy = tf.distribute.get_strategy()
    for gradient, weight in zip(gradients, weights, strict=True):
        strategy.extended.update(weight.value, step, (gradient, weight.constraint), group=False)
    optimizer.iterations.value.assign_add(1)


def _checked_strategy(strategy: tf.distribute.Strategy | None) -> tf.distribute.Strategy | None:
    """A supported strategy, or None, also for TensorFlow's default one."""
    inside_a_scope = tf.distribute.has_strategy()
    if strategy is None:
        if inside_a_scope:
            raise ValueError("Pass the strategy as strategy=, instead of making the agent inside strategy.scope().")
        return None
    if not inside_a_scope and strategy is tf.distribute.get_strategy():
        return None
    if not isinstance(strategy, _STRATEGIES):
        names = ", ".join(supported.__name__ for supported in _STRATEGIES)
        raise TypeError(f"{type(strategy).__name__} is not supported as a strategy. Use one of: {names}.")
    return strategy


def _on_one_thread() -> contextlib.AbstractContextManager[Any]:
    """The loop around a Python environment is many tiny operations, which gain nothing from changing threads."""
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


def _own(arguments: Sequence[Any], index: int) -> list[Any]:
    """The arguments as the replica in this place gets them."""
    own = []
    for argument in arguments:
        if isinstance(argument, Distributed):
            argument = argument.values[index]
        own.append(argument)
    return own
