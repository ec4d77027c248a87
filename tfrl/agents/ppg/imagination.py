"""Improving a policy in a learned model, over short windows that end in a critic (Xu et al. 2022)."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.agents.ppg.config import ModelBasedPPGConfig
from tfrl.extend import Distributed, Encoder, Ensemble, Metrics, RewardNormalizer, Trainer, unwatched
from tfrl.math.seeds import fold, random_rows, split
from tfrl.ppg import Euler, PolicyGradient

LocalT = TypeVar("LocalT")

_LAMBDA = 0.95
_CRITIC_STEPS = 4
_CRITIC_BATCH = 256
_CRITIC_RATE = 3e-3
#: Beyond this output, tanh is too flat for a gradient to bring an action back.
_SATURATED = 2


class _Imagined(NamedTuple):
    """Where an imagined window stands. The solver takes it as one vector."""

    state: Tensor  # [..., n]
    weight: Tensor  # [...], the discounted chance that the episode has come this far
    cost: Tensor  # [...], the weighted cost so far

    @classmethod
    def of(cls, x: Tensor) -> "_Imagined":
        return cls(x[..., :-2], x[..., -2], x[..., -1])

    def vector(self) -> Tensor:
        return tf.concat([self.state, self.weight[..., None], self.cost[..., None]], axis=-1)


class _Targets(NamedTuple):
    """The critic's lessons, [row, ...]."""

    state: Tensor
    value: Tensor
    weight: Tensor


class _Played(NamedTuple):
    """What one device's batch of windows gave."""

    gradients: list[Tensor]
    metrics: dict[str, Tensor]
    targets: _Targets


