"""Trust region policy optimisation (Schulman et al. 2015) with generalised advantage estimation (2016)."""

import functools
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, RunningNormalizer, math
from tfrl.agents.trpo.adaptive_kl import AdaptiveKL
from tfrl.agents.trpo.config import TRPOConfig
from tfrl.agents.trpo.demonstrations import demonstrated
from tfrl.agents.trpo.parameters import FlatModel
from tfrl.extend import (
    Count,
    Distributed,
    EnvAgent,
    Parts,
    RewardNormalizer,
    Round,
    Schedule,
    TaskSpec,
    Trainer,
    Transition,
    checked,
)
from tfrl.math.returns import discounted_sums
from tfrl.math.seeds import fold, random_rows
from tfrl.math.sequences import count_and_length, gather_sequences
from tfrl.math.trust_region import dot

# The steps in each of a recurrent agent's sequences, wherever it does not take whole rollouts.
_SEQUENCE_LENGTH = 32
_IMITATION_BATCH = 256
_IMITATION_RATE = 3e-3
_SWEEPS = 20  # Of the critic over a log, each with new targets.
_SWEEP_UPDATES = 100


class Samples(NamedTuple):
    """Steps that are ready to learn from. Each field is [row, ...]."""

    features: Any
    action_mask: Tensor
    action: Tensor
    advantage: Tensor
    value_target: Tensor
    weight: Tensor  # 0 for a step that is no transition, and 1 on average


