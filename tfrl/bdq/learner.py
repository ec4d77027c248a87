"""The Q-network, its target, and how they learn."""

from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.bdq import values
from tfrl.bdq.config import BDQConfig
from tfrl.bdq.experience import Batch, Experience
from tfrl.bdq.network import q_network
from tfrl.graphs import entries
from tfrl.math.seeds import fold
from tfrl.policies.encoder import Encoder
from tfrl.policies.networks import Network
from tfrl.policies.normalizer import RunningNormalizer
from tfrl.spaces.actions import DiscreteActions
from tfrl.training.replicas import Replicas, Shards


class Scores(NamedTuple):
    """The metrics of an update."""

    loss: Tensor
    q_value: Tensor
    gradient_norm: Tensor


class Learner:
    """What all replicas share."""

    def __init__(self, encoder: Encoder, actions: DiscreteActions, network: Network | None, config: BDQConfig) -> None:
        self._encoder = encoder
        self._actions = actions
        self._config = config
        self.model, self._advantages = q_network(encoder, actions, network, config)
        self.target = None
        if config.target_period:
            self.target = q_network(encoder, actions, network, config).q
            self.target.set_weights(self.model.get_weights())
        self.reward_scaler = RunningNormalizer(center=False, clip=None) if config.normalize_rewards else None
        self.optimizer = keras.optimizers.Adam(config.learning_rate)
        self.optimizer.build(self.model.trainable_variables)

    def q_values(self, observation: tuple[Tensor, ...], model: keras.Model | None = None) -> Tensor:
        """[batch, branch, widest], by the online network unless another is given."""
        return self._actions.pad((model or self.model)(self._encoder(observation), training=False))

    def advantages(self, observation: tuple[Tensor, ...]) -> Tensor:
        """[batch, branch, widest], by the online network. They are enough for choosing."""
        return self._advantages(self._encoder(observation), training=False)

    def targets(self, batch: Batch) -> Tensor:
        """[batch]."""
        judge = self.q_values(batch.next_observation, self.target)
        chooser = self.advantages(batch.next_observation) if self._config.double_q and self.target else judge
        legal = self._actions.legal(batch.next_action_mask)
        # The step that meets a time limit need not come with a mask, but it must bootstrap.
        legal |= self._actions.legal() & ~tf.reduce_any(legal, axis=-1, keepdims=True)
        following = values.next_values(judge, chooser, legal)
        reward = self.reward_scaler(batch.reward) if self.reward_scaler else batch.reward
        discount = self._config.discount ** (1 + tf.cast(batch.extra_return_steps, tf.float32))
        return values.branching_target(reward, batch.terminated, following, discount)

    def anneal(self, steps: Tensor) -> None:
        """Sets the learning rate to what it should be after so many steps."""
        if half_life := self._config.learning_rate_half_life:
            rate = self._config.learning_rate * 0.5 ** (tf.cast(steps, tf.float32) / half_life)
            self.optimizer.learning_rate.value.assign(rate)

    def fit(self, replicas: Replicas, experience: Shards[Experience], updates: Tensor, seed: Tensor) -> Scores:
        """Takes `updates` gradient steps, each on a fresh sample, and returns the sums of their scores."""

        def descend(update: Tensor, total: Scores) -> tuple[Tensor, Scores]:
            gradients, loss, q_value = replicas.mean(self._gradients, experience, replicas.seeds(fold(seed, update)))
            weights = self.model.trainable_variables
            norm = replicas.descend(self.optimizer, gradients, weights, self._config.max_gradient_norm)
            if self.target:
                due = self.optimizer.iterations.value.read_value() % self._config.target_period == 0
                tf.cond(due, self._move_target, lambda: None)
            return update + 1, tf.nest.map_structure(tf.add, total, Scores(loss, q_value, norm))

        start = tf.zeros_like(updates), Scores(*tf.unstack(tf.zeros(3)))
        return tf.while_loop(lambda update, _: update < updates, descend, start, parallel_iterations=1)[1]

    def _gradients(self, experience: Experience, seed: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        """The gradients, loss and mean Q-value of a sample, which gets its new priorities on the way."""
        batch = experience.sample(self._config.batch_size, seed)
        targets = self.targets(batch)
        with tf.GradientTape() as tape:
            chosen = entries(self.q_values(batch.observation), batch.action)
            errors = targets[:, None] - chosen
            loss = values.td_loss(errors, batch.weight)
        experience.prioritize(batch, values.priorities(errors))
        weights = [each.value for each in self.model.trainable_variables]
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        return [tf.convert_to_tensor(each) for each in gradients], loss, tf.reduce_mean(chosen)

    def _move_target(self) -> None:
        assert self.target
        rate = self._config.target_rate
        for old, new in zip(self.target.trainable_variables, self.model.trainable_variables, strict=True):
            old.value.assign(new.value.read_value() if rate == 1 else (1 - rate) * old.value + rate * new.value)
