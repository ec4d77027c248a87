"""BDQ's losses (Tavakoli et al. 2018, section 3). Values for all choices are [batch, branch, widest]."""

import math

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq import recipe
from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.network import QNetwork, branches_of
from tfrl.agents.bdq.replay import Replay, Sample
from tfrl.agents.bdq.returns import n_step_returns
from tfrl.agents.bdq.rewards import RewardUnits
from tfrl.extend import DiscreteActions, Encoder, TaskSpec
from tfrl.math.q_learning import greedy_value, td_target
from tfrl.math.sequences import AnyFeatures
from tfrl.math.tensors import entries

#: A loss, and the metrics that go with it.
Loss = tuple[Tensor, dict[str, Tensor]]

# Not minus infinity, which would make the gradient NaN.
_ILLEGAL_LOGIT = -1e30


def sequence_count(config: BDQConfig) -> int:
    """How many sequences make up a batch."""
    return math.ceil(config.batch_size / config.sequence_length)


class Losses:
    """Each loss is that of a batch from the replay, whose rows it gives their new priorities.

    Args:
        target: The target network, if there is one. It gives flat Q-values, as `network.q` does.
    """

    def __init__(
        self,
        spec: TaskSpec,
        config: BDQConfig,
        encoder: Encoder,
        network: QNetwork,
        target: keras.Model | None,
        rewards: RewardUnits,
    ) -> None:
        self._spec = spec
        self._actions = branches_of(spec)
        self._config = config
        self._encoder = encoder
        self._network = network
        self._target = target or network.q
        self._is_double = recipe.double_q(config, self._actions) and target is not None
        self._rewards = rewards
        if spec.recurrence:
            self._online_with_state = spec.with_state(network.padded)
            self._target_with_state = spec.with_state(self._target)

    def of_transitions(self, replay: Replay, sample: Sample, *, ranks_by_return: bool = True) -> Loss:
        """The mean over branches of the squared TD errors, plus the loss of imitation on demonstrated rows.

        Without `ranks_by_return`, the TD errors move all of a state's values alike.
        """
        targets = self.targets(sample)
        values = self._network.padded(self._encoder(sample.observation), training=False)
        chosen = entries(values, sample.action)
        if ranks_by_return:
            errors = self._td_errors(targets, chosen)
        else:
            errors = self._td_errors(targets, self._through_state_value(chosen, values))

        # Absolute errors, since those of opposite sign must not cancel.
        replay.prioritize(sample.number, tf.reduce_sum(tf.abs(errors), axis=-1))

        # The cross-entropy of the choice among those that were legal, with the values as logits.
        logits = tf.where(legal_or_all(self._actions, sample.action_mask), values, _ILLEGAL_LOGIT)
        cross_entropy = tf.reduce_logsumexp(logits, axis=-1) - chosen
        imitation = tf.where(sample.demonstrated[:, None], cross_entropy, 0)

        row_losses = tf.reduce_mean(tf.square(errors) + imitation, axis=-1)
        loss = tf.reduce_mean(sample.weight * row_losses)
        return loss, {"q_value": self._rewards.in_task_units(tf.reduce_mean(chosen))}

    def of_sequences(self, replay: Replay, seed: Tensor) -> Loss:
        """The squared TD errors along sequences, from stored states and after a burn-in (Kapturowski et al. 2019)."""
        config = self._config
        sequences = replay.sample_sequences(sequence_count(config), seed)
        steps = sequences.steps
        rows = steps.rows()
        length, batch = steps.reward.shape

        # Unroll both networks.
        features = self._spec.sequences(self._encoder(rows.observation), steps)
        values, online_state = self._online_with_state(features, training=False)
        _, target_state = self._target_with_state(features, training=False)
        chosen = tf.reshape(entries(values, rows.action), [length, batch, -1])

        # Each real successor meets the state that the network itself has by then, also where an episode ends.
        online_features = self._encoder((*rows.next_observation, online_state))
        target_features = self._encoder((*rows.next_observation, target_state))
        next_value = self._next_value(online_features, target_features, rows.next_action_mask)
        returns = n_step_returns(
            steps.reward,
            stops=steps.terminated | steps.truncated,
            per_step=(steps.terminated, tf.reshape(next_value, [length, batch])),
            steps=config.steps_in_return(),
            discount=config.discount,
        )
        terminated, last_value = returns.last
        targets = self._td_target(returns.reward, returns.steps, terminated, last_value)
        errors = tf.where(steps.valid[..., None], self._td_errors(targets, chosen), 0.0)

        # The paper's mixture: a mean alone would hide one large error in a long sequence.
        sizes = tf.reduce_sum(tf.abs(errors), axis=-1)
        priorities = 0.9 * tf.reduce_max(sizes, axis=0) + 0.1 * tf.reduce_mean(sizes, axis=0)
        replay.prioritize(sequences.number, priorities)

        is_past_burn_in = tf.range(length) >= config.burn_in
        is_learned = tf.cast(steps.valid & is_past_burn_in[:, None], tf.float32)
        share = tf.math.divide_no_nan(is_learned, tf.reduce_sum(is_learned))
        step_losses = tf.reduce_mean(tf.square(errors), axis=-1)
        loss = tf.reduce_sum(share * sequences.weight * step_losses)
        mean_value = tf.reduce_sum(share * tf.reduce_mean(chosen, axis=-1))
        return loss, {"q_value": self._rewards.in_task_units(mean_value)}

    def targets(self, sample: Sample) -> Tensor:
        """One TD target for all branches, [batch]."""
        features = self._encoder(sample.next_observation)
        next_value = self._next_value(features, features, sample.next_action_mask)
        return self._td_target(sample.reward, sample.steps, sample.terminated, next_value)

    def _td_target(self, reward: Tensor, steps: Tensor, terminated: Tensor, next_value: Tensor) -> Tensor:
        """The target of a `reward` that covers so many `steps`."""
        reward = self._rewards.learned_reward(reward, terminated, steps)
        return td_target(reward, terminated, next_value, self._config.discount**steps)

    def _next_value(self, online_features: AnyFeatures, target_features: AnyFeatures, mask: Tensor | None) -> Tensor:
        """The mean over branches of the value of the best legal choice, [batch]."""
        legal = legal_or_all(self._actions, mask)
        target_values = self._actions.pad(self._target(target_features, training=False))

        def best(values: Tensor, chooser: Tensor | None = None) -> Tensor:
            return tf.reduce_mean(greedy_value(values, legal, chooser), axis=-1)

        if self._config.clipped_q:
            online_values = self._actions.pad(self._network.q(online_features, training=False))
            chooser = online_values if self._is_double else None
            value = best(target_values, chooser)
            return tf.where(self._clips(), tf.minimum(value, best(online_values)), value)
        if self._is_double:
            advantages = self._network.advantages(online_features, training=False)
            return best(target_values, chooser=advantages)
        return best(target_values)

    def _clips(self) -> Tensor | bool:
        """Hopeful values keep an agent failing. Where nothing ends, the lower value only makes a bias of the noise."""
        if self._config.clipped_q == "auto":
            return self._rewards.may_end()
        return True

    def _td_errors(self, targets: Tensor, chosen: Tensor) -> Tensor:
        """The errors of the chosen values, [..., branch]. If shared, all are that of the branches' mean."""
        if self._config.shared_error:
            mean = tf.reduce_mean(chosen, axis=-1, keepdims=True)
            chosen = tf.broadcast_to(mean, chosen.shape)
        return targets[..., None] - chosen

    def _through_state_value(self, chosen: Tensor, values: Tensor) -> Tensor:
        """`chosen`, with a gradient that reaches only the state's value: the mean of a branch's real choices."""
        total = tf.reduce_sum(tf.where(self._actions.legal(), values, 0), axis=-1)
        state_value = total / np.array(self._actions.sizes, np.float32)
        return state_value + tf.stop_gradient(chosen - state_value)


def legal_or_all(actions: DiscreteActions, mask: Tensor | None) -> Tensor:
    """The choices that a stored mask allows, or all of a branch in which it allows none.

    The step that meets a time limit need not come with a mask, but it must bootstrap.
    """
    legal = actions.legal(mask)
    has_no_mask = ~tf.reduce_any(legal, axis=-1, keepdims=True)
    return legal | (actions.legal() & has_no_mask)
