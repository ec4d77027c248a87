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
    LoggedSteps,
    LogKind,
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

    The task is an environment whose observation and action are each a Box. `steps` counts real steps. It may also be a
    log of such steps, and then `steps` counts the policy's updates.
    """

    config_class = ModelBasedPPGConfig
    task_kinds = (LogKind, *ReplayAgent.task_kinds)
    default_num_envs = 1
    default_rollout_steps = 100

    def preload(self, memory: Memory) -> None:
        """Adds logged steps to those that it learns from. `steps` stays as it is."""
        self.store_log(self._remember, memory)

    def learn_offline(self, updates: int = 2_000) -> dict[str, float]:
        """Refits the model, and updates the policy in it so many times, with no real step. Returns mean metrics."""
        updates = checked("updates", updates, Count)
        if isinstance(self.task_kind, LogKind):
            raise ValueError("This agent's task is a log, so learn(updates) takes no real step. Call that.")
        if not len(self.local_states[0].memory):
            raise ValueError("The agent holds no steps to learn from. Call preload(memory) first.")
        model_updates = math.ceil(self._model_ratio * updates)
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
        if isinstance(self.task_kind, LogKind):
            self._update_statistics(data)
            updates = tf.round(round.new_steps)
            model_updates = tf.math.ceil(self._model_ratio * updates)
            return self._improve(round, tf.cast(model_updates, tf.int64), tf.cast(updates, tf.int64))
        self._remember(data, round)
        model_updates = round.updates_due(self.config.model_updates_per_step)
        policy_updates = round.updates_due(self.config.updates_per_step)
        return self._improve(round, model_updates, policy_updates)

    def stored_observations(self, local: _Local) -> list[np.ndarray]:
        return [local.memory["state"]]

    def _remember(self, data: Distributed[Transition], round: Round) -> Metrics:
        """Adds real steps to the memory, and to all statistics."""

        def store(local: _Local, rollout: Transition) -> None:
            rows = rollout.rows()
            local.memory.add(self._model_steps(rows)._asdict(), where=rows.valid)

        round.local.map(store, data)
        self._update_statistics(data)
        return {}

    def _update_statistics(self, data: Distributed[Transition]) -> None:
        steps = data.map(lambda rollout: self._model_steps(rollout.rows()))
        valid = data.map(lambda rollout: rollout.rows().valid)
        self._encoder.update(data)
        self._rewards.update(data)
        self._ensemble.absorb(steps, valid)

    @property
    def _model_ratio(self) -> float:
        """The model's updates for each of the policy's."""
        return self.config.model_updates_per_step / self.config.updates_per_step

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

    def _model_steps(self, rows: Transition) -> EnsembleSteps:
        """Steps of [row, ...] as the rows that the ensemble learns from."""

        def flat(observation: tuple[Tensor, ...]) -> Tensor:
            return tf.reshape(tf.cast(observation[0], tf.float32), [-1, self._state_size])

        state = flat(rows.observation)
        next_state = flat(rows.next_observation)
        change = tf.concat([next_state - state, rows.reward[:, None]], axis=1)
        return EnsembleSteps(state, rows.action, change, tf.cast(rows.terminated, tf.float32))

    def _model_loss(self, local: _Local | LoggedSteps, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self._ensemble.loss(self._sample(local, self.config.members * _MODEL_BATCH, seed))

    def _draw_starts(self, local: _Local | LoggedSteps, seed: Tensor) -> Tensor:
        return self._sample(local, self.config.batch_size, seed).state

    def _sample(self, local: _Local | LoggedSteps, count: int, seed: Tensor) -> EnsembleSteps:
        if isinstance(local, LoggedSteps):
            return self._model_steps(local.sample(count, seed))
        return EnsembleSteps(**local.memory.sample(count, seed))


def _require_boxes(spec: TaskSpec) -> None:
    observations = spec.observations.space
    actions = spec.actions.space
    are_boxes = isinstance(observations, spaces.Box) and isinstance(actions, spaces.Box)
    if not are_boxes or spec.observations.image_axes:
        raise TypeError(
            f"ModelBasedPPG needs a Box of measurements and a Box of actions, not {observations} and {actions}. "
            "Use TRPO or BDQ."
        )