class TRPO(EnvAgent[TRPOConfig]):
    """On-policy learning with a bound on the KL of each step (Schulman et al. 2015).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps.
    """

    config_class = TRPOConfig

    def imitate(self, memory: Memory, updates: int = 5_000) -> dict[str, float]:
        """Copies the actions in a log by so many gradient steps, and fits the critic to it. Returns mean metrics."""
        updates = checked("updates", updates, Count)
        with self.shared_scope():
            trainer = Trainer(self._actor, keras.optimizers.Adam(), max_gradient_norm=10.0)
        return self.update_on_log(functools.partial(self._copy, trainer, updates), memory)

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        self._spec = spec
        self._encoder = spec.encoder(
            normalize=config.normalize_observations, center=config.center_observations, clip=config.observation_clip
        )
        self._actor = spec.actor(self._encoder, config.hidden_sizes, config.activation, config.initial_log_std)
        self._flat_actor = FlatModel(self._actor)
        self._critic = spec.critic(self._encoder, config.hidden_sizes, config.activation)
        self._trainer = Trainer(self._critic, keras.optimizers.Adam(config.value_learning_rate))
        standardizes = config.scale_returns and config.standardize_rewards
        self._reward_normalizer = RewardNormalizer(config.discount) if standardizes else None
        self._reward_scaler = RunningNormalizer(center=False, clip=None if standardizes else 10.0)
        self._adaptive_kl = AdaptiveKL()
        state = {
            "encoder": self._encoder,
            "actor": self._actor,
            "critic": self._critic,
            "critic_optimizer": self._trainer,
            "reward_normalizer": self._reward_normalizer,
            "reward_scaler": self._reward_scaler,
            "adaptive_kl": self._adaptive_kl,
        }
        return Parts(spec.policy(self._actor, self._encoder, stochastic=True), state)

    def build_local(self, num_envs: int, rollout_length: int) -> dict[str, tf.Variable]:
        return {"trailing_return": tf.Variable(tf.zeros([num_envs]), trainable=False)}

    def update(self, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        config = self.config
        data = self._standardized(data)
        if config.scale_returns:
            self._reward_scaler.absorb(data.moments(self._trailing_returns, round.local))
        samples = data.map(self._estimate_advantages)
        spread = samples.moments(lambda rows: (tf.stack([rows.advantage, rows.value_target], 1), rows.weight))
        samples = samples.map(_standardize, spread, round.new_steps)

        max_kl = Schedule("exponential", config.max_kl, config.max_kl_half_life)(round.steps)
        if config.adaptive_kl:
            max_kl *= self._adaptive_kl.update(round.episodes, round.total_return)
        whole = samples.map(self._spec.sequences, data)
        pieces = samples.map(self._spec.sequences, data, _SEQUENCE_LENGTH)
        fisher_samples = pieces.map(self._thinned, data) if config.fisher_subsample > 1 else whole
        metrics = self._improve_policy(whole, fisher_samples, max_kl)
        regression = self._trainer.fit_epochs(
            self._value_loss, pieces, epochs=config.value_epochs, batch_size=config.value_batch_size, seed=round.seed
        )
        # Last, so that the networks learned from the very features that they acted on.
        self._encoder.update(data)

        advantage_variance, target_variance = tf.unstack(spread.variance)
        explained = tf.math.divide_no_nan(target_variance - advantage_variance, target_variance)
        return metrics | {"value_loss": regression["loss"], "explained_variance": explained, "max_kl": max_kl}

    def _standardized(self, data: Distributed[Transition]) -> Distributed[Transition]:
        return self._reward_normalizer.standardized(data) if self._reward_normalizer else data

    def _copy(self, trainer: Trainer, updates: int, data: Distributed[Transition], round: Round) -> dict[str, Any]:
        def loss(steps: Transition, seed: Tensor) -> Tensor:
            rows = random_rows(steps.rows(), _IMITATION_BATCH, seed)
            outputs = self._actor(self._encoder(rows.observation), training=False)
            shown = demonstrated(self._spec.actions, rows.action, rows.action_mask)
            return tf.reduce_mean(shown.kl(self._spec.distribution(outputs, rows.action_mask)))

        self._encoder.settle(data)
        metrics = trainer.fit(loss, data, updates=updates, seed=round.seed, learning_rate=_IMITATION_RATE, anneal=True)
        # A critic that knows nothing would make the first steps random, and as long as the trust region allows.
        data = self._standardized(data)
        if self.config.scale_returns:
            self._reward_scaler.absorb(data.moments(lambda steps: self._return_sums(steps, 0.0)))

        def sweep(number: Tensor) -> dict[str, Tensor]:
            regression = self._trainer.fit(
                lambda rows, seed: self._value_loss(random_rows(rows, _IMITATION_BATCH, seed)),
                data.map(self._estimate_advantages),
                updates=_SWEEP_UPDATES,
                seed=fold(round.seed, -1 - number),
            )
            return {"value_loss": regression["loss"].total / _SWEEP_UPDATES}

        return metrics | {"value_loss": self._trainer.repeat(sweep, _SWEEPS)["value_loss"]}

    def _improve_policy(
        self, samples: Distributed[Samples], fisher_samples: Distributed[Samples], max_kl: Tensor | float
    ) -> dict[str, Tensor]:
        """Takes the natural-gradient step that a line search accepts, if there is one."""
        config = self.config
        actor = self._flat_actor
        start = actor.read()
        old = samples.map(lambda rows: self._distribution(start, rows))

        def gain_and_kl(rows: Samples, old: Any, parameters: Tensor) -> tuple[Tensor, Tensor]:
            """The surrogate objective's gain over the old policy, and the KL from it."""
            new = self._distribution(parameters, rows)
            gain = tf.math.expm1(new.log_prob(rows.action) - old.log_prob(rows.action)) * rows.advantage
            if config.entropy_bonus:
                gain += config.entropy_bonus * (new.entropy() - old.entropy())
            gain = tf.reduce_mean(rows.weight * gain)
            if actor.has_penalty:
                gain -= actor.penalty(parameters) - tf.stop_gradient(actor.penalty(start))
            return gain, tf.reduce_mean(rows.weight * old.kl(new))

        def gradient_and_entropy(rows: Samples, old: Any) -> tuple[Tensor, Tensor]:
            _, gradient = math.flat_gradient(lambda: gain_and_kl(rows, old, start)[0], [start])
            return gradient, tf.reduce_mean(rows.weight * old.entropy())

        def fisher_product(rows: Samples, vector: Tensor) -> Tensor:
            return math.fisher_vector_product(self._distribution, start, vector, rows, weights=rows.weight)

        def damped_product(vector: Tensor) -> Tensor:
            product = fisher_samples.mean(fisher_product, vector) + config.cg_damping * vector
            return actor.free_part(product, start, gradient)

        gradient, entropy = samples.mean(gradient_and_entropy, old)
        free_gradient = actor.free_part(gradient, start, gradient)
        direction = math.conjugate_gradient(damped_product, free_gradient, iterations=config.cg_iterations)
        # Conjugate gradient leaves its residual orthogonal to x, so x'Fx equals x'g and needs no further product.
        step = direction * tf.sqrt(tf.math.divide_no_nan(2 * max_kl, dot(direction, gradient)))
        found = math.line_search(
            lambda candidate: samples.mean(gain_and_kl, old, actor.project(candidate)),
            start,
            step,
            max_kl=max_kl,
            trials=config.line_search_trials,
            shrink=config.line_search_shrink,
        )
        actor.assign(actor.project(found.parameters))
        return {
            "kl": found.kl,
            "surrogate_gain": found.gain,
            "accepted_step": found.fraction,
            "entropy": entropy,
            "gradient_norm": tf.norm(gradient),
        }

    def _distribution(self, parameters: Tensor, rows: Samples) -> Any:
        return self._spec.distribution(self._flat_actor(parameters, rows.features), rows.action_mask)

    def _thinned(self, rows: Samples, steps: Transition) -> Samples:
        """One in `fisher_subsample` of each environment's steps or sequences. Neighbours give different times."""
        time, env = np.divmod(np.arange(count_and_length(rows)[0]), steps.reward.shape[1])
        return gather_sequences(rows, np.flatnonzero((time + env) % self.config.fisher_subsample == 0))

    def _value(self, features: Any) -> Tensor:
        return self._critic(features, training=False)[:, 0]

    def _value_loss(self, rows: Samples) -> Tensor:
        return tf.reduce_mean(rows.weight * tf.square(self._value(rows.features) - rows.value_target))

    def _estimate_advantages(self, steps: Transition) -> Samples:
        config = self.config
        rows = steps.rows()
        features = self._encoder(rows.observation)
        value = self._value(features)
        next_value = self._value(self._encoder(rows.next_observation))
        advantage = math.generalized_advantages(
            self._reward_scaler(steps.reward) if config.scale_returns else steps.reward,
            tf.reshape(value, steps.reward.shape),
            tf.reshape(next_value, steps.reward.shape),
            steps.terminated,
            steps.truncated,
            discount=config.discount,
            gae_lambda=config.gae_lambda,
        )
        advantage = tf.reshape(advantage, [-1])
        weight = tf.cast(rows.valid, tf.float32)
        return Samples(features, rows.action_mask, rows.action, advantage, advantage + value, weight)

    def _trailing_returns(self, steps: Transition, local: dict[str, tf.Variable]) -> tuple[Tensor, Tensor]:
        carried = local["trailing_return"]
        sums, valid = self._return_sums(steps, carried)
        carried.assign(tf.where(steps.terminated[-1] | steps.truncated[-1] | ~valid[-1], 0.0, sums[-1]))
        return sums, valid

    def _return_sums(self, steps: Transition, carried: Any) -> tuple[Tensor, Tensor]:
        """The discounted sums of each episode's rewards so far, whose deviation scales the rewards."""
        discount = self.config.discount
        ended = steps.terminated | steps.truncated
        rewards = tf.concat([steps.reward[:1] + discount * carried, steps.reward[1:]], axis=0)
        return discounted_sums(rewards[::-1], tf.roll(ended, 1, axis=0)[::-1], discount)[::-1], steps.valid


def _standardize(rows: Samples, spread: Any, steps: Tensor) -> Samples:
    """Gives the advantages mean 0 and deviation 1, and the weights mean 1."""
    mean = tf.cast(spread.mean[0], tf.float32)
    std = tf.cast(tf.sqrt(spread.variance[0]), tf.float32)
    share = tf.cast(tf.math.divide_no_nan(steps, spread.size), tf.float32)
    return rows._replace(advantage=(rows.advantage - mean) / (std + 1e-8), weight=rows.weight * share)
