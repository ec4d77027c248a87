"""The branching dueling Q-network (Tavakoli et al. 2018). Values for all choices are [batch, branch, widest]."""

import dataclasses
import functools
import math
import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, RunningNormalizer
from tfrl.agents.bdq.config import BDQConfig
from tfrl.agents.bdq.exploration import Explorer, Noise, epsilon
from tfrl.agents.bdq.network import q_network, with_values_mapped
from tfrl.agents.bdq.replay import Replay, Sample, SequenceReplay, n_step_transitions, prioritize
from tfrl.extend import (
    Count,
    Distributed,
    Parts,
    PreloadedRows,
    ReplayAgent,
    RewardNormalizer,
    Round,
    Schedule,
    TargetNetwork,
    TaskSpec,
    Trainer,
    Transition,
    checked,
)
from tfrl.math.q_learning import greedy_value, td_target
from tfrl.math.tensors import entries

_IMITATION_RATE = 2e-3


@dataclasses.dataclass
class _Local:
    explorer: Explorer
    experience: Any  # a Replay, or with recurrence a SequenceReplay
    preloaded_rows: PreloadedRows = dataclasses.field(default_factory=PreloadedRows)

    @property
    def memory(self) -> Memory:
        return self.experience.memory


class BDQ(ReplayAgent[BDQConfig]):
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

    def preload(self, memory: Memory) -> None:
        """Adds logged steps to the replay memory. They count towards `learning_starts`, but not towards `steps`."""
        self.store_log(self._load, memory)

    def imitate(self, memory: Memory, updates: int = 5_000) -> dict[str, float]:
        """Preloads a log, and copies its actions by so many gradient steps. Returns mean metrics.

        For as long as its rows stay in the replay memory, training goes on copying them (Hester et al. 2018).
        """
        copy = functools.partial(self._copy, checked("updates", updates, Count))
        self.store_log(self._load_demonstrated, memory, demonstrated=True)
        return self.update_on_log(copy, memory)

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        actions = spec.actions
        if actions.bins is None and config.bins != BDQConfig.bins:
            message = f"bins={config.bins} has no effect: only a Box is cut into bins, not {actions.space}."
            warnings.warn(message, stacklevel=3)
        if config.bin_smoothing and actions.bins is None:
            raise ValueError(f"bin_smoothing has no effect without a Box, as in {actions.space}. Set it to None.")
        if config.clipped_q and not config.target_period:
            warnings.warn("clipped_q has no effect without a target network. Set target_period.", stacklevel=3)
        units = sum(config.trunk_sizes) + len(actions.sizes) * (actions.widest + sum(config.head_sizes))
        rows = config.batch_size
        if config.recurrent_size:
            rows = self._sequence_count * (config.burn_in + config.sequence_length)
        spec.check_batch("batch_size", rows, units + 4 * (config.recurrent_size or 0))

        self._spec = spec
        self._encoder = spec.encoder(normalize=config.normalize_observations)
        self._q, self._advantages, self._padded_q = q_network(spec, self._encoder, config)
        self._target = None
        if config.target_period:
            copy = q_network(spec, self._encoder, config).q
            self._target = TargetNetwork(self._q, copy, period=config.target_period, rate=config.target_rate)
        optimizer = keras.optimizers.Adam(config.learning_rate)
        self._trainer = Trainer(self._q, optimizer, max_gradient_norm=config.max_gradient_norm, target=self._target)
        standardizes = config.standardize_rewards and not config.normalize_rewards
        self._reward_normalizer = RewardNormalizer(config.discount) if standardizes else None
        self._reward_scaler = RunningNormalizer(center=False, clip=None) if config.normalize_rewards else None
        if spec.recurrence:
            self._with_states = [spec.with_state(each) for each in (self._padded_q, self._target_model)]
        self._logged, self._imitated = (tf.Variable(0, dtype=tf.int64, trainable=False) for _ in range(2))
        state = {
            "logged_steps": self._logged,
            "imitated_steps": self._imitated,
            "encoder": self._encoder,
            "q_network": self._q,
            "target_network": self._target,
            "optimizer": self._trainer,
            "reward_normalizer": self._reward_normalizer,
            "reward_scaler": self._reward_scaler,
        }
        ranking = self._reward_normalizer(self._q.output) if self._reward_normalizer else self._q.output
        policy = spec.policy(keras.Model(self._q.input, ranking, name="q"), self._encoder, stochastic=False)
        policy.shown_model = with_values_mapped(policy.acting_model, self._ranking_in_task_units)
        return Parts(policy, state)

    def build_local(self, num_envs: int, rollout_length: int) -> _Local:
        config = self.config
        explorer = Explorer(config.exploration, self._spec.actions, num_envs)
        if config.recurrent_size:
            return _Local(explorer, SequenceReplay(self._spec, config, num_envs))
        if config.return_steps > rollout_length:
            message = f"return_steps={config.return_steps} is cut short by rollouts of {rollout_length}."
            warnings.warn(f"{message} Raise rollout_length.", stacklevel=2)
        return _Local(explorer, Replay(self._spec, config))

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: _Local) -> Noise:
        return local.explorer.draw(self._epsilon(steps), seed)

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Noise, local: _Local
    ) -> Tensor:
        advantages = self._advantages(self._encoder(observation), training=False)
        return local.explorer.choose(advantages, self._spec.actions.legal(action_mask), first, noise)

    def update(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        config = self.config
        self._remember(data, round)
        metrics = self._trainer.fit(
            self._sequence_loss if config.recurrent_size else self._loss,
            round.local,
            updates=round.updates_due(config.updates_per_step, after=self._learning_starts),
            seed=round.seed,
            learning_rate=Schedule("exponential", config.learning_rate, config.learning_rate_half_life)(round.steps),
        )
        metrics["epsilon"] = self._epsilon(round.steps)
        metrics["memory_size"] = round.local.mean(lambda local: tf.cast(local.experience.memory.size, tf.float64))
        return metrics

    @property
    def _learning_starts(self) -> Tensor:
        return tf.maximum(self.config.learning_starts - self._logged, 0)

    def _epsilon(self, steps: Tensor) -> Tensor:
        """For an agent that starts skilled, exploration is at the end of its schedule."""
        return epsilon(self.config.exploration, steps + 2**40 * tf.sign(self._imitated), self._learning_starts)

    def after_start_from(self) -> None:
        self._imitated.assign(1)

    def stored_observations(self, local: _Local) -> list[np.ndarray]:
        return local.experience.observations()

    def logged_rows(self) -> int:
        return int(self._logged.numpy())

    def _remember(self, data: Distributed[Transition], round: Round, **marks: bool) -> None:
        if limit := self.config.reward_clip:
            data = data.map(lambda steps: steps._replace(reward=tf.clip_by_value(steps.reward, -limit, limit)))
        round.local.map(lambda local, steps: local.experience.add(steps, **marks), data)
        self._encoder.update(data)
        if self._reward_normalizer:
            self._reward_normalizer.update(data)
        if self._reward_scaler:
            # Moments about zero, so that rewards are scaled by their root mean square: a constant one has no deviation.
            self._reward_scaler.absorb(data.moments(lambda steps: (steps.reward, steps.valid)).about_zero())

    def _load(self, data: Distributed[Transition], round: Round, *, demonstrated: bool = False) -> dict[str, Any]:
        self._remember(data, round, demonstrated=demonstrated)
        count = tf.cast(data.mean(lambda steps: tf.reduce_sum(tf.cast(steps.valid, tf.float64))), tf.int64)
        for counter in [self._logged, self._imitated] if demonstrated else [self._logged]:
            counter.assign_add(count)
        return {}

    def _load_demonstrated(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        return self._load(data, round, demonstrated=True)

    def _copy(self, updates: int, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        self._encoder.settle(data)
        # Where masks force a choice, its return would pull against the teacher's preference in the same state.
        loss = functools.partial(self._loss, ranks_by_return=not self._spec.masked)
        return self._trainer.fit(
            loss, round.local, updates=updates, seed=round.seed, learning_rate=_IMITATION_RATE, anneal=True
        )

    def _loss(self, local: _Local, seed: Tensor, *, ranks_by_return: bool = True) -> tuple[Tensor, dict[str, Tensor]]:
        """The mean over branches of the squared TD errors of a sample, which gets its new priorities on the way.

        Without `ranks_by_return`, those errors move all of a state's values alike.
        """
        sample = local.experience.sample(self.config.batch_size, seed)
        targets = self._targets(sample)
        values = self._padded_q(self._encoder(sample.observation), training=False)
        chosen = entries(values, sample.action)
        errors = self._errors(targets, chosen if ranks_by_return else self._through_state_value(chosen, values))
        # Absolute errors, since those of opposite sign must not cancel.
        prioritize(local.experience.memory, sample.slot, tf.reduce_sum(tf.abs(errors), axis=-1))
        # The cross-entropy of a demonstrated choice among those that were legal, with the values as logits.
        lead = tf.reduce_logsumexp(tf.where(self._legal(sample.action_mask), values, -1e30), axis=-1) - chosen
        losses = tf.square(errors) + tf.where(tf.reshape(sample.demonstrated, [-1, 1]), lead, 0)
        loss = tf.reduce_mean(sample.weight * tf.reduce_mean(losses, axis=-1))
        return loss, {"q_value": self._in_task_units(tf.reduce_mean(chosen))}

    def _through_state_value(self, chosen: Tensor, values: Tensor) -> Tensor:
        """`chosen`, with a gradient that reaches only the state's value: the mean of a branch's real choices."""
        actions = self._spec.actions
        state_value = tf.reduce_sum(tf.where(actions.legal(), values, 0), axis=-1) / np.float32(actions.sizes)
        return state_value + tf.stop_gradient(chosen - state_value)

    def _legal(self, mask: Tensor | None) -> Tensor:
        """The choices that a stored mask allows. In a branch where it allows none, there was no mask, and all count."""
        actions = self._spec.actions
        legal = actions.legal(mask)
        return legal | (actions.legal() & ~tf.reduce_any(legal, axis=-1, keepdims=True))

    def _sequence_loss(self, local: _Local, seed: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The same over sequences, each from its stored state and after a burn-in (Kapturowski et al. 2019)."""
        config = self.config
        steps, weight, slot = local.experience.sample(self._sequence_count, seed)
        rows = steps.rows()
        features = self._spec.sequences(self._encoder(rows.observation), steps)
        (values, online_state), (_, target_state) = (model(features, training=False) for model in self._with_states)
        chosen = entries(values, rows.action)
        # Each real successor meets the state that the network itself has by then, also where an episode ends.
        online, target = (self._encoder((*rows.next_observation, each)) for each in (online_state, target_state))
        next_value = self._next_value(online, target, rows.next_action_mask)
        joined, extra = n_step_transitions(
            steps._replace(next_observation=tf.reshape(next_value, steps.reward.shape)),
            config.return_steps,
            config.discount,
        )
        targets = self._target_values(joined.reward, joined.terminated, joined.next_observation, extra)
        chosen = tf.reshape(chosen, [*steps.reward.shape, -1])
        errors = tf.where(steps.valid[..., None], self._errors(targets, chosen), 0.0)
        sizes = tf.reduce_sum(tf.abs(errors), axis=-1)
        prioritize(local.experience.memory, slot, 0.9 * tf.reduce_max(sizes, 0) + 0.1 * tf.reduce_mean(sizes, 0))

        learned = tf.cast(steps.valid & (tf.range(errors.shape[0]) >= config.burn_in)[:, None], tf.float32)
        share = tf.math.divide_no_nan(learned, tf.reduce_sum(learned))
        loss = tf.reduce_sum(share * weight * tf.reduce_mean(tf.square(errors), axis=-1))
        return loss, {"q_value": self._in_task_units(tf.reduce_sum(share * tf.reduce_mean(chosen, axis=-1)))}

    def _errors(self, targets: Tensor, chosen: Tensor) -> Tensor:
        """The TD errors, [..., branch]. If shared, all are that of the branches' mean."""
        if self.config.shared_error:
            chosen = tf.broadcast_to(tf.reduce_mean(chosen, axis=-1, keepdims=True), chosen.shape)
        return targets[..., None] - chosen

    def _targets(self, sample: Sample) -> Tensor:
        """One TD target for all branches, [batch]."""
        features = self._encoder(sample.next_observation)
        next_value = self._next_value(features, features, sample.next_action_mask)
        return self._target_values(sample.reward, sample.terminated, next_value, sample.extra_return_steps)

    def _next_value(self, online_features: Any, target_features: Any, mask: Tensor | None) -> Tensor:
        """The mean over branches of the value of the best legal choice, [batch]."""
        actions = self._spec.actions
        values = actions.pad(self._target_model(target_features, training=False))
        # The step that meets a time limit need not come with a mask, but it must bootstrap.
        legal = self._legal(mask)
        double = self.config.double_q and self._target

        def best(values: Tensor, chooser: Tensor | None = None) -> Tensor:
            return tf.reduce_mean(greedy_value(values, legal, chooser), axis=-1)

        if self.config.clipped_q:
            online = actions.pad(self._q(online_features, training=False))
            return tf.minimum(best(values, online if double else None), best(online))
        return best(values, self._advantages(online_features, training=False) if double else None)

    def _target_values(self, reward: Tensor, terminated: Tensor, next_value: Tensor, extra_steps: Any) -> Tensor:
        steps = 1 + tf.cast(extra_steps, tf.float32)
        if self._reward_normalizer:
            reward = self._reward_normalizer.standardize(reward, terminated, steps)
        if self._reward_scaler:
            reward = self._reward_scaler(reward)
        return td_target(reward, terminated, next_value, self.config.discount**steps)

    @property
    def _target_model(self) -> keras.Model:
        return self._target.model if self._target else self._q

    @property
    def _sequence_count(self) -> int:
        return math.ceil(self.config.batch_size / self.config.sequence_length)

    def _in_task_units(self, values: Tensor) -> Tensor:
        return self._ranking_in_task_units(self._reward_normalizer(values) if self._reward_normalizer else values)

    def _ranking_in_task_units(self, values: Tensor) -> Tensor:
        """The values by which the policy ranks its choices, as discounted sums of the task's rewards."""
        if self._reward_normalizer:
            return values + self._reward_normalizer.omitted_offset()
        if self._reward_scaler:
            return values / self._reward_scaler(tf.ones([]))
        return values
