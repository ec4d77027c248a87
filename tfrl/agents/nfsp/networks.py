"""The networks from an observation and a seat to a number for each action."""

from collections.abc import Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.extend import TaskSpec
from tfrl.games import Turn


def action_network(spec: TaskSpec, config: NFSPConfig) -> keras.Model:
    """A model of [*leaves, seat]. It is told the seat, after the user's layer, only if all seats share it."""
    encoder = spec.encoder(normalize=False)
    leaves = encoder.inputs()
    seat = keras.Input((), dtype="int32", name="player")
    seats_told = 0
    if config.share_networks and spec.players:
        seats_told = spec.players
    features = WithSeat(seats_told)(spec.trunk(encoder(leaves)), seat)
    numbers = spec.head(features, spec.actions.size, config.hidden_sizes, "relu", gain=0.01)
    return keras.Model([*leaves, seat], numbers)


def outputs(model: keras.Model, turn: Turn) -> Tensor:
    """What such a model gives for a batch of turns: [batch, action]."""
    return model([*turn.observation, turn.player], training=False)


def joint_network(models: Sequence[keras.Model]) -> keras.Model:
    """The model that gives each seat the outputs of its own."""
    if len(models) == 1:
        return models[0]
    inputs = [keras.Input(each.shape[1:], dtype=each.dtype, name=each.name) for each in models[0].inputs]
    seat = inputs[-1]
    of_all_seats = [model(inputs) for model in models]
    return keras.Model(inputs, OfOwnSeat(dtype="float32")(of_all_seats, seat))


def of_own_seat(outputs: Sequence[Tensor], seat: Tensor) -> Tensor:
    """For each row, the row of `outputs[seat]`. A single entry serves all seats."""
    chosen = outputs[0]
    for index, each in enumerate(outputs[1:], start=1):
        chosen = tf.where(tf.equal(seat, index)[:, None], each, chosen)
    return chosen


class WithSeat(keras.layers.Layer):
    """Appends the seat to features, as a one-hot code of `size` entries."""

    def __init__(self, size: int) -> None:
        super().__init__(dtype="float32")
        self._size = size

    def call(self, features: Tensor, seat: Tensor) -> Tensor:
        if not self._size:
            return features
        return tf.concat([features, tf.one_hot(seat, self._size)], axis=1)

    def compute_output_spec(self, features: keras.KerasTensor, seat: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor((None, features.shape[1] + self._size), "float32")


class OfOwnSeat(keras.layers.Layer):
    """`of_own_seat` as a layer."""

    def call(self, outputs: Sequence[Tensor], seat: Tensor) -> Tensor:
        return of_own_seat(outputs, seat)

    def compute_output_spec(self, outputs: Sequence[keras.KerasTensor], seat: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(outputs[0].shape, "float32")
