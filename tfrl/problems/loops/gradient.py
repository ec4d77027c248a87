"""The gradient of a loop's cost: forwards from sample to sample, and the adjoint back again.

Only the state at each sample is kept. The backward pass solves each hold again, for its dense output.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite
from tfrl.problems.loops.definition import Parameters, Scenarios, end_cost
from tfrl.problems.loops.plant import Hold, Plant
from tfrl.problems.loops.sampling import Controller, LoopState, decide, first_state
from tfrl.problems.ode.diagnostics import Diagnostics, Pass
from tfrl.problems.ode.solution import Status, first_status


class LoopGradient(NamedTuple):
    """The costs of a batch of scenarios, and the gradients of their mean. They mean nothing after a failure."""

    cost: Tensor  # [batch]
    gradients: list[Tensor]
    worst: Tensor  # [batch, k], the largest value of each constraint.
    solver_steps: Tensor  # The most that one hold took forwards.
    diagnostics: Diagnostics


class Retreat(NamedTuple):
    """The adjoint before a sample, and what else the way back through it gave."""

    adjoint: LoopState
    gradients: list[Tensor]
    worst: Tensor
    diagnostics: Diagnostics


class _Forward(NamedTuple):
    sample: Tensor
    state: LoopState
    cost: Tensor
    solver_steps: Tensor
    diagnostics: Diagnostics
    history: LoopState  # Of arrays, with the state before each sample.


@dataclasses.dataclass(frozen=True)
class SampledLoop:
    """A plant under a controller, differentiated by `variables`.

    Attributes:
        capacity: The steps of dense output that one hold has room for.
    """

    plant: Plant
    controller: Controller
    memory_size: int
    variables: Sequence[tf.Variable]
    capacity: int

    def gradient(self, scenarios: Scenarios, noise: Tensor) -> LoopGradient:
        """Plays the scenarios with this noise, [samples, batch, measurements], and differentiates their mean cost."""
        loop = self.plant.loop
        p = scenarios.p
        played = self._play(scenarios, noise)
        history = LoopState(*(array.stack() for array in played.history))

        x = played.state.x
        weight = tf.fill(x.shape[:1], tf.constant(1 / x.shape[0], x.dtype))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            terminal = end_cost(loop, x, p)
        on_state = tf.convert_to_tensor(tape.gradient(terminal, x, weight, unconnected_gradients="zero"))
        cost = played.cost + terminal
        status = first_status((~all_finite(cost), Status.NON_FINITE))
        at_the_end = Diagnostics.of(Pass.FORWARD, status, tf.constant(loop.horizon, x.dtype))

        def step_back(remaining: Tensor, later: Retreat) -> tuple[Tensor, Retreat]:
            sample = remaining - 1
            state = LoopState(*(tf.gather(each, sample) for each in history))
            own = self.retreat(state, self._hold(sample, x, p), tf.gather(noise, sample), weight, later.adjoint)
            gradients = list(map(tf.add, later.gradients, own.gradients))
            is_worse = tf.math.is_nan(own.worst) | (own.worst > later.worst)
            return sample, own._replace(gradients=gradients, worst=tf.where(is_worse, own.worst, later.worst))

        last = Retreat(
            adjoint=LoopState(on_state, tf.zeros_like(played.state.sent), tf.zeros_like(played.state.memory)),
            gradients=[tf.zeros(each.shape, each.dtype) for each in self.variables],
            worst=tf.fill([x.shape[0], loop.constraint_size], tf.constant(-np.inf, x.dtype)),
            diagnostics=played.diagnostics.then(at_the_end),
        )
        _, first = tf.while_loop(
            lambda remaining, later: (remaining > 0) & later.diagnostics.ok,
            step_back,
            (tf.constant(loop.samples), last),
        )
        return LoopGradient(cost, first.gradients, first.worst, played.solver_steps, first.diagnostics)

    def retreat(self, state: LoopState, hold: Hold, noise: Tensor | float, weight: Tensor, later: LoopState) -> Retreat:
        """Carries the adjoint `later` back through the sample that starts from `state`, whose cost has a `weight`."""
        sources = [*state, *self.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            command, memory = decide(self.plant.loop, self.controller, hold.start, state, hold.p, noise)
            # A copy, since the memory may be handed on as it came.
            results = (*command, tf.identity(memory))
        held, pulled = self.plant.pull(state.x, command.applied, hold, self.capacity, weight, later.x)

        cotangents = (pulled.by_action, later.sent, weight, later.memory)
        gradients = tape.gradient(results, sources, cotangents, unconnected_gradients="zero")
        through_measurements, by_sent, by_memory, *by_variables = map(tf.convert_to_tensor, gradients)
        adjoint = LoopState(pulled.by_state + through_measurements, by_sent, by_memory)
        return Retreat(adjoint, by_variables, held.worst, pulled.diagnostics)

    def _play(self, scenarios: Scenarios, noise: Tensor) -> _Forward:
        loop = self.plant.loop

        def advance(now: _Forward) -> tuple[_Forward]:
            state = now.state
            hold = self._hold(now.sample, state.x, scenarios.p)
            command, memory = decide(loop, self.controller, hold.start, state, hold.p, tf.gather(noise, now.sample))
            held = self.plant.solve(state.x, command.applied, hold)
            history = [array.write(now.sample, value) for array, value in zip(now.history, state, strict=True)]
            after = _Forward(
                sample=now.sample + 1,
                state=LoopState(held.x, command.sent, memory),
                cost=now.cost + command.move_cost + held.cost,
                solver_steps=tf.maximum(now.solver_steps, held.path.solution.attempts),
                diagnostics=held.path.diagnostics,
                history=LoopState(*history),
            )
            return (after,)

        start = first_state(loop, scenarios, self.memory_size)
        arrays = [tf.TensorArray(each.dtype, loop.samples, element_shape=each.shape) for each in start]
        first = _Forward(
            sample=tf.constant(0),
            state=start,
            cost=tf.zeros(start.x.shape[:1], loop.dtype),
            solver_steps=tf.constant(0),
            diagnostics=Diagnostics.of(Pass.FORWARD, tf.constant(Status.OK.value), tf.zeros([], loop.dtype)),
            history=LoopState(*arrays),
        )
        (last,) = tf.while_loop(lambda now: (now.sample < loop.samples) & now.diagnostics.ok, advance, (first,))
        return last

    def _hold(self, sample: Tensor, x: Tensor, p: Parameters) -> Hold:
        times = tf.constant(self.plant.loop.times)
        start = tf.fill(x.shape[:1], tf.gather(times, sample))
        end = tf.fill(x.shape[:1], tf.gather(times, sample + 1))
        return Hold(start, end, p)
