"""The distributions that policies act by. Both are named tuples, so they pass through `tf.function` and loops."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.graphs import entries
from tfrl.math.seeds import normal, uniform

_LOG_TWO_PI = math.log(2 * math.pi)


class Gaussian(NamedTuple):
    """A Gaussian with a diagonal covariance. Log-probability, KL and entropy sum over the last axis.

    Attributes:
        mean: [..., size].
        log_std: Broadcasts against `mean`.
    """

    mean: Tensor
    log_std: Tensor

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density of `value`, which is [..., size]."""
        distance = (value - self.mean) * tf.exp(-self.log_std)
        return -tf.reduce_sum(0.5 * tf.square(distance) + self.log_std + 0.5 * _LOG_TWO_PI, axis=-1)

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self || other)."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * tf.exp(-other.log_std)
        return tf.reduce_sum(0.5 * (tf.math.expm1(2 * log_ratio) + tf.square(distance)) - log_ratio, axis=-1)

    def entropy(self) -> Tensor:
        """The differential entropy, in nats."""
        return tf.reduce_sum(self.log_std + tf.zeros_like(self.mean) + 0.5 * (1 + _LOG_TWO_PI), axis=-1)

    def sample(self, seed: Tensor) -> Tensor:
        """One draw for a stateless seed."""
        return self._perturbed(tf.cast(self._noise(tf.shape(self.mean), seed), tf.convert_to_tensor(self.mean).dtype))

    @staticmethod
    def _noise(shape: Tensor, seed: Tensor) -> Tensor:
        return normal(shape, seed)

    def _perturbed(self, noise: Tensor) -> Tensor:
        """The draw that goes with `noise`. Zero noise gives the mode."""
        return self.mean + tf.exp(self.log_std) * noise

    def _coordinates(self) -> list[Tensor]:
        return [self.mean, self.log_std + tf.zeros_like(self.mean)]

    def _fisher_product(self, tangents: list[Tensor]) -> list[Tensor]:
        """The Fisher matrix of the coordinates, times a change of them."""
        return [tangents[0] * tf.exp(-2 * self.log_std), 2 * tangents[1]]


class Categorical(NamedTuple):
    """A distribution over the last axis. Entries that are masked out have probability zero, whatever their logits.

    A row with no legal entry raises `ValueError` in eager mode. In a graph, its probabilities are all zero.

    Attributes:
        logits: [..., size].
        mask: True where an entry is legal. Broadcasts against `logits`.
    """

    logits: Tensor
    mask: Tensor | None = None

    def probabilities(self) -> Tensor:
        """[..., size]."""
        return self._only_legal(tf.exp(self._log_probabilities()), 0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of the entries numbered `value`, which is [...]."""
        return entries(self._only_legal(self._log_probabilities(), -math.inf), tf.cast(value, tf.int32))

    def kl(self, other: "Categorical") -> Tensor:
        """KL(self || other)."""
        return self._expectation(self._log_probabilities() - other._only_legal(other._log_probabilities(), -math.inf))

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return -self._expectation(self._log_probabilities())

    def sample(self, seed: Tensor) -> Tensor:
        """One draw for a stateless seed, as int32 [...]."""
        return self._perturbed(
            tf.cast(self._noise(tf.shape(self.logits), seed), tf.convert_to_tensor(self.logits).dtype)
        )

    @staticmethod
    def _noise(shape: Tensor, seed: Tensor) -> Tensor:
        return gumbel(uniform(shape, seed))

    def _perturbed(self, noise: Tensor) -> Tensor:
        """The draw that goes with Gumbel `noise`. Zero noise gives the mode."""
        return tf.argmax(self._only_legal(self.logits + noise), axis=-1, output_type=tf.int32)

    def _coordinates(self) -> list[Tensor]:
        return [self.logits]

    def _fisher_product(self, tangents: list[Tensor]) -> list[Tensor]:
        return [self.probabilities() * (tangents[0] - self._expectation(tangents[0])[..., None])]

    def _log_probabilities(self) -> Tensor:
        return tf.nn.log_softmax(self._only_legal(self.logits))

    def _expectation(self, values: Tensor) -> Tensor:
        probabilities = self.probabilities()
        # Select before multiplying: 0 * inf would be NaN, in the value and in its gradient.
        return tf.reduce_sum(probabilities * tf.where(probabilities == 0, tf.zeros_like(values), values), axis=-1)

    def _only_legal(self, values: Tensor, otherwise: float | None = None) -> Tensor:
        """`values` where legal. Elsewhere `otherwise`, or else a finite number so low that it never counts."""
        values = tf.convert_to_tensor(values)
        if self.mask is None:
            return values
        mask = tf.cast(self.mask, tf.bool)
        if tf.executing_eagerly() and not tf.reduce_all(tf.reduce_any(mask, axis=-1)):
            raise ValueError("The mask leaves no legal action. Every row of it needs at least one true entry.")
        return tf.where(
            mask, values, tf.constant(values.dtype.min / 2 if otherwise is None else otherwise, values.dtype)
        )


Distribution = Gaussian | Categorical


def gumbel(noise: Tensor) -> Tensor:
    """Standard Gumbel noise from noise that is uniform on [0, 1)."""
    return -tf.math.log(-tf.math.log(tf.maximum(noise, 1e-20)))
