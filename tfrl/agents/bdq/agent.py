"""The branching dueling Q-network (Tavakoli et al. 2018). losses.py has its equations."""

import dataclasses
import fnmatch
import functools
import warnings
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, PrioritizedMemory
from tfrl.agents.bdq import recipe
from tfrl.agents.bdq.cautious import CautiousLearner
from tfrl.agents.bdq.config import BDQConfig, Boltzmann
from tfrl.agents.bdq.exploration import Explorer, Noise, entropy_share, epsilon, final_epsilon, held, may_search
from tfrl.agents.bdq.hindsight import Hindsight, with_reached_goals
from tfrl.agents.bdq.losses import Loss, Losses, sequence_count
from tfrl.agents.bdq.network import branches_of, q_network, with_values_mapped
from tfrl.agents.bdq.replay import Replay
from tfrl.agents.bdq.rewards import RewardUnits
from tfrl.extend import (
    Bundle,
    Count,
    Distributed,
    GoalUse,
    LogKind,
    Metrics,
    Parts,
    PreloadedRows,
    ReplayAgent,
    Round,
    TargetNetwork,
    TaskSpec,
    Trainer,
    Transition,
    WeightAverage,
    checked,
)

_IMITATION_RATE = 2e-3
#: The variables that exist only with hindsight.
_OF_HINDSIGHT = ("hindsight/*", "experience/rows/info", "experience/rows/has_info")
#: Those that exist only with `Boltzmann`.
_OF_BOLTZMANN = ("explorer/log_temperature",)


@dataclasses.dataclass
class _Local:
    """What each device keeps for itself. Checkpoints keep these names."""

    explorer: Explorer
    experience: Replay
    hindsight: Hindsight | None
    preloaded_rows: PreloadedRows = dataclasses.field(default_factory=PreloadedRows)

    @property
    def memory(self) -> Memory | PrioritizedMemory:
        return self.experience.memory


