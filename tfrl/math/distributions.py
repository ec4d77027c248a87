"""The distributions that policies act by. They are named tuples, so they pass through `tf.function` and loops."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import normal, split, uniform
from tfrl.math.tensors import entries

_LOG_TWO_PI = math.log(2 * math.pi)
# No draw lies so many deviations out, and a little farther float32 has no room for the tail's probability.
_FARTHEST_TAIL = 9.0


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
        return tf.reduce_sum(_log_densities(self, value), axis=-1)

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self || other)."""
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * tf.exp(-other.log_std)
        # expm1 keeps the KL of two close distributions from being lost in rounding.
        divergences = 0.5 * (tf.math.expm1(2 * log_ratio) + tf.square(distance)) - log_ratio
        return tf.reduce_sum(divergences, axis=-1)

    def entropy(self) -> Tensor:
        """The differential entropy, in nats."""
        return tf.reduce_sum(self.log_std + tf.zeros_like(self.mean) + 0.5 * (1 + _LOG_TWO_PI), axis=-1)

    def sample(self, seed: Tensor) -> Tensor:
        """One draw for a stateless seed."""
        noise = normal(tf.shape(self.mean), seed)
        return sample_with(self, tf.cast(noise, tf.convert_to_tensor(self.mean).dtype))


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
        return _only_legal(self, tf.exp(log_probabilities(self)), 0.0)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of the entries numbered `value`, which is [...]."""
        return entries(_exact_log_probabilities(self), tf.cast(value, tf.int32))

    def kl(self, other: "Categorical") -> Tensor:
        """KL(self || other)."""
        log_ratio = log_probabilities(self) - _exact_log_probabilities(other)
        return _expectation(self, log_ratio)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return -_expectation(self, log_probabilities(self))

    def sample(self, seed: Tensor) -> Tensor:
        """One draw for a stateless seed, as int32 [...]."""
        noise = gumbel(uniform(tf.shape(self.logits), seed))
        return sample_with(self, tf.cast(noise, tf.convert_to_tensor(self.logits).dtype))


class MultiCategorical(Categorical):
    """Independent choices, [..., branch, size]. Log-probability, KL and entropy sum over the branches."""

    __slots__ = ()

    def log_prob(self, value: Tensor) -> Tensor:
        return tf.reduce_sum(super().log_prob(value), axis=-1)

    def kl(self, other: Categorical) -> Tensor:
        return tf.reduce_sum(super().kl(other), axis=-1)

    def entropy(self) -> Tensor:
        return tf.reduce_sum(super().entropy(), axis=-1)


class Joint(NamedTuple):
    """Continuous entries and discrete branches, all independent. A value is floats: [..., entries + branches]."""

    continuous: Gaussian
    discrete: MultiCategorical

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-density of the entries, plus the log-probability of the choices."""
        size = self.continuous.mean.shape[-1]
        return self.continuous.log_prob(value[..., :size]) + self.discrete.log_prob(value[..., size:])

    def kl(self, other: "Joint") -> Tensor:
        """KL(self || other)."""
        return self.continuous.kl(other.continuous) + self.discrete.kl(other.discrete)

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        return self.continuous.entropy() + self.discrete.entropy()

    def sample(self, seed: Tensor) -> Tensor:
        """One draw for a stateless seed."""
        first, second = split(seed, 2)
        return _joined(self.continuous.sample(first), self.discrete.sample(second))


Distribution = Gaussian | Categorical | Joint


