"""The plant between two samples: one solve under a held action, and its adjoint.

The action rides along as entries of the state whose rate is zero, so the adjoint at the start is the gradient by both.
No weight of the controller is inside the solver.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import SolverError
from tfrl.problems.gradients.closed_loop import at_the_end
from tfrl.problems.gradients.constraints import worst_values
from tfrl.problems.loops.definition import (
    EXAMPLES,
    LoopDefinition,
    Parameters,
    loop_constraints,
    loop_rates,
    measured,
    set_points,
)
from tfrl.problems.ode import adjoints, forward
from tfrl.problems.ode.adaptive import Outlook
from tfrl.problems.ode.diagnostics import Diagnostics, solver_error
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.methods import Interpolating, Quadrature
from tfrl.problems.ode.solution import resolution
from tfrl.problems.ode.switches.held import Switches
from tfrl.problems.ode.system import System
from tfrl.problems.problem import ControlProblem
from tfrl.problems.scales import Scales
from tfrl.problems.system import closed_system, penalised_systems

T = TypeVar("T")

#: Near rest, errors are measured against this share of an entry's typical size, and not against its rounding noise.
_LEAST_SPAN = 0.01
_CROSSINGS = 4
#: Where in each sample the switches of the time are read, to see whether they change within it.
_PROBES = np.array([0, 0.236, 0.382, 0.854, 1])
_PROBED_SAMPLES = 256


class Hold(NamedTuple):
    """A time during which an action is held, for each row."""

    start: Tensor  # [batch]
    end: Tensor  # [batch]
    p: Parameters

    def inside(self, t: Tensor, horizon: float) -> tuple[Tensor, Parameters]:
        """For a function's rows: their times, kept strictly inside the hold, and their parameters.

        A function that jumps at a sample then takes the right side, whether it tests with < or with <=.
        """
        margin = tf.minimum(resolution(self.end, horizon) / 2, (self.end - self.start) / 2)
        earliest, latest, p = _repeated((self.start + margin, self.end - margin, self.p), t.shape[0])
        return tf.minimum(tf.maximum(t, earliest), latest), p


class Held(NamedTuple):
    """What came of a hold."""

    x: Tensor
    cost: Tensor  # [batch]
    worst: Tensor  # [batch, k], the largest value of each constraint. It has no columns without dense output.
    path: Path


class Pulled(NamedTuple):
    """The gradients of a weighted sum of a hold's cost and final state."""

    by_state: Tensor
    by_action: Tensor
    diagnostics: Diagnostics


