"""Trust region policy optimisation (Schulman et al. 2015) with generalised advantage estimation (2016)."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, Policy
from tfrl.agents.trpo import recipe
from tfrl.agents.trpo.adaptive_kl import AdaptiveKL
from tfrl.agents.trpo.budget import Budget
from tfrl.agents.trpo.config import TRPOConfig
from tfrl.agents.trpo.cost_critic import CostCritic
from tfrl.agents.trpo.demonstrations import checksum, demonstrated, judge, loosen
from tfrl.agents.trpo.policy_step import Objective, PolicyStep
from tfrl.agents.trpo.rewards import Local, RewardUnits
from tfrl.agents.trpo.samples import (
    Samples,
    advantage_and_target,
    advantages,
    explained_variance,
    standardized,
    thinned,
)
from tfrl.extend import (
    Count,
    Distributed,
    Encoder,
    EnvAgent,
    Metrics,
    Parts,
    Round,
    TaskSpec,
    Trainer,
    Transition,
    WeightAverage,
    checked,
)
from tfrl.math.distributions import sample_with
from tfrl.math.seeds import fold, random_rows
from tfrl.math.sequences import AnyFeatures

# The steps in each of a recurrent agent's sequences, wherever it does not take whole rollouts.
_SEQUENCE_LENGTH = 32
# Each step is a long one, so the mean of the weights reaches back over less of the run than after gradient steps.
_AVERAGING_PACE = 0.5
# Until rewards differ, advantages are only the critic's errors. Long steps along those would end exploration.
_SHARE_WITHOUT_REWARD = 0.001
_IMITATION_BATCH = 256
_IMITATION_RATE = 3e-3
_LOG_SWEEPS = 20
_LOG_SWEEP_UPDATES = 100

#: Fits the critic to samples, with a seed.
_Fit = Callable[[Distributed[Samples], Tensor], Metrics]


class TRPO(EnvAgent[TRPOConfig]):
    """On-policy learning with a bound on the KL of each step (Schulman et al. 2015).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. It may be a team, such as a PettingZoo parallel environment. `steps` counts environment steps.
    """

    config_class = TRPOConfig
    # Episodes of one length run in step, and a batch that shows only their ends makes the policy forget their starts.
    default_num_envs = 8
    takes_teams = True

    #: The checksum of the log that `imitate` was last given, until a restore replaces the weights that copied it.
    _given_log: int | None = None
    _has_imitated = False

    def imitate(self, memory: Memory, updates: int = 5_000) -> dict[str, float]:
        """Copies the actions in a log by so many gradient steps, and fits the critic to it. Returns mean metrics."""
        updates = checked("updates", updates, Count)
        with self.shared_scope():
            trainer = Trainer(self._actor, keras.optimizers.Adam(), max_gradient_norm=10.0)
        metrics = self.update_on_log(functools.partial(self._copy, trainer, updates), memory)
        if self._average:
            self._average.catch_up()
        self._given_log = checksum(memory)
        self._imitated_log.assign(self._given_log)
        self._has_imitated = True
        return metrics

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        self._spec = spec
        self._gae_lambda = recipe.gae_lambda(config, spec.actions)
        self._value_sweeps = recipe.value_sweeps(config, spec)
        self._encoder = spec.encoder(
            normalize=config.normalize_observations, center=config.center_observations, clip=config.observation_clip
        )
        self._actor = _new_actor(spec, config, self._encoder)
        self._policy_step = PolicyStep(spec, config, self._actor)
        self._critic = _new_critic(spec, config, self._encoder)
        self._trainer = Trainer(self._critic, keras.optimizers.Adam(config.value_learning_rate))
        self._average = None
        if config.averaged_updates:
            copy = _new_actor(spec, config, self._encoder)
            self._average = WeightAverage(self._actor, copy, updates=config.averaged_updates)
        self._budget = None
        self._cost_critic = None
        if config.cost_limits:
            self._budget = Budget(config.cost_limits)
            model = _new_critic(spec, config, self._encoder, outputs=len(config.cost_limits))
            self._cost_critic = CostCritic(config, self._encoder, model, self._gae_lambda)
        self._rewards = RewardUnits(config)
        self._adaptive_kl = AdaptiveKL()
        # The checksum of the log that the run last imitated.
        self._imitated_log = tf.Variable(0, dtype=tf.int64, trainable=False)
        state = {
            "imitated_log": self._imitated_log,
            "encoder": self._encoder,
            "actor": self._actor,
            "averaged_actor": self._average,
            "critic": self._critic,
            "critic_optimizer": self._trainer,
            **self._rewards.state,
            "adaptive_kl": self._adaptive_kl,
            "budget": self._budget,
            "cost_critic": self._cost_critic,
        }
        return Parts(self._new_policy(), state)

    def build_local(self, num_envs: int, rollout_length: int) -> Local:
        def zeros() -> tf.Variable:
            return tf.Variable(tf.zeros([num_envs]), trainable=False)

        return Local(trailing_return=zeros(), costs=[Local(zeros()) for _ in self.cost_limits])

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Tensor, local: Local
    ) -> Tensor:
        # By the latest weights, whose step these actions will decide.
        outputs = self._actor(self._encoder(observation), training=False)
        return sample_with(self._spec.distribution(outputs, action_mask), noise)

    def update(self, data: Distributed[Transition], round: Round) -> Metrics:
        config = self.config
        discount = recipe.discount(config, self._spec.actions, round.steps)
        verdict = judge(data, round, self._encoder, self._rewards) if self._has_imitated else None
        data = self._rewards.of_rollout(data, round.local, discount)

        def fit(samples: Distributed[Samples], seed: Tensor) -> Metrics:
            pieces = samples.map(self._spec.sequences, data, _SEQUENCE_LENGTH)
            sizes = {"epochs": config.value_epochs, "batch_size": config.value_batch_size}
            return self._trainer.fit_epochs(self._value_loss, pieces, seed=seed, **sizes)

        # Let the critic catch up with the policy, and estimate the advantages by it.
        if self._value_sweeps:
            value_loss = self._sweep(fit, self._value_sweeps, data, discount, round.seed)
        samples = data.map(self._estimate_advantages, discount)
        spread = samples.moments(advantage_and_target)
        samples = samples.map(standardized, spread, round.new_steps)
        if self._cost_critic:
            samples, cost_units = self._cost_critic.with_advantages(samples, data, round.local, discount)

        # Without recurrence, both of these are the samples as they are.
        whole = samples.map(self._spec.sequences, data)
        pieces = samples.map(self._spec.sequences, data, _SEQUENCE_LENGTH)

        # Improve the policy within the trust region.
        fisher_samples = whole
        if config.fisher_subsample > 1:
            fisher_samples = pieces.map(self._thinned, data)
        objective = Objective(recipe.entropy_bonus(config, self._spec.actions, round.steps))
        max_kl = self._max_kl(round)
        if self._budget:
            control = self._budget.measure(data, cost_units)
            metrics, bounds = self._policy_step.take_within(control.allowance, whole, fisher_samples, objective, max_kl)
            metrics |= self._budget.settle(control, bounds)
        else:
            metrics = self._policy_step.take(whole, fisher_samples, objective, max_kl)
        if verdict:
            loosen(self._actor, verdict, recipe.initial_log_std(config, self._spec.actions))
            self._encoder.forget(verdict.is_lost)
        self._average_weights(round)

        if not self._value_sweeps:
            value_loss = fit(samples, round.seed)["loss"]
        if self._cost_critic:
            metrics |= self._cost_critic.fit(pieces, round.seed)

        # Last, so that the networks learned from the very features that they acted on.
        self._encoder.update(data)
        return metrics | {
            "value_loss": value_loss,
            "explained_variance": explained_variance(spread),
            "max_kl": max_kl,
            "discount": discount,
        }

    def after_start_from(self) -> None:
        if self._average:
            self._average.hand_back()

    def after_restore(self) -> None:
        super().after_restore()
        imitated_log = int(self._imitated_log.numpy())
        self._has_imitated = imitated_log != 0
        if self._given_log not in (None, imitated_log):
            warnings.warn(
                "The restored run keeps its own weights, and has no record of having imitated the log that this agent "
                "was given. To copy that log, call restore(path) first and then imitate, or use a new run folder.",
                stacklevel=2,
            )
        self._given_log = None

    def _new_policy(self) -> Policy:
        spec = self._spec
        if not self._average:
            return spec.policy(self._actor, self._encoder, stochastic=True)
        policy = spec.policy(self._average.model, self._encoder, stochastic=True)
        if spec.recurrence:  # Rollouts carry the state of the network that acts in them.
            spec.recurrence.follow(self._encoder, self._actor, is_policy=True)
        return policy

    def _estimate_advantages(self, steps: Transition, discount: Tensor) -> Samples:
        rows = steps.rows()
        features = self._encoder(rows.observation)
        value = self._value(features)
        next_value = self._value(self._encoder(rows.next_observation))
        advantage = advantages(steps, value, next_value, discount, self._gae_lambda)
        return Samples(
            features=features,
            action_mask=rows.action_mask,
            action=rows.action,
            advantage=advantage,
            value_target=advantage + value,
            weight=tf.cast(rows.valid, tf.float32),
        )

    def _sweep(self, fit: _Fit, sweeps: int, data: Distributed[Transition], discount: Tensor, seed: Tensor) -> Any:
        """Fits the critic so many times, each to the targets that it then gives. Returns the mean loss."""

        def sweep(number: Tensor) -> dict[str, Tensor]:
            samples = data.map(self._estimate_advantages, discount)
            # Negative, since other updates use the seed with the numbers from 0 up.
            loss = fit(samples, fold(seed, -1 - number))["loss"]
            return {"value_loss": loss.total / tf.cast(loss.count, loss.total.dtype)}

        return self._trainer.repeat(sweep, sweeps)["value_loss"]

    def _average_weights(self, round: Round) -> None:
        if not self._average:
            return
        iterations = tf.math.divide_no_nan(tf.cast(round.steps, tf.float64), round.new_steps)
        updates = _AVERAGING_PACE * iterations
        if self._budget:
            self._budget.average(self._average, updates)
        else:
            self._average.follow(updates)

    def _max_kl(self, round: Round) -> Tensor:
        """The bound for this round's step."""
        max_kl = recipe.kl_bound(self.config, self._spec.actions, round.steps)
        # A cost limit gives a direction even where the rewards give none.
        if self.config.max_kl is None and not self._budget:
            max_kl *= tf.where(self._rewards.have_varied, 1.0, _SHARE_WITHOUT_REWARD)
        if self.config.adaptive_kl:
            max_kl *= self._adaptive_kl.update(round.episodes, round.total_return)
        return max_kl

    def _thinned(self, rows: Samples, steps: Transition) -> Samples:
        _, num_envs = steps.reward.shape
        return thinned(rows, num_envs, self.config.fisher_subsample)

    def _value(self, features: AnyFeatures) -> Tensor:
        return self._critic(features, training=False)[:, 0]

    def _value_loss(self, rows: Samples) -> Tensor:
        errors = self._value(rows.features) - rows.value_target
        return tf.reduce_mean(rows.weight * tf.square(errors))

    def _copy(self, trainer: Trainer, updates: int, log: Distributed[Transition], round: Round) -> Metrics:
        """Fits the actor to a log's actions, and the critic to its returns."""
        self._encoder.settle(log)
        metrics = trainer.fit(
            self._imitation_loss, log, updates=updates, seed=round.seed, learning_rate=_IMITATION_RATE, anneal=True
        )
        # A critic that knows nothing would make the first steps random, and as long as the trust region allows.
        return metrics | self._fit_critic_to_log(log, round)

    def _imitation_loss(self, steps: Transition, seed: Tensor) -> Tensor:
        rows = random_rows(steps.rows(), _IMITATION_BATCH, seed)
        outputs = self._actor(self._encoder(rows.observation), training=False)
        own = self._spec.distribution(outputs, rows.action_mask)
        shown = demonstrated(self._spec.actions, rows.action, rows.action_mask)
        return tf.reduce_mean(shown.kl(own))  # type: ignore[arg-type]  # Both are of one kind.

    def _fit_critic_to_log(self, log: Distributed[Transition], round: Round) -> Metrics:
        discount = recipe.discount(self.config, self._spec.actions, round.steps)
        log = self._rewards.of_log(log, discount)

        def loss(samples: Samples, seed: Tensor) -> Tensor:
            return self._value_loss(random_rows(samples, _IMITATION_BATCH, seed))

        def fit(samples: Distributed[Samples], seed: Tensor) -> Metrics:
            return self._trainer.fit(loss, samples, updates=_LOG_SWEEP_UPDATES, seed=seed)

        return {"value_loss": self._sweep(fit, _LOG_SWEEPS, log, discount, round.seed)}


def _new_actor(spec: TaskSpec, config: TRPOConfig, encoder: Encoder) -> keras.Model:
    log_std = recipe.initial_log_std(config, spec.actions)
    return spec.actor(encoder, config.hidden_sizes, config.activation, log_std, smooth_choices=config.smooth_choices)


def _new_critic(spec: TaskSpec, config: TRPOConfig, encoder: Encoder, outputs: int = 1) -> keras.Model:
    if config.residual_critic:
        return spec.critic(encoder, config.hidden_sizes, "relu", residual=True, outputs=outputs)
    return spec.critic(encoder, config.hidden_sizes, config.activation, outputs=outputs)
