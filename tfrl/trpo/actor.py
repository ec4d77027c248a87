"""The policy network and its trust-region step (Schulman et al. 2015)."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import math
from tfrl.math.distributions import Distribution
from tfrl.math.trust_region import dot
from tfrl.policies.encoder import Encoder, Features
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network, WithLogStd, dense, hidden_layers, torso
from tfrl.training.replicas import Replicas, Shards
from tfrl.trpo.config import TRPOConfig


class Samples(NamedTuple):
    """One replica's steps, ready to learn from. Each field is [batch, ...]."""

    features: Features
    action_mask: Tensor
    action: Tensor
    advantage: Tensor
    target: Tensor  # for the critic
    weight: Tensor  # 0 for a step that is no transition; 1 on average over all replicas


class Actor:
    """The network from features to a distribution over choices."""

    def __init__(self, interface: Interface, encoder: Encoder, network: Network | None, config: TRPOConfig) -> None:
        self._interface = interface
        self._config = config
        features = encoder.feature_inputs()
        actions = interface.actions
        hidden = hidden_layers(torso(encoder, features, network), config.hidden_sizes, config.activation)
        outputs = dense(actions.size, gain=0.01)(hidden)
        if not actions.sizes:
            outputs = WithLogStd(actions.size, config.initial_log_std)(outputs)
        self.model = keras.Model(features, outputs, name="actor")

    def distribution(self, features: Features, action_mask: Tensor) -> Distribution:
        """Under the current weights."""
        return self._interface.distribution(self.model(features, training=False), action_mask)

    def improve(self, replicas: Replicas, samples: Shards[Samples], max_kl: Tensor | float) -> dict[str, Tensor]:
        """Takes the natural-gradient step that a line search accepts, if there is one."""
        config = self._config
        weights = self.model.trainable_variables
        start = math.flatten([each.value for each in weights])
        old = replicas.map(lambda batch: self._distribution_at(start, batch), samples)

        def gradient_of(batch: Samples, old: Distribution) -> tuple[Tensor, Tensor]:
            gradient = math.flat_gradient(lambda: self._scores(start, batch, old)[0], [start])[1]
            return gradient, _mean(batch, _joint(old.entropy()))

        def fisher_of(batch: Samples, vector: Tensor) -> Tensor:
            return math.fisher_vector_product(
                self._distribution_at, start, vector, batch, weights=batch.weight, subsample=config.fisher_subsample
            )

        gradient, entropy = replicas.mean(gradient_of, samples, old)
        direction = math.conjugate_gradient(
            lambda vector: replicas.mean(fisher_of, samples, vector) + config.cg_damping * vector,
            gradient,
            iterations=config.cg_iterations,
        )
        # Conjugate gradient leaves its residual orthogonal to x, so x'Fx equals x'g and needs no further product.
        step = direction * tf.sqrt(tf.math.divide_no_nan(2 * max_kl, dot(direction, gradient)))
        found = math.line_search(
            lambda candidate: replicas.mean(self._scores, candidate, samples, old),
            start,
            step,
            max_kl=max_kl,
            trials=config.line_search_trials,
            shrink=config.line_search_shrink,
        )
        math.assign_flat([each.value for each in weights], found.parameters)
        outcome = {"kl": found.kl, "surrogate_gain": found.gain, "accepted_step": found.fraction}
        return outcome | {"entropy": entropy, "gradient_norm": tf.norm(gradient)}

    def _scores(self, parameters: Tensor, batch: Samples, old: Any) -> tuple[Tensor, Tensor]:
        """The objective's gain over the old policy, and the KL from it."""
        new: Any = self._distribution_at(parameters, batch)
        gain = tf.math.expm1(_joint(new.log_prob(batch.action) - old.log_prob(batch.action))) * batch.advantage
        if self._config.entropy_bonus:
            gain += self._config.entropy_bonus * _joint(new.entropy() - old.entropy())
        return _mean(batch, gain), _mean(batch, _joint(old.kl(new)))

    def _distribution_at(self, parameters: Tensor, batch: Samples) -> Distribution:
        weights = math.unflatten(parameters, self.model.trainable_variables)
        others = [each.value for each in self.model.non_trainable_variables]
        outputs, _ = self.model.stateless_call(weights, others, batch.features, training=False)
        return self._interface.distribution(outputs, batch.action_mask)


def _joint(values: Tensor) -> Tensor:
    """The sum over the branches of a discrete action. A Gaussian has summed its dimensions already."""
    return tf.reduce_sum(values, axis=-1) if values.shape.rank > 1 else values


def _mean(batch: Samples, values: Tensor) -> Tensor:
    return tf.reduce_mean(batch.weight * values)
