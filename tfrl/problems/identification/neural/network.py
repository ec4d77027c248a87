"""Neural state-space models side by side, each with an encoder of its start state (Beintema et al. 2023)."""

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.identification.neural.history import feature_count
from tfrl.problems.learned.networks import MIDPOINT, Members, mean_rates

MEMBERS = 5


def layer_width(states: int) -> int:
    return max(16, 4 * states)


class StateSpaces(keras.layers.Layer):
    """x' = field(x, u) and y = output(x), all standardised. Tensors are [members, batch, ...]."""

    def __init__(self, states: int, inputs: int, outputs: int) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.states = states
        width = layer_width(states)
        self.encoder = Members(MEMBERS, [feature_count(inputs, outputs), width, states], tf.tanh)
        self.decoder = Members(MEMBERS, [states, width, outputs], tf.tanh)
        self._field = Members(MEMBERS, [states + inputs, width, width, states], tf.tanh)
        self.built = True

    def rates(self, x: Tensor, u: Tensor) -> Tensor:
        # The leak makes the untrained model stable.
        return self._field(tf.concat([x, u], axis=-1)) - 0.5 * x

    def squared_weights(self) -> Tensor:
        """How far the members are from linear models."""
        return tf.add_n([each.squared_weights() for each in (self.encoder, self.decoder, self._field)])

    def run(self, start: Tensor, inputs: Tensor, intervals: Tensor) -> Tensor:
        """The states [steps + 1, members, batch, n] from `start`, under held `inputs` and `intervals` [steps, ...]."""

        def advance(x: Tensor, step: tuple[Tensor, Tensor]) -> Tensor:
            u, interval = step

            def change(rates: Tensor) -> Tensor:
                return interval[..., None] * rates

            return x + change(mean_rates(lambda x: self.rates(x, u), change, x, MIDPOINT))

        later = tf.scan(advance, (inputs, intervals), start)
        return tf.concat([start[None], later], axis=0)

    def outputs(self, states: Tensor) -> Tensor:
        """From the states of a run to its outputs, [steps, members, batch, outputs]."""
        steps, members, batch, size = states.shape
        by_member = tf.reshape(tf.transpose(states, [1, 0, 2, 3]), [members, steps * batch, size])
        outputs = tf.reshape(self.decoder(by_member), [members, steps, batch, -1])
        return tf.transpose(outputs, [1, 0, 2, 3])
