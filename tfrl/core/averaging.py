"""A moving mean of a model's weights, which makes a steadier policy than the latest ones (Polyak and Juditsky 1992)."""

import keras
import tensorflow as tf
from tensorflow import Tensor

#: The mean reaches back over no more than this share of the steps so far, so that a short run's is not stale.
_SHARE_OF_RUN = 0.1


class WeightAverage:
    """A copy of a model that holds the moving mean of its weights. The `Trainer` that is given it keeps it so.

    Args:
        online: The model that learns.
        model: A new one of the same layers, which becomes the copy.
        updates: The gradient steps that the mean reaches back over, once the run is ten times as long.
    """

    def __init__(self, online: keras.Model, model: keras.Model, *, updates: int) -> None:
        self.model = model
        self.variables = model
        self._online = online
        self._longest_window = updates
        self.catch_up()

    def catch_up(self) -> None:
        """Becomes equal to the model that learns."""
        self.model.set_weights(self._online.get_weights())

    def follow(self, updates: Tensor, stretch: Tensor | float = 1.0) -> Tensor:
        """Takes in the weights after so many gradient steps, and returns their share of the mean.

        The mean reaches `stretch` times as far back as usual.
        """
        usual_window = tf.minimum(_SHARE_OF_RUN * tf.cast(updates, tf.float32), self._longest_window)
        window = tf.maximum(stretch * usual_window, 1.0)
        for mean, latest in zip(self.model.trainable_variables, self._online.trainable_variables, strict=True):
            before = mean.value.read_value()
            mean.value.assign(before + (latest.value - before) / tf.cast(window, before.dtype))
        return 1 / window

    def hand_back(self) -> None:
        """Lets the model that learns go on from the mean. After `start_from`, only the policy is sure to be set."""
        self._online.set_weights(self.model.get_weights())
