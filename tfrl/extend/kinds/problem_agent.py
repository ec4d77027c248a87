"""The base of agents that differentiate control problems."""

import copy
import functools
import warnings
from typing import Any, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.reports import Fault, Metrics, Report
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.core.state import Local
from tfrl.extend.agent import Agent
from tfrl.extend.config import ProblemConfig
from tfrl.extend.kinds.windows import Carried, Windows
from tfrl.extend.rounds import Iteration, Round
from tfrl.extend.task_spec import TaskSpec
from tfrl.math.seeds import fold
from tfrl.problems.functions import draw_states, final_cost
from tfrl.problems.gradients.closed_loop import ClosedLoop, require_support
from tfrl.problems.gradients.constraints import Penalty
from tfrl.problems.gradients.policy_function import policy_function
from tfrl.problems.gradients.policy_gradient import warn_of_miss
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.diagnostics import Diagnostics, Pass, solver_error
from tfrl.problems.ode.forward import compiles
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status
from tfrl.problems.ode.switches.finding import unwatched
from tfrl.problems.problem import ControlProblem, require_problem
from tfrl.problems.scales import Scales, problem_scales
from tfrl.problems.system import closed_system

ConfigT = TypeVar("ConfigT", bound=ProblemConfig)


class ProblemAgent(Agent[ConfigT]):
    """An agent whose `update` gets, from each device, the cost's gradients by the policy's weights, and some metrics.

    The task is a `ControlProblem`, which `build` finds in `self.problem`. `steps` counts updates. The gradients
    include a penalty that enforces the problem's constraints. With `observe_time`, the observation ends in the time.
    """

    @functools.cached_property
    def _scales(self) -> Scales:
        """The typical sizes of the problem's quantities."""
        return problem_scales(self.problem)

    def _named(self, task: Any) -> Any:
        found = super()._named(task)
        return found() if found is not task and callable(found) else found

    def _open(self, task: Any, seed: Tensor) -> None:
        self.problem = problem = require_problem(task)
        require_support(problem, self.config.method)
        for name in ("short_horizon", "window"):
            if (getattr(self.config, name) or 0) >= problem.horizon:
                raise ValueError(f"{name} must be below the horizon, {problem.horizon:g}, or None.")
        batch = self.config.batch_size
        count = self._replicas.count
        if batch % count:
            raise ValueError(f"batch_size is shared among {count} replicas, so it must be a multiple, not {batch}.")
        self._x0 = tf.TensorSpec([batch // count, problem.state_size], problem.dtype)
        self._warned: set[str] = set()
        # One eager call names a faulty function now, with a plain traceback.
        x = draw_states(problem, batch // count, seed)
        system = closed_system(problem, lambda t, x: tf.zeros([len(x), problem.action_size], x.dtype))
        t = system.jumps().beside(0 * x[:, 0], 0 * x[:, 0], after=True)
        for function in [system.rates, *(each.condition for each in system.events)]:
            function(t, x)
        final_cost(problem, x)

    def _describe(self, source: None) -> TaskSpec:
        size = self.problem.state_size + self.config.observe_time
        states = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        with np.errstate(over="ignore"):
            actions = gymnasium.spaces.Box(*np.array(self.problem.action_bounds, np.float32))
        return TaskSpec(Observations(states), ContinuousActions(actions))

    def _shared_state(self) -> dict[str, Any]:
        self._function = policy_function(self.problem, self.policy.model)
        # In the checkpoint, so that a resumed run compiles the very program that the unbroken one has.
        self._needed_capacity = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._sizes: tuple[float, int] | None = None
        problem = self.problem
        self._penalty = None if problem.constraints is None else Penalty(self._scales, problem.horizon, problem.dtype)
        self._windows = Windows(problem, self._scales, self.config.window) if self.config.window else None
        return {
            "room": self._needed_capacity,
            "penalty": self._penalty and self._penalty.exponents,
            "windows": self._windows,
        }

    def _local_state(self, source: None) -> Carried | None:
        return Carried(self._x0) if self._windows else None

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[Any, Report]]:
        x0 = draw_states(self.problem, self._x0.shape[0], compiled(seed))
        gradient = (
            functools.partial(self._windows.gradient, self._loop, local.state) if self._windows else self._loop.gradient
        )
        result, trusted, worst, diagnostics = gradient(x0, self.config.method, self._capacity)
        counts = {f"{name}_evaluations": count for name, count in result.evaluations._asdict().items()}
        metrics = {"cost": result.loss, **counts, "error_estimate": result.error_estimate, "trusted": trusted}
        metrics = {name: tf.cast(value, x0.dtype) for name, value in metrics.items() if value is not None}
        detail = diagnostics.during + len(Pass) * (diagnostics.event + 1)
        fault = Fault.when(~diagnostics.ok, diagnostics.status, diagnostics.steps, diagnostics.time, detail)
        worst = None if worst is None else tf.reduce_max(worst, axis=0)
        return lambda: (((result.gradients, metrics), worst), Report.of(1 / self._replicas.count, fault=fault))

    def _learn(self, data: Distributed[Any], round: Round) -> Metrics:
        metrics = self.update(self._replicas.distribute(own for own, _ in data.values), round)
        if self._windows:
            metrics = metrics | self._windows.learn(round.local, fold(round.seed, -1))
        if self._penalty is None:
            return metrics
        worst = tf.reduce_max(self._replicas.gather(lambda own: own[1], data), axis=0)
        self._penalty.adapt(worst)
        return metrics | {"violation": tf.reduce_max(worst)}

    def _run_iteration(self) -> Iteration:
        """Repeats a round whose solve outgrew its dense output, which the engine has undone, with a larger one."""
        while True:
            self._retrace_if_resized()
            with full_precision():
                iteration = self._engine.iterate()
            fault = iteration.report.fault
            if fault.code != Status.FULL:
                return iteration
            self._needed_capacity.assign(capacity_for(round(fault.place), self._x0, self.config.method))

    def _retrace_if_resized(self) -> None:
        """XLA needs the horizon and the capacity in advance."""
        config = self.config
        horizon = self.problem.horizon
        if config.short_horizon and self.steps < config.short_until:
            horizon = config.short_horizon
        elif self.steps >= config.hold_after:
            horizon += config.hold_time
        sizes = horizon, int(self._needed_capacity.numpy())
        if sizes == self._sizes:
            return
        self._sizes = sizes
        problem = _until(self.problem, horizon, config.hold_weight)
        self._capacity = max(sizes[1], first_capacity(self._x0, config.method, horizon, len(problem.jump_times)))
        self._loop = ClosedLoop(problem, *self._function, self._penalty)
        self._engine.retrace(task_compiles=compiles(self._loop.system, problem.state_size, config.method))

    def _explain(self, fault: Fault) -> Exception:
        event, during = divmod(round(fault.detail), len(Pass))
        diagnostics = Diagnostics(fault.code, during, fault.time, fault.place, event - 1)
        error = solver_error(diagnostics, self.config.method, self._loop.system)
        error.add_note(f"The weights are those of step {self.steps:,}. If training led here, lower the learning rate.")
        return error

    def _task_metrics(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        if metrics.get("trusted", 1) < 1 and "miss" not in self._warned:
            warn_of_miss(metrics["error_estimate"])
            self._warned.add("miss")
        watched = metrics.get("violation", 0) > 0 and "limit" not in self._warned
        if self._penalty and watched and (broken := self._penalty.hopeless()):
            warnings.warn(
                f"The entries {broken} of constraints are still broken at the largest penalty, which drowns the cost. "
                "Check that every start state can keep them, and that the policy sees the time if they depend on it.",
                RuntimeWarning,
                stacklevel=2,
            )
            self._warned.add("limit")
        return {}


def _until(problem: ControlProblem, horizon: float, weight: float) -> ControlProblem:
    """`problem` with another horizon. Past its own, its running cost counts `weight` times."""

    def cost(t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        with unwatched():
            factor = tf.where(t < problem.horizon, tf.ones_like(t), weight)
        return problem.cost(t, x, u) * factor

    other = copy.copy(problem)
    other.horizon = horizon
    if horizon > problem.horizon and weight != 1:
        other.cost = cost
        other.jump_times = (*problem.jump_times, problem.horizon)
    return other
