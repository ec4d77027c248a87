"""Layers that all members of a set share (Zaheer et al. 2017). They take the features of `Members`.

No weight depends on a member's place, or on the limit. A member's flag serves as its bias, so the padding stays zero.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor

# A score starts as mostly the member's own, and so stays sound for sets unlike those of training.
_CONTEXT_GAIN = 0.5


class Pooling(keras.layers.Layer):
    """A set as one vector: its size, its mean member, and the mean and the maximum of what each member encodes as."""

    def __init__(self, units: int) -> None:
        super().__init__(dtype="float32")
        self.units = units

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight((shape[-1] - 1, self.units), _rectified(), name="kernel")

    def call(self, features: Tensor) -> Tensor:
        encoded = tf.nn.relu(_each_member(features[..., :-1], self.kernel))
        count = tf.maximum(tf.reduce_sum(features[..., :1], axis=1), 1.0)
        mean_member = tf.reduce_sum(features, axis=1) / count  # Its flag tells an empty set from any other.
        mean = tf.reduce_sum(encoded, axis=1) / count
        return tf.concat([mean_member, mean, tf.reduce_max(encoded, axis=1)], axis=1)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return shape[0], shape[-1] + 2 * self.units


class Scoring(keras.layers.Layer):
    """A score for each place of a set, [batch, most], from its features and a context, [batch, size].

    The members' scores have mean 0, as a dueling network's advantages must, and those of the padding are 0.

    Args:
        gain: Scales the scores at the start.
    """

    def __init__(self, units: int, gain: float) -> None:
        super().__init__(dtype="float32")
        self.units = units
        self.gain = gain

    def build(self, shapes: Sequence[tuple[int, ...]]) -> None:
        features, context = shapes
        orthogonal = keras.initializers.Orthogonal
        units = self.units
        self.member_kernel = self.add_weight((features[-1] - 1, units), _rectified(), name="member_kernel")
        self.context_kernel = self.add_weight((context[-1], units), orthogonal(_CONTEXT_GAIN), name="context_kernel")
        self.hidden_kernel = self.add_weight((units, units), _rectified(), name="hidden_kernel")
        self.hidden_bias = self.add_weight((units,), "zeros", name="hidden_bias")
        self.score_kernel = self.add_weight((units, 1), orthogonal(self.gain), name="score_kernel")

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        features, context = inputs
        shift = tf.matmul(context, self.context_kernel)
        hidden = tf.nn.relu(_each_member(features[..., :-1], self.member_kernel) + shift[:, None])
        hidden = tf.nn.relu(_each_member(hidden, self.hidden_kernel) + self.hidden_bias)
        present = features[..., 0]
        scores = present * _each_member(hidden, self.score_kernel)[..., 0]
        count = tf.maximum(tf.reduce_sum(present, axis=1, keepdims=True), 1.0)
        return scores - present * tf.reduce_sum(scores, axis=1, keepdims=True) / count

    def compute_output_shape(self, shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
        return tuple(shapes[0][:2])


def _each_member(values: Tensor, kernel: keras.Variable) -> Tensor:
    """[batch, most, inputs] times [inputs, outputs], as one plain product, which every converter has."""
    _, most, inputs = values.shape
    product = tf.matmul(tf.reshape(values, [-1, inputs]), kernel)
    return tf.reshape(product, [-1, most, kernel.shape[1]])


def _rectified() -> keras.Initializer:
    """Keeps the size of a value through a layer and its ReLU."""
    return keras.initializers.HeUniform()
