"""A control problem as a compiled environment."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Positive, Range, checked
from tfrl.envs import CompiledEnv, Step
from tfrl.problems.excess import UNLIMITED_ADVICE, excess_costs
from tfrl.problems.functions import (
    Bounds,
    Problem,
    checked_bounds,
    constraint_values,
    draw_states,
    final_cost,
    rates,
    with_time,
)
from tfrl.problems.ode.euler import fixed_times
from tfrl.problems.ode.forward import solve
from tfrl.problems.ode.methods import Interpolating, step_count
from tfrl.problems.ode.switches.finding import SMOOTH_FORMS
from tfrl.problems.system import closed_system

# The classical Runge-Kutta method: each stage's place in the step, and its weight.
_RUNGE_KUTTA = [(0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6)]


class ProblemState(NamedTuple):
    """The state of each episode, and the steps that it has taken."""

    x: Tensor  # [batch, n]
    steps: Tensor  # [batch]


class _Held(NamedTuple):
    """What came of holding an action for a step."""

    x: Tensor
    cost: Tensor
    ended: Tensor  # Whether an event ended the episode.


class ProblemEnv(CompiledEnv):
    """Holds each action for a step, and integrates the state and the cost over it. See `ControlProblem.as_env`.

    The horizon is a time limit. With a terminal cost it is a termination, since that cost stands for all that follows.
    """

    def __init__(
        self, problem: Problem, step: float, substeps: int, action_bounds: Bounds | None, observe_time: bool
    ) -> None:
        if problem.constraints is not None:
            self.unlimited_advice = UNLIMITED_ADVICE
        self._problem = problem
        self._step = checked("step", step, Positive)
        self._substeps = checked("substeps", substeps, Annotated[int, Range(1, 10_000)])
        switch_lines = _switch_lines(problem)
        self._adapts = bool(problem.events or problem.jump_times or switch_lines)
        self.blow_up_advice = _blow_up_advice(self._adapts, substeps, switch_lines)
        self._observe_time = checked("observe_time", observe_time, bool)
        self.max_episode_steps: int = step_count(problem.horizon, self._step)
        self.action_space = narrowed_actions(problem.action_bounds, action_bounds)
        observation_size = problem.state_size + int(observe_time)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (observation_size,), np.float32)

    def reset(self, count: int, seed: Tensor) -> ProblemState:
        return ProblemState(draw_states(self._problem, count, seed), tf.zeros([count], tf.int32))

    def observe(self, state: ProblemState) -> Tensor:
        # In the problem's dtype, as the reward is: the batch rounds both, once it has seen that nothing is lost.
        if self._observe_time:
            return with_time(self._time(state.steps), state.x)
        return state.x

    def step(self, state: ProblemState, action: Tensor, seed: Tensor) -> Step:
        problem = self._problem
        steps = state.steps + 1
        start = self._time(state.steps)
        end = self._time(steps)
        u = tf.cast(action, problem.dtype)
        hold = self._adaptive if self._adapts else self._fixed
        x, cost, ended = hold(state.x, u, start, end)

        at_horizon = steps >= self.max_episode_steps
        terminated = ended | (at_horizon & (problem.terminal_cost is not None))
        cost = tf.where(terminated, cost + final_cost(problem, x), cost)
        return Step(ProblemState(x, steps), -cost, terminated)

    def step_info(self, before: ProblemState, action: Tensor, after: ProblemState) -> dict[str, Tensor]:
        problem = self._problem
        if problem.constraints is None:
            return self.info(after)
        u = tf.cast(action, problem.dtype)
        start = self._time(before.steps)
        end = self._time(after.steps)
        at_start = constraint_values(problem, start, before.x, u)
        at_end = constraint_values(problem, end, after.x, u)
        return excess_costs(at_start, at_end, end - start)

    def _adaptive(self, x: Tensor, u: Tensor, start: Tensor, end: Tensor) -> _Held:
        """Solves through jumps, switches and events. The state and the cost are NaN after a failure."""

        def held_action(t: Tensor, x: Tensor) -> Tensor:
            # The samples of a step go through the functions together, as one batch after another.
            rows = np.arange(x.shape[0]) % u.shape[0]
            return tf.gather(u, rows)

        system = closed_system(self._problem, held_action)
        method = Interpolating(max_step=self._step / self._substeps, max_steps=1000 + self._substeps)
        path = solve(system, x, method, capacity=0, between=(start, end))
        state = path.diagnostics.nan_if_failed(path.solution.state)
        return _Held(x=state[:, :-1], cost=state[:, -1], ended=path.ended)

    def _fixed(self, x: Tensor, u: Tensor, start: Tensor, end: Tensor) -> _Held:
        """Takes equal Runge-Kutta steps."""
        problem = self._problem
        length = (end - start) / self._substeps

        def substep(index: Tensor, x: Tensor, cost: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            slope = tf.zeros_like(x)
            after = x
            for node, weight in _RUNGE_KUTTA:
                substeps_gone = tf.cast(index, x.dtype) + node
                t = tf.minimum(start + substeps_gone * length, end)
                stage = x + node * length[:, None] * slope
                slope, cost_rate = rates(problem, t, stage, u)
                after = after + weight * length[:, None] * slope
                cost = cost + weight * length * cost_rate
            return index + 1, after, cost

        first = (tf.constant(0), x, tf.zeros_like(length))
        if self._substeps == 1:
            _, x, cost = substep(*first)
        else:
            _, x, cost = tf.while_loop(lambda index, *_: index < self._substeps, substep, first)
        return _Held(x, cost, ended=tf.zeros_like(cost, tf.bool))

    def _time(self, steps: Tensor) -> Tensor:
        times = fixed_times(self._problem.horizon, self._step, self._problem.dtype)
        return tf.gather(times, tf.minimum(steps, self.max_episode_steps))


def _switch_lines(problem: Problem) -> Sequence[str]:
    """Where the problem's source has switches. An action is held, so a comparison of it alone is none."""

    def constant_action(t: Tensor, x: Tensor) -> Tensor:
        return tf.zeros([x.shape[0], problem.action_size], x.dtype)

    return closed_system(problem, constant_action).switches.lines


def _blow_up_advice(adapts: bool, substeps: int, switch_lines: Sequence[str]) -> str:
    if not adapts:
        return f"Fixed steps blow up on dynamics that are faster than they are: raise substeps={substeps} in as_env."
    advice = "An event may chatter, or the state may blow up. PolicyGradient.solve says which."
    if switch_lines:
        places = "; ".join(dict.fromkeys(switch_lines))
        advice += (
            f" Or the state slides along a switch, as with dry friction: see {places}. "
            f"Write that smoothly: {SMOOTH_FORMS}."
        )
    return advice


def narrowed_actions(own: tuple[np.ndarray, np.ndarray], bounds: Bounds | None) -> gymnasium.spaces.Box:
    """The actions that are within both `bounds` and the task's `own`."""
    own_low, own_high = own
    low, high = checked_bounds(bounds, len(own_low))
    narrowed = (np.maximum(low, own_low), np.minimum(high, own_high))
    low, high = checked_bounds(narrowed, len(own_low))
    with np.errstate(over="ignore"):  # A bound beyond float32 becomes infinite.
        return gymnasium.spaces.Box(low.astype(np.float32), high.astype(np.float32))