class Plant:
    """Solves the holds of a loop. In a graph, one solve serves all samples.

    Args:
        penalty: From the constraints' values [batch, k] to a running cost that counts in gradients, but not in costs.
    """

    def __init__(
        self,
        loop: LoopDefinition,
        scales: Scales,
        method: Interpolating | Quadrature,
        penalty: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self.loop = loop
        self.method = dataclasses.replace(method, max_step=min(method.max_step or np.inf, loop.sample_time))
        self._penalty = penalty
        self._sizes = np.concatenate([scales.state, scales.action])
        self._sample_cost = scales.cost / loop.samples
        with tf.init_scope():
            self._no_switches = self._switches_if_needless()

    def compiles(self) -> bool:
        """Whether XLA is to be used."""
        return forward.compiles(self._example_system(), len(self._sizes), self.method)

    def error(self, diagnostics: Diagnostics) -> SolverError:
        """The error for a failed solve."""
        return solver_error(diagnostics, self.method, self._example_system())

    def solve(self, x: Tensor, u: Tensor, hold: Hold, capacity: int = 0) -> Held:
        """Holds `u` from the state `x`. The constraints are read only with a `capacity` for dense output."""
        system, _ = self._systems(hold)
        return self._solve(system, x, u, hold, capacity)

    def pull(
        self, x: Tensor, u: Tensor, hold: Hold, capacity: int, weight: Tensor, on_state: Tensor
    ) -> tuple[Held, Pulled]:
        """Solves a hold with dense output, and its adjoint from a `weight` on the cost and one on the final state."""
        system, penalised = self._systems(hold)
        held = self._solve(system, x, u, hold, capacity)

        final = tf.concat([on_state, tf.zeros_like(u)], axis=1)
        usual = tf.abs(weight)[:, None] * self._constant(self._sample_cost / self._sizes)
        span = _LEAST_SPAN * (tf.abs(final) + usual)
        # The dynamics may lack a derivative for an instant, as the root of the level does in a tank that runs dry.
        outlook = Outlook(span, self.loop.sample_time, passes_singular_points=True)
        adjoint, backward = adjoints.pull_state(penalised, held.path, at_the_end(weight, final), self.method, outlook)
        by_state, by_action = self._split(adjoint)
        return held, Pulled(by_state, by_action, held.path.diagnostics.then(backward))

    def _solve(self, system: System, x: Tensor, u: Tensor, hold: Hold, capacity: int) -> Held:
        spans = _LEAST_SPAN * np.append(self._sizes, self._sample_cost)
        # Over the horizon, a state crosses its size a few times. The cost's size is that of a loop left to itself.
        distances = np.append(_CROSSINGS * self._sizes, self._sample_cost * self.loop.samples / _CROSSINGS)
        speeds = self._constant(distances / self.loop.horizon)
        outlook = Outlook(span=self._constant(spans), pace=self.loop.sample_time, speed=speeds)
        start = tf.concat([x, u], axis=1)
        path = forward.solve(system, start, self.method, capacity, between=(hold.start, hold.end), outlook=outlook)

        def constraints(t: Tensor, state: Tensor) -> Tensor:
            return self._constraints(hold, t, state)

        worst = x[:, :0]
        if capacity and self.loop.constraints is not None:
            worst = worst_values(constraints, system, path)
        state = path.solution.state
        return Held(state[:, : self.loop.state_size], state[:, -1], worst, path)

    def _systems(self, hold: Hold) -> tuple[System, System]:
        """The ODE of the state and the action, and the same with the penalty in its cost."""
        loop = self.loop

        def rates(t: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            t, p = hold.inside(t, loop.horizon)
            x, u = self._split(state)
            slope, cost = loop_rates(loop, t, x, u, p)
            return tf.concat([slope, tf.zeros_like(u)], axis=1), cost

        def constraints(t: Tensor, state: Tensor, _: Tensor) -> Tensor:
            return self._constraints(hold, t, state)

        def held_action(t: Tensor, state: Tensor) -> Tensor:
            return self._split(state)[1]

        problem = ControlProblem(
            dynamics=lambda t, state, _: rates(t, state)[0],
            cost=lambda t, state, _: rates(t, state)[1],
            initial_states=lambda count, seed: np.zeros([count, len(self._sizes)]),
            horizon=loop.horizon,
            action_size=loop.action_size,
            dtype=loop.dtype,
            constraints=None if loop.constraints is None else constraints,
        )
        if self._penalty is None:
            system = penalised = closed_system(problem, held_action)
        else:
            system, penalised = penalised_systems(problem, held_action, [], self._penalty)
        if (no_switches := self._no_switches) is not None:
            system = dataclasses.replace(system, find_switches=lambda: no_switches)
            penalised = dataclasses.replace(penalised, find_switches=lambda: no_switches)
        return system, penalised

    def _constraints(self, hold: Hold, t: Tensor, state: Tensor) -> Tensor:
        t, p = hold.inside(t, self.loop.horizon)
        x, u = self._split(state)
        return loop_constraints(self.loop, t, x, u, p)

    def _example_system(self) -> System:
        start = tf.zeros([EXAMPLES], self.loop.dtype)
        system, _ = self._systems(Hold(start, start + self.loop.horizon, self.loop.examples.p))
        return system

    def _switches_if_needless(self) -> Switches | None:
        """An empty set of switches if none has to be located within a hold, which takes long to compile. Else None.

        That is so of a switch that reads only the action, and of one that reads the time and changes only at samples,
        as the step of a set point usually does.
        """
        loop = self.loop
        _, u0, p0 = loop.examples
        t0 = tf.zeros([EXAMPLES], loop.dtype)

        def along_the_way(t: Tensor, x: Tensor) -> list[Tensor]:
            u, p = _repeated((u0, p0), t.shape[0])
            values = list(loop_rates(loop, t, x, u, p))
            if loop.constraints is not None:
                values.append(loop_constraints(loop, t, x, u, p))
            return values

        def at_a_fixed_time(t: Tensor, x: Tensor) -> list[Tensor]:
            return along_the_way(_repeated(t0, t.shape[0]), x)

        def at_a_sample(t: Tensor, x: Tensor) -> Tensor:
            p = _repeated(p0, t.shape[0])
            return tf.concat([measured(loop, t, x, p), set_points(loop, t, p)], axis=1)

        of_the_state = Switches([at_a_fixed_time], [at_a_sample], [], loop.state_size, loop.dtype)
        if of_the_state.count:
            return None
        of_the_time = Switches([along_the_way], [], [], loop.state_size, loop.dtype)
        if of_the_time.count and self._change_within_a_hold(of_the_time):
            return None
        return of_the_state

    def _change_within_a_hold(self, switches: Switches) -> bool:
        loop = self.loop
        times = loop.times
        count = min(loop.samples, _PROBED_SAMPLES)
        # Switches trace a graph for each size of batch, so the last part overlaps the one before it.
        for first in np.minimum(np.arange(0, loop.samples, count), loop.samples - count):
            start = np.repeat(times[first : first + count], EXAMPLES)
            end = np.repeat(times[first + 1 : first + count + 1], EXAMPLES)
            probes = self._constant((start + _PROBES[:, None] * (end - start)).ravel())
            t, _ = Hold(tf.constant(start), tf.constant(end), {}).inside(probes, loop.horizon)
            modes = switches.modes(t, _repeated(loop.examples.x0, len(t)))
            by_probe = np.reshape(modes, [len(_PROBES), -1])
            if (by_probe != by_probe[0]).any():
                return True
        return False

    def _split(self, state: Tensor) -> list[Tensor]:
        """The plant's own state, and the action."""
        return tf.split(state, [self.loop.state_size, self.loop.action_size], axis=1)

    def _constant(self, values: np.ndarray) -> Tensor:
        return tf.constant(values, self.loop.dtype)


def _repeated(batches: T, rows: int) -> T:
    """A nest of batches, each repeated up to so many rows: the solver asks for several points at once."""

    def repeat(batch: Tensor) -> Tensor:
        if batch.shape[0] == rows:
            return batch
        return tf.gather(batch, np.arange(rows, dtype=np.int32) % batch.shape[0])

    return tf.nest.map_structure(repeat, batches)
