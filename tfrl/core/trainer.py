"""Gradient descent: the one loop by which all agents fit their networks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed, apply_gradients
from tfrl.core.reports import Mean, Metrics, ScalarVector, Total
from tfrl.math.regularization import with_penalty
from tfrl.math.seeds import fold, integers, split, uniform
from tfrl.math.sequences import count_and_length, gather_sequences
from tfrl.math.tensors import few_vectors

T = TypeVar("T")


class TargetNetwork:
    """A copy of a model that lags behind it. The `Trainer` that is given it keeps it so.

    Args:
        online: The model that learns.
        model: A new one of the same layers, which becomes the copy.
        period: The gradient steps between its moves.
        rate: How much of the way to `online` each move goes.
    """

    def __init__(self, online: keras.Model, model: keras.Model, *, period: int, rate: float = 1.0) -> None:
        self.model = model
        self.variables = model.variables
        self._online = online
        self._period = period
        self._rate = rate
        self.catch_up()

    def catch_up(self) -> None:
        """Becomes equal to the model that learns."""
        self.model.set_weights(self._online.get_weights())

    def follow(self, updates: Tensor) -> None:
        """Moves, if that is due after so many gradient steps."""
        tf.cond(updates % self._period == 0, self._move, lambda: None)

    def _move(self) -> None:
        rate = self._rate
        for old, new in zip(self.model.trainable_variables, self._online.trainable_variables, strict=True):
            old.value.assign(new.value.read_value() if rate == 1 else (1 - rate) * old.value + rate * new.value)


class Trainer:
    """Descends a loss by the weights of some models, with gradients averaged over all devices. Make it in `build`.

    A loss returns a scalar, or a scalar and a dict of further scalars. `fit` and `fit_epochs` return the metrics
    `loss`, `gradient_norm` and those of that dict, each a `Mean` over the gradient steps, and `updates`, their number.
    The weights' Keras regularisers add to each gradient, and their constraints follow each step.

    Args:
        models: One Keras model, or a list.
        optimizer: A new one.
        max_gradient_norm: The norm to which the whole gradient is clipped, or None.
        target: A target network that follows the steps.
    """

    def __init__(
        self,
        models: keras.Model | Sequence[keras.Model],
        optimizer: keras.Optimizer,
        *,
        max_gradient_norm: float | None = None,
        target: TargetNetwork | None = None,
    ) -> None:
        weights = [weight for model in tf.nest.flatten(models) for weight in model.trainable_variables]
        self._weights = list({id(each): each for each in weights}.values())
        optimizer.build(self._weights)
        self.optimizer = optimizer
        # The learning rate is a setting: restoring it would override the config.
        self.variables = [each for each in optimizer.variables if each.name != "learning_rate"]
        self._max_norm = max_gradient_norm or math.inf
        self._target = target
        self._sums = ScalarVector[str](32)

    def fit(
        self,
        loss: Callable[[T, Tensor], Any],
        data: Distributed[T],
        *,
        updates: Tensor | int,
        seed: Tensor,
        learning_rate: Tensor | float | None = None,
        anneal: bool = False,
    ) -> Metrics:
        """Takes `updates` steps on `loss(data, seed)`, which draws its own sample, as from a memory.

        With `anneal`, the rate falls from `learning_rate` to zero over these steps.
        """
        if anneal and learning_rate is None:
            raise ValueError("anneal needs the learning_rate to start from.")

        def arguments(update: Tensor) -> tuple[Distributed[T], Distributed[Tensor]]:
            if anneal:
                self._set_rate(learning_rate * (1 - tf.cast(update, tf.float32) / tf.cast(updates, tf.float32)))
            return data, data.seeds(fold(seed, update))

        return self._descend(loss, arguments, updates, learning_rate)

    def fit_epochs(
        self,
        loss: Callable[[T], Any],
        data: Distributed[T],
        *,
        epochs: int,
        batch_size: int,
        seed: Tensor,
        learning_rate: Tensor | None = None,
    ) -> Metrics:
        """Passes over the rows of `data`, a nest of [row, ...], with a step on `loss(rows)` for each shuffled batch.

        After `TaskSpec.sequences`, a batch is as many whole sequences as fit in `batch_size` rows, and at least one.
        """
        size, length = count_and_length(data.values[0])
        batch_size = min(max(batch_size // length, 1), size)
        orders = data.seeds(seed).map(lambda seed: minibatches(size, batch_size, epochs, seed))

        def minibatch_loss(whole: T, order: Tensor, update: Tensor) -> Any:
            return loss(gather_sequences(whole, tf.gather(order, update)))

        updates = epochs * math.ceil(size / batch_size)
        return self._descend(minibatch_loss, lambda update: (data, orders, update), updates, learning_rate)

    def step(
        self, gradients: Sequence[Tensor], *, learning_rate: Tensor | None = None, unit: Tensor | None = None
    ) -> Tensor:
        """Takes one step with gradients that are already averaged, and returns their norm before clipping.

        With `unit`, the clipping and the optimiser see the gradients as multiples of it.
        """
        self._set_rate(learning_rate)
        gradients = with_penalty(self._weights, gradients)
        if unit is not None:
            gradients = [each / tf.cast(unit, each.dtype) for each in gradients]
        dtype = tf.float64 if all(each.dtype == tf.float64 for each in gradients) else tf.float32
        vectors = few_vectors([tf.cast(each, dtype) for each in gradients])
        norm = tf.sqrt(tf.add_n([tf.tensordot(each, each, 1) for each in vectors]))
        # Without a limit too: unless each write waits for all gradients, XLA copies every weight before writing it.
        scale = tf.where(norm > self._max_norm, self._max_norm / norm, tf.ones_like(norm))
        apply_gradients(self.optimizer, [tf.cast(scale, each.dtype) * each for each in gradients], self._weights)
        if self._target:
            self._target.follow(self.optimizer.iterations.value.read_value())
        return norm if unit is None else norm * tf.cast(unit, norm.dtype)

    def repeat(self, update: Callable[[Tensor], dict[str, Tensor]], updates: Tensor | int) -> Metrics:
        """Calls `update(number)`, which takes a `step`, so many times. Returns its scalars' means, and `updates`."""
        updates = tf.convert_to_tensor(updates)
        _, sums = tf.while_loop(
            lambda number, _: number < updates,
            lambda number, sums: (number + 1, sums + self._sums.pack(update(number))),
            (tf.zeros_like(updates), self._sums.zeros()),
            parallel_iterations=1,
        )
        means = {name: Mean(total, updates) for name, total in self._sums.unpack(sums).items()}
        return means | {"updates": Total(updates)}

    def _descend(
        self, loss: Callable[..., Any], arguments: Callable[[Tensor], tuple], updates: Any, learning_rate: Tensor | None
    ) -> Metrics:
        def differentiate(*own: Any) -> tuple[list[Tensor], Metrics]:
            with tf.GradientTape() as tape:
                result = loss(*own)
                value, others = result if isinstance(result, tuple) else (result, {})
            gradients = tape.gradient(value, [each.value for each in self._weights], unconnected_gradients="zero")
            return [tf.convert_to_tensor(each) for each in gradients], {"loss": value, **others}

        def descend(update: Tensor) -> Metrics:
            data, *others = arguments(update)
            gradients, metrics = data.mean(differentiate, *others)
            return metrics | {"gradient_norm": self.step(gradients)}

        self._set_rate(learning_rate)
        self._sums.declare("loss", "gradient_norm")  # Run eagerly, a loop of no steps would name none.
        return self.repeat(descend, updates)

    def _set_rate(self, rate: Tensor | None) -> None:
        if rate is not None:
            variable = self.optimizer.learning_rate.value
            variable.assign(tf.cast(rate, variable.dtype))


def minibatches(size: int, batch_size: int, epochs: int, seed: Tensor) -> Tensor:
    """Row numbers, [update, batch_size], that cover all rows in each epoch. An epoch's last batch wraps around.

    Sorting is slow under XLA, so the rows are shuffled once, and each epoch walks that order with a stride of its own.
    """
    shuffle_seed, stride_seed, offset_seed = split(seed, 3)
    order = tf.argsort(uniform([size], shuffle_seed))
    strides = tf.constant([each for each in range(1, min(size, 1024) + 1) if math.gcd(each, size) == 1], tf.int64)
    stride = tf.gather(strides, integers([epochs, 1], stride_seed, strides.shape[0]))
    offset = integers([epochs, 1], offset_seed, size)
    places = (offset + stride * tf.range(math.ceil(size / batch_size) * batch_size, dtype=tf.int64)) % size
    return tf.reshape(tf.gather(order, places), [-1, batch_size])
