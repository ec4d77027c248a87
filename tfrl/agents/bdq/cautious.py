"""BDQ on a log alone: Q-learning that distrusts a choice as far as the log lacks it in such a state.

A classifier learns how often the log shows each choice. A choice's value is then lowered by about its standard error,
as in pessimistic value iteration (Jin et al. 2021), and steeply where the log all but lacks it (Fujimoto et al. 2019).
"""

import functools
import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.losses import Loss, legal_or_all
from tfrl.agents.bdq.network import branches_of, q_network, with_values_mapped
from tfrl.agents.bdq.rewards import RewardUnits
from tfrl.extend import (
    Distributed,
    LoggedSteps,
    Metrics,
    Parts,
    Round,
    Schedule,
    TargetNetwork,
    TaskSpec,
    Trainer,
    Transition,
)
from tfrl.math.q_learning import greedy_choice, td_target
from tfrl.math.seeds import random_rows
from tfrl.math.tensors import entries

_CLASSIFIER_SIZES = (64, 64)
#: The updates in which the automatic learning rate first halves.
_FIRST_HALVING = 2_000
#: The policy is a mean of the weights over about this share of the run. Noise would hide small advantages.
_AVERAGED_SHARE = 0.3
#: The bounds on how many numbers a choice's value is taken to be fitted with.
_FEWEST_PARAMETERS = 32
_MOST_PARAMETERS = 1024
_STANDARD_ERRORS = 0.7
#: A choice that is so much rarer than the commonest loses one typical reward more, and a rarer one far more.
_RARE = 0.003
#: A pooled target counts its observation's mean as so many rows of its own.
_PRIOR_ROWS = 5
_LEAST_LOG_CHANCE = -12.0
# Not minus infinity, which would make the gradient NaN.
_PADDING_LOGIT = -1e30


class _Examples(NamedTuple):
    observation: tuple[Tensor, ...]
    action: Tensor
    target: Tensor


