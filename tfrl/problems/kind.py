"""Control problems as a kind of task."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.errors import SolverError
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.references import is_reference, named_task
from tfrl.core.reports import Fault, Iteration, Report
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.envs.actors import Playable
from tfrl.envs.task_kind import Rounds, Score, ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec
from tfrl.problems.functions import draw_states, final_cost
from tfrl.problems.gradients.closed_loop import CheckedGradient, ClosedLoop, require_support
from tfrl.problems.gradients.policy_function import model_function
from tfrl.problems.gradients.policy_gradient import warn_of_miss
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.diagnostics import Diagnostics, solver_error
from tfrl.problems.ode.forward import compiles
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status
from tfrl.problems.ode.switches.finding import unwatched
from tfrl.problems.problem import ControlProblem, require_problem
from tfrl.problems.record import problem_record
from tfrl.problems.scoring import problem_returns, require_continuous_time
from tfrl.problems.solver import AdjointSolver
from tfrl.problems.system import closed_system


class Estimator(Protocol):
    """How an agent gets a gradient from a batch of start states.

    Attributes:
        variables: Its state, by the names that checkpoints store.
        hold_weight: The factor on the running cost of a trajectory that runs past the problem's horizon.
    """

    variables: dict[str, Any]
    hold_weight: float

    @property
    def penalty(self) -> Callable[[Tensor], Tensor] | None:
        """From the constraints' values, [batch, k], to a running cost that counts in gradients only."""

    def horizon(self, steps: int) -> float:
        """Where trajectories end after so many updates. Each change compiles anew."""

    def build_local(self, x0: tf.TensorSpec) -> Any:
        """Makes what one replica keeps for itself."""

    def gradient(self, solver: AdjointSolver, x0: Tensor, local: Any) -> CheckedGradient:
        """One replica's estimate, in a graph."""

    def review(self, metrics: dict[str, float]) -> None:
        """Sees an iteration's metrics, in Python, and may warn."""


class ProblemLearner(Protocol):
    """What control problems ask of an agent. `ProblemConfig` explains the settings."""

    @property
    def config(self) -> Any: ...

    def build_estimator(self) -> Estimator: ...


class Estimate(NamedTuple):
    """One replica's data for an update."""

    gradients: list[Tensor]  # of the mean cost, by each of the policy's weights
    metrics: dict[str, Tensor]
    worst: Tensor | None  # [k], the largest value of each constraint in the batch, if there are constraints


class _Sizes(NamedTuple):
    """What XLA must know of a solve in advance."""

    horizon: float
    needed_capacity: int