class BDQ(ReplayAgent[BDQConfig]):
    """Q-learning with a branch for each dimension of the action (Tavakoli et al. 2018).

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps. It may also be a team, such as a PettingZoo parallel
    environment, or a log, and then `steps` counts updates.
    """

    config_class = BDQConfig
    task_kinds = (LogKind, *ReplayAgent.task_kinds)
    default_num_envs = 8
    default_rollout_steps = 128
    iteration_steps = 128
    takes_teams = True

    @property
    def bins(self) -> int | tuple[int, ...] | Callable[[int], int]:
        if self.config.bins == "auto":
            return recipe.bins_for
        return self.config.bins

    @property
    def goal_use(self) -> GoalUse:
        if not self.config.hindsight or self.config.recurrent_size:
            return "never"
        if self.config.hindsight == "auto":
            return "if_possible"
        return "always"

    def preload(self, memory: Memory) -> None:
        """Adds logged steps to the replay memory. They count towards `learning_starts`, but not towards `steps`."""
        self.store_log(self._store_log, memory)

    def imitate(self, memory: Memory, updates: int = 5_000) -> dict[str, float]:
        """Preloads a log, and copies its actions by so many gradient steps. Returns mean metrics.

        For as long as its rows stay in the replay memory, training goes on copying them (Hester et al. 2018).
        """
        updates = checked("updates", updates, Count)
        self.store_log(self._store_demonstrations, memory, demonstrated=True)
        return self.update_on_log(functools.partial(self._copy, updates), memory)

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        _check_fit(config, spec)
        self._exploration = recipe.exploration(config, branches_of(spec))
        if isinstance(self.task_kind, LogKind):
            self._cautious = CautiousLearner(spec, config, self.task_kind.rows)
            return self._cautious.parts
        config.require_unused(("caution",), "on an environment. It is for a log that is the task. Leave it out.")
        self._spec = spec
        self._actions = branches_of(spec)
        self._encoder = spec.encoder(normalize=config.normalize_observations)
        network = q_network(spec, self._encoder, config)
        self._q = network.q

        self._target = None
        copy = None
        if config.target_period:
            copy = q_network(spec, self._encoder, config).q
            self._target = TargetNetwork(self._q, copy, period=config.target_period, rate=config.target_rate)

        self._average = None
        of_policy = network
        if config.averaged_updates:
            of_policy = q_network(spec, self._encoder, config)
            self._average = WeightAverage(self._q, of_policy.q, updates=config.averaged_updates)
        # The latest weights explore more than their mean. But a recurrent state is always that of the policy's network.
        explorer = of_policy if spec.recurrence else network
        self._advantages = explorer.advantages

        self._trainer = Trainer(
            self._q,
            keras.optimizers.Adam(config.learning_rate),
            max_gradient_norm=config.max_gradient_norm,
            target=self._target,
            average=self._average,
        )
        self._rewards = RewardUnits(config)
        self._losses = Losses(spec, config, self._encoder, network, copy, self._rewards)

        # The logged rows that each device was given, on average.
        self._logged_steps = tf.Variable(0, dtype=tf.int64, trainable=False)
        # Whether it has imitated a log, or started from trained weights.
        self._starts_skilled = tf.Variable(False, trainable=False)
        state = {
            "logged_steps": self._logged_steps,
            "starts_skilled": self._starts_skilled,
            "encoder": self._encoder,
            "q_network": self._q,
            "target_network": self._target,
            "averaged_network": self._average,
            "optimizer": self._trainer,
            **self._rewards.state,
        }

        ranking = spec.followed_by(of_policy.q, self._encoder, self._rewards.ranking)
        policy = spec.policy(ranking, self._encoder, stochastic=False)
        policy.shown_model = with_values_mapped(policy.acting_model, self._rewards.ranking_in_task_units)
        return Parts(policy, state)

    def build_local(self, num_envs: int, rollout_length: int) -> _Local:
        config = self.config
        explorer = Explorer(self._exploration, self._actions, num_envs)
        is_cut_short = config.return_steps != "auto" and config.return_steps > rollout_length
        if config.is_chosen("return_steps") and is_cut_short and not config.recurrent_size:
            message = f"return_steps={config.return_steps} is cut short by rollouts of {rollout_length}."
            warnings.warn(f"{message} Raise rollout_length.", stacklevel=2)
        replay = Replay(self._spec, config, num_envs, self._rewards)
        hindsight = None
        if self._spec.goals:
            hindsight = Hindsight(replay, self._spec.goals, config, num_envs * rollout_length)
        return _Local(explorer, replay, hindsight)

    def relabeler(self, local: _Local) -> Hindsight:
        assert local.hindsight
        return local.hindsight

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: _Local) -> Noise:
        noise = local.explorer.draw(self._epsilon(steps), seed)
        return noise._replace(scores=tf.where(self._searches(), held(noise.scores, steps[0]), noise.scores))

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Noise, local: _Local
    ) -> Tensor:
        advantages = self._advantages(self._encoder(observation), training=False)
        legal = self._actions.legal(action_mask)
        return local.explorer.choose(advantages, legal, first, noise)

    def update(self, data: Distributed[Transition], round: Round) -> Metrics:
        if isinstance(self.task_kind, LogKind):
            return self._cautious.update(data, round)
        config = self.config

        # Store the new steps.
        data = self._clipped(data)
        round.local.map(lambda local, steps: local.experience.add_rollout(steps), data)
        self._update_statistics(data)
        if self._spec.goals:
            # The real steps may never have met a goal, and then say nothing of the scale of its reward.
            self._rewards.update(round.local.map(lambda local: local.hindsight.relabeled))

        # Replay batches, each for one step down its TD errors. The trainer moves the target and the mean along.
        updates = round.updates_due(config.updates_per_step, after=self._learning_starts)
        rate = recipe.learning_rate(config)(round.steps)
        metrics = self._trainer.fit(self._loss, round.local, updates=updates, seed=round.seed, learning_rate=rate)

        if isinstance(self._exploration, Boltzmann):
            share = entropy_share(self._exploration, round.steps)
            share = tf.where(self._starts_skilled, self._exploration.end, share)
            round.local.map(self._follow_entropy, data, share)

        metrics["epsilon"] = self._epsilon(round.steps)
        metrics["memory_size"] = round.local.mean(lambda local: tf.cast(local.memory.size, tf.float64))
        return metrics

    def after_start_from(self) -> None:
        if isinstance(self.task_kind, LogKind):
            self._cautious.go_on_from_policy()
            return
        self._starts_skilled.assign(True)
        if self._average:
            self._average.hand_back()
            if self._target:
                self._target.catch_up()

    def migrate(self, stored: Bundle) -> None:
        # A run may turn hindsight on or off when it resumes.
        turns_off = self.config.is_chosen("hindsight") and not self.config.hindsight
        _make_optional(stored, _OF_HINDSIGHT, drop=turns_off)
        # It may also change how it explores.
        _make_optional(stored, _OF_BOLTZMANN, drop=not isinstance(self._exploration, Boltzmann))

    def stored_observations(self, local: _Local) -> list[np.ndarray]:
        return [local.memory[leaf.name] for leaf in self._spec.observations.leaves]

    def logged_rows(self) -> int:
        return int(self._logged_steps.numpy())

    def _loss(self, local: _Local, seed: Tensor) -> Loss:
        if self.config.recurrent_size:
            return self._losses.of_sequences(local.experience, seed)
        source = local.hindsight or local.experience
        return self._losses.of_transitions(local.experience, source.sample(self.config.batch_size, seed))

    @property
    def _learning_starts(self) -> Tensor:
        """The step at which learning starts. Logged steps bring it nearer."""
        return tf.maximum(self.config.learning_starts - self._logged_steps, 0)

    def _epsilon(self, steps: Tensor) -> Tensor:
        exploration = self._exploration
        branches = len(self._actions.sizes)
        scheduled = tf.where(self._searches(), 1.0, epsilon(exploration, branches, steps, self._learning_starts))
        # Random actions would soon crowd a skill out of the replay.
        return tf.where(self._starts_skilled, final_epsilon(exploration, branches), scheduled)

    def _searches(self) -> Tensor | bool:
        """Whether there is nothing to learn yet, so that the best choice is only the network's noise."""
        if self._spec.goals or not may_search(self._exploration):
            return False
        return ~self._rewards.may_differ()

    def _follow_entropy(self, local: _Local, steps: Transition, share: Tensor) -> None:
        assert local.explorer.temperature
        rows = steps.rows()
        advantages = self._advantages(self._encoder(rows.observation), training=False)
        local.explorer.temperature.follow(advantages, self._actions.legal(rows.action_mask), rows.valid, share)

    def _clipped(self, data: Distributed[Transition]) -> Distributed[Transition]:
        limit = self.config.reward_clip
        if limit is None:
            return data
        return data.map(lambda steps: steps._replace(reward=tf.clip_by_value(steps.reward, -limit, limit)))

    def _update_statistics(self, data: Distributed[Transition]) -> None:
        self._encoder.update(self._as_replayed(data))
        self._rewards.update(data)

    def _as_replayed(self, data: Distributed[Transition]) -> Distributed[Transition]:
        """Steps with the kinds of observation that the network will learn from."""
        if not self._spec.goals:
            return data
        return data.map(functools.partial(with_reached_goals, self._spec.goals))

    def _store_log(self, data: Distributed[Transition], round: Round, *, demonstrated: bool = False) -> Metrics:
        data = self._clipped(data)
        round.local.map(lambda local, steps: local.experience.add_log(steps, demonstrated=demonstrated), data)
        self._update_statistics(data)
        count = data.mean(lambda steps: tf.reduce_sum(tf.cast(steps.valid, tf.float64)))
        self._logged_steps.assign_add(tf.cast(count, tf.int64))
        return {}

    def _store_demonstrations(self, data: Distributed[Transition], round: Round) -> Metrics:
        self._starts_skilled.assign(True)
        return self._store_log(data, round, demonstrated=True)

    def _copy(self, updates: int, data: Distributed[Transition], round: Round) -> Metrics:
        """Learns from the replay, which holds the log `data` already."""

        def loss(local: _Local, seed: Tensor) -> Loss:
            sample = local.experience.sample(self.config.batch_size, seed, by_age=False)
            # Where masks force a choice, its return would pull against the teacher's preference in the same state.
            return self._losses.of_transitions(local.experience, sample, ranks_by_return=not self._spec.masked)

        self._encoder.settle(self._as_replayed(data))
        return self._trainer.fit(
            loss, round.local, updates=updates, seed=round.seed, learning_rate=_IMITATION_RATE, anneal=True
        )


