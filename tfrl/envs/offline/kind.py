"""Logs as a kind of task."""

import math
import warnings
from typing import Any, NoReturn, Protocol

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.functions import Deferred
from tfrl.core.reports import Report
from tfrl.core.spaces.actions import Bins, actions_of
from tfrl.core.spaces.images import read_images
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.columns import columns_of
from tfrl.data.logs.endings import fair_rows
from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.log import spaces_of
from tfrl.data.logs.masks import has_masks
from tfrl.data.replay.memory import Memory
from tfrl.envs.actors import Playable
from tfrl.envs.collection.logged import checked_log, note_episodes, steps_of
from tfrl.envs.collection.rollout import Transition
from tfrl.envs.offline.steps import LoggedSteps
from tfrl.envs.task_kind import ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec

_ROUND_UPDATES = 100
#: The rows that a round adds to the statistics of observations and rewards.
_ROUND_ROWS = 1024
#: An estimate gains little from more episodes than these, and the policy loses by each.
_AUTO_SHARE = 0.2
_AUTO_MOST = 3_000


class LogLearner(Protocol):
    """What logs ask of an agent. Its config has `held_out`, and `not_on_logs`: the settings without effect."""

    @property
    def config(self) -> Any: ...

    @property
    def bins(self) -> Bins: ...


class LogKind(TaskKind[LogLearner, None]):
    """A log that knows its spaces, as those of `from_table`, `collect` and `from_minari` do.

    A round stands for `round.new_steps` updates, which draw from `round.local`, a `LoggedSteps`. Its data is a sample
    of the steps, [1, batch, ...], for the agent's statistics. The episodes that are set aside are in neither.
    """

    has_state = False

    @classmethod
    def recognizes(cls, task: object) -> bool:
        return isinstance(task, Memory)

    @property
    def rows(self) -> int:
        """How many steps there are to learn from."""
        return int(self._is_learned_row.sum())

    def open(self, seed: Tensor) -> None:
        return None

    def describe(self, source: None) -> TaskSpec:
        config = self.learner.config
        _check_settings(config)
        observation_space, action_space = spaces_of(self.task)
        observations = read_images(Observations(observation_space), config.image_channels, [])
        spec = TaskSpec(observations, actions_of(action_space, self.learner.bins), has_masks(self.task.fields))

        self._episodes = Episodes(checked_log(self.task, spec, 1, needs_next_masks=True))
        count = len(self._episodes)
        if config.held_out == "auto":
            held_out = min(math.floor(_AUTO_SHARE * count), _AUTO_MOST)
        else:
            held_out = min(round(config.held_out * count), count - 1)
        self._is_learned = ~self._episodes.set_aside(held_out)
        is_fair = fair_rows(self._episodes, columns_of(self.task))
        self._is_learned_row = self._is_learned[self._episodes.of_row] & is_fair
        return spec

    def identify(self, source: None) -> tuple[str, TaskRecord]:
        return "a log", TaskRecord([_Extent(len(self.task))])

    def build(self, spec: TaskSpec, policy: Policy) -> dict[str, Any]:
        steps = steps_of(self._episodes.log, spec)
        self._steps = tf.nest.map_structure(lambda column: column[self._is_learned_row], steps)
        note_episodes(policy, self.task, self._episodes, self._is_learned)
        return {}

    def build_local(self, source: None) -> LoggedSteps:
        return LoggedSteps(self._steps, recurs=self._episodes.observations_recur)

    def collect(
        self, source: None, local: LoggedSteps, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[Transition, Report]]:
        def sample() -> tuple[Transition, Report]:
            rows = local.sample(_ROUND_ROWS, seed())
            # The replicas take each update together, and their reports are added up.
            report = Report.of(_ROUND_UPDATES / self.replicas.count)
            return tf.nest.map_structure(lambda column: column[None], rows), report

        return sample

    @classmethod
    def score(cls, policy: Playable, task: Any, options: ScoreOptions) -> NoReturn:
        raise TypeError("A log cannot be played. Call tfrl.estimate_value(policy, log), or evaluate on an environment.")


class _Extent:
    """What a run remembers of its log, so that it can say when it resumes on a longer or a shorter one."""

    def __init__(self, rows: int) -> None:
        self.rows = rows


def _check_settings(config: Any) -> None:
    if getattr(config, "recurrent_size", None):
        raise ValueError("A log lacks the states of a recurrent agent. Leave recurrent_size at None to learn from one.")
    defaults = type(config)().to_dict()
    changed = [name for name, value in config.to_dict().items() if value != defaults[name]]
    unused = [name for name in changed if name in config.not_on_logs]
    if unused:
        warnings.warn(f"On a log, these settings have no effect: {', '.join(unused)}. Leave them out.", stacklevel=5)
