"""The base of agents that step environments."""

import dataclasses
import math
from typing import Any, ClassVar, TypeVar

import keras
import tensorflow as tf
from gymnasium.wrappers import FrameStackObservation
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.reports import Metrics, Report, counted_if
from tfrl.core.spaces.actions import Bins, actions_of
from tfrl.core.spaces.images import read_images
from tfrl.core.state import Local, named_variables
from tfrl.core.trainer import Trainer
from tfrl.envs.adapters.infos import warn_of_missing
from tfrl.envs.adapters.vector import all_wrappers
from tfrl.envs.collection.rollout import Greedy, Rollout, Transition
from tfrl.envs.compiled import advising
from tfrl.envs.tasks import open_batch
from tfrl.extend.agent import Agent
from tfrl.extend.config import EnvConfig
from tfrl.extend.kinds.logged import logged_rollouts
from tfrl.extend.kinds.own_way import OwnWay, Returns
from tfrl.extend.rounds import Round, Update
from tfrl.extend.task_spec import TaskSpec
from tfrl.math.distributions import Distribution, mode, sample_with
from tfrl.math.seeds import fold
from tfrl.policies.recurrence import Recurrence

ConfigT = TypeVar("ConfigT", bound=EnvConfig)

_OWN_WAY = "own_way"


