"""Trust region policy optimisation with generalised advantage estimation."""

import dataclasses
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.graphs import Deferred, compiled
from tfrl.math import Categorical, Gaussian, generalized_advantages
from tfrl.math.moments import Moments
from tfrl.math.returns import discounted_sums
from tfrl.math.seeds import split
from tfrl.policies.encoder import Encoder
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network, with_encoder
from tfrl.policies.normalizer import RunningNormalizer
from tfrl.policies.policy import Policy
from tfrl.training.agent import Agent
from tfrl.training.replicas import Shards
from tfrl.training.reports import Report
from tfrl.training.rollout import Rollout, Transition, merge_time, observation_moments, open_rollout
from tfrl.training.state import Local
from tfrl.trpo.actor import Actor, Samples
from tfrl.trpo.adaptive_kl import AdaptiveKL
from tfrl.trpo.config import TRPOConfig
from tfrl.trpo.critic import Critic

DEFAULT_NUM_ENVS = 16
DEFAULT_BATCH = 2048


@dataclasses.dataclass
class _Local(Local):
    source: Rollout
    trailing_return: tf.Variable  # [batch], the discounted sum of each episode's rewards so far


class TRPO(Agent[TRPOConfig, _Local]):
    """On-policy learning with a bound on the KL of each step (Schulman et al. 2015).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps.
    """

    _config_class = TRPOConfig

    def _open(self, task: Any, seed: Tensor) -> _Local:
        rollout = open_rollout(task, self.config, seed, default_num_envs=DEFAULT_NUM_ENVS, default_steps=DEFAULT_BATCH)
        return _Local(rollout, tf.Variable(tf.zeros([rollout.envs.num_envs]), trainable=False))

    def _build(self, network: Network | None) -> Policy:
        config = self.config
        rollout = self._locals.values[0].source
        interface = Interface(rollout.envs.observations, rollout.envs.actions, stochastic=True, masked=rollout.masked)
        self._encoder = Encoder(
            interface.observations,
            normalize=config.normalize_observations,
            center=config.center_observations,
            clip=config.observation_clip,
        )
        self._actor = Actor(interface, self._encoder, network, config)
        self._critic = Critic(self._encoder, network, config)
        self._reward_scaler = RunningNormalizer(center=False)
        self._adaptive_kl = AdaptiveKL()
        return Policy(interface, with_encoder(self._encoder, self._actor.model))

    def _shared_parts(self) -> dict[str, Any]:
        return {
            "encoder": self._encoder,
            "actor": self._actor.model,
            "critic": self._critic.model,
            "critic_optimizer": self._critic.optimizer,
            "reward_scaler": self._reward_scaler,
            "adaptive_kl": self._adaptive_kl,
        }

    def _collect(self, local: _Local, seed: Deferred[Tensor]) -> Deferred[tuple[Transition, Report]]:
        def act(observation: tuple[Tensor, ...], action_mask: Tensor, _: Tensor, noise: Tensor) -> Tensor:
            return self._actor.distribution(self._encoder(observation), action_mask)._perturbed(noise)

        rollout = local.source
        noise_seed, env_seed = split(compiled(seed), 2)
        family = Categorical if rollout.envs.actions.sizes else Gaussian
        noise = family._noise([rollout.length, rollout.envs.num_envs, *rollout.envs.actions.noise_shape], noise_seed)
        return rollout.collect(act, noise, lambda: env_seed)

    def _update(self, data: Shards[Transition], report: Report, seed: Tensor) -> dict[str, Tensor]:
        config = self.config
        replicas = self._replicas
        if config.scale_returns:
            self._reward_scaler._absorb(replicas.moments(self._trailing_returns, self._locals, data))
        samples = replicas.map(self._estimate, data)
        spread = replicas.moments(
            lambda batch: Moments.of(tf.stack([batch.advantage, batch.target], 1), batch.weight), samples
        )
        samples = replicas.map(_standardize, samples, spread, report.steps)

        max_kl = config.max_kl * (self._adaptive_kl.update(report) if config.adaptive_kl else 1.0)
        metrics = self._actor.improve(replicas, samples, max_kl)
        metrics["value_loss"] = self._critic.fit(replicas, samples, seed)
        # Last, so that the networks learned from the very features that they acted on.
        if self._encoder.normalizer:
            self._encoder.absorb(replicas.moments(observation_moments, self._encoder, data))
        explained = tf.math.divide_no_nan(spread.variance[1] - spread.variance[0], spread.variance[1])
        return metrics | {"explained_variance": explained, "max_kl": max_kl}

    def _trailing_returns(self, local: _Local, steps: Transition) -> Moments:
        """The moments of the discounted sums of past rewards, whose deviation scales the rewards."""
        discount = self.config.discount
        ended = steps.terminated | steps.truncated
        rewards = tf.concat([steps.reward[:1] + discount * local.trailing_return, steps.reward[1:]], axis=0)
        sums = discounted_sums(rewards[::-1], tf.roll(ended, 1, axis=0)[::-1], discount)[::-1]
        local.trailing_return.assign(tf.where(ended[-1] | ~steps.valid[-1], 0.0, sums[-1]))
        return Moments.of(*merge_time((sums, steps.valid)))

    def _estimate(self, steps: Transition) -> Samples:
        config = self.config
        flat = merge_time(steps)
        features = self._encoder(flat.observation)
        value = self._critic.value(features)
        next_value = self._critic.value(self._encoder(flat.next_observation))
        advantage = generalized_advantages(
            self._reward_scaler(steps.reward) if config.scale_returns else steps.reward,
            tf.reshape(value, steps.reward.shape),
            tf.reshape(next_value, steps.reward.shape),
            steps.terminated,
            steps.truncated,
            discount=config.discount,
            gae_lambda=config.gae_lambda,
        )
        advantage = merge_time(advantage)
        return Samples(
            features, flat.action_mask, flat.action, advantage, advantage + value, tf.cast(flat.valid, tf.float32)
        )


def _standardize(batch: Samples, spread: Moments, steps: Tensor) -> Samples:
    """Gives the advantages mean 0 and deviation 1, and the weights mean 1, over all replicas."""
    mean = tf.cast(spread.mean[0], tf.float32)
    std = tf.cast(tf.sqrt(spread.variance[0]), tf.float32)
    share = tf.cast(tf.math.divide_no_nan(steps, spread.size), tf.float32)
    return batch._replace(advantage=(batch.advantage - mean) / (std + 1e-8), weight=batch.weight * share)
