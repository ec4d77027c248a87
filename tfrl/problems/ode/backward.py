"""The adjoint's ODE, and what happens to it at saved times, surfaces and jumps.

The adjoint obeys a' = -dH/dx. Solvers only run forwards, so their clock here is minus the time.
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
    owed: Owed | tuple[()]


class _Inputs(NamedTuple):
    """What the field reads."""

    t: Tensor
    weight: Tensor
    modes: Tensor | None
    stored: Tensor  # Of the forward solution.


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
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(system.variables)
            times = system.jump_times()
        self._jumps_move = bool(system.variables) and any(
            each is not None for each in tape.gradient(times, system.variables)
        )

    def begin(self) -> tuple[Totals, Tensor, Tensor]:
        """The carry, the clock and the state at the end of each trajectory."""
        cotangents = self._cotangents
        end = self._path.solution.time
        later = tf.where((cotangents.times[:, None] >= end)[..., None], cotangents.states, 0)
        event = tf.fill(end.shape, -1) if self._path.latest is None else self._path.latest
        owed = () if self._path.impacts is None else Owed(tf.zeros_like(end), tf.zeros_like(cotangents.final))
        by_jumps = tf.zeros([self.jumps.count], end.dtype)
        totals = Totals(Integral.starting_at(self._system.zeros()), by_jumps, event, owed)
        return totals, -end, cotangents.final + tf.reduce_sum(later, axis=0)

    def boundary(self, clock: Tensor) -> Tensor:
        """The next reading of the clock at which the adjoint or its field jumps, or the solve ends."""
        t = -clock
        latest = tf.maximum(self.jumps.around(t, after=False)[0], self._saves.around(t, after=False)[0])
        if self._path.impacts is not None:
            event = own(self._path.impacts.previous, self._dense.piece_before(t))
            latest = tf.maximum(latest, self._event_time(event))
        return -tf.maximum(latest, self._path.start)

    def limit(self, carry: Totals, time: Tensor) -> Tensor:
        # Each of several acts at one time gets a step of no length.
        return tf.where(self._event_time(carry.event) == -time, time, self.boundary(time))

    def inputs(self, carry: Totals | None, time: Tensor, nodes: Tensor) -> Tensor:
        weight = tf.broadcast_to(self._cotangents.cost, nodes.shape)
        t = self.jumps.beside(-time, -nodes, after=False)
        modes = self._modes(-time)
        held = [] if modes is None else [tf.tile(modes[None], [nodes.shape[0], 1, 1])]
        return tf.concat([t[..., None], weight[..., None], *held, self._states(time, nodes)], axis=-1)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        t, weight, modes, x = self._unpacked(inputs)
        return self._system.state_gradient(t, x, modes, state, weight)[1]

    def sums(self, clock: Tensor, nodes: Tensor, state: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
        """Weighted sums of dH/dθ over `nodes` of a panel from `clock`, where the solve's state is `state`."""
        t, _, modes, stored = self._unpacked(self.inputs(None, clock, nodes))
        x, adjoint = self._split(stored, state)
        return self._system.summed_gradients(t, x, modes, adjoint, self._cotangents.cost, rules)

    def arrive(self, carry: Totals, step: Step) -> Arrival[Totals]:
        status = tf.zeros_like(carry.event)
        if self._integrator is not None:
            carry, status = self._integrate(self._integrator, carry, step)
        t = -step.end
        state = step.state
        stopped = step.taken & (step.end >= self.limit(carry, step.start))
        if self._saves.count:
            saved = stopped & (self._saves.around(-step.start, after=False)[0] == t)
            state = select(saved, state + own(self._impulses, self._saves.below(t)), state)
        if self._path.impacts is not None:
            hit = stopped & (self._event_time(carry.event) == t)
            carry, state = _if_any(hit, self._cross_event, carry, t, state)
        clear = stopped & (self._event_time(carry.event) < t)
        if self._jumps_move:
            hit = clear & (self.jumps.around(t, after=True)[0] == t) & (t > 0) & (t < self.horizon)
            carry, state = _if_any(hit, self._cross_jump, carry, t, state)
        return Arrival(carry, step._replace(state=state), stopped, clear & (t <= self._path.start), status)

    @property
    def _dense(self) -> Dense:
        assert self._path.solution.dense is not None
        return self._path.solution.dense

    def _modes(self, t: Tensor) -> Tensor | None:
        """Those that led up to `t`."""
        if self._path.impacts is None or not self._system.switches.count:
            return None
        return own(self._path.impacts.modes, self._dense.piece_before(t))

    def _unpacked(self, inputs: Tensor) -> _Inputs:
        count = self._system.switches.count
        modes = inputs[..., 2 : 2 + count] if count else None
        return _Inputs(inputs[..., 0], inputs[..., 1], modes, inputs[..., 2 + count :])

    def _states(self, clock: Tensor, nodes: Tensor) -> Tensor:
        """The forward solution at `nodes`, on this side of any act."""
        pieces = self._dense.piece_after(-nodes)
        if self._path.impacts is not None:
            pieces = tf.minimum(pieces, self._dense.piece_before(-clock))
        return self._dense.at(-nodes, pieces)[..., :-1]

    def _split(self, stored: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """x and the adjoint, from what `_states` gave and the solve's own state."""
        return stored, state

    def _with_adjoint(self, state: Tensor, adjoint: Tensor) -> Tensor:
        """The solve's own state, with another adjoint."""
        return adjoint

    def _event_time(self, event: Tensor) -> Tensor:
        never = tf.constant(-np.inf, self._system.dtype)
        return never if self._path.impacts is None else tf.where(event < 0, never, own(self._dense.knots, event + 1))

    def _integrate(self, integrator: Integrator, carry: Totals, step: Step) -> tuple[Totals, Tensor]:
        length = step.end - step.start

        def sums(_: Tensor, nodes: Tensor, rules: Sequence[Tensor]) -> list[Tensor]:
            state = polynomial(step.coefficients, tf.math.divide_no_nan(nodes - step.start, length))
            return self.sums(step.start, nodes, state, rules)

        integral, _, status = integrator.add(carry.integral, sums, step.start, step.end, lambda _: (step.end, length))
        return carry._replace(integral=integral), status

    def _cross_event(self, hit: Tensor, carry: Totals, t: Tensor, state: Tensor) -> tuple[Totals, Tensor]:
        assert self._path.impacts is not None
        assert isinstance(carry.owed, Owed)
        adjoint = self._split(state, state)[1]
        crossing = cross(self._system, self._path, carry.event, hit, adjoint, self._cotangents.cost, carry.owed)
        event = tf.where(hit, own(self._path.impacts.previous, carry.event), carry.event)

        # A surface that was jumped across with no act before it follows a jump time, or the start.
        uncaused = hit & (self._event_time(event) < t)
        at_jump = uncaused & (self.jumps.around(t, after=True)[0] == t)
        by_jumps = carry.by_jumps + self._at_jump(t, tf.where(at_jump, crossing.owed.delay, 0))
        owed = crossing.owed._replace(delay=overwrite(uncaused, 0, crossing.owed.delay))
        integral = carry.integral._replace(value=carry.integral.value + crossing.gradient)
        return Totals(integral, by_jumps, event, owed), self._with_adjoint(state, crossing.adjoint)

    def _cross_jump(self, hit: Tensor, carry: Totals, t: Tensor, state: Tensor) -> tuple[Totals, Tensor]:
        """A later jump leaves the earlier Hamiltonian in force for longer."""
        x, adjoint = self._split(self._states(-t, -t), state)
        modes = self._modes(t)
        before, after = (
            self._system.hamiltonian(self.jumps.beside(t, t, after=side), x, modes, adjoint, self._cotangents.cost)[1]
            for side in (False, True)
        )
        return carry._replace(by_jumps=carry.by_jumps + self._at_jump(t, tf.where(hit, before - after, 0))), state

    def _at_jump(self, t: Tensor, values: Tensor) -> Tensor:
        """[jumps], the sum of the rows' values at the jump of each row's time."""
        here = self.jumps.below(t)[:, None] == np.arange(self.jumps.count, dtype=np.int32)
        return tf.reduce_sum(tf.where(here, values[:, None], 0), axis=0)


class Reversal(Adjoint):
    """Solves for the state too, and reads only the path's end and switches. Its state is x, then the adjoint."""

    def begin(self) -> tuple[Totals, Tensor, Tensor]:
        totals, clock, adjoint = super().begin()
        return totals, clock, tf.concat([self._path.solution.state[:, :-1], adjoint], axis=1)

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
        return tf.concat([state[:, : adjoint.shape[1]], adjoint], axis=1)


def _if_any(
    hit: Tensor, through: Callable[..., tuple[Totals, Tensor]], carry: Totals, t: Tensor, state: Tensor
) -> tuple[Totals, Tensor]:
    return tf.cond(tf.reduce_any(hit), lambda: through(hit, carry, t, state), lambda: (carry, state))