class EnvAgent(Agent[ConfigT]):
    """An agent whose `update` gets rollouts: a `Transition` of [time, batch, ...] from each device.

    The task is a Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled
    environment. `steps` counts environment steps.

    Attributes:
        default_num_envs: Applies when the config's `num_envs` is None.
        default_rollout_steps: The steps of a rollout over all its environments, when `rollout_length` is None.
        iteration_steps: Shorter rollouts, with their updates, are joined into iterations of up to so many steps.
        greedy_share: If the policy is stochastic, the share of the steps that go to greedy trials, which decide
            `policy.deterministic`. With 0 there are none, and it stays true.
    """

    default_num_envs: ClassVar[int] = 16
    default_rollout_steps: ClassVar[int] = 2048
    iteration_steps: ClassVar[int] = 1
    greedy_share: ClassVar[float] = 1 / 16

    @property
    def bins(self) -> Bins:
        """How many choices each dimension of a Box of actions is cut into. None leaves it continuous."""
        return None

    def build_local(self, num_envs: int, rollout_length: int) -> Any:
        """Makes what one device keeps for itself, such as a memory, as a dict or a dataclass of state."""
        return None

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: Any) -> Any:
        """The random numbers for a whole rollout, as a nest of [time, ...]. `steps`, [time], is the count at each."""
        return self.policy.interface.actions.noise([steps.shape[0], num_envs], seed)

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Any, local: Any
    ) -> Tensor:
        """The choices in training, by default drawn from a stochastic policy. `first` is true where episodes start."""
        if not self.policy.interface.stochastic:
            raise TypeError(f"The policy of {type(self).__name__} is not stochastic. Define draw_noise and act.")
        return sample_with(self._policy_distribution(observation, action_mask), noise)

    @property
    def _holds_trials(self) -> bool:
        return self.policy.interface.stochastic and self.greedy_share > 0

    @property
    def _first_rollout(self) -> Rollout:
        return self._engine.local.values[0].source

    def _policy_distribution(self, observation: tuple[Tensor, ...], action_mask: Tensor) -> Distribution:
        interface = self.policy.interface
        if size := interface.state_size:
            outputs, _ = self.policy.model([*observation[:-1], observation[-1][:, :size]], training=False)
        else:
            outputs = self.policy.model(list(observation) if len(observation) > 1 else observation[0], training=False)
        return interface.actions.distribution(outputs, action_mask)

    def _most_likely(self, observation: tuple[Tensor, ...], action_mask: Tensor) -> Tensor:
        # XLA merges this call of the model with that of `act`.
        return mode(self._policy_distribution(observation, action_mask))

    def _study(self, update: Update, log: Any = (), *, room: int | None = None) -> dict[str, float]:
        """Runs `update` once with no real step, and returns its metrics.

        Args:
            log: A memory of logged steps. Once it is checked, each device gets its share as one rollout.
            room: The most steps that a device can take.
        """
        self._require_trainable()
        replicas = self._replicas
        parts: list[Any] = [()] * replicas.count
        if log != ():
            parts = logged_rollouts(log, self._task_spec, replicas.count, room)
        return self._outcome(self._engine.study(update, [parts[number] for number in replicas.ids]))[1]

    def _spare_trainer(self, model: keras.Model) -> Trainer:
        """A trainer for one call of `_study`. It is no part of the state."""
        with self._replicas.scope():
            return Trainer(model, keras.optimizers.Adam(), max_gradient_norm=10.0)

    def _open(self, task: Any, seed: Tensor) -> Rollout:
        config = self.config
        envs = open_batch(
            task,
            config.num_envs,
            default_num_envs=self.default_num_envs,
            num_workers=config.num_workers,
            worker_timeout=config.worker_timeout,
            bins=self.bins,
            info_keys=config.info_keys,
        )
        self._unseen_keys = config.info_keys
        return Rollout(envs, config.rollout_length or math.ceil(self.default_rollout_steps / envs.num_envs), seed)

    def _describe(self, source: Rollout) -> TaskSpec:
        envs = source.envs
        stacks = [each.stack_size for each in all_wrappers(envs.copies[0]) if isinstance(each, FrameStackObservation)]
        return TaskSpec(read_images(envs.observations, self.config.image_channels, stacks), envs.actions, source.masked)

    def _iterate(self) -> dict[str, float]:
        with advising(self._first_rollout.envs.copies[0]):
            metrics = super()._iterate()
        if self._holds_trials:
            self._judge_trials(metrics)
        return metrics

    def _judge_trials(self, metrics: dict[str, float]) -> None:
        """Shows an iteration's episodes to the policy's own way, and takes out the metrics that only serve that."""
        drawn = Returns.of(
            count=metrics.pop("trials/drawn_count"),
            mean=metrics["episode_return"],
            mean_square=metrics.pop("trials/drawn_square"),
            length=metrics["episode_length"],
        )
        greedy = Returns.of(
            count=metrics.pop("trials/greedy_count"),
            mean=metrics["greedy_return"],
            mean_square=metrics.pop("trials/greedy_square"),
        )
        self._own_way.observe(drawn, greedy, metrics["steps"], metrics["new_steps"])

    def _shared_state(self) -> dict[str, Any]:
        if not self.policy.interface.stochastic:
            return {}
        self._own_way = own_way = OwnWay()
        self.policy.own_way = lambda: not own_way.draws
        return {_OWN_WAY: own_way}

    def _added_later(self) -> tuple[str, ...]:
        if not self.policy.interface.stochastic:
            return ()
        return tuple(named_variables({_OWN_WAY: self._own_way}))

    def _restored(self) -> None:
        if self.policy.interface.stochastic:
            self._own_way.reload()

    def _inherit_way(self, deterministic: bool) -> None:
        if self.policy.interface.stochastic:
            self._own_way.decide(not deterministic)

    def _learn(self, data: Distributed[Transition], round: Round) -> Metrics:
        if not self._holds_trials or self._first_rollout.envs.num_envs > 1:
            return self.update(data, round)
        # A lone environment may spend a whole rollout on a trial. An update from no steps is undone, NaN and all.
        variables = named_variables(self._shared_parts).values()
        before = [variable.read_value() for variable in variables]
        metrics = self.update(data, round)
        has_steps = data.mean(lambda steps: tf.reduce_sum(tf.cast(steps.valid, tf.float32))) > 0
        for variable, earlier in zip(variables, before, strict=True):
            variable.assign(tf.where(has_steps, variable.read_value(), earlier))
        return counted_if(has_steps, metrics)

    def _configured(self, spec: TaskSpec) -> TaskSpec:
        config = self.config
        normalized = getattr(config, "normalize_actions", False)
        size = getattr(config, "recurrent_size", None)
        return dataclasses.replace(
            spec,
            actions=actions_of(spec.actions.space, spec.actions.bins, normalized=normalized),
            recurrence=Recurrence(size) if size else None,
            observation_epsilon=config.observation_epsilon,
        )

    def _local_state(self, source: Rollout) -> Any:
        if recurrence := self._task_spec.recurrence:
            source.carry_state(recurrence.slots * recurrence.size)
        return self.build_local(source.envs.num_envs, source.length)

    def _rounds_per_iteration(self, source: Rollout) -> int:
        # Short rollouts share a call of the graph, whose cost would otherwise outweigh theirs.
        return max(1, self.iteration_steps // (source.length * source.envs.num_envs))

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[Transition, Report]]:
        rollout = local.source
        num_envs = rollout.envs.num_envs

        def draw(seed: Tensor) -> Any:
            stride = num_envs * self._engine.replicas.count
            steps = self._engine.steps + stride * tf.range(rollout.length, dtype=tf.int64)
            return self.draw_noise(steps, num_envs, fold(seed, 0), local.state)

        # A policy's noise is drawn outside XLA if the task is: XLA rounds it differently, which would change old runs.
        noise = draw(compiled(seed)) if self.policy.interface.stochastic else lambda: draw(seed())
        spec = self._task_spec
        greedy = None
        if self._holds_trials:
            greedy = Greedy(self._most_likely, self.greedy_share, self._own_way.step_limit.read_value())
        return rollout.collect(
            lambda observation, mask, first, own: self.act(observation, mask, first, own, local.state),
            noise,
            lambda: fold(seed(), 1),
            actions=spec.actions,
            next_state=spec.recurrence.step if spec.recurrence else None,
            greedy=greedy,
        )

    def _task_metrics(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        if report.episodes:
            without_last = [key for key in self._unseen_keys if math.isnan(metrics[f"info/{key}"])]
            warn_of_missing([key for key in without_last if math.isnan(metrics[f"total/{key}"])])
            self._unseen_keys = ()
        return {}
