"""A control problem as a compiled environment."""

import warnings
from typing import Annotated, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Positive, Range, checked
from tfrl.envs import CompiledEnv, Step
from tfrl.problems.functions import Bounds, Problem, checked_bounds, draw_states, final_cost, rates, with_time
from tfrl.problems.ode.euler import fixed_times
from tfrl.problems.ode.forward import solve
from tfrl.problems.ode.methods import Interpolating, step_count
from tfrl.problems.ode.switches.finding import SMOOTH_FORMS
from tfrl.problems.system import closed_system


class ProblemState(NamedTuple):
    x: Tensor  # [batch, n]
    steps: Tensor  # [batch]


class ProblemEnv(CompiledEnv):
    """Holds each action for a step, and integrates the state and the cost over it. See `ControlProblem.as_env`.

    The horizon is a time limit. With a terminal cost it is a termination, since that cost stands for all that follows.
    """

    def __init__(
        self, problem: Problem, step: float, substeps: int, action_bounds: Bounds | None, observe_time: bool
    ) -> None:
        if problem.constraints is not None:
            warnings.warn(
                "An environment does not enforce the problem's constraints. Add them to its cost.", stacklevel=3
            )
        self._problem = problem
        self._step = checked("step", step, Positive)
        self._substeps = checked("substeps", substeps, Annotated[int, Range(1, 10_000)])
        # An action is held, so a comparison of it alone is no surface.
        lines = closed_system(problem, lambda t, x: tf.zeros([x.shape[0], problem.action_size], x.dtype)).switches.lines
        self._adapts = bool(problem.events or problem.jump_times or lines)
        self.blow_up_advice = (
            "An event may chatter, or the state may blow up. PolicyGradient.solve says which."
            if self._adapts
            else f"Fixed steps blow up on dynamics that are faster than they are: raise substeps={substeps} in as_env."
        )
        if lines:
            self.blow_up_advice += (
                f" Or the state slides along a switch, as with dry friction: see {'; '.join(dict.fromkeys(lines))}. "
                f"Write that smoothly: {SMOOTH_FORMS}."
            )
        self._observe_time = checked("observe_time", observe_time, bool)
        self.max_episode_steps: int = step_count(problem.horizon, self._step)
        low, high = checked_bounds(action_bounds, problem.action_size)
        narrowed = np.maximum(low, problem.action_bounds[0]), np.minimum(high, problem.action_bounds[1])
        low, high = checked_bounds(narrowed, problem.action_size)
        with np.errstate(over="ignore"):
            self.action_space = gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (problem.state_size + observe_time,), np.float32)

    def reset(self, count: int, seed: Tensor) -> ProblemState:
        return ProblemState(draw_states(self._problem, count, seed), tf.zeros([count], tf.int32))

    def observe(self, state: ProblemState) -> Tensor:
        # In the problem's dtype, as the reward is: the batch rounds both, once it has seen that nothing is lost.
        return with_time(self._time(state.steps), state.x) if self._observe_time else state.x

    def step(self, state: ProblemState, action: Tensor, seed: Tensor) -> Step:
        problem = self._problem
        steps = state.steps + 1
        start = self._time(state.steps)
        end = self._time(steps)
        u = tf.cast(action, problem.dtype)
        x, cost, ended = (self._adaptive if self._adapts else self._fixed)(state.x, u, start, end)
        terminated = ended | ((steps >= self.max_episode_steps) & (problem.terminal_cost is not None))
        cost = tf.where(terminated, cost + final_cost(problem, x), cost)
        return Step(ProblemState(x, steps), -cost, terminated)

    def _adaptive(self, x: Tensor, u: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The state, the cost and whether an event ended the episode. The first two are NaN after a failure."""
        # The samples of a step go through the functions together, as one batch after another.
        system = closed_system(self._problem, lambda t, x: tf.gather(u, np.arange(x.shape[0]) % u.shape[0]))
        method = Interpolating(max_step=self._step / self._substeps, max_steps=1000 + self._substeps)
        path = solve(system, x, method, 0, between=(start, end))
        state = path.diagnostics.nan_if_failed(path.solution.state)
        return state[:, :-1], state[:, -1], path.ended

    def _fixed(self, x: Tensor, u: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        problem = self._problem
        length = (end - start) / self._substeps

        def substep(index: Tensor, x: Tensor, cost: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """The classical Runge-Kutta step."""
            slope = tf.zeros_like(x)
            after = x
            for node, weight in [(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]:
                t = tf.minimum(start + (tf.cast(index, x.dtype) + node) * length, end)
                slope, rate = rates(problem, t, x + node * length[:, None] * slope, u)
                after = after + weight * length[:, None] * slope
                cost = cost + weight * length * rate
            return index + 1, after, cost

        first = tf.constant(0), x, tf.zeros_like(length)
        if self._substeps == 1:
            _, x, cost = substep(*first)
        else:
            _, x, cost = tf.while_loop(lambda index, *_: index < self._substeps, substep, first)
        return x, cost, tf.zeros_like(cost, tf.bool)

    def _time(self, steps: Tensor) -> Tensor:
        times = fixed_times(self._problem.horizon, self._step, self._problem.dtype)
        return tf.gather(times, tf.minimum(steps, self.max_episode_steps))
