"""The branching dueling Q-network (Tavakoli et al. 2018). Values for all choices are [batch, branch, widest]."""

import dataclasses
import warnings
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import RunningNormalizer
from tfrl.bdq.config import BDQConfig
from tfrl.bdq.exploration import Explorer, Noise, epsilon
from tfrl.bdq.network import q_network
from tfrl.bdq.replay import Replay, Sample
from tfrl.extend import Distributed, EnvAgent, Parts, Round, Schedule, TargetNetwork, TaskSpec, Trainer, Transition
from tfrl.math.q_learning import greedy_value, td_target
from tfrl.math.tensors import entries


@dataclasses.dataclass
class _Local:
    explorer: Explorer
    experience: Replay


class BDQ(EnvAgent[BDQConfig]):
    """Q-learning with a branch for each dimension of the action (Tavakoli et al. 2018).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps.
    """

    config_class = BDQConfig
    default_num_envs = 8
    default_rollout_steps = 128
    iteration_steps = 128

    @property
    def bins(self) -> int | tuple[int, ...]:
        return self.config.bins

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        actions = spec.actions
        if actions.bins is None and config.bins != BDQConfig.bins:
            message = f"bins={config.bins} has no effect: only a Box is cut into bins, not {actions.space}."
            warnings.warn(message, stacklevel=3)
        units = sum(config.trunk_sizes) + len(actions.sizes) * (actions.widest + sum(config.head_sizes))
        spec.check_batch("batch_size", config.batch_size, units)

        self._spec = spec
        self._encoder = spec.encoder(normalize=config.normalize_observations)
        self._q, self._advantages = q_network(spec, self._encoder, config)
        self._target = None
        if config.target_period:
            copy, _ = q_network(spec, self._encoder, config)
            self._target = TargetNetwork(self._q, copy, period=config.target_period, rate=config.target_rate)
        optimizer = keras.optimizers.Adam(config.learning_rate)
        self._trainer = Trainer(self._q, optimizer, max_gradient_norm=config.max_gradient_norm, target=self._target)
        self._reward_scaler = RunningNormalizer(center=False, clip=None) if config.normalize_rewards else None
        state = {
            "encoder": self._encoder,
            "q_network": self._q,
            "target_network": self._target,
            "optimizer": self._trainer,
            "reward_scaler": self._reward_scaler,
        }
        policy = spec.policy(self._q, self._encoder, stochastic=False)
        return Parts(policy, state, added_later=("experience/rows/extra_return_steps",))

    def build_local(self, num_envs: int, rollout_length: int) -> _Local:
        config = self.config
        if config.return_steps > rollout_length:
            message = f"return_steps={config.return_steps} is cut short by rollouts of {rollout_length}."
            warnings.warn(f"{message} Raise rollout_length.", stacklevel=2)
        return _Local(Explorer(config.exploration, self._spec.actions, num_envs), Replay(self._spec, config))

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: _Local) -> Noise:
        return local.explorer.draw(epsilon(self.config.exploration, steps, self.config.learning_starts), seed)

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Noise, local: _Local
    ) -> Tensor:
        advantages = self._advantages(self._encoder(observation), training=False)
        return local.explorer.choose(advantages, self._spec.actions.legal(action_mask), first, noise)

    def update(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        config = self.config
        if limit := config.reward_clip:
            data = data.map(lambda steps: steps._replace(reward=tf.clip_by_value(steps.reward, -limit, limit)))
        round.local.map(lambda local, steps: local.experience.add(steps), data)
        self._encoder.update(data)
        if self._reward_scaler:
            # Moments about zero, so that rewards are scaled by their root mean square: a constant one has no deviation.
            self._reward_scaler.absorb(data.moments(lambda steps: (steps.reward, steps.valid)).about_zero())

        metrics = self._trainer.fit(
            self._loss,
            round.local,
            updates=round.updates_due(config.updates_per_step, after=config.learning_starts),
            seed=round.seed,
            learning_rate=Schedule("exponential", config.learning_rate, config.learning_rate_half_life)(round.steps),
        )
        metrics["epsilon"] = epsilon(config.exploration, round.steps, config.learning_starts)
        metrics["memory_size"] = round.local.mean(lambda local: tf.cast(local.experience.memory.size, tf.float64))
        return metrics

    def _loss(self, local: _Local, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean over branches of the squared TD errors of a sample, which gets its new priorities on the way."""
        sample = local.experience.sample(self.config.batch_size, seed)
        targets = self._targets(sample)
        chosen = entries(self._values(self._q, self._encoder(sample.observation)), sample.action)
        errors = targets[:, None] - chosen
        # Absolute errors, since those of opposite sign must not cancel.
        local.experience.prioritize(sample, tf.reduce_sum(tf.abs(errors), axis=-1))
        loss = tf.reduce_mean(sample.weight * tf.reduce_mean(tf.square(errors), axis=-1))
        return loss, {"q_value": tf.reduce_mean(chosen)}

    def _targets(self, sample: Sample) -> Tensor:
        """One TD target for all branches, [batch], from the mean of their next values."""
        actions = self._spec.actions
        features = self._encoder(sample.next_observation)
        values = self._values(self._target.model if self._target else self._q, features)
        online = self._advantages(features, training=False) if self.config.double_q and self._target else None
        legal = actions.legal(sample.next_action_mask)
        # The step that meets a time limit need not come with a mask, but it must bootstrap.
        legal |= actions.legal() & ~tf.reduce_any(legal, axis=-1, keepdims=True)
        next_value = tf.reduce_mean(greedy_value(values, legal, online), axis=-1)
        reward = self._reward_scaler(sample.reward) if self._reward_scaler else sample.reward
        discount = self.config.discount ** (1 + tf.cast(sample.extra_return_steps, tf.float32))
        return td_target(reward, sample.terminated, next_value, discount)

    def _values(self, model: keras.Model, features: Any) -> Tensor:
        return self._spec.actions.pad(model(features, training=False))
