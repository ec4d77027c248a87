"""Gradient descent: the one loop by which all agents fit their networks."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.averaging import WeightAverage
from tfrl.core.devices.replicas import Distributed, apply_gradients
from tfrl.core.reports import Mean, Metrics, ScalarVector, Total
from tfrl.math.regularization import with_penalty
from tfrl.math.seeds import fold, integers, split, uniform
from tfrl.math.sequences import count_and_length, gather_sequences
from tfrl.math.tensors import few_vectors

T = TypeVar("T")

#: What a loss returns: a scalar, or a scalar and further scalars to report.
Loss: TypeAlias = Tensor | tuple[Tensor, dict[str, Tensor]]

_MAX_STEP_METRICS = 32
_MAX_STRIDE = 1024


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
        is_due = updates % self._period == 0
        tf.cond(is_due, self._move, lambda: None)

    def _move(self) -> None:
        rate = self._rate
        for old, new in zip(self.model.trainable_variables, self._online.trainable_variables, strict=True):
            if rate == 1:
                old.value.assign(new.value.read_value())
            else:
                old.value.assign((1 - rate) * old.value + rate * new.value)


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
        average: A mean of the weights that does.
    """

    def __init__(
        self,
        models: keras.Model | Sequence[keras.Model],
        optimizer: keras.Optimizer,
        *,
        max_gradient_norm: float | None = None,
        target: TargetNetwork | None = None,
        average: WeightAverage | None = None,
    ) -> None:
        self._weights = _distinct_weights(tf.nest.flatten(models))
        optimizer.build(self._weights)
        self.optimizer = optimizer
        # The learning rate is a setting: restoring it would override the config.
        self.variables = [each for each in optimizer.variables if each.name != "learning_rate"]
        self._max_norm = max_gradient_norm or math.inf
        self._target = target
        self._average = average
        self._sums = ScalarVector[str](_MAX_STEP_METRICS)

    def fit(
        self,
        loss: Callable[[T, Tensor], Loss],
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
                progress = tf.cast(update, tf.float32) / tf.cast(updates, tf.float32)
                self._set_rate(learning_rate * (1 - progress))
            return data, data.seeds(fold(seed, update))

        return self._descend(loss, arguments, updates, learning_rate)

    def fit_epochs(
        self,
        loss: Callable[[T], Loss],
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
        # Plain rows count as sequences of one step.
        sequences, length = count_and_length(data.values[0])
        sequences_per_batch = min(max(batch_size // length, 1), sequences)
        orders = data.seeds(seed).map(lambda seed: minibatches(sequences, sequences_per_batch, epochs, seed))

        def minibatch_loss(whole: T, order: Tensor, update: Tensor) -> Loss:
            chosen = tf.gather(order, update)
            return loss(gather_sequences(whole, chosen))

        updates = epochs * math.ceil(sequences / sequences_per_batch)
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

        norm = _global_norm(gradients)
        # Without a limit too: unless each write waits for all gradients, XLA copies every weight before writing it.
        scale = tf.where(norm > self._max_norm, self._max_norm / norm, tf.ones_like(norm))
        clipped = [tf.cast(scale, gradient.dtype) * gradient for gradient in gradients]
        apply_gradients(self.optimizer, clipped, self._weights)

        if self._target:
            self._target.follow(self.optimizer.iterations.value.read_value())
        if self._average:
            self._average.follow(self.optimizer.iterations.value.read_value())
        if unit is not None:
            norm *= tf.cast(unit, norm.dtype)
        return norm

    def repeat(self, update: Callable[[Tensor], dict[str, Tensor]], updates: Tensor | int) -> Metrics:
        """Calls `update(number)`, which takes a `step`, so many times. Returns its scalars' means, and `updates`."""
        updates = tf.convert_to_tensor(updates)

        # The scalars travel as one vector, since their names are known only once `update` has been traced.
        def take_step(number: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
            scalars = update(number)
            return number + 1, sums + self._sums.pack(scalars)

        _, sums = tf.while_loop(
            lambda number, _: number < updates,
            take_step,
            (tf.zeros_like(updates), self._sums.zeros()),
            parallel_iterations=1,
        )
        means = {name: Mean(total, updates) for name, total in self._sums.unpack(sums).items()}
        return means | {"updates": Total(updates)}

    def _descend(
        self,
        loss: Callable[..., Loss],
        arguments: Callable[[Tensor], tuple],
        updates: Tensor | int,
        learning_rate: Tensor | float | None,
    ) -> Metrics:
        """Steps on `loss(*arguments(number))`, where the first argument is `Distributed`."""

        def differentiate(*own: object) -> tuple[list[Tensor], Metrics]:
            with tf.GradientTape() as tape:
                result = loss(*own)
            if not isinstance(result, tuple):
                result = (result, {})
            value, others = result
            variables = [weight.value for weight in self._weights]
            gradients = tape.gradient(value, variables, unconnected_gradients="zero")
            # An embedding's gradient is sparse.
            dense = [tf.convert_to_tensor(gradient) for gradient in gradients]
            return dense, {"loss": value, **others}

        def descend(update: Tensor) -> Metrics:
            data, *others = arguments(update)
            gradients, metrics = data.mean(differentiate, *others)
            return metrics | {"gradient_norm": self.step(gradients)}

        self._set_rate(learning_rate)
        self._sums.declare("loss", "gradient_norm")  # Run eagerly, a loop of no steps would name none.
        return self.repeat(descend, updates)

    def _set_rate(self, rate: Tensor | float | None) -> None:
        if rate is not None:
            variable = self.optimizer.learning_rate.value
            variable.assign(tf.cast(rate, variable.dtype))


def _distinct_weights(models: Sequence[keras.Model]) -> list[keras.Variable]:
    """The trainable weights in order. Those of a layer that several models share come once."""
    by_identity = {}
    for model in models:
        for weight in model.trainable_variables:
            by_identity[id(weight)] = weight
    return list(by_identity.values())


def _global_norm(gradients: Sequence[Tensor]) -> Tensor:
    """As `tf.linalg.global_norm`, but in a few kernels and of mixed dtypes."""
    dtype = tf.float32
    if all(gradient.dtype == tf.float64 for gradient in gradients):
        dtype = tf.float64
    vectors = few_vectors([tf.cast(gradient, dtype) for gradient in gradients])
    squares = [tf.tensordot(vector, vector, 1) for vector in vectors]
    return tf.sqrt(tf.add_n(squares))


def minibatches(size: int, batch_size: int, epochs: int, seed: Tensor) -> Tensor:
    """Row numbers, [update, batch_size], that cover all rows in each epoch. An epoch's last batch wraps around.

    Sorting is slow under XLA, so the rows are shuffled once, and each epoch walks that order with a stride of its own.
    """
    shuffle_seed, stride_seed, offset_seed = split(seed, 3)
    order = tf.argsort(uniform([size], shuffle_seed))

    # A stride reaches every row only if it shares no factor with their number.
    candidates = range(1, min(size, _MAX_STRIDE) + 1)
    strides = [stride for stride in candidates if math.gcd(stride, size) == 1]
    chosen = integers([epochs, 1], stride_seed, len(strides))
    stride = tf.gather(tf.constant(strides, tf.int64), chosen)
    offset = integers([epochs, 1], offset_seed, size)

    rows_per_epoch = math.ceil(size / batch_size) * batch_size
    places = (offset + stride * tf.range(rows_per_epoch, dtype=tf.int64)) % size
    return tf.reshape(tf.gather(order, places), [-1, batch_size])
