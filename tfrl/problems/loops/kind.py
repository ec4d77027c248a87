"""Sampled loops as a kind of task."""

from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.graph.functions import Deferred
from tfrl.core.reports import Fault, Iteration, Report
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.envs.actors import Playable
from tfrl.envs.task_kind import Rounds, Score, ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.math.seeds import fold
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec
from tfrl.problems.kind import Estimate, ProblemLearner, share_of_batch, training_error
from tfrl.problems.loops.definition import LoopDefinition, draw_scenarios
from tfrl.problems.loops.gradient import SampledLoop
from tfrl.problems.loops.plant import Plant
from tfrl.problems.loops.record import loop_record
from tfrl.problems.loops.sampling import Observation, draw_noise
from tfrl.problems.loops.scales import loop_scales
from tfrl.problems.loops.simulation import Simulation
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.diagnostics import Diagnostics
from tfrl.problems.ode.methods import Interpolating, Quadrature
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status

#: Training meets millions of holds, and the hardest of them must fit, or it compiles again.
_ROOM = 2


class LoopKind(TaskKind[ProblemLearner, None]):
    """A `ControlLoop`. A round's data is the gradient of the cost over a batch of scenarios.

    The policy's model takes the observation's leaves and its state, and gives the action and its next state.
    """

    has_state = False

    def __init__(self, task: LoopDefinition, learner: ProblemLearner, replicas: Replicas) -> None:
        super().__init__(task, learner, replicas)
        self._loop = task
        self._batch_size = share_of_batch(learner.config.batch_size, replicas)
        # What the solver carries: the plant's state and the held action.
        self._solved = tf.TensorSpec([self._batch_size, task.state_size + task.action_size], task.dtype)

    @classmethod
    def recognizes(cls, task: object) -> bool:
        return isinstance(task, LoopDefinition)

    def open(self, seed: Tensor) -> None:
        method = self.learner.config.method
        if not isinstance(method, Interpolating | Quadrature):
            raise ValueError(
                f"{type(method).__name__} does not support a ControlLoop. Use Interpolating or Quadrature."
            )

    def describe(self, source: None) -> TaskSpec:
        return TaskSpec(Observations(self._loop.observation_space), ContinuousActions(self._loop.action_space))

    def identify(self, source: None) -> tuple[str, TaskRecord]:
        return type(self._loop).__name__, loop_record(self._loop)

    def build(self, spec: TaskSpec, policy: Policy) -> dict[str, Any]:
        self._model = policy.model
        self._memory_size = policy.interface.state_size
        self._estimator = self.learner.build_estimator()
        scales = loop_scales(self._loop).plant
        self._plant = Plant(self._loop, scales, self.learner.config.method, self._estimator.penalty)
        self._compiles = self._plant.compiles()
        # In the checkpoint, so that a resumed run compiles the very program that the unbroken one has.
        self._needed_capacity = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._capacity: int | None = None
        return {"room": self._needed_capacity, **self._estimator.variables}

    def collect(
        self, source: None, local: Any, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[Estimate, Report]]:
        loop = self._loop
        assert self._capacity is not None
        variables = [each.value for each in self._model.trainable_variables]
        sampled = SampledLoop(self._plant, self._control, self._memory_size, variables, self._capacity)
        # Drawn outside XLA, where each draw would take a second to compile, and none could be filtered.
        round_seed = seed()
        scenarios = draw_scenarios(loop, self._batch_size, fold(round_seed, 0))

        def estimate() -> tuple[Estimate, Report]:
            noise = draw_noise(loop, [loop.samples, self._batch_size], fold(round_seed, 1))
            result = sampled.gradient(scenarios, noise)
            metrics = {"cost": tf.reduce_mean(result.cost), "solver_steps": tf.cast(result.solver_steps, loop.dtype)}
            # The cost of an unstable loop falls by orders of magnitude. That of its logarithm keeps its size.
            size = tf.cast(tf.reduce_mean(tf.abs(result.cost)), tf.float32)
            gradients = [each / tf.where(size > 0, size, 1) for each in result.gradients]
            worst = None if loop.constraints is None else tf.reduce_max(result.worst, axis=0)

            diagnostics = result.diagnostics
            details = diagnostics._replace(steps=tf.maximum(diagnostics.steps, result.solver_steps))._asdict()
            fault = Fault.when(~diagnostics.ok, details.pop("status"), details)
            # `steps` counts updates, and all replicas together make one.
            return Estimate(gradients, metrics, worst), Report.of(1 / self.replicas.count, fault=fault)

        if self._compiles:
            return estimate
        estimated = estimate()
        return lambda: estimated

    def iterate(self, rounds: Rounds) -> Iteration:
        """Repeats a round in which a hold outgrew its dense output, and which was undone, with a larger one."""
        method = self._plant.method
        while True:
            self._retrace_if_resized(rounds)
            with full_precision():
                iteration = rounds.iterate()
            fault = iteration.report.fault
            if not fault.code:
                return iteration
            diagnostics = Diagnostics(fault.code, **fault.details)
            if diagnostics.status != Status.FULL:
                raise training_error(self._plant.error(diagnostics), rounds)
            self._needed_capacity.assign(capacity_for(round(diagnostics.steps), self._solved, method))

    def conclude(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        self._estimator.review(metrics)
        return metrics

    @classmethod
    def score(cls, policy: Playable, task: LoopDefinition, options: ScoreOptions) -> Score:
        simulation = Simulation(policy, task, options.episodes, options.seed, options.deterministic)
        played = simulation.play()
        if simulation.first_loss is not None:
            simulation.first_loss.add_note("tfrl.analyze goes on with the other scenarios.")
            raise simulation.first_loss
        violation = None if task.constraints is None else played.violation
        evaluation = Evaluation(-played.cost, np.full(options.episodes, task.samples), violation=violation)
        return Score(evaluation, type(task).__name__, loop_record(task))

    def _retrace_if_resized(self, rounds: Rounds) -> None:
        least = _ROOM * first_capacity(self._solved, self._plant.method, self._loop.sample_time)
        capacity = max(least, int(self._needed_capacity.numpy()))
        if capacity != self._capacity:
            self._capacity = capacity
            rounds.retrace(task_compiles=False)  # `collect` says which part is to be compiled.

    def _control(self, observation: Observation, memory: Tensor) -> tuple[Tensor, Tensor]:
        leaves = [tf.cast(observation[key], tf.float32) for key in sorted(observation)]
        action, memory = self._model([*leaves, memory], training=False)
        return action, memory
