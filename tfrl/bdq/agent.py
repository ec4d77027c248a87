"""The branching dueling Q-network agent."""

import dataclasses
import math
import warnings
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.bdq.config import BDQConfig
from tfrl.bdq.experience import Experience
from tfrl.bdq.exploration import Explorer, Luck, epsilon
from tfrl.bdq.learner import Learner, Scores
from tfrl.envs.batches import EnvBatch
from tfrl.errors import closed_on_error
from tfrl.graphs import Deferred
from tfrl.math.moments import Moments
from tfrl.math.seeds import fold
from tfrl.policies.encoder import Encoder
from tfrl.policies.interface import Interface
from tfrl.policies.networks import MAX_BATCH_NUMBERS, Network, with_encoder
from tfrl.policies.policy import Policy
from tfrl.spaces.actions import DiscreteActions
from tfrl.training.agent import Agent
from tfrl.training.replicas import Shards
from tfrl.training.reports import Report
from tfrl.training.rollout import Rollout, Transition, merge_time, observation_moments, open_rollout
from tfrl.training.state import Local

DEFAULT_NUM_ENVS = 8
ITERATION_STEPS = 128


@dataclasses.dataclass
class _Local(Local):
    source: Rollout
    explorer: Explorer
    experience: Experience

    optional = ("experience/rows/extra_return_steps",)


class BDQ(Agent[BDQConfig, _Local]):
    """Q-learning with a branch for each dimension of the action (Tavakoli et al. 2018).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps.
    """

    _config_class = BDQConfig

    def _open(self, task: Any, seed: Tensor) -> _Local:
        config = self.config
        rollout = open_rollout(
            task, config, seed, default_num_envs=DEFAULT_NUM_ENVS, default_steps=ITERATION_STEPS, bins=config.bins
        )
        with closed_on_error(rollout):
            if config.return_steps > rollout.length:
                message = f"return_steps={config.return_steps} is cut short by rollouts of {rollout.length}."
                warnings.warn(f"{message} Raise rollout_length.", stacklevel=2)
            self._actions = _checked_actions(rollout.envs, config)
            explorer = Explorer(config.exploration, self._actions, rollout.envs.num_envs)
            return _Local(rollout, explorer, Experience(rollout, config))

    def _build(self, network: Network | None) -> Policy:
        rollout = self._locals.values[0].source
        # Short rollouts share a call of the graph, whose cost would otherwise outweigh theirs.
        self._rounds = max(1, ITERATION_STEPS // (rollout.length * rollout.envs.num_envs))
        interface = Interface(rollout.envs.observations, self._actions, stochastic=False, masked=rollout.masked)
        self._encoder = Encoder(interface.observations, normalize=self.config.normalize_observations)
        self._learner = Learner(self._encoder, self._actions, network, self.config)
        return Policy(interface, with_encoder(self._encoder, self._learner.model))

    def _shared_parts(self) -> dict[str, Any]:
        return {
            "encoder": self._encoder,
            "q_network": self._learner.model,
            "target_network": self._learner.target,
            "optimizer": self._learner.optimizer,
            "reward_scaler": self._learner.reward_scaler,
        }

    def _collect(self, local: _Local, seed: Deferred[Tensor]) -> Deferred[tuple[Transition, Report]]:
        config = self.config
        rollout = local.source

        def draw() -> Luck:
            stride = rollout.envs.num_envs * self._replicas.count
            steps = self._steps + stride * tf.range(rollout.length, dtype=tf.int64)
            return local.explorer.luck(epsilon(config.exploration, steps, config.learning_starts), fold(seed(), 0))

        def act(observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, luck: Luck) -> Tensor:
            values = self._learner.advantages(observation)
            return local.explorer.choose(values, self._actions.legal(action_mask), first, luck)

        return rollout.collect(act, draw, lambda: fold(seed(), 1))

    def _update(self, data: Shards[Transition], report: Report, seed: Tensor) -> dict[str, Tensor]:
        config = self.config
        replicas = self._replicas
        learner = self._learner
        experience = Shards([local.experience for local in self._locals.values])
        if limit := config.reward_clip:
            data = replicas.map(lambda each: each._replace(reward=tf.clip_by_value(each.reward, -limit, limit)), data)
        replicas.map(Experience.add, experience, data)
        if self._encoder.normalizer:
            self._encoder.absorb(replicas.moments(observation_moments, self._encoder, data))
        if learner.reward_scaler:
            learner.reward_scaler._absorb(replicas.moments(_reward_moments, data))

        steps = self._steps.read_value()
        due = self._updates_by(steps) - self._updates_by(steps - tf.cast(tf.round(report.steps), tf.int64))
        updates = due * tf.cast(report.fault.code == 0, tf.int64)
        learner.anneal(steps)
        scores = learner.fit(replicas, experience, updates, seed)
        return scores._asdict() | {
            "updates": updates,
            "epsilon": epsilon(config.exploration, steps, config.learning_starts),
            "memory_size": replicas.mean(lambda own: tf.cast(own.memory.size, tf.float64), experience),
        }

    def _on_metrics(self, metrics: dict[str, float]) -> None:
        for name in Scores._fields:
            metrics[name] /= metrics["updates"] or math.nan
        metrics["updates"] = round(metrics["updates"] * self._rounds)

    def _updates_by(self, steps: Tensor) -> Tensor:
        """How many updates fall in the first `steps` steps. Fractions of one carry over between iterations."""
        own_steps = tf.cast(tf.maximum(steps - self.config.learning_starts, 0), tf.float64) / self._replicas.count
        return tf.cast(own_steps * self.config.updates_per_step + 1e-6, tf.int64)


def _reward_moments(steps: Transition) -> Moments:
    """Moments about zero, so that rewards are scaled by their root mean square: a constant one has no deviation."""
    size, mean, variance = Moments.of(*merge_time((steps.reward, steps.valid)))
    return Moments(size, tf.zeros_like(mean), variance + tf.square(mean))


def _checked_actions(envs: EnvBatch, config: BDQConfig) -> DiscreteActions:
    actions = envs.actions
    assert isinstance(actions, DiscreteActions)
    if actions.bins is None and config.bins != BDQConfig.bins:
        warnings.warn(
            f"bins={config.bins} has no effect: only a Box is cut into bins, not {actions.space}.", stacklevel=2
        )
    row = sum(leaf.size for leaf in envs.observations.leaves) + sum(config.trunk_sizes)
    numbers = config.batch_size * (row + len(actions.sizes) * (actions.widest + sum(config.head_sizes)))
    if numbers > MAX_BATCH_NUMBERS:
        raise ValueError(
            f"A batch of {config.batch_size:,} rows takes about {numbers:,} numbers through the network; the limit is "
            f"{MAX_BATCH_NUMBERS:,}. Lower batch_size, bins or the sizes of the layers."
        )
    return actions
