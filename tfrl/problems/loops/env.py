"""A sampled loop as a compiled environment."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.envs import CompiledEnv, Step
from tfrl.math.seeds import fold
from tfrl.problems.env import narrowed_actions
from tfrl.problems.excess import UNLIMITED_ADVICE, excess_costs
from tfrl.problems.functions import Bounds
from tfrl.problems.loops.definition import LoopDefinition, Parameters, draw_scenarios, end_cost, loop_constraints
from tfrl.problems.loops.plant import Hold, Plant
from tfrl.problems.loops.sampling import LoopState, Observation, draw_noise, first_state, observe, send
from tfrl.problems.loops.scales import loop_scales
from tfrl.problems.ode.methods import Interpolating


class Episode(NamedTuple):
    """Where each episode stands."""

    x: Tensor
    sent: Tensor
    p: Parameters
    noise: Tensor  # On the present measurements.
    steps: Tensor


class LoopEnv(CompiledEnv):
    """A step is a sample, and an observation is what the loop's controller sees. See `ControlLoop.as_env`.

    The horizon is a time limit. With a terminal cost it is a termination, since that cost stands for all that follows.
    """

    blow_up_advice = "The plant may blow up, be stiff, or slide along a switch. tfrl.evaluate on the loop says which."

    def __init__(self, loop: LoopDefinition, action_bounds: Bounds | None) -> None:
        if loop.constraints is not None:
            self.unlimited_advice = UNLIMITED_ADVICE
        self._loop = loop
        self._plant = Plant(loop, loop_scales(loop).plant, Interpolating())
        self.max_episode_steps: int = loop.samples
        self.observation_space = loop.observation_space
        self.action_space = narrowed_actions(loop.action_bounds, action_bounds)

    def reset(self, count: int, seed: Tensor) -> Episode:
        scenarios = draw_scenarios(self._loop, count, fold(seed, 0))
        x, sent, _ = first_state(self._loop, scenarios, memory_size=0)
        noise = draw_noise(self._loop, [count], fold(seed, 1))
        return Episode(x, sent, scenarios.p, noise, tf.zeros([count], tf.int32))

    def observe(self, state: Episode) -> Observation:
        without_memory = LoopState(state.x, state.sent, memory=state.x[:, :0])
        return observe(self._loop, self._time(state.steps), without_memory, state.p, state.noise)

    def step(self, state: Episode, action: Tensor, seed: Tensor) -> Step:
        loop = self._loop
        steps = state.steps + 1
        command = send(loop, state.sent, action)
        held = self._plant.solve(state.x, command.applied, Hold(self._time(state.steps), self._time(steps), state.p))
        x = held.path.diagnostics.nan_if_failed(held.x)
        cost = held.path.diagnostics.nan_if_failed(held.cost + command.move_cost)

        terminated = (steps >= loop.samples) & (loop.terminal_cost is not None)
        cost = tf.where(terminated, cost + end_cost(loop, x, state.p), cost)
        noise = draw_noise(loop, [x.shape[0]], seed)
        return Step(Episode(x, command.sent, state.p, noise, steps), -cost, terminated)

    def step_info(self, before: Episode, action: Tensor, after: Episode) -> dict[str, Tensor]:
        loop = self._loop
        if loop.constraints is None:
            return self.info(after)
        u = send(loop, before.sent, action).applied
        start = self._time(before.steps)
        end = self._time(after.steps)
        at_start = loop_constraints(loop, start, before.x, u, before.p)
        at_end = loop_constraints(loop, end, after.x, u, before.p)
        return excess_costs(at_start, at_end, end - start)

    def _time(self, steps: Tensor) -> Tensor:
        return tf.gather(self._loop.times, tf.minimum(steps, self._loop.samples))
