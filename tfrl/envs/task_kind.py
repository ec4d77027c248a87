"""A kind of task: all that training and scoring need to know of environments, or of games, or of control problems."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import Deferred
from tfrl.core.references import named_task
from tfrl.core.reports import Iteration, Report
from tfrl.envs.actors import Playable
from tfrl.envs.task_record import TaskRecord
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec

LearnerT = TypeVar("LearnerT")
SourceT = TypeVar("SourceT")


class Rounds(Protocol):
    """An agent's training graph, as its kind of task sees it."""

    steps: tf.Variable

    def iterate(self) -> Iteration:
        """Runs one iteration. A round that reports a fault is undone, and ends it."""

    def retrace(self, *, task_compiles: bool) -> None:
        """Makes the next iteration trace and compile anew."""


class ScoreOptions(NamedTuple):
    """The checked arguments of `tfrl.evaluate`."""

    episodes: int
    seed: int
    deterministic: bool | None = None
    opponent: object = None
    info_keys: tuple[str, ...] = ()


class Score(NamedTuple):
    """An evaluation, with the name and the parameters of the task that it was made on."""

    evaluation: Evaluation
    task_name: str
    task_record: TaskRecord


class TaskKind(abc.ABC, Generic[LearnerT, SourceT]):
    """How tasks of one kind are opened, described, collected from and scored.

    An instance serves one agent in training. Scoring needs no agent, so it is done by the class.

    Args:
        task: As the user gave it.
        learner: The agent. Each kind has a protocol that says what it asks of one.
        replicas: The devices that train.

    Attributes:
        has_state: Whether playing changes a task, so that each replica needs its own. If not, the kind is given the
            task itself in place of a function that makes it.
        has_info: Whether `score` takes `info_keys`.
        has_opponents: Whether `score` takes an `opponent`.
    """

    has_state: ClassVar[bool] = True
    has_info: ClassVar[bool] = False
    has_opponents: ClassVar[bool] = False

    def __init__(self, task: Any, learner: LearnerT, replicas: Replicas) -> None:
        self.task = task
        self.learner = learner
        self.replicas = replicas

    # What each kind defines.

    @classmethod
    @abc.abstractmethod
    def recognizes(cls, task: object) -> bool:
        """Whether `task` is of this kind. Of a function that makes tasks, it is shown one that the function made."""

    @abc.abstractmethod
    def open(self, seed: Tensor) -> SourceT:
        """One replica's `Source`, or None if the task has no state. It is called once for each, on its device."""

    @abc.abstractmethod
    def describe(self, source: SourceT) -> TaskSpec:
        """The spaces of the task."""

    @abc.abstractmethod
    def identify(self, source: SourceT) -> tuple[str, TaskRecord]:
        """The task's name and parameters, which a run keeps so that it can tell when it resumes on another."""

    @abc.abstractmethod
    def collect(
        self, source: SourceT, local: Any, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[Any, Report]]:
        """Gathers one replica's data for an update, in a graph, and changes no shared state.

        Args:
            source: What `open` gave.
            local: What `build_local` gave.
            steps: Those of the run, before this round.
            seed: Of this round and replica.
        """

    @classmethod
    @abc.abstractmethod
    def score(cls, policy: Playable, task: Any, options: ScoreOptions) -> Score:
        """Plays a policy, or a function of one observation, on a task or on a function that makes one."""

    # What a kind may change.

    @classmethod
    def can_score(cls, policy: Playable) -> bool:
        """Whether a policy of this shape can play such tasks. One that takes a seat plays only games."""
        return not (isinstance(policy, Policy) and policy.interface.players)

    def build(self, spec: TaskSpec, policy: Policy) -> dict[str, Any]:
        """Makes the state that it keeps beside the agent's, and returns it by the names that checkpoints store."""
        return {}

    def build_local(self, source: SourceT) -> Any:
        """Makes what one replica keeps for itself, which `collect` and the agent's update then get."""
        return None

    def rounds_per_iteration(self, source: SourceT) -> int:
        """How many rounds share one call of the graph."""
        return 1

    @property
    def may_collect_nothing(self) -> bool:
        """Whether the data of a sound round may hold nothing to learn from."""
        return False

    def iterate(self, rounds: Rounds) -> Iteration:
        """Runs one iteration, and raises the error that a fault in it stands for. By default that is a `Flaw`."""
        iteration = rounds.iterate()
        fault = iteration.report.fault
        if fault.code:
            details = {name: int(value) for name, value in fault.details.items()}
            raise self.explain(Flaw(int(fault.code)), details)
        return iteration

    def explain(self, flaw: Flaw, details: dict[str, int]) -> Exception:
        """The error for a flaw that `iterate` met."""
        return flaw.error(details["environment"], details["step"], players=details.get("players", 0))

    def broken_limits(self) -> dict[str, float]:
        """As `Agent.broken_limits`."""
        return {}

    def conclude(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        """Sees a finished iteration, in Python, and returns the metrics that callbacks get."""
        return metrics

    def restored(self) -> None:
        """Called once a checkpoint's whole state is in place."""

    def started_from(self, deterministic: bool) -> None:
        """Called by `Agent.start_from`, with the way in which the inherited weights were played."""


def choose_kind(kinds: Sequence[type[TaskKind[Any, Any]]], task: Any) -> tuple[type[TaskKind[Any, Any]], Any]:
    """The first of `kinds` that recognises a task, and the task to give it.

    The last kind takes whatever is left, so that its errors say what is wrong with a task that is of no kind.
    """
    if len(kinds) == 1:
        return kinds[0], task

    task = named_task(task)
    sample = task
    if callable(task) and not any(kind.recognizes(task) for kind in kinds):
        sample = task()
        task = _beginning_with(sample, task)
    for kind in kinds:
        if not kind.recognizes(sample):
            continue
        if kind.has_state:
            return kind, task
        return kind, sample
    return kinds[-1], task


def _beginning_with(first: object, make: Callable[[], object]) -> Callable[[], object]:
    """`make`, but with `first` as its first result. A task may be costly to make, and must be closed by its user."""
    unused = [first]

    def next_task() -> object:
        if unused:
            return unused.pop()
        return make()

    return next_task
