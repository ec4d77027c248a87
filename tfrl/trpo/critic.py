"""The value network and its regression."""

import math

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import integers, split, uniform
from tfrl.policies.encoder import Encoder, Features
from tfrl.policies.networks import Network, dense, hidden_layers, torso
from tfrl.training.replicas import Replicas, Shards
from tfrl.trpo.actor import Samples
from tfrl.trpo.config import TRPOConfig


class Critic:
    """The network from features to a value, with its optimiser."""

    def __init__(self, encoder: Encoder, network: Network | None, config: TRPOConfig) -> None:
        self._config = config
        features = encoder.feature_inputs()
        hidden = hidden_layers(torso(encoder, features, network), config.hidden_sizes, config.activation)
        self.model = keras.Model(features, dense(1, gain=1.0)(hidden), name="critic")
        self.optimizer = keras.optimizers.Adam(config.value_learning_rate)
        self.optimizer.build(self.model.trainable_variables)

    def value(self, features: Features) -> Tensor:
        """[batch]."""
        return self.model(features, training=False)[:, 0]

    def fit(self, replicas: Replicas, samples: Shards[Samples], seed: Tensor) -> Tensor:
        """Regresses on the targets in shuffled minibatches, and returns the mean squared error along the way."""
        config = self._config
        weights = self.model.trainable_variables
        size = samples.values[0].target.shape[0]
        batch_size = min(config.value_batch_size, size)
        updates = config.value_epochs * math.ceil(size / batch_size)
        orders = replicas.map(
            lambda seed: minibatches(size, batch_size, config.value_epochs, seed), replicas.seeds(seed)
        )

        def loss_and_gradients(batch: Samples, order: Tensor, update: Tensor) -> tuple[Tensor, list[Tensor]]:
            rows = tf.gather(order, update)
            fields = (batch.features, batch.target, batch.weight)
            features, target, weight = tf.nest.map_structure(lambda each: tf.gather(each, rows), fields)
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(weight * tf.square(self.value(features) - target))
            return loss, tape.gradient(loss, [each.value for each in weights], unconnected_gradients="zero")

        def descend(update: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            loss, gradients = replicas.mean(loss_and_gradients, samples, orders, update)
            replicas.apply(self.optimizer, gradients, weights)
            return update + 1, total + loss

        return tf.while_loop(lambda update, _: update < updates, descend, (0, 0.0), parallel_iterations=1)[1] / updates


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
