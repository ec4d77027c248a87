"""Continuous-time policy gradients (Ainsworth et al. 2021), short of the policy's network and its optimiser.

One update is:

1. Draw a batch of start states. The problem's kind does that.
2. Solve the closed loop forwards, and its adjoint backwards, which gives the gradient: `Estimator.gradient`.
3. Step the policy's weights: the agent's `update`.
4. Refit the critic of the windows, and adapt the penalty on the constraints: `Estimator.learn`.
"""

import functools
import warnings
from typing import Any, ClassVar, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.agents.ppg.penalty import Penalty
from tfrl.agents.ppg.short_start import short_start
from tfrl.agents.ppg.windows import Trajectories, Windows
from tfrl.extend import (
    AdjointSolver,
    Agent,
    CheckedGradient,
    Distributed,
    Estimate,
    Metrics,
    ProblemConfig,
    ProblemKind,
    Round,
    Scales,
    problem_scales,
)
from tfrl.math.seeds import fold

ConfigT = TypeVar("ConfigT", bound=ProblemConfig)


class ProblemAgent(Agent[ConfigT]):
    """An agent whose `update` gets, from each device, the cost's gradients by the policy's weights, and some metrics.

    The task is a `ControlProblem`, which `build` finds in `self.problem`. `steps` counts updates. The gradients
    include a penalty that enforces the problem's constraints. With `observe_time`, the observation ends in the time.
    """

    task_kinds: ClassVar[tuple[type, ...]] = (ProblemKind,)

    @functools.cached_property
    def problem(self) -> ControlProblem:
        """The task."""
        return self.task_kind.task

    @functools.cached_property
    def problem_scales(self) -> Scales:
        """The typical sizes of the problem's states, actions, cost and constraints."""
        return problem_scales(self.problem)

    def build_estimator(self) -> "Estimator":
        """Makes what turns start states into gradients. The constructor calls it, after `build`."""
        config = self.config
        problem = self.problem
        for name in ("short_horizon", "window"):
            time = getattr(config, name)
            if time is not None and time >= problem.horizon:
                raise ValueError(f"{name} must be below the horizon, {problem.horizon:g}, or None.")

        penalty = None
        if problem.constraints is not None:
            penalty = Penalty(self.problem_scales, problem.horizon, problem.dtype)
        windows = None
        if config.window:
            windows = Windows(problem, self.problem_scales, config.window)
        self._estimator = Estimator(problem, config, penalty, windows)
        return self._estimator

    def learn_round(self, data: Distributed[Estimate], round: Round) -> Metrics:
        gradients_and_metrics = data.map(lambda estimate: (estimate.gradients, estimate.metrics))
        metrics = self.update(gradients_and_metrics, round)
        return metrics | self._estimator.learn(data, round)


class Estimator:
    """The gradient of the cost, over whole trajectories or over windows, with a penalty on any constraints."""

    def __init__(
        self, problem: ControlProblem, config: ProblemConfig, penalty: Penalty | None, windows: Windows | None
    ) -> None:
        self._problem = problem
        self._config = config
        self._windows = windows
        self._short_start = short_start(problem, config)
        self.penalty = penalty
        self.hold_weight = config.hold_weight
        self.variables: dict[str, Any] = {"penalty": penalty, "windows": windows}
        self._has_warned = False

    def horizon(self, steps: int) -> float:
        """Where trajectories end after so many updates: early at first, and at last past the problem's horizon."""
        config = self._config
        if self._short_start and steps < self._short_start.updates:
            return self._short_start.horizon
        if steps >= config.hold_after:
            return self._problem.horizon + config.hold_time
        return self._problem.horizon

    def build_local(self, x0: tf.TensorSpec) -> Trajectories | None:
        """Only windows leave trajectories under way between updates."""
        if self._windows is None:
            return None
        return Trajectories(x0)

    def gradient(self, solver: AdjointSolver, x0: Tensor, local: Any) -> CheckedGradient:
        """One device's estimate, from its start states, [batch, n]."""
        if self._windows:
            return self._windows.gradient(solver, x0, local)
        solved = solver.forward(x0)
        return solver.backward(solved)

    def learn(self, data: Distributed[Estimate], round: Round) -> Metrics:
        """Refits the critic and adapts the penalty, after the policy's step."""
        metrics: Metrics = {}
        if self._windows:
            metrics |= self._windows.fit_critic(round.local, fold(round.seed, -1))
        if self.penalty:
            worst = data.max(lambda estimate: estimate.worst)
            self.penalty.adapt(worst)
            metrics["violation"] = tf.reduce_max(worst)
        return metrics

    def review(self, metrics: dict[str, float]) -> None:
        """Warns once of constraints that no penalty can enforce."""
        if self.penalty is None or self._has_warned or metrics["violation"] <= 0:
            return
        broken = self.penalty.hopeless()
        if broken:
            warnings.warn(
                f"The entries {broken} of constraints are still broken at the largest penalty, which drowns the cost. "
                "Check that every start state can keep them, and that the policy sees the time if they depend on it.",
                RuntimeWarning,
                stacklevel=2,
            )
            self._has_warned = True
