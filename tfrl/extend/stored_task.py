"""A task of which only the spaces are known: enough to build an agent's networks, and give them stored weights."""

from typing import Any, NamedTuple, NoReturn

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.graph.functions import Deferred
from tfrl.envs.actors import Playable
from tfrl.envs.task_kind import ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.policies.interface import Interface
from tfrl.policies.task_spec import TaskSpec
from tfrl.problems.problem import ControlProblem


class StoredTask(NamedTuple):
    """A task as a checkpoint's manifest describes it. The networks for a control problem also need the problem."""

    name: str
    interface: Interface
    problem: ControlProblem | None


class StoredKind(TaskKind[object, None]):
    """Any agent takes a `StoredTask`. It then opens no environment and makes no memory, and cannot train."""

    def __init__(self, task: StoredTask, learner: object, replicas: Replicas) -> None:
        super().__init__(task.problem, learner, replicas)
        self._stored = task

    @classmethod
    def recognizes(cls, task: object) -> bool:
        return isinstance(task, StoredTask)

    def open(self, seed: Tensor) -> None:
        return None

    def describe(self, source: None) -> TaskSpec:
        interface = self._stored.interface
        return TaskSpec(
            interface.observations, interface.actions, interface.masked, interface.players, team=interface.team
        )

    def identify(self, source: None) -> tuple[str, TaskRecord]:
        return self._stored.name, TaskRecord([None])

    def collect(self, source: None, local: Any, steps: tf.Variable, seed: Deferred[Tensor]) -> NoReturn:
        raise TypeError("A stored task has only its spaces. To train, restore the run in an agent on the real task.")

    @classmethod
    def score(cls, policy: Playable, task: Any, options: ScoreOptions) -> NoReturn:
        raise TypeError("A stored task has only its spaces. Evaluate on the real task.")
