"""PPG for a black box: act, refit a model of the steps so far, and improve the policy in that model."""

import dataclasses
import math

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl import Memory, OrnsteinUhlenbeck
from tfrl.agents.ppg.config import ModelBasedPPGConfig
from tfrl.agents.ppg.imagination import Bend, Imagination
from tfrl.extend import (
    Count,
    Distributed,
    Ensemble,
    EnsembleSteps,
    Metrics,
    Parts,
    PreloadedRows,
    ReplayAgent,
    RewardNormalizer,
    Round,
    TaskSpec,
    Trainer,
    Transition,
    checked,
)
from tfrl.math.seeds import fold, split

#: The share of itself that the exploration noise loses in a step.
_PULL = 0.3
#: The deviation of the exploration in the first `random_steps`, in actions from -1 to 1.
_WIDE_NOISE = 0.7
#: The rows that each member of the ensemble learns from in one step.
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
        self.store_log(self._remember, memory)

    def learn_offline(self, updates: int = 2_000) -> dict[str, float]:
        """Refits the model, and updates the policy in it so many times, with no real step. Returns mean metrics."""
        updates = checked("updates", updates, Count)
        if not len(self.local_states[0].memory):
            raise ValueError("The agent holds no steps to learn from. Call preload(memory) first.")
        ratio = self.config.model_updates_per_step / self.config.updates_per_step
        model_updates = math.ceil(ratio * updates)
        return self.update_offline(lambda _, round: self._improve(round, model_updates, updates))

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        _require_boxes(spec)
        self._state_size = spec.observations.leaves[0].size
        self._action_size = spec.actions.size
        self._low, self._high = spec.actions.choice_bounds()
        units = config.members * sum(config.model_sizes) + sum(config.hidden_sizes)
        spec.check_batch("batch_size", config.batch_size * config.window, units)

        self._encoder = spec.encoder()
        features = self._encoder.feature_inputs()
        hidden = spec.trunk(features, config.hidden_sizes, config.activation)
        outputs = spec.head(hidden, self._action_size, gain=0.01)
        actor = keras.Model(features, outputs, name="actor")
        bend = Bend(self._low, self._high)
        policy = spec.policy(keras.Model(features, bend(outputs)), self._encoder, stochastic=False)
        critic = spec.critic(self._encoder, config.hidden_sizes, config.activation)

        self._rewards = RewardNormalizer(config.discount)
        self._ensemble = Ensemble(self._state_size, self._action_size, config.members, config.model_sizes)
        self._model_trainer = Trainer(self._ensemble, keras.optimizers.Adam(config.model_learning_rate))
        self._imagination = Imagination(config, self._ensemble, self._rewards, self._encoder, actor, bend, critic)
        state = {
            "encoder": self._encoder,
            "actor": actor,
            "critic": critic,
            "optimizers": self._imagination,
            "reward_normalizer": self._rewards,
            "ensemble": self._ensemble,
            "ensemble_optimizer": self._model_trainer,
        }
        return Parts(policy, state)

    def build_local(self, num_envs: int, rollout_length: int) -> _Local:
        # With this sigma, the noise settles at a deviation of 1.
        sigma = math.sqrt(_PULL * (2 - _PULL))
        noise = OrnsteinUhlenbeck([num_envs, self._action_size], theta=_PULL, sigma=sigma)
        fields = EnsembleSteps(
            state=tf.TensorSpec([self._state_size]),
            action=tf.TensorSpec([self._action_size]),
            change=tf.TensorSpec([self._state_size + 1]),
            terminated=tf.TensorSpec([]),
        )
        return _Local(noise, Memory(self.config.memory_capacity, fields._asdict()))

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: _Local) -> Tensor:
        """A seed for each step: the noise has a state, and is drawn as the steps come."""
        return fold(seed, tf.range(steps.shape[0]))

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Tensor, local: _Local
    ) -> Tensor:
        local.noise.reset(first)
        explores_widely = local.memory.size < self.config.random_steps
        deviation = tf.where(explores_widely, _WIDE_NOISE, self.config.noise)
        choice = self.policy.model(observation[0], training=False) + deviation * local.noise.sample(noise)
        return tf.clip_by_value(choice, self._low, self._high)

    def update(self, data: Distributed[Transition], round: Round) -> Metrics:
        self._remember(data, round)
        model_updates = round.updates_due(self.config.model_updates_per_step)
        policy_updates = round.updates_due(self.config.updates_per_step)
        return self._improve(round, model_updates, policy_updates)

    def stored_observations(self, local: _Local) -> list[np.ndarray]:
        return [local.memory["state"]]

    def _remember(self, data: Distributed[Transition], round: Round) -> Metrics:
        """Adds real steps to the memory, and to all statistics."""

        def store(local: _Local, steps: EnsembleSteps, valid: Tensor) -> None:
            local.memory.add(steps._asdict(), where=valid)

        steps = data.map(self._model_steps)
        valid = data.map(lambda rollout: rollout.rows().valid)
        round.local.map(store, steps, valid)
        self._encoder.update(data)
        self._rewards.update(data)
        self._ensemble.absorb(steps, valid)
        return {}

    def _improve(self, round: Round, model_updates: Tensor | int, policy_updates: Tensor | int) -> Metrics:
        """Refits the model to the remembered steps, and then improves the policy in it, from remembered states."""
        model_seed, policy_seed = split(round.seed, 2)
        fit = self._model_trainer.fit(
            self._model_loss,
            round.local,
            updates=model_updates,
            seed=model_seed,
            learning_rate=self.config.model_learning_rate,
            anneal=True,
        )
        metrics = self._imagination.improve(self._draw_starts, round.local, policy_updates, policy_seed)
        return metrics | {"model_error": fit["model_error"]}

    def _model_steps(self, rollout: Transition) -> EnsembleSteps:
        """A rollout as the rows that the ensemble learns from."""

        def flat(observation: tuple[Tensor, ...]) -> Tensor:
            return tf.reshape(tf.cast(observation[0], tf.float32), [-1, self._state_size])

        rows = rollout.rows()
        state = flat(rows.observation)
        next_state = flat(rows.next_observation)
        change = tf.concat([next_state - state, rows.reward[:, None]], axis=1)
        return EnsembleSteps(state, rows.action, change, tf.cast(rows.terminated, tf.float32))

    def _model_loss(self, local: _Local, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        rows = local.memory.sample(self.config.members * _MODEL_BATCH, seed)
        return self._ensemble.loss(EnsembleSteps(**rows))

    def _draw_starts(self, local: _Local, seed: Tensor) -> Tensor:
        return local.memory.sample(self.config.batch_size, seed)["state"]


def _require_boxes(spec: TaskSpec) -> None:
    observations = spec.observations.space
    actions = spec.actions.space
    are_boxes = isinstance(observations, spaces.Box) and isinstance(actions, spaces.Box)
    if not are_boxes or spec.observations.image_axes:
        raise TypeError(
            f"ModelBasedPPG needs a Box of measurements and a Box of actions, not {observations} and {actions}. "
            "Use TRPO or BDQ."
        )