class CautiousLearner:
    """The networks and the update. Each network gives Q-values and the log's log chances, [batch, branch, widest].

    Args:
        rows: How many steps there are to learn from.

    Attributes:
        parts: The policy and the state.
    """

    def __init__(self, spec: TaskSpec, config: BDQConfig, rows: int) -> None:
        self._config = config
        self._actions = branches_of(spec)
        self._encoder = spec.encoder(normalize=config.normalize_observations)
        self._rewards = RewardUnits(config)

        # A regression on so many features has this standard error, in typical rewards, if all rows show the choice.
        features = sum(leaf.size for leaf in spec.observations.leaves)
        self._error = math.sqrt(np.clip(features, _FEWEST_PARAMETERS, _MOST_PARAMETERS) / rows)

        self._online = self._network(spec)
        self._mean = self._network(spec)
        self._mean.set_weights(self._online.get_weights())
        self._target = TargetNetwork(
            self._online, self._network(spec), period=config.target_period or 1, rate=config.target_rate
        )
        optimizer = keras.optimizers.Adam(config.learning_rate)
        self._trainer = Trainer(
            self._online, optimizer, max_gradient_norm=config.max_gradient_norm, target=self._target
        )

        def flat_trusted(outputs: list[Tensor]) -> Tensor:
            return self._actions.unpad(self._trusted(*outputs))

        trusted = keras.layers.Lambda(flat_trusted, (self._actions.size,), dtype="float32")(self._mean.outputs)
        ranking = keras.Model(self._mean.input, self._rewards.ranking(trusted), name="q")
        policy = spec.policy(ranking, self._encoder, stochastic=False)
        policy.shown_model = with_values_mapped(policy.acting_model, self._rewards.ranking_in_task_units)
        state = {
            "encoder": self._encoder,
            "cautious_network": self._online,
            "cautious_mean": self._mean,
            "target_network": self._target,
            "optimizer": self._trainer,
            **self._rewards.state,
        }
        self.parts = Parts(policy, state)

    def update(self, data: Distributed[Transition], round: Round) -> Metrics:
        """Takes a round's gradient steps, and moves the policy's weights after them."""
        data = data.map(self._clipped)
        self._encoder.update(data)
        self._rewards.update(data)
        updates = tf.cast(tf.round(round.new_steps), tf.int64)
        rate = self._rate_schedule()(round.steps)
        fit = functools.partial(self._trainer.fit, updates=updates, seed=round.seed, learning_rate=rate)
        if round.local.values[0].pools is None:
            metrics = fit(self._drawn_loss, round.local)
        else:
            metrics = fit(self._pooled_loss, round.local.map(self._pooled_examples))

        share = tf.minimum(round.new_steps / (_AVERAGED_SHARE * tf.cast(round.steps, tf.float64)), 1)
        for mean, latest in zip(self._mean.trainable_variables, self._online.trainable_variables, strict=True):
            before = mean.value.read_value()
            mean.value.assign(before + tf.cast(share, before.dtype) * (latest.value - before))
        return metrics

    def go_on_from_policy(self) -> None:
        """Lets the other networks take the policy's weights, which are all that an export has."""
        self._online.set_weights(self._mean.get_weights())
        self._target.catch_up()

    def _network(self, spec: TaskSpec) -> keras.Model:
        values = q_network(spec, self._encoder, self._config).padded
        features = values.input
        logits = spec.action_outputs(features, _CLASSIFIER_SIZES, self._config.activation, gain=0.1)

        def normalized(flat: Tensor) -> Tensor:
            # Masks play no part: a choice that is seldom allowed is seldom seen.
            return tf.nn.log_softmax(tf.where(self._actions.legal(), self._actions.pad(flat), _PADDING_LOGIT))

        log_chances = keras.layers.Lambda(normalized, self._actions.noise_shape, dtype="float32")(logits)
        return keras.Model(features, [values.output, log_chances], name="cautious")

    def _trusted(self, values: Tensor, log_chances: Tensor) -> Tensor:
        """The values, less what the log cannot vouch for."""
        log_chances = tf.maximum(log_chances, _LEAST_LOG_CHANCE)
        standard_error = self._error * tf.exp(-0.5 * log_chances)
        relative_chance = tf.exp(log_chances - tf.reduce_max(log_chances, axis=-1, keepdims=True))
        doubt = _STANDARD_ERRORS * standard_error + (_RARE / relative_chance) ** 3
        # An action's value is the mean over branches, which dilutes each one's part.
        return values - self._config.caution * len(self._actions.sizes) * doubt

    def _drawn_loss(self, log: LoggedSteps, seed: Tensor) -> Loss:
        steps = log.sample(self._config.batch_size, seed)
        next_value = self._next_value(steps.next_observation, steps.next_action_mask)
        return self._loss(_Examples(steps.observation, steps.action, self._targets(steps, next_value)))

    def _pooled_loss(self, examples: _Examples, seed: Tensor) -> Loss:
        return self._loss(random_rows(examples, self._config.batch_size, seed))

    def _pooled_examples(self, log: LoggedSteps) -> _Examples:
        """All steps, each with the mean target of the steps that begin as it does and take its action.

        The noise of single targets would hide small advantages. A mean of few is drawn towards that of its observation.
        """
        steps = log.steps
        pools = log.pools
        assert pools is not None
        next_values = self._next_value(pools.next_observation, pools.next_action_mask)
        targets = self._targets(steps, tf.gather(next_values, pools.successor))
        ones = tf.ones_like(targets)
        usual = pools.observations.totals(targets) / pools.observations.totals(ones)
        prior_rows = _PRIOR_ROWS * self._config.caution
        means = (pools.pairs.totals(targets) + prior_rows * usual) / (pools.pairs.totals(ones) + prior_rows)
        return _Examples(steps.observation, steps.action, means)

    def _next_value(self, observation: tuple[Tensor, ...], mask: Tensor) -> Tensor:
        """The value of what the cautious policy does, [batch]."""
        values, log_chances = self._target.model(self._encoder(observation), training=False)
        choice = greedy_choice(self._trusted(values, log_chances), legal_or_all(self._actions, mask))
        return tf.reduce_mean(entries(values, choice), axis=-1)

    def _targets(self, steps: Transition, next_value: Tensor) -> Tensor:
        """Of one step only, since the log's later ones are another policy's."""
        reward = self._clipped(steps).reward
        reward = self._rewards.learned_reward(reward, steps.terminated, tf.ones([]))
        return td_target(reward, steps.terminated, next_value, self._config.discount)

    def _loss(self, examples: _Examples) -> Loss:
        values, log_chances = self._online(self._encoder(examples.observation), training=False)
        # One error for all branches. With one each, a choice would get the credit for those that the log pairs it with.
        chosen = tf.reduce_mean(entries(values, examples.action), axis=-1)
        td_loss = tf.reduce_mean(tf.square(examples.target - chosen))
        cross_entropy = -tf.reduce_mean(entries(log_chances, examples.action))
        metrics = {"q_value": self._rewards.in_task_units(tf.reduce_mean(chosen)), "cross_entropy": cross_entropy}
        return td_loss + cross_entropy, metrics

    def _clipped(self, steps: Transition) -> Transition:
        limit = self._config.reward_clip
        if limit is None:
            return steps
        return steps._replace(reward=tf.clip_by_value(steps.reward, -limit, limit))

    def _rate_schedule(self) -> Schedule:
        config = self._config
        if config.learning_rate_half_life == "auto":
            return Schedule("inverse", config.learning_rate, _FIRST_HALVING)
        return Schedule("exponential", config.learning_rate, config.learning_rate_half_life)
