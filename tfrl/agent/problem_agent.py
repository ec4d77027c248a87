"""The base of agents that differentiate control problems."""

import copy
from typing import Any, TypeVar

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agent.base import Agent
from tfrl.agent.config import ProblemConfig
from tfrl.agent.task_spec import TaskSpec
from tfrl.engine.reports import Fault, Report
from tfrl.engine.rounds import Iteration
from tfrl.engine.state import Local
from tfrl.gradients.closed_loop import ClosedLoop
from tfrl.gradients.policy_function import policy_function
from tfrl.gradients.policy_gradient import warn_of_miss
from tfrl.graph.functions import Deferred, compiled
from tfrl.ode.capacity import capacity_for, first_capacity
from tfrl.ode.diagnostics import Diagnostics, solver_error
from tfrl.ode.methods import compiles
from tfrl.ode.solution import Status
from tfrl.problems.problem import draw_states, final_cost, rates, require_problem
from tfrl.spaces.actions import ContinuousActions
from tfrl.spaces.observations import Observations

ConfigT = TypeVar("ConfigT", bound=ProblemConfig)


class ProblemAgent(Agent[ConfigT]):
    """An agent whose `update` gets, from each device, the cost's gradients by the policy's weights, and some metrics.

    The task is a `ControlProblem`, which `build` finds in `self.problem`. `steps` counts updates.
    """

    def _open(self, task: Any, seed: Tensor) -> None:
        self.problem = problem = require_problem(task)
        batch = self.config.batch_size
        count = self._replicas.count
        if batch % count:
            raise ValueError(f"batch_size is shared among {count} replicas, so it must be a multiple, not {batch}.")
        self._x0 = tf.TensorSpec([batch // count, problem.state_size], problem.dtype)
        self._horizon = 0.0
        self._capacity = 0
        self._warned = False
        # One eager call names a faulty function now, with a plain traceback.
        x = draw_states(problem, batch // count, seed)
        rates(problem, tf.zeros(len(x), x.dtype), x, tf.zeros([len(x), problem.action_size], x.dtype))
        final_cost(problem, x)

    def _describe(self, source: None) -> TaskSpec:
        states = gymnasium.spaces.Box(-np.inf, np.inf, (self.problem.state_size,), np.float32)
        actions = gymnasium.spaces.Box(*np.array(self.problem.action_bounds, np.float32))
        return TaskSpec(Observations(states), ContinuousActions(actions))

    def _shared_state(self) -> dict[str, Any]:
        self._function = policy_function(self.problem, self.policy.model)
        # In the checkpoint, so that a resumed run compiles the very program that the unbroken one has.
        self._needed_capacity = tf.Variable(0, dtype=tf.int64, trainable=False)
        return {"room": self._needed_capacity}

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[Any, Report]]:
        x0 = draw_states(self.problem, self._x0.shape[0], compiled(seed))
        result, trusted, diagnostics = self._loop.gradient(x0, self.config.method, self._capacity)
        counts = {f"{name}_evaluations": count for name, count in result.evaluations._asdict().items()}
        metrics = {"cost": result.loss, **counts, "error_estimate": result.error_estimate, "trusted": trusted}
        metrics = {name: tf.cast(value, x0.dtype) for name, value in metrics.items() if value is not None}
        fault = Fault.when(~diagnostics.ok, diagnostics.status, diagnostics.steps, diagnostics.time, diagnostics.during)
        return lambda: ((result.gradients, metrics), Report.of(1 / self._replicas.count, fault=fault))

    def _run_iteration(self) -> Iteration:
        """Repeats a round whose solve outgrew its dense output, which the engine has undone, with a larger one."""
        while True:
            self._retrace_if_resized()
            iteration = self._engine.iterate()
            fault = iteration.report.fault
            if fault.code != Status.FULL:
                return iteration
            self._needed_capacity.assign(capacity_for(round(fault.place), self._x0, self.config.method))

    def _retrace_if_resized(self) -> None:
        """XLA needs the horizon and the capacity in advance."""
        config = self.config
        problem = copy.copy(self.problem)
        if self.steps >= config.hold_after:
            problem.horizon += config.hold_time
        capacity = max(int(self._needed_capacity.numpy()), first_capacity(self._x0, config.method, problem.horizon))
        if (problem.horizon, capacity) != (self._horizon, self._capacity):
            self._horizon = problem.horizon
            self._capacity = capacity
            self._loop = ClosedLoop(problem, *self._function)
            self._engine.retrace(task_compiles=compiles(config.method))

    def _explain(self, fault: Fault) -> Exception:
        diagnostics = Diagnostics(status=fault.code, during=fault.detail, time=fault.time, steps=fault.place)
        error = solver_error(diagnostics, self.config.method, self._horizon)
        error.add_note(f"The weights are those of step {self.steps:,}. If training led here, lower the learning rate.")
        return error

    def _task_metrics(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        if metrics.get("trusted", 1) < 1 and not self._warned:
            warn_of_miss(metrics["error_estimate"])
            self._warned = True
        return {}
