"""PPG for a black box: act, refit a model of the steps so far, and improve the policy in that model."""

import dataclasses
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl import Memory, OrnsteinUhlenbeck
from tfrl.agents.ppg.config import ModelBasedPPGConfig
from tfrl.agents.ppg.imagination import Bend, Imagination
from tfrl.core.settings import Count, checked
from tfrl.data.logs.preloaded import PreloadedRows
from tfrl.extend import Distributed, Parts, ReplayAgent, RewardNormalizer, Round, TaskSpec, Trainer, Transition
from tfrl.math.seeds import fold, split
from tfrl.problems.learned.ensemble import EULER, Ensemble, Steps

_PULL = 0.3  # The share of itself that the exploration noise loses in a step.
_MODEL_BATCH = 64


@dataclasses.dataclass
class _Local:
    noise: OrnsteinUhlenbeck
    memory: Memory
    preloaded_rows: PreloadedRows = dataclasses.field(default_factory=PreloadedRows)


class ModelBasedPPG(ReplayAgent[ModelBasedPPGConfig]):
    """Learns from few real steps, by policy gradients through an ensemble that is fitted to them.

    The task is an environment whose observation and action are each a Box. `steps` counts real steps.
    """

    config_class = ModelBasedPPGConfig
    default_num_envs = 1
    default_rollout_steps = 100

    def preload(self, memory: Memory) -> None:
        """Adds logged steps to those that it learns from. `steps` stays as it is."""
        self._preload(self._remember, memory)

    def learn_offline(self, updates: int = 2_000) -> dict[str, float]:
        """Refits the model, and updates the policy in it so many times, with no real step. Returns mean metrics."""
        updates = checked("updates", updates, Count)
        if not len(self._locals[0].memory):
            raise ValueError("The agent holds no steps to learn from. Call preload(memory) first.")
        ratio = self.config.model_updates_per_step / self.config.updates_per_step
        return self._study(lambda _, round: self._improve(round, math.ceil(ratio * updates), updates))

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        space = spec.observations.space
        if (
            not (isinstance(space, spaces.Box) and isinstance(spec.actions.space, spaces.Box))
            or spec.observations.image_axes
        ):
            raise TypeError(
                f"ModelBasedPPG needs a Box of measurements and a Box of actions, not {space} and "
                f"{spec.actions.space}. Use TRPO or BDQ."
            )
        self._size = math.prod(space.shape)
        self._bounds = spec.actions.choice_bounds()
        units = config.members * sum(config.model_sizes) + sum(config.hidden_sizes)
        spec.check_batch("batch_size", config.batch_size * config.window, units)

        self._encoder = spec.encoder()
        features = self._encoder.feature_inputs()
        outputs = spec.head(spec.trunk(features, config.hidden_sizes, config.activation), spec.actions.size, gain=0.01)
        actor = keras.Model(features, outputs, name="actor")
        bend = Bend(*self._bounds)
        policy = spec.policy(keras.Model(features, bend(outputs)), self._encoder, stochastic=False)
        critic = spec.critic(self._encoder, config.hidden_sizes, config.activation)
        self._rewards = RewardNormalizer(config.discount)
        self._ensemble = Ensemble(self._size, spec.actions.size, config.members, config.model_sizes, EULER)
        self._fitter = Trainer(self._ensemble, keras.optimizers.Adam(config.model_learning_rate))
        self._imagination = Imagination(config, self._ensemble, self._rewards, self._encoder, actor, bend, critic)
        state = {
            "encoder": self._encoder,
            "actor": actor,
            "critic": critic,
            "optimizers": self._imagination,
            "reward_normalizer": self._rewards,
            "ensemble": self._ensemble,
            "ensemble_optimizer": self._fitter,
        }
        return Parts(policy, state, added_later=self._price_names())

    def build_local(self, num_envs: int, rollout_length: int) -> _Local:
        actions = len(self._bounds[0])
        shapes = Steps([self._size], [actions], [self._size + 1], [])
        memory = Memory(
            self.config.memory_capacity, {name: tf.TensorSpec(each) for name, each in shapes._asdict().items()}
        )
        return _Local(OrnsteinUhlenbeck([num_envs, actions], theta=_PULL, sigma=math.sqrt(_PULL * (2 - _PULL))), memory)

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: _Local) -> Tensor:
        return fold(seed, tf.range(steps.shape[0]))

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Tensor, local: _Local
    ) -> Tensor:
        local.noise.reset(first)
        size = tf.where(local.memory.size < self.config.random_steps, 0.7, self.config.noise)
        choice = self.policy.model(observation[0], training=False) + size * local.noise.sample(noise)
        return tf.clip_by_value(choice, *self._bounds)

    def update(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        config = self.config
        self._remember(data, round)
        due = map(round.updates_due, (config.model_updates_per_step, config.updates_per_step))
        return self._improve(round, *due)

    def _price_names(self) -> tuple[str, ...]:
        """Those of the variables of the model's price of an ending, and of their two moments in Adam. All come last."""
        price = self._ensemble.price
        weights = range(len(self._ensemble.variables))[-len(price.variables) :]
        moments = range(len(self._fitter.variables))[-2 * len(price.trainable_variables) :]
        return (*(f"ensemble/{each}" for each in weights), *(f"ensemble_optimizer/{each}" for each in moments))

    def _stored_observations(self, local: _Local) -> list[np.ndarray]:
        return [local.memory["state"]]

    def _remember(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        def flat(rollout: Transition) -> Steps:
            rows = rollout.rows()
            before, after = (
                tf.reshape(tf.cast(each[0], tf.float32), [-1, self._size])
                for each in (rows.observation, rows.next_observation)
            )
            change = tf.concat([after - before, rows.reward[:, None]], axis=1)
            return Steps(before, rows.action, change, tf.cast(rows.terminated, tf.float32))

        steps = data.map(flat)
        valid = data.map(lambda rollout: rollout.rows().valid)
        round.local.map(lambda local, own, valid: local.memory.add(own._asdict(), where=valid), steps, valid)
        self._encoder.update(data)
        self._rewards.update(data)
        self._ensemble.absorb(steps, valid)
        return {}

    def _improve(self, round: Round, model_updates: Tensor | int, updates: Tensor | int) -> dict[str, Any]:
        config = self.config
        model_seed, policy_seed = split(round.seed, 2)

        def model_loss(local: _Local, seed: Tensor) -> Any:
            return self._ensemble.loss(Steps(**local.memory.sample(config.members * _MODEL_BATCH, seed)))

        def starts(local: _Local, seed: Tensor) -> Tensor:
            return local.memory.sample(config.batch_size, seed)["state"]

        fit = self._fitter.fit(
            model_loss,
            round.local,
            updates=model_updates,
            seed=model_seed,
            learning_rate=config.model_learning_rate,
            anneal=True,
        )
        return self._imagination.improve(starts, round.local, updates, policy_seed) | {
            "model_error": fit["model_error"]
        }
