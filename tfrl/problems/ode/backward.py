"""The adjoint's ODE, and what happens to it at saved times, surfaces and jumps.

The adjoint obeys a' = -dH/dx. Solvers only run forwards, so their clock here is minus the time.
An act is what a surface does to a trajectory that crosses it: a switch changes its mode, and an event resets the state.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import overwrite, select
from tfrl.problems.ode.adaptive import Arrival, Course, Step
from tfrl.problems.ode.boundaries import Stops
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.impacts import Owed, cross
from tfrl.problems.ode.quadrature import Integral, Integrator
from tfrl.problems.ode.solution import Dense, own, polynomial
from tfrl.problems.ode.system import System

_SHORTEST_STEPS_IN_A_STEP = 4


class Cotangents(NamedTuple):
    """The weights of the sum that is differentiated."""

    cost: Tensor  # [batch], on the running cost.
    final: Tensor  # [batch, n], on the final state.
    times: Tensor  # [saves], in any order.
    states: Tensor  # [saves, batch, n], on the states at those times.


class Totals(NamedTuple):
    """The gradient so far, summed over the rows."""

    integral: Integral  # By the variables, with the surfaces' part.
    by_jumps: Tensor  # By the sorted jump times.
    event: Tensor  # [batch], the forward step that ended in the next act to cross, or -1.
    owed: Owed | tuple[()]  # Empty without surfaces: a loop cannot carry None.


class _Inputs(NamedTuple):
    """What the field reads."""

    t: Tensor
    weight: Tensor  # On the running cost.
    modes: Tensor | None
    stored: Tensor  # The state, as the forward solution has it.


class Adjoint(Course[Totals]):
    """The backward course along `path`. Its state is the adjoint [batch, n].

    Args:
        integrator: Adds each step's share of the gradient as it goes. With None, that is left for later.
    """

    def __init__(self, system: System, path: Path, cotangents: Cotangents, integrator: Integrator | None) -> None:
        self.horizon = system.horizon
        self.jumps = system.jumps()
        self._system = system
        self._path = path
        self._cotangents = cotangents
        self._integrator = integrator
        self._saves = Stops(cotangents.times)
        # The first of equal times takes the cotangents of all.
        places = self._saves.below(cotangents.times)
        self._impulses = tf.math.unsorted_segment_sum(cotangents.states, places, self._saves.count)
        self._jumps_move = _jump_times_depend_on_variables(system)

    def begin(self) -> tuple[Totals, Tensor, Tensor]:
        """The carry, the clock and the state at the end of each trajectory."""
        path = self._path
        cotangents = self._cotangents
        end = path.solution.time

        # A trajectory that has ended keeps its final state at all later saved times.
        is_later = cotangents.times[:, None] >= end
        on_later_states = tf.where(is_later[..., None], cotangents.states, 0)
        adjoint = cotangents.final + tf.reduce_sum(on_later_states, axis=0)

        totals = Totals(
            integral=Integral.starting_at(self._system.zeros()),
            by_jumps=tf.zeros([self.jumps.count], end.dtype),
            event=tf.fill(end.shape, -1),
            owed=(),
        )
        if path.impacts is not None:
            nothing_owed = Owed(tf.zeros_like(end), tf.zeros_like(cotangents.final))
            totals = totals._replace(event=path.latest, owed=nothing_owed)
        return totals, -end, adjoint

    def boundary(self, clock: Tensor) -> Tensor:
        """The next reading of the clock at which the adjoint or its field jumps, or the solve ends."""
        t = -clock
        last_jump = self.jumps.around(t, after=False).low
        last_save = self._saves.around(t, after=False).low
        latest = tf.maximum(last_jump, last_save)
        if self._path.impacts is not None:
            event = own(self._path.impacts.previous, self._dense.piece_before(t))
            latest = tf.maximum(latest, self._event_time(event))
        return -tf.maximum(latest, self._path.start)

    def limit(self, carry: Totals, time: Tensor) -> Tensor:
        # Each of several acts at one time gets a step of no length.
        act_is_due = self._event_time(carry.event) == -time
        return tf.where(act_is_due, time, self.boundary(time))

    def longest(self, time: Tensor) -> Tensor | float:
        # A steep stretch of the field is a spike of the adjoint's. Only the forward steps tell where it is.
        return self._dense.reach(-time, _SHORTEST_STEPS_IN_A_STEP, forwards=False)

    def inputs(self, carry: Totals, time: Tensor, nodes: Tensor) -> Tensor:
        return self._packed(time, nodes)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        t, weight, modes, x = self._unpacked(inputs)
        _, by_x = self._system.state_gradient(t, x, modes, state, weight)
        return by_x

    def sums(self, clock: Tensor, nodes: Tensor, state: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
        """Weighted sums of dH/dθ over `nodes` of a panel from `clock`, where the solve's state is `state`."""
        t, _, modes, stored = self._unpacked(self._packed(clock, nodes))
        x, adjoint = self._split(stored, state)
        return self._system.summed_gradients(t, x, modes, adjoint, self._cotangents.cost, rules)

    def arrive(self, carry: Totals, step: Step) -> Arrival[Totals]:
        """Adds the step's share of the gradient, and then crosses the saved time, the act and the jump at its end."""
        status = tf.zeros_like(carry.event)
        if self._integrator is not None:
            carry, status = self._integrate(self._integrator, carry, step)
        t = -step.end
        state = step.state
        stopped = step.taken & (step.end >= self.limit(carry, step.start))

        if self._saves.count:
            next_save = self._saves.around(-step.start, after=False).low
            at_save = stopped & (next_save == t)
            impulse = own(self._impulses, self._saves.below(t))
            state = select(at_save, state + impulse, state)

        if self._path.impacts is not None:
            at_act = stopped & (self._event_time(carry.event) == t)
            carry, state = _if_any(at_act, self._cross_event, carry, t, state)

        # Forwards, a jump or the start comes before the acts at its time. Backwards it must wait for all of them.
        past_acts = stopped & (self._event_time(carry.event) < t)
        if self._jumps_move:
            inside_horizon = (t > 0) & (t < self.horizon)
            at_jump = past_acts & self._is_jump_time(t) & inside_horizon
            carry, state = _if_any(at_jump, self._cross_jump, carry, t, state)

        done = past_acts & (t <= self._path.start)
        return Arrival(carry, step._replace(state=state), fresh=stopped, done=done, status=status)

    @property
    def _dense(self) -> Dense:
        assert self._path.solution.dense is not None
        return self._path.solution.dense

    def _modes(self, t: Tensor) -> Tensor | None:
        """The modes of the switches in the forward step that led up to `t`."""
        if self._path.impacts is None or not self._system.switches.count:
            return None
        return own(self._path.impacts.modes, self._dense.piece_before(t))

    def _packed(self, clock: Tensor, nodes: Tensor) -> Tensor:
        """The `_Inputs` at `nodes` of a step from `clock`, side by side in the one tensor that a stepper takes."""
        t = self.jumps.beside(-clock, -nodes, after=False)
        weight = tf.broadcast_to(self._cotangents.cost, nodes.shape)
        columns = [t[..., None], weight[..., None]]
        modes = self._modes(-clock)
        if modes is not None:
            columns.append(tf.tile(modes[None], [nodes.shape[0], 1, 1]))
        columns.append(self._states(clock, nodes))
        return tf.concat(columns, axis=-1)

    def _unpacked(self, inputs: Tensor) -> _Inputs:
        count = self._system.switches.count
        return _Inputs(
            t=inputs[..., 0],
            weight=inputs[..., 1],
            modes=inputs[..., 2 : 2 + count] if count else None,
            stored=inputs[..., 2 + count :],
        )

    def _states(self, clock: Tensor, nodes: Tensor) -> Tensor:
        """The forward solution at `nodes`, on this side of any act."""
        pieces = self._dense.piece_after(-nodes)
        if self._path.impacts is not None:
            pieces = tf.minimum(pieces, self._dense.piece_before(-clock))
        with_cost = self._dense.at(-nodes, pieces)
        return with_cost[..., :-1]

    def _split(self, stored: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """x and the adjoint, from what `_states` gave and the solve's own state."""
        return stored, state

    def _with_adjoint(self, state: Tensor, adjoint: Tensor) -> Tensor:
        """The solve's own state, with another adjoint."""
        return adjoint

    def _event_time(self, event: Tensor) -> Tensor:
        """The time of the act that ended each row's forward step `event`. Minus infinity where there is none."""
        never = tf.constant(-np.inf, self._system.dtype)
        if self._path.impacts is None:
            return never
        step_end = own(self._dense.knots, event + 1)
        return tf.where(event < 0, never, step_end)

    def _is_jump_time(self, t: Tensor) -> Tensor:
        return self.jumps.around(t, after=True).low == t

    def _integrate(self, integrator: Integrator, carry: Totals, step: Step) -> tuple[Totals, Tensor]:
        """The totals with the integral of dH/dθ over `step` added, and each row's status."""
        length = step.end - step.start

        def sums(_: Tensor, nodes: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
            fractions = tf.math.divide_no_nan(nodes - step.start, length)
            state = polynomial(step.coefficients, fractions)
            return self.sums(step.start, nodes, state, rules)

        def bounds(_: Tensor) -> tuple[Tensor, Tensor]:
            return step.end, length

        integral, _, status = integrator.add(carry.integral, sums, step.start, step.end, bounds)
        return carry._replace(integral=integral), status

    def _cross_event(self, hit: Tensor, carry: Totals, t: Tensor, state: Tensor) -> tuple[Totals, Tensor]:
        """Takes the rows that `hit` marks back through their next act."""
        assert self._path.impacts is not None
        assert isinstance(carry.owed, Owed)
        _, adjoint = self._split(state, state)
        crossing = cross(self._system, self._path, carry.event, hit, adjoint, self._cotangents.cost, carry.owed)
        earlier_event = own(self._path.impacts.previous, carry.event)
        event = tf.where(hit, earlier_event, carry.event)

        # A surface that was jumped across with no act before it follows a jump time, or the start.
        uncaused = hit & (self._event_time(event) < t)
        follows_jump = uncaused & self._is_jump_time(t)
        delay = crossing.owed.delay
        by_jumps = carry.by_jumps + self._sum_by_jump(t, tf.where(follows_jump, delay, 0))
        owed = crossing.owed._replace(delay=overwrite(uncaused, 0, delay))

        integral = carry.integral._replace(value=carry.integral.value + crossing.gradient)
        totals = Totals(integral, by_jumps, event, owed)
        return totals, self._with_adjoint(state, crossing.adjoint)

    def _cross_jump(self, hit: Tensor, carry: Totals, t: Tensor, state: Tensor) -> tuple[Totals, Tensor]:
        """Adds the gradient by a jump's time: a later jump leaves the earlier Hamiltonian in force for longer."""
        x, adjoint = self._split(self._states(-t, -t), state)
        modes = self._modes(t)

        def hamiltonian(*, after: bool) -> Tensor:
            beside = self.jumps.beside(t, t, after=after)
            _, value = self._system.hamiltonian(beside, x, modes, adjoint, self._cotangents.cost)
            return value

        drop = hamiltonian(after=False) - hamiltonian(after=True)
        by_jumps = carry.by_jumps + self._sum_by_jump(t, tf.where(hit, drop, 0))
        return carry._replace(by_jumps=by_jumps), state

    def _sum_by_jump(self, t: Tensor, values: Tensor) -> Tensor:
        """For each jump, the sum of the `values` [batch] of the rows whose time `t` is that jump's."""
        jumps = np.arange(self.jumps.count, dtype=np.int32)
        is_here = self.jumps.below(t)[:, None] == jumps
        return tf.reduce_sum(tf.where(is_here, values[:, None], 0), axis=0)


class Reversal(Adjoint):
    """Solves for the state too, and reads only the path's end and switches. Its state is x, then the adjoint."""

    def begin(self) -> tuple[Totals, Tensor, Tensor]:
        totals, clock, adjoint = super().begin()
        x = self._path.solution.state[:, :-1]
        return totals, clock, tf.concat([x, adjoint], axis=1)

    def longest(self, time: Tensor) -> Tensor | float:
        if self._path.solution.dense is None:
            return np.inf
        return super().longest(time)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        t, weight, modes, stored = self._unpacked(inputs)
        x, adjoint = self._split(stored, state)
        slope, by_x = self._system.state_gradient(t, x, modes, adjoint, weight)
        return tf.concat([-slope, by_x], axis=1)

    def _states(self, clock: Tensor, nodes: Tensor) -> Tensor:
        return tf.zeros([*nodes.shape, 0], nodes.dtype)

    def _split(self, stored: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        x, adjoint = tf.split(state, 2, axis=-1)
        return x, adjoint

    def _with_adjoint(self, state: Tensor, adjoint: Tensor) -> Tensor:
        x = state[:, : adjoint.shape[1]]
        return tf.concat([x, adjoint], axis=1)


def _jump_times_depend_on_variables(system: System) -> bool:
    if not system.variables:
        return False
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(system.variables)
        times = system.jump_times()
    gradients = tape.gradient(times, system.variables)
    return any(gradient is not None for gradient in gradients)


def _if_any(
    hit: Tensor, through: Callable[..., tuple[Totals, Tensor]], carry: Totals, t: Tensor, state: Tensor
) -> tuple[Totals, Tensor]:
    """Calls `through` only if `hit` marks some row: most steps cross nothing."""
    return tf.cond(tf.reduce_any(hit), lambda: through(hit, carry, t, state), lambda: (carry, state))
