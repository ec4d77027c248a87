"""Gradient descent on the cost of a control problem, with continuous-time policy gradients."""

import copy
from typing import Any, NamedTuple

import gymnasium
import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.graphs import Deferred, compiled
from tfrl.ode.methods import compiles
from tfrl.ode.outcome import Outcome, solver_error
from tfrl.ode.room import first_room, room_for
from tfrl.ode.solution import Status
from tfrl.policies.interface import Interface
from tfrl.policies.networks import Network
from tfrl.policies.policy import Policy
from tfrl.ppg.closed_loop import ClosedLoop
from tfrl.ppg.config import PPGConfig
from tfrl.ppg.gradient import warn_of_miss
from tfrl.ppg.model import policy_model
from tfrl.ppg.policy_function import policy_function
from tfrl.problems.problem import draw_states, final_cost, rates, require_problem
from tfrl.spaces.actions import ContinuousActions
from tfrl.spaces.observations import Observations
from tfrl.training.agent import Agent
from tfrl.training.replicas import Shards
from tfrl.training.reports import Fault, Report
from tfrl.training.state import Local


class _Gradient(NamedTuple):
    gradients: list[Tensor]
    metrics: dict[str, Tensor]


class _Sizes(NamedTuple):
    horizon: float
    room: int


class _NeedsRoom(Exception):
    """A solve took more steps, its one argument, than the compiled program can store."""


class PPG(Agent[PPGConfig, Local]):
    """Optimal control with known, differentiable dynamics (Ainsworth et al. 2021). This is not Phasic Policy Gradient.

    The task is a `ControlProblem`. `steps` counts gradient updates.
    """

    _config_class = PPGConfig
    _reports_episodes = False

    def _open(self, task: Any, seed: Tensor) -> Local:
        self._problem = problem = require_problem(task)
        batch = self.config.batch_size
        count = self._replicas.count
        if batch % count:
            raise ValueError(f"batch_size is shared among {count} replicas, so it must be a multiple, not {batch}.")
        self._x0 = tf.TensorSpec([batch // count, problem.state_size], problem.dtype)
        # One eager call names a faulty function now, with a plain traceback.
        x = draw_states(problem, batch // count, seed)
        rates(problem, tf.zeros(len(x), x.dtype), x, tf.zeros([len(x), problem.action_size], x.dtype))
        final_cost(problem, x)
        return Local(source=None)

    def _build(self, network: Network | None) -> Policy:
        config = self.config
        problem = self._problem
        self._model = model = policy_model(problem, network, config)
        self._function = policy_function(problem, model)
        rate: Any = config.learning_rate
        if config.learning_rate_half_life:
            rate = keras.optimizers.schedules.ExponentialDecay(rate, config.learning_rate_half_life, 0.5)
        self._optimizer = keras.optimizers.Adam(rate)
        self._optimizer.build(model.trainable_variables)
        # In the checkpoint, so that a resumed run compiles the very program that the unbroken one has.
        self._room = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._sizes = _Sizes(0.0, 0)
        self._warned = False
        observations = Observations(gymnasium.spaces.Box(-np.inf, np.inf, (problem.state_size,), np.float32))
        actions = ContinuousActions(gymnasium.spaces.Box(*np.array(problem.action_bounds, np.float32)))
        return Policy(Interface(observations, actions, stochastic=False), model)

    def _shared_parts(self) -> dict[str, Any]:
        return {"policy": self._model, "optimizer": self._optimizer, "room": self._room}

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[_Gradient, Report]]:
        x0 = draw_states(self._problem, self._x0.shape[0], compiled(seed))
        result, trusted, outcome = self._loop.gradient(x0, self.config.method, self._sizes.room)
        counts = {f"{name}_evaluations": count for name, count in result.evaluations._asdict().items()}
        metrics = {"cost": result.loss, **counts, "error_estimate": result.error_estimate, "trusted": trusted}
        metrics = {name: tf.cast(value, x0.dtype) for name, value in metrics.items() if value is not None}
        code = outcome.status + len(Status) * outcome.during
        fault = Fault.when(~outcome.ok, code, place=outcome.steps, time=outcome.time)
        return lambda: (_Gradient(result.gradients, metrics), Report.of(1 / self._replicas.count, fault=fault))

    def _update(self, data: Shards[_Gradient], report: Report, seed: Tensor) -> dict[str, Tensor]:
        gradients, metrics = self._replicas.mean(lambda own: own, data)
        weights = self._model.trainable_variables
        rate = tf.convert_to_tensor(self._optimizer.learning_rate)
        norm = self._replicas.descend(self._optimizer, gradients, weights, self.config.max_gradient_norm)
        return metrics | {"gradient_norm": norm, "learning_rate": rate}

    def _explain(self, fault: Fault) -> Exception:
        during, status = divmod(round(fault.code), len(Status))
        if status == Status.FULL:
            return _NeedsRoom(round(fault.place))
        error = solver_error(Outcome(status, during, fault.time, fault.place), self.config.method, self._sizes.horizon)
        error.add_note(f"The weights are those of step {self.steps:,}. If training led here, lower the learning rate.")
        return error

    def _on_metrics(self, metrics: dict[str, float]) -> None:
        if metrics.get("trusted", 1) < 1 and not self._warned:
            warn_of_miss(metrics["error_estimate"])
            self._warned = True

    def _iterate(self) -> dict[str, float]:
        """Repeats an update that ran out of room, which the base has undone, in a program with more."""
        while True:
            self._compile()
            try:
                return super()._iterate()
            except _NeedsRoom as needs:
                steps = needs.args[0]
            self._room.assign(room_for(steps, self._x0, self.config.method))

    def _compile(self) -> None:
        """Makes a new program if the horizon or the room has changed, since XLA needs both in advance."""
        config = self.config
        problem = copy.copy(self._problem)
        problem.horizon += config.hold_time * (self.steps >= config.hold_after)
        sizes = _Sizes(
            problem.horizon, max(int(self._room.numpy()), first_room(self._x0, config.method, problem.horizon))
        )
        if sizes != self._sizes:
            self._sizes = sizes
            self._loop = ClosedLoop(problem, *self._function)
            self._new_program(task_compiles=compiles(config.method))