class ProblemKind(TaskKind[ProblemLearner, None]):
    """A `ControlProblem`. A round's data is the gradient of the cost from a batch of start states.

    Attributes:
        problem: The task.
    """

    has_state = False

    def __init__(self, task: Any, learner: ProblemLearner, replicas: Replicas) -> None:
        # A plain function is taken for the maker of an environment, but the command line can only name a function.
        was_named = is_reference(task)
        task = named_task(task)
        if was_named and callable(task):
            task = task()
        super().__init__(task, learner, replicas)
        self.problem = require_problem(task)
        self._has_warned_of_miss = False

    @classmethod
    def recognizes(cls, task: object) -> bool:
        return isinstance(task, ControlProblem)

    def open(self, seed: Tensor) -> None:
        problem = self.problem
        require_support(problem, self.learner.config.method)
        # One eager call names a faulty function now, with a plain traceback.
        x = draw_states(problem, self._x0.shape[0], seed)
        system = closed_system(problem, lambda t, x: tf.zeros([len(x), problem.action_size], x.dtype))
        zeros = tf.zeros([len(x)], x.dtype)
        t = system.jumps().beside(zeros, zeros, after=True)
        system.rates(t, x)
        for event in system.events:
            event.condition(t, x)
        final_cost(problem, x)

    def describe(self, source: None) -> TaskSpec:
        size = self.problem.state_size
        if self.learner.config.observe_time:
            size += 1
        observations = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        with np.errstate(over="ignore"):  # A bound beyond float32 is no bound.
            low, high = np.array(self.problem.action_bounds, np.float32)
            actions = gymnasium.spaces.Box(low, high)
        return TaskSpec(Observations(observations), ContinuousActions(actions))

    def identify(self, source: None) -> tuple[str, TaskRecord]:
        return type(self.problem).__name__, problem_record(self.problem)

    def build(self, spec: TaskSpec, policy: Policy) -> dict[str, Any]:
        self._policy = model_function(self.problem, policy.model, observe_time=self.learner.config.observe_time)
        self._estimator = self.learner.build_estimator()
        # In the checkpoint, so that a resumed run compiles the very program that the unbroken one has.
        self._needed_capacity = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._traced_sizes: _Sizes | None = None
        return {"room": self._needed_capacity, **self._estimator.variables}

    def build_local(self, source: None) -> Any:
        return self._estimator.build_local(self._x0)

    def collect(
        self, source: None, local: Any, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[Estimate, Report]]:
        x0 = draw_states(self.problem, self._x0.shape[0], compiled(seed))
        gradient = self._estimator.gradient(self._solver, x0, local)

        worst = None
        if gradient.worst is not None:
            worst = tf.reduce_max(gradient.worst, axis=0)
        estimate = Estimate(gradient.result.gradients, _metrics(gradient), worst)

        details = gradient.diagnostics._asdict()
        fault = Fault.when(~gradient.diagnostics.ok, details.pop("status"), details)
        # `steps` counts updates, and all replicas together make one.
        share_of_step = 1 / self.replicas.count
        return lambda: (estimate, Report.of(share_of_step, fault=fault))

    def iterate(self, rounds: Rounds) -> Iteration:
        """Repeats a round whose solve outgrew its dense output, and was undone, with a larger one."""
        while True:
            self._retrace_if_resized(rounds)
            with full_precision():
                iteration = rounds.iterate()
            fault = iteration.report.fault
            if not fault.code:
                return iteration

            method = self._solver.method
            diagnostics = Diagnostics(fault.code, **fault.details)
            if diagnostics.status != Status.FULL:
                raise training_error(solver_error(diagnostics, method, self._solver.loop.system), rounds)
            self._needed_capacity.assign(capacity_for(round(diagnostics.steps), self._x0, method))

    def conclude(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        missed_the_start = metrics.get("trusted", 1) < 1
        if missed_the_start and not self._has_warned_of_miss:
            warn_of_miss(metrics["error_estimate"])
            self._has_warned_of_miss = True
        self._estimator.review(metrics)
        return metrics

    @classmethod
    def score(cls, policy: Playable, task: ControlProblem, options: ScoreOptions) -> Score:
        if isinstance(policy, Policy):
            require_continuous_time(policy, options.deterministic)
        returns, lengths, violation = problem_returns(policy, task, options.episodes, options.seed)
        evaluation = Evaluation(returns, lengths, violation=violation)
        return Score(evaluation, type(task).__name__, problem_record(task))

    @property
    def _x0(self) -> tf.TensorSpec:
        """One replica's share of the start states."""
        rows = share_of_batch(self.learner.config.batch_size, self.replicas)
        return tf.TensorSpec([rows, self.problem.state_size], self.problem.dtype)

    def _retrace_if_resized(self, rounds: Rounds) -> None:
        horizon = self._estimator.horizon(int(rounds.steps.numpy()))
        sizes = _Sizes(horizon, int(self._needed_capacity.numpy()))
        if sizes == self._traced_sizes:
            return

        method = self.learner.config.method
        problem = _until(self.problem, horizon, self._estimator.hold_weight)
        least_capacity = first_capacity(self._x0, method, horizon, len(problem.jump_times))
        loop = ClosedLoop(problem, self._policy.act, self._policy.variables, self._estimator.penalty)
        self._solver = AdjointSolver(loop, method, max(sizes.needed_capacity, least_capacity))
        rounds.retrace(task_compiles=compiles(loop.system, problem.state_size, method))
        self._traced_sizes = sizes


def share_of_batch(batch_size: int, replicas: Replicas) -> int:
    """The rows of a batch that one replica solves."""
    count = replicas.count
    if batch_size % count:
        raise ValueError(f"batch_size is shared among {count} replicas, so it must be a multiple, not {batch_size}.")
    return batch_size // count


def training_error(error: SolverError, rounds: Rounds) -> SolverError:
    """The error of a solve in a round that was undone, with a note that says so."""
    step = int(rounds.steps.numpy())
    error.add_note(f"The weights are those of step {step:,}. If training led here, lower the learning rate.")
    return error


def _metrics(gradient: CheckedGradient) -> dict[str, Tensor]:
    """The cost, the work, and whatever the method knows of its own error."""
    result = gradient.result
    metrics = {"cost": result.loss}
    for name, count in result.evaluations._asdict().items():
        metrics[f"{name}_evaluations"] = count
    if result.error_estimate is not None:
        metrics["error_estimate"] = result.error_estimate
    if gradient.trusted is not None:
        metrics["trusted"] = gradient.trusted
    return {name: tf.cast(value, result.loss.dtype) for name, value in metrics.items()}


def _until(problem: ControlProblem, horizon: float, weight: float) -> ControlProblem:
    """`problem` with another horizon. Past its own, its running cost counts `weight` times."""

    def cost(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        with unwatched():  # The jump is declared below, so the solver need not search for it.
            factor = tf.where(t < problem.horizon, tf.ones_like(t), weight)
        return problem.cost(t, x, u) * factor

    other = copy.copy(problem)
    other.horizon = horizon
    if horizon > problem.horizon and weight != 1:
        other.cost = cost
        other.jump_times = (*problem.jump_times, problem.horizon)
    return other
