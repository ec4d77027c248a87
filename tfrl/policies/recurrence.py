"""The recurrent layer, and the state that an agent's networks carry through an episode."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.gru import gru_sequence, gru_step
from tfrl.policies.encoder import Encoder

_LONGEST_MEMORY = 32


class Recurrent(keras.layers.Layer):
    """A layer whose last output is its state after each row."""


class GRU(Recurrent):
    """Gives the state after each row, from its values and the `restart` and `state` of `RecurrentFeatures`.

    Args:
        size: Of its state.
        slot: Which part of `state` is its own, where that holds the states of several networks side by side.
    """

    def __init__(self, size: int, slot: int) -> None:
        super().__init__(dtype="float32")
        self.size = size
        self._columns = slice(slot * size, (slot + 1) * size)

    def build(self, shapes: Sequence[tuple[int, ...]]) -> None:
        size = self.size
        # The units start with memories from one step to many (Tallec and Ollivier 2018). A candidate's bias moves the
        # state even while all inputs are zero, so that the network can count steps.
        memory = np.geomspace(1, _LONGEST_MEMORY, size)
        reset_bias = np.zeros(size)
        update_bias = np.log(memory)
        candidate_bias = np.resize([0.01, -0.01], size)
        bias = np.concatenate([reset_bias, update_bias, candidate_bias])
        input_size = shapes[0][-1]
        spread = keras.initializers.VarianceScaling(1.0, "fan_in", "uniform")
        self.kernel = self.add_weight((input_size, 3 * size), spread, name="kernel")
        self.recurrent_kernel = self.add_weight((size, 3 * size), "orthogonal", name="recurrent_kernel")
        self.bias = self.add_weight((3 * size,), lambda shape, dtype: tf.constant(bias, dtype), name="bias")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        values, restart, state = inputs
        state = state[:, self._columns]
        projected = tf.matmul(values, self.kernel) + self.bias
        kernel = tf.convert_to_tensor(self.recurrent_kernel)
        count = state.shape[0]
        if count is None or values.shape[0] == count:
            return gru_step(projected, state, kernel)
        # There are more rows than states, so the rows are sequences, as [time, sequence], and the states their first.
        projected = tf.reshape(projected, [-1, count, 3 * self.size])
        restart = tf.reshape(restart, [-1, count])
        states = gru_sequence(projected, state, restart, kernel)
        return tf.reshape(states, [-1, self.size])

    def compute_output_shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int | None, int]:
        return shapes[0][0], self.size


class _Stepper(NamedTuple):
    """One network's way from an observation to its next state."""

    encoder: Encoder
    model: keras.Model  # As `with_state` gives it.

    def next_state(self, observation: tuple[Tensor, ...]) -> Tensor:
        _, state = self.model(self.encoder(observation), training=False)
        return state


class Recurrence:
    """The recurrent networks of one agent. In training they all step along, each with its own part of one state."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._policy: _Stepper | None = None
        self._others: list[_Stepper] = []

    @property
    def slots(self) -> int:
        """How many networks there are. The first slot is kept for the policy, which may be made last."""
        return 1 + len(self._others)

    def follow(self, encoder: Encoder, model: keras.Model, *, is_policy: bool) -> None:
        """Adds a model of the features of `encoder`."""
        stepper = _Stepper(encoder, with_state(model))
        if is_policy:
            self._policy = stepper
        else:
            self._others.append(stepper)

    def step(self, observation: tuple[Tensor, ...]) -> Tensor:
        """The whole state after an observation, whose last leaf is the state before it."""
        steppers = [self._policy, *self._others]
        states = [stepper.next_state(observation) for stepper in steppers if stepper is not None]
        return tf.concat(states, axis=1)


def with_state(model: keras.Model) -> keras.Model:
    """A model of features that gives a pair: what `model` does, and its state after each row."""
    layers = [each for each in model.layers if isinstance(each, Recurrent)]
    if len(layers) != 1:
        raise ValueError(
            f"With recurrent_size, the model {model.name} needs one recurrent layer, but it has {len(layers)}. Make it "
            "with spec.actor, or from one call of spec.trunk."
        )
    state = tf.nest.flatten(layers[0].output)[-1]
    return keras.Model(model.input, (model.output, state), name=model.name)
