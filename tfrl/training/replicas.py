"""The only code that knows tf.distribute.

On CPU, neither an optimiser nor a collective may sit inside XLA, or inside a loop, in a replica function. So under a
strategy only the leaves that `map` and `mean` run are compiled, and loops, reductions and updates stay in the graph
around them. Without a strategy, the same calls are plain function calls.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.graphs import compiled, graph_function, specs_of
from tfrl.math.flat import flatten, unflatten
from tfrl.math.moments import Moments
from tfrl.math.seeds import fold

T = TypeVar("T")

_STRATEGIES = (
    tf.distribute.OneDeviceStrategy,
    tf.distribute.MirroredStrategy,
    tf.distribute.MultiWorkerMirroredStrategy,
)


class Shards(Generic[T]):
    """One value for each replica in this process."""

    def __init__(self, values: Sequence[T]) -> None:
        self.values = tuple(values)


class Replicas:
    """Runs functions on every replica and reduces their results.

    Of the arguments that such a function gets, each `Shards` is replaced by the replica's own value.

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

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make and update the variables that all replicas share."""
        return contextlib.nullcontext() if self.strategy is None else self.strategy.scope()

    def each(self, make: Callable[[int], T]) -> Shards[T]:
        """Calls `make(replica number)` eagerly on each replica's device, to make state that is the replica's own."""
        if self.strategy is None:
            return Shards([make(0)])
        values = []
        for number, device in zip(self.ids, self.strategy.extended.worker_devices, strict=True):
            with tf.device(device):
                values.append(make(number))
        return Shards(values)

    def seeds(self, seed: Tensor) -> Shards[Tensor]:
        """An independent seed for each replica."""
        return Shards([fold(seed, number) for number in self.ids])

    def map(self, function: Callable[..., T], *arguments: Any, xla: bool = True) -> Shards[T]:
        """The result of `function` on each replica."""
        results: list[Any] = [None] * len(self.ids)

        def run(index: int) -> None:
            own = _own(arguments, index)
            results[index] = compiled(function, *own) if xla else function(*own)

        self._on_each(run)
        return Shards(results)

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

        return self.mean(placed, Shards(self.ids), *arguments)

    def moments(self, function: Callable[..., Moments], *arguments: Any) -> Moments:
        """The moments that `function` returns, pooled over all replicas."""
        return self.gather(function, *arguments).pooled()

    def apply(
        self, optimizer: keras.Optimizer, gradients: Sequence[Tensor], variables: Sequence[keras.Variable]
    ) -> None:
        """One step of a built optimiser with gradients that are already reduced and clipped."""
        if self.strategy is None:
            optimizer.apply(gradients, variables)
            return
        # `optimizer.apply` would sum over the replicas once more.
        rate = optimizer.learning_rate
        for gradient, variable in zip(gradients, variables, strict=True):
            self.strategy.extended.update(
                variable.value, lambda copy, change: optimizer.update_step(change, copy, rate), (gradient,), group=False
            )
        optimizer.iterations.value.assign_add(1)

    def descend(
        self,
        optimizer: keras.Optimizer,
        gradients: Sequence[Tensor],
        variables: Sequence[keras.Variable],
        max_norm: float | None,
    ) -> Tensor:
        """Clips reduced gradients to `max_norm` and applies them. Returns their norm before clipping."""
        vectors = [tf.reshape(each, [-1]) for each in gradients]
        norm = tf.sqrt(tf.add_n([tf.tensordot(each, each, 1) for each in vectors]))
        # Without a limit too: unless each write waits for all gradients, XLA copies every weight before writing it.
        limit = max_norm or math.inf
        scale = tf.where(norm > limit, limit / norm, tf.ones_like(norm))
        self.apply(optimizer, [scale * each for each in gradients], variables)
        return norm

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

    def _context(self) -> contextlib.AbstractContextManager[Any]:
        if self.strategy is None and self._cpu_only:
            # The loop around a Python environment is many tiny operations, which gain nothing from changing threads.
            return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")
        return self.scope()

    def _on_each(self, function: Callable[[int], Any]) -> Any:
        if self.strategy is None:
            return function(0)
        index = self.strategy.experimental_distribute_values_from_function(
            lambda at: self.ids.index(at.replica_id_in_sync_group)
        )
        return self.strategy.run(lambda index: function(index), (index,))


def _own(arguments: Sequence[Any], index: int) -> list[Any]:
    return [each.values[index] if isinstance(each, Shards) else each for each in arguments]