def _make_optional(stored: Bundle, patterns: tuple[str, ...], *, drop: bool) -> None:
    """Lets a checkpoint lack these variables. With `drop`, any that it has are left out."""
    for pattern in patterns:
        stored.zero_if_absent(pattern)
        if drop:
            for name in fnmatch.filter(stored.names, pattern):
                stored.drop(name)


def _check_fit(config: BDQConfig, spec: TaskSpec) -> None:
    """Tells of settings that have no effect on this task, and refuses a batch that is too large."""
    actions = branches_of(spec)
    if actions.bins is None and config.is_chosen("bins") and config.bins != "auto":
        message = f"bins={config.bins} has no effect: only a Box is cut into bins, not {actions.space}."
        warnings.warn(message, stacklevel=4)
    if spec.team and not config.shared_error:
        raise ValueError(
            "The members of a team learn from one error, that of their joint value. Set shared_error=True."
        )
    if config.bin_smoothing and actions.bins is None:
        config.require_unused(("bin_smoothing",), f"without a Box, as in {actions.space}. Leave it out.")
    for name in ("double_q", "clipped_q"):
        if getattr(config, name) is True and config.is_chosen(name) and not config.target_period:
            warnings.warn(f"{name} has no effect without a target network. Set target_period.", stacklevel=4)

    rows = config.batch_size
    head_units = actions.widest + sum(config.head_sizes)
    units = sum(config.trunk_sizes) + len(actions.sizes) * head_units
    if config.recurrent_size:
        rows = sequence_count(config) * (config.burn_in + config.sequence_length)
        units += 4 * config.recurrent_size  # Three gates and the state.
    spec.check_batch("batch_size", rows, units)
