"""Environments as a kind of task."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import gymnasium
import tensorflow as tf
from gymnasium.wrappers import FrameStackObservation
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import Deferred
from tfrl.core.references import named_task
from tfrl.core.reports import Iteration, Report
from tfrl.core.spaces.actions import Bins, actions_of
from tfrl.core.spaces.images import read_images
from tfrl.core.spaces.observations import Observations
from tfrl.envs.actors import Playable
from tfrl.envs.adapters.infos import warn_of_missing
from tfrl.envs.adapters.vector import all_wrappers
from tfrl.envs.collection.own_way import OwnWay, Returns
from tfrl.envs.collection.rollout import Greedy, Rollout, Transition
from tfrl.envs.collection.spending import Spending
from tfrl.envs.compiled import advising
from tfrl.envs.goals.judge import Relabeler
from tfrl.envs.goals.tasks import GoalUse
from tfrl.envs.scoring import batch_returns, single_returns
from tfrl.envs.task_kind import Rounds, Score, ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.envs.tasks import Env, env_name, is_single, open_batch, visiting
from tfrl.envs.teams.env import TeamEnv
from tfrl.envs.teams.members import is_pettingzoo
from tfrl.math.distributions import mode
from tfrl.math.seeds import fold
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec, training_distribution


class EnvLearner(Protocol):
    """What environments ask of an agent. `EnvAgent` explains each member, and `EnvConfig` the settings."""

    default_num_envs: ClassVar[int]
    default_rollout_steps: ClassVar[int]
    iteration_steps: ClassVar[int]
    greedy_share: ClassVar[float]
    takes_teams: ClassVar[bool]

    @property
    def config(self) -> Any: ...

    @property
    def bins(self) -> Bins: ...

    @property
    def goal_use(self) -> GoalUse: ...

    @property
    def cost_limits(self) -> Mapping[str, float]: ...

    def build_local(self, num_envs: int, rollout_length: int) -> Any: ...

    def relabeler(self, local: Any) -> Relabeler: ...

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: Any) -> Any: ...

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Any, local: Any
    ) -> Tensor: ...


class EnvKind(TaskKind[EnvLearner, Rollout]):
    """A Gymnasium id, a function that returns an environment, a `gymnasium.Env`, a `VectorEnv`, or a compiled one.

    A round's data is a rollout: a `Transition` of [time, batch, ...]. If the policy is stochastic, some episodes are
    greedy trials, which decide whether it acts greedily once it is trained. A team is played as one environment.
    """

    has_info = True

    @classmethod
    def recognizes(cls, task: object) -> bool:
        return isinstance(task, Env)

    def open(self, seed: Tensor) -> Rollout:
        learner = self.learner
        config = learner.config
        task = named_task(self.task)
        is_object = isinstance(task, gymnasium.Env | gymnasium.vector.VectorEnv) or is_pettingzoo(task)
        if len(self.replicas.ids) > 1 and is_object:
            raise ValueError("The task is one object, but each replica needs its own. Pass a function that makes it.")

        cost_keys = list(learner.cost_limits)
        envs = open_batch(
            task,
            config.num_envs,
            default_num_envs=learner.default_num_envs,
            num_workers=config.num_workers,
            worker_timeout=config.worker_timeout,
            bins=learner.bins,
            info_keys=tuple(dict.fromkeys([*config.info_keys, *cost_keys])),
            goal_use=learner.goal_use,
            teams=learner.takes_teams,
        )
        if not cost_keys and (advice := getattr(envs.copies[0], "unlimited_advice", None)):
            warnings.warn(advice, stacklevel=2)
        # All replicas' batches are alike, so any one of them can answer for the task.
        self._envs = envs
        self._unseen_keys: tuple[str, ...] = config.info_keys
        length = config.rollout_length or math.ceil(learner.default_rollout_steps / envs.num_envs)
        return Rollout(envs, length, seed, cost_keys)

    def describe(self, source: Rollout) -> TaskSpec:
        envs = source.envs
        if isinstance(envs.copies[0], TeamEnv):
            team = envs.copies[0].team
            observation_space, action_space = team.policy_spaces()
            observations = read_images(Observations(observation_space), self.learner.config.image_channels, [])
            return TaskSpec(observations, actions_of(action_space, self.learner.bins), source.masked, team=team)
        wrappers = all_wrappers(envs.copies[0])
        stack_sizes = [wrapper.stack_size for wrapper in wrappers if isinstance(wrapper, FrameStackObservation)]
        observations = read_images(envs.observations, self.learner.config.image_channels, stack_sizes)
        goals = envs.judge.layout if envs.judge else None
        return TaskSpec(observations, envs.actions, source.masked, goals=goals)

    def identify(self, source: Rollout) -> tuple[str, TaskRecord]:
        return source.name, source.record

    def build(self, spec: TaskSpec, policy: Policy) -> dict[str, Any]:
        self._spec = spec
        self._policy = policy
        self._own_way: OwnWay | None = None
        self._spending: Spending | None = None
        if not policy.interface.stochastic:
            return {}
        own_way = OwnWay()
        self._own_way = own_way
        if limits := self.learner.cost_limits:
            self._spending = Spending(limits, own_way)
        judge = self._spending or own_way
        policy.own_way = lambda: not judge.draws
        return {"own_way": own_way, "spending": self._spending}

    def build_local(self, source: Rollout) -> Any:
        recurrence = self._spec.recurrence
        if recurrence:
            source.carry_state(recurrence.slots * recurrence.size)
        return self.learner.build_local(source.envs.num_envs, source.length)

    def rounds_per_iteration(self, source: Rollout) -> int:
        # Short rollouts share a call of the graph, whose cost would otherwise outweigh theirs.
        rollout_steps = source.length * source.envs.num_envs
        return max(1, self.learner.iteration_steps // rollout_steps)

    def collect(
        self, source: Rollout, local: Any, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[Transition, Report]]:
        num_envs = source.envs.num_envs
        if judge := source.envs.judge:
            judge.serve(self.learner.relabeler(local), lambda: fold(seed(), 2), source.bridge)

        def draw_noise() -> Any:
            stride = num_envs * self.replicas.count
            steps_at_each_time = steps + stride * tf.range(source.length, dtype=tf.int64)
            return self.learner.draw_noise(steps_at_each_time, num_envs, fold(seed(), 0), local)

        def act(observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Any) -> Tensor:
            return self.learner.act(observation, action_mask, first, noise, local)

        greedy = None
        if self._own_way and self._holds_trials:
            step_limit = self._own_way.step_limit.read_value()
            greedy = Greedy(self._most_likely, self.learner.greedy_share, step_limit)
        next_state = None
        if self._spec.recurrence:
            next_state = self._spec.recurrence.step
        return source.collect(
            act, draw_noise, lambda: fold(seed(), 1), actions=self._spec.actions, next_state=next_state, greedy=greedy
        )

    @property
    def may_collect_nothing(self) -> bool:
        # A lone environment may spend a whole rollout on a trial.
        return self._holds_trials and self._envs.num_envs == 1

    def iterate(self, rounds: Rounds) -> Iteration:
        with advising(self._envs.copies[0]):
            return super().iterate(rounds)

    def explain(self, flaw: Flaw, details: dict[str, int]) -> Exception:
        if flaw is not Flaw.COST:
            return super().explain(flaw, details)
        key = list(self.learner.cost_limits)[details["key"]]
        return flaw.error(details["environment"], details["step"], field=key)

    def broken_limits(self) -> dict[str, float]:
        if self._spending:
            return self._spending.broken()
        return {}

    def conclude(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        if report.episodes:
            self._warn_of_unseen_keys(metrics)
        if self._own_way and self._holds_trials:
            metrics = _judge_trials(self._own_way, metrics)
        if self._spending:
            metrics = self._spending.observe(metrics)
        return metrics

    def restored(self) -> None:
        if self._own_way:
            self._own_way.reload()
        if self._spending:
            self._spending.reload()

    def started_from(self, deterministic: bool) -> None:
        if self._own_way:
            self._own_way.decide(draws=not deterministic)

    @classmethod
    def can_score(cls, policy: Playable) -> bool:
        return not (isinstance(policy, Policy) and policy.interface.plays_game)

    @classmethod
    def score(cls, policy: Playable, task: Any, options: ScoreOptions) -> Score:
        for_team = isinstance(policy, Policy) and bool(policy.interface.team)
        with visiting(task, teams=for_team) as env:
            if for_team and not isinstance(env, TeamEnv):
                raise ValueError(f"The policy serves a team, but {env_name(env)} is none. Give it the team's task.")
            record = TaskRecord([env])
            if is_single(env):
                evaluation = single_returns(policy, env, options)
            else:
                evaluation = batch_returns(policy, env, options)
            return Score(evaluation, env_name(env), record)

    @property
    def _holds_trials(self) -> bool:
        return self._policy.interface.stochastic and self.learner.greedy_share > 0

    def _most_likely(self, observation: tuple[Tensor, ...], action_mask: Tensor) -> Tensor:
        # XLA merges this call of the model with that of the agent's `act`.
        return mode(training_distribution(self._policy, observation, action_mask))

    def _warn_of_unseen_keys(self, metrics: dict[str, float]) -> None:
        """Warns once, when the first episodes have ended, of the info keys that none of them had."""
        missing = []
        for key in self._unseen_keys:
            if math.isnan(metrics[f"info/{key}"]) and math.isnan(metrics[f"total/{key}"]):
                missing.append(key)
        warn_of_missing(missing)
        self._unseen_keys = ()


def _judge_trials(own_way: OwnWay, metrics: dict[str, float]) -> dict[str, float]:
    """Shows an iteration's episodes to the policy's own way. Returns the metrics without those that only serve that."""
    metrics = dict(metrics)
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
    own_way.observe(drawn, greedy, metrics["steps"], metrics["new_steps"])
    return metrics
