"""Improving a policy in a learned model, over short windows that end in a critic (Xu et al. 2022)."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.agents.ppg.config import ModelBasedPPGConfig
from tfrl.extend import Distributed, RewardNormalizer, Trainer
from tfrl.math.seeds import fold, random_rows, split
from tfrl.ppg import Euler, PolicyGradient
from tfrl.problems.learned.ensemble import Ensemble

_LAMBDA = 0.95
_CRITIC_STEPS = 4
_CRITIC_BATCH = 256
_CRITIC_RATE = 3e-3


class _Targets(NamedTuple):
    """The critic's lessons, [row, ...]."""

    state: Tensor
    value: Tensor
    weight: Tensor


class Bend(keras.layers.Layer):
    """From an actor's outputs to normalised choices: by tanh between two bounds, and clipped beside one."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(dtype="float32")
        self._bounds = low, high
        self._between = high / 2 - low / 2 < 1.001

    def call(self, outputs: Tensor) -> Tensor:
        return tf.where(
            self._between, tf.tanh(outputs), tf.maximum(tf.minimum(outputs, self._bounds[1]), self._bounds[0])
        )

    def excess(self, outputs: Tensor) -> Tensor:
        """[batch], a cost for outputs so far out that no gradient would bring them back."""
        low, high = (np.where(self._between, 2 * sign, each) for sign, each in zip((-1, 1), self._bounds, strict=True))
        return 0.1 * tf.reduce_sum(tf.square(tf.nn.relu(outputs - high) + tf.nn.relu(low - outputs)), axis=1)


class Imagination:
    """Plays and learns in `ensemble`. A step is the unit of time, and costs are minus the standardised rewards.

    The machine holds each action for a step, and a gain that suits the ODE may shake that loop apart. So the model is
    fitted through Euler's step, whose adjoint is then exact for the loop as it runs.
    """

    def __init__(
        self,
        config: ModelBasedPPGConfig,
        ensemble: Ensemble,
        rewards: RewardNormalizer,
        encoder: Any,
        actor: keras.Model,
        bend: Bend,
        critic: keras.Model,
    ) -> None:
        self._config = config
        self._ensemble = ensemble
        self._rewards = rewards
        self._encoder = encoder
        self._actor = actor
        self._bend = bend
        self._critic = critic
        self._actor_trainer = Trainer(
            actor,
            keras.optimizers.Adam(config.learning_rate),
            max_gradient_norm=1.0,
        )
        self._critic_trainer = Trainer(critic, keras.optimizers.Adam(_CRITIC_RATE), max_gradient_norm=1.0)
        self.variables = {"actor": self._actor_trainer, "critic": self._critic_trainer}

    def improve(
        self, starts: Callable[[Any, Tensor], Tensor], local: Distributed[Any], updates: Tensor | int, seed: Tensor
    ) -> dict[str, Any]:
        """Updates the actor and the critic so many times, each on windows from `starts(local, seed)`."""

        def update(number: Tensor) -> dict[str, Tensor]:
            start_seed, critic_seed = split(fold(seed, number), 2)
            played = local.map(lambda own, seed: self._play(starts(own, seed)), local.seeds(start_seed))
            gradients, metrics = played.mean(lambda own: own[:2])
            norm = self._actor_trainer.step(gradients)
            fit = self._critic_trainer.fit(
                self._value_loss, played.map(lambda own: own[2]), updates=_CRITIC_STEPS, seed=critic_seed
            )
            return metrics | {"gradient_norm": norm, "value_loss": fit["loss"].total / _CRITIC_STEPS}

        return self._actor_trainer.repeat(update, updates)

    @functools.cached_property
    def _gradient(self) -> PolicyGradient:
        """The window's state is the observation, the discounted chance of being there, and the cost so far."""
        size = self._encoder.observations.leaves[0].size
        problem = ControlProblem(
            dynamics=self._step,
            cost=lambda t, x, u: tf.zeros_like(t),
            initial_states=lambda count, seed: tf.zeros([count, size + 2]),
            horizon=self._config.window,
            action_size=self._actor.output_shape[1],
            terminal_cost=lambda x: x[:, -1] + x[:, -2] * self._value(x[:, :-2]),
        )
        return PolicyGradient(
            problem,
            lambda t, x: self._actor(self._features(x[:, :-2]), training=False),
            self._actor.trainable_variables,
            Euler(step=1),
        )

    def _step(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        state = x[:, :-2]
        weight = x[:, -2]
        slope, reward, doubt = self._ensemble.predict(state, self._bend(u))
        ends = tf.where(self._ensemble.has_endings, tf.sigmoid(self._ensemble.ending(state + slope)), 0)
        last_reward = reward + self._ensemble.ending_reward(self._ensemble.within(state + slope))
        going_on = self._rewards.standardize(reward, tf.constant(False))
        ending = self._rewards.standardize(last_reward, tf.constant(True))
        cost = self._config.caution * doubt + self._bend.excess(u) - going_on - ends * (ending - going_on)
        lost = 1 - self._config.discount * (1 - ends)
        return tf.concat([slope, weight[:, None] * tf.stack([-lost, cost], axis=1)], axis=1)

    def _play(self, starts: Tensor) -> tuple[list[Tensor], dict[str, Tensor], _Targets]:
        count = self._config.window
        batch = starts.shape[0]
        x0 = tf.concat([starts, tf.ones([batch, 1]), tf.zeros([batch, 1])], axis=1)
        trajectory, pullback = self._gradient.solve(x0)
        gradients = pullback(tf.fill([batch], 1 / batch), tf.zeros_like(x0)).gradients

        path = trajectory(np.arange(count + 1.0))
        states = tf.reshape(path[..., :-2], [-1, starts.shape[1]])
        values = tf.reshape(self._value(states), [count + 1, batch])
        estimates = path[..., -1] + path[..., -2] * values
        ahead = np.arange(count) - np.arange(count)[:, None]
        errors = np.triu(_LAMBDA**ahead).astype(np.float32) @ (estimates[1:] - estimates[:-1])
        weights = path[:-1, :, -2]
        wanted = values[:-1] + errors / tf.maximum(weights, 1e-3)
        targets = _Targets(states[:-batch], tf.reshape(wanted, [-1]), tf.reshape(weights, [-1]))
        value = tf.reduce_mean(self._rewards(-trajectory.cost)) + self._rewards.omitted_offset()
        return gradients, {"imagined_value": value}, targets

    def _features(self, states: Tensor) -> Tensor:
        return self._encoder((states,))

    def _value(self, states: Tensor) -> Tensor:
        """The discounted cost to come. A critic that extrapolated would lure the policy ever further out."""
        return self._critic(self._features(self._ensemble.within(states)), training=False)[:, 0] * self._value_size

    @property
    def _value_size(self) -> float:
        return 1 / math.sqrt(1 - self._config.discount)

    def _value_loss(self, targets: _Targets, seed: Tensor) -> Tensor:
        state, value, weight = random_rows(targets, _CRITIC_BATCH, seed)
        return tf.reduce_mean(weight * tf.square((self._value(state) - value) / self._value_size))
