"""The base of agents that step environments."""

import dataclasses
from typing import Any, ClassVar, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.reports import Metrics, counted_if
from tfrl.core.spaces.actions import Bins, actions_of
from tfrl.core.spaces.images import with_grids
from tfrl.core.spaces.observations import Observations
from tfrl.core.state import named_variables
from tfrl.data.logs.episodes import Episodes
from tfrl.data.replay.memory import Memory
from tfrl.envs.collection.logged import checked_log, logged_rollouts, note_episodes
from tfrl.envs.collection.rollout import Transition
from tfrl.envs.goals.judge import Relabeler
from tfrl.envs.goals.tasks import GoalUse
from tfrl.envs.kind import EnvKind
from tfrl.envs.task_kind import TaskKind
from tfrl.extend.agent import Agent
from tfrl.extend.config import EnvConfig
from tfrl.extend.rounds import Round, Update
from tfrl.math.distributions import sample_with
from tfrl.policies.recurrence import Recurrence
from tfrl.policies.task_spec import TaskSpec, training_distribution
from tfrl.policies.teams.spec import TeamSpec

ConfigT = TypeVar("ConfigT", bound=EnvConfig)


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
        takes_teams: Whether the task may be a team, for which `build` gets a `TeamSpec`.
    """

    task_kinds: ClassVar[tuple[type[TaskKind[Any, Any]], ...]] = (EnvKind,)
    default_num_envs: ClassVar[int] = 16
    default_rollout_steps: ClassVar[int] = 2048
    iteration_steps: ClassVar[int] = 1
    greedy_share: ClassVar[float] = 1 / 16
    takes_teams: ClassVar[bool] = False

    @property
    def bins(self) -> Bins:
        """How many choices each dimension of a Box of actions is cut into. None leaves it continuous."""
        return None

    @property
    def goal_use(self) -> GoalUse:
        """Whether it has steps judged by other goals: "never", "if_possible" or "always". See `relabeler`."""
        return "never"

    def relabeler(self, local: Any) -> Relabeler:
        """What proposes steps for the task to judge before each rollout, if the spec has `goals`."""
        raise NotImplementedError(f"{type(self).__name__} has a goal_use, and so needs `relabeler`.")

    def build_local(self, num_envs: int, rollout_length: int) -> Any:
        """Makes what one device keeps for itself, such as a memory, as a dict or a dataclass of state."""
        return None

    def draw_noise(self, steps: Tensor, num_envs: int, seed: Tensor, local: Any) -> Any:
        """The random numbers for a whole rollout, as a nest of [time, ...]. `steps`, [time], is the count at each."""
        spec = self._task_spec
        actions = spec.actions if spec.team else self.policy.interface.actions
        return actions.noise([steps.shape[0], num_envs], seed)

    def act(
        self, observation: tuple[Tensor, ...], action_mask: Tensor, first: Tensor, noise: Any, local: Any
    ) -> Tensor:
        """The choices in training, by default drawn from a stochastic policy. `first` is true where episodes start."""
        if not self.policy.interface.stochastic:
            raise TypeError(f"The policy of {type(self).__name__} is not stochastic. Define draw_noise and act.")
        distribution = training_distribution(self.policy, observation, action_mask)
        return sample_with(distribution, noise)

    def update_on_log(self, update: Update, log: Memory) -> dict[str, float]:
        """As `update_offline`, but the log is checked, and each device's share of it is its data, as one rollout."""
        self._require_trainable()
        rows = checked_log(log, self._task_spec, self._replicas.count)
        note_episodes(self.policy, log, Episodes(rows))
        rollouts = logged_rollouts(rows, self._task_spec, self._replicas.count)
        return self._run_offline(update, rollouts)

    def configured_spec(self, spec: TaskSpec) -> TaskSpec:
        config = self.config
        if hasattr(config, "held_out") and isinstance(self.task_kind, EnvKind):
            config.require_unused(("held_out",), "on an environment. It is for a log that is the task. Leave it out.")
        # These two apply only if the agent's config declares them.
        normalize_actions = getattr(config, "normalize_actions", False)
        recurrent_size = getattr(config, "recurrent_size", None)

        recurrence = None
        if recurrent_size:
            recurrence = Recurrence(recurrent_size)
        spec = dataclasses.replace(
            spec,
            observations=self._encoded_observations(spec),
            actions=actions_of(spec.actions.space, spec.actions.bins, normalized=normalize_actions),
            recurrence=recurrence,
            observation_epsilon=config.observation_epsilon,
        )
        if spec.team:
            return TeamSpec.of(spec, normalize_actions=normalize_actions)
        return spec

    def _encoded_observations(self, spec: TaskSpec) -> Observations:
        config = self.config
        flags_codes = config.one_hot_codes and not spec.network
        observations = Observations(spec.observations.space, spec.observations.image_axes, flags_codes=flags_codes)
        if not observations.image_axes:
            reason = f"without an image: a uint8 Box up to 255 with two axes of 8 or more, unlike {observations.space}."
            config.require_unused(("image_encoder",), f"{reason} For convolutions over other Boxes, pass network=.")
            return observations
        if config.image_encoder == "dense":
            return with_grids(observations, any_size=True)
        if config.image_encoder == "cnn" or spec.network:
            return observations
        return with_grids(observations, any_size=False)

    def learn_round(self, data: Distributed[Transition], round: Round) -> Metrics:
        if not self.task_kind.may_collect_nothing:
            return self.update(data, round)

        # An update from no steps is undone, NaN and all.
        variables = named_variables(self._shared_parts).values()
        before = [variable.read_value() for variable in variables]
        metrics = self.update(data, round)
        has_steps = data.mean(_count_valid) > 0
        for variable, earlier in zip(variables, before, strict=True):
            variable.assign(tf.where(has_steps, variable.read_value(), earlier))
        return counted_if(has_steps, metrics)


def _count_valid(steps: Transition) -> Tensor:
    return tf.reduce_sum(tf.cast(steps.valid, tf.float32))