class Bend(keras.layers.Layer):
    """From an actor's outputs to normalised choices: by tanh between two bounds, and clipped beside one."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(dtype="float32")
        self._low = low
        self._high = high
        # Two bounds were normalised to -1 and 1.
        self._has_both = high / 2 - low / 2 < 1.001

    def call(self, outputs: Tensor) -> Tensor:
        clipped = tf.maximum(tf.minimum(outputs, self._high), self._low)
        return tf.where(self._has_both, tf.tanh(outputs), clipped)

    def excess(self, outputs: Tensor) -> Tensor:
        """A cost for each row, for outputs so far out that no gradient would bring them back."""
        low = np.where(self._has_both, -_SATURATED, self._low)
        high = np.where(self._has_both, _SATURATED, self._high)
        distance = tf.nn.relu(outputs - high) + tf.nn.relu(low - outputs)
        return 0.1 * tf.reduce_sum(tf.square(distance), axis=1)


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
        encoder: Encoder,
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
        # The deviation of a discounted sum of standardised rewards, roughly.
        self._value_size = 1 / math.sqrt(1 - config.discount)
        self._actor_trainer = Trainer(actor, keras.optimizers.Adam(config.learning_rate), max_gradient_norm=1.0)
        self._critic_trainer = Trainer(critic, keras.optimizers.Adam(_CRITIC_RATE), max_gradient_norm=1.0)
        self.variables = {"actor": self._actor_trainer, "critic": self._critic_trainer}

    def improve(
        self,
        draw_starts: Callable[[LocalT, Tensor], Tensor],
        local: Distributed[LocalT],
        updates: Tensor | int,
        seed: Tensor,
    ) -> Metrics:
        """Updates the actor and the critic so many times, each on windows from `draw_starts(local, seed)`."""

        def play(own: LocalT, seed: Tensor) -> _Played:
            return self._play(draw_starts(own, seed))

        def update(number: Tensor) -> dict[str, Tensor]:
            start_seed, critic_seed = split(fold(seed, number), 2)
            # Play a batch of windows, and differentiate their cost, which ends in the critic's value.
            played = local.map(play, local.seeds(start_seed))
            # Step the actor along that gradient.
            gradients, metrics = played.mean(lambda own: (own.gradients, own.metrics))
            norm = self._actor_trainer.step(gradients)
            # Fit the critic to the windows' TD(lambda) targets.
            targets = played.map(lambda own: own.targets)
            fit = self._critic_trainer.fit(self._value_loss, targets, updates=_CRITIC_STEPS, seed=critic_seed)
            return metrics | {"gradient_norm": norm, "value_loss": fit["loss"].total / _CRITIC_STEPS}

        return self._actor_trainer.repeat(update, updates)

    def _play(self, starts: Tensor) -> _Played:
        batch_size = starts.shape[0]
        x0 = _Imagined(starts, tf.ones([batch_size]), tf.zeros([batch_size])).vector()
        trajectory, pullback = self._policy_gradient.solve(x0)
        mean_weights = tf.fill([batch_size], 1 / batch_size)
        gradients = pullback(mean_weights, tf.zeros_like(x0)).gradients

        times = np.arange(self._config.window + 1.0)
        targets = self._lambda_targets(_Imagined.of(trajectory(times)))
        value = tf.reduce_mean(self._rewards(-trajectory.cost)) + self._rewards.omitted_offset()
        return _Played(gradients, {"imagined_value": value}, targets)

    def _lambda_targets(self, path: _Imagined) -> _Targets:
        """The TD(lambda) target of each state of the windows, [time, batch, ...], but their last."""
        times, batch_size, state_size = path.state.shape
        states = tf.reshape(path.state, [-1, state_size])
        values = tf.reshape(self._value(states), [times, batch_size])

        # Each estimate is of the whole window's cost, so their differences are the TD errors, already weighted.
        estimates = path.cost + path.weight * values
        td_errors = estimates[1:] - estimates[:-1]
        steps = np.arange(times - 1)
        steps_ahead = steps - steps[:, None]
        traces = np.triu(_LAMBDA**steps_ahead).astype(np.float32)

        weights = path.weight[:-1]
        targets = values[:-1] + (traces @ td_errors) / tf.maximum(weights, 1e-3)
        return _Targets(states[:-batch_size], tf.reshape(targets, [-1]), tf.reshape(weights, [-1]))

    @functools.cached_property
    def _policy_gradient(self) -> PolicyGradient:
        """A window as a control problem. Its cost is part of its state, so that the path shows the cost so far."""
        state_size = self._encoder.observations.leaves[0].size

        # The model moves in whole steps, so the solver has no switch to locate between two of them.
        def act(t: Tensor, x: Tensor) -> Tensor:
            with unwatched():
                return self._actor(self._features(_Imagined.of(x).state), training=False)

        def dynamics(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
            with unwatched():
                return self._step(x, u)

        def terminal_cost(x: Tensor) -> Tensor:
            end = _Imagined.of(x)
            return end.cost + end.weight * self._value(end.state)

        problem = ControlProblem(
            dynamics=dynamics,
            cost=lambda t, x, u: tf.zeros_like(t),
            initial_states=lambda count, seed: tf.zeros([count, state_size + 2]),
            horizon=self._config.window,
            action_size=self._actor.output_shape[1],
            terminal_cost=terminal_cost,
        )
        return PolicyGradient(problem, act, self._actor.trainable_variables, Euler(step=1))

    def _step(self, x: Tensor, u: Tensor) -> Tensor:
        """What one imagined step adds to the state, the weight and the cost."""
        ensemble = self._ensemble
        now = _Imagined.of(x)
        slope, reward, doubt = ensemble.predict(now.state, self._bend(u))
        next_state = now.state + slope

        end_chance = tf.where(ensemble.has_endings, tf.sigmoid(ensemble.ending(next_state)), 0)
        last_reward = reward + ensemble.ending_reward(ensemble.within(next_state))
        if_it_goes_on = self._rewards.standardize(reward, tf.constant(False))
        if_it_ends = self._rewards.standardize(last_reward, tf.constant(True))

        penalty = self._config.caution * doubt + self._bend.excess(u)
        cost = penalty - if_it_goes_on - end_chance * (if_it_ends - if_it_goes_on)
        lost_share = 1 - self._config.discount * (1 - end_chance)
        return _Imagined(slope, now.weight * -lost_share, now.weight * cost).vector()

    def _features(self, states: Tensor) -> Tensor:
        return self._encoder((states,))

    def _value(self, states: Tensor) -> Tensor:
        """The discounted cost to come. A critic that extrapolated would lure the policy ever further out."""
        features = self._features(self._ensemble.within(states))
        return self._critic(features, training=False)[:, 0] * self._value_size

    def _value_loss(self, targets: _Targets, seed: Tensor) -> Tensor:
        batch = random_rows(targets, _CRITIC_BATCH, seed)
        errors = (self._value(batch.state) - batch.value) / self._value_size
        return tf.reduce_mean(batch.weight * tf.square(errors))