def clipped_log_prob(distribution: Distribution, value: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """As `log_prob`, if all draws beyond a bound of a continuous entry count as one (Fujita and Maeda 2018)."""
    if isinstance(distribution, Joint):
        gaussian, categorical = distribution
        size = gaussian.mean.shape[-1]
        return clipped_log_prob(gaussian, value[..., :size], low, high) + categorical.log_prob(value[..., size:])
    if not isinstance(distribution, Gaussian):
        return distribution.log_prob(value)
    clipped = tf.clip_by_value(value, low, high)
    side = tf.sign(value - clipped)
    distance = side * (clipped - distribution.mean) * tf.exp(-distribution.log_std)
    tail = 0.5 * tf.math.erfc(tf.minimum(distance, _FARTHEST_TAIL) / math.sqrt(2))
    by_entry = tf.where(side == 0, _log_densities(distribution, value), tf.math.log(tail))
    return tf.reduce_sum(by_entry, axis=-1)


def _log_densities(gaussian: Gaussian, value: Tensor) -> Tensor:
    distance = (value - gaussian.mean) * tf.exp(-gaussian.log_std)
    return -(0.5 * tf.square(distance) + gaussian.log_std + 0.5 * _LOG_TWO_PI)


def sample_with(distribution: Distribution, noise: Tensor) -> Tensor:
    """The draw that goes with standard normal or Gumbel `noise`. Zero noise gives the mode."""
    if isinstance(distribution, Joint):
        gaussian, categorical = distribution
        size = gaussian.mean.shape[-1]
        discrete_noise = tf.reshape(noise[..., size:], [-1, *categorical.logits.shape[-2:]])
        return _joined(sample_with(gaussian, noise[..., :size]), sample_with(categorical, discrete_noise))
    if isinstance(distribution, Gaussian):
        return distribution.mean + tf.exp(distribution.log_std) * noise
    scores = _only_legal(distribution, distribution.logits + noise)
    return tf.argmax(scores, axis=-1, output_type=tf.int32)


def mode(distribution: Distribution) -> Tensor:
    """The most likely value."""
    if isinstance(distribution, Joint):
        return _joined(mode(distribution.continuous), mode(distribution.discrete))
    if isinstance(distribution, Gaussian):
        return distribution.mean
    return sample_with(distribution, 0.0)


def coordinates(distribution: Distribution) -> list[Tensor]:
    """The tensors that `fisher_product` takes changes of."""
    if isinstance(distribution, Joint):
        return coordinates(distribution.continuous) + coordinates(distribution.discrete)
    if isinstance(distribution, Gaussian):
        return [distribution.mean, distribution.log_std + tf.zeros_like(distribution.mean)]
    return [distribution.logits]


def fisher_product(distribution: Distribution, tangents: list[Tensor]) -> list[Tensor]:
    """The Fisher matrix of the coordinates, times a change of them."""
    if isinstance(distribution, Joint):
        gaussian, categorical = distribution
        return fisher_product(gaussian, tangents[:2]) + fisher_product(categorical, tangents[2:])
    if isinstance(distribution, Gaussian):
        mean_change, log_std_change = tangents
        return [mean_change * tf.exp(-2 * distribution.log_std), 2 * log_std_change]
    # The matrix is diag(p) - pp'.
    (logit_change,) = tangents
    centered = logit_change - _expectation(distribution, logit_change)[..., None]
    return [distribution.probabilities() * centered]


def log_probabilities(distribution: Categorical) -> Tensor:
    """The log-probability of every entry. That of an illegal one is very low, but finite."""
    return tf.nn.log_softmax(_only_legal(distribution, distribution.logits))


def gumbel(noise: Tensor) -> Tensor:
    """Standard Gumbel noise from noise that is uniform on [0, 1)."""
    return -tf.math.log(-tf.math.log(tf.maximum(noise, 1e-20)))


def _exact_log_probabilities(distribution: Categorical) -> Tensor:
    """As `log_probabilities`, with minus infinity for an illegal entry."""
    return _only_legal(distribution, log_probabilities(distribution), -math.inf)


def _joined(entries: Tensor, choices: Tensor) -> Tensor:
    return tf.concat([entries, tf.cast(choices, entries.dtype)], axis=-1)


def _expectation(distribution: Categorical, values: Tensor) -> Tensor:
    probabilities = distribution.probabilities()
    # Select before multiplying: 0 * inf would be NaN, in the value and in its gradient.
    possible_values = tf.where(probabilities == 0, tf.zeros_like(values), values)
    return tf.reduce_sum(probabilities * possible_values, axis=-1)


def _only_legal(distribution: Categorical, values: Tensor, otherwise: float | None = None) -> Tensor:
    """`values` where legal. Elsewhere `otherwise`, or else a finite number so low that it never counts."""
    values = tf.convert_to_tensor(values)
    if distribution.mask is None:
        return values
    mask = tf.cast(distribution.mask, tf.bool)
    if tf.executing_eagerly() and not tf.reduce_all(tf.reduce_any(mask, axis=-1)):
        raise ValueError("The mask leaves no legal action. Every row of it needs at least one true entry.")
    if otherwise is None:
        otherwise = values.dtype.min / 2  # Half, so that subtracting a logit cannot overflow.
    return tf.where(mask, values, tf.constant(otherwise, values.dtype))
