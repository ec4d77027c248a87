"""The forward course through surfaces: those of the switches, and those of the events.

A step ends where the first is crossed. Those that are due at that instant act in their order, one in each step, so the
later ones take steps of no length. An event is armed while its condition is not negative, and acts only as it falls.
"""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import entries, overwrite, select
from tfrl.problems.ode.adaptive import Arrival, Step
from tfrl.problems.ode.crossings import Survey, edge, refine, survey
from tfrl.problems.ode.margins import Margins, state_at, time_at
from tfrl.problems.ode.smooth import Smooth
from tfrl.problems.ode.solution import Status, first_status, resolution
from tfrl.problems.ode.system import System, dot
from tfrl.problems.ode.watch import Impact, Instant, Watch

_PATIENCE = 16  # Acts without progress, beyond two for each surface, that make chatter.
_STRIDE_GROWTH = 1.3


class Hybrid(Smooth):
    """Stops where a `Smooth` course does, and at each surface."""

    def __init__(self, system: System, start: Tensor, end: Tensor, size: int) -> None:
        super().__init__(system, end)
        self._start = start
        self._size = size
        self._margins = Margins(system, end)
        self._switches = system.switches
        self._gaps = len(system.switches.lines)
        self._surfaces = self._gaps + len(system.events)
        self._is_event = np.arange(self._surfaces) >= self._gaps

    def begin(self, time: Tensor, x: Tensor) -> Watch:
        t = self._margins.seen(time, time)
        modes = self._switches.modes(t, x)
        no = tf.zeros([x.shape[0], self._surfaces], tf.bool)
        none = tf.fill(time.shape, -1)
        never = tf.fill(time.shape, tf.constant(np.inf, x.dtype))
        return Watch(
            modes=modes,
            armed=self._system.conditions(t, x, modes) >= 0,
            touching=no,
            instant=Instant(due=no, waiting=no, follows=no, met=tf.zeros_like(no, x.dtype), anchor=none),
            dip_end=never,
            stride=never,
            stalls=tf.zeros_like(none),
            which=none,
            latest=none,
        )

    def limit(self, carry: Watch, time: Tensor) -> Tensor:
        in_sight = tf.minimum(carry.dip_end, time + carry.stride)
        limit = tf.minimum(self._next_stop(time), in_sight)
        return tf.where(_waits(carry), time, limit)

    def inputs(self, carry: Watch, time: Tensor, nodes: Tensor) -> Tensor:
        t = super().inputs(carry, time, nodes)
        modes = tf.tile(carry.modes[None], [nodes.shape[0], 1, 1])
        return tf.concat([t[..., None], modes], axis=-1)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        return self._system.field(inputs[:, 0], state, modes=inputs[:, 1:])

    def record_specs(self, batch: int) -> Impact:
        number = tf.TensorSpec([batch], tf.int32)
        flag = tf.TensorSpec([batch], tf.bool)
        point = tf.TensorSpec([batch, 1 + self._size], self._system.dtype)
        modes = tf.TensorSpec([batch, self._switches.count], self._system.dtype)
        return Impact(modes, which=number, previous=number, anchor=number, follows=flag, before=point, after=point)

    def arrive(self, carry: Watch, step: Step) -> Arrival[Watch]:
        shortest = resolution(step.end, self.horizon) / (step.end - step.start)
        margins, blur = self._margins.sampled(carry, step)
        found = survey(margins, blur, carry.touching, shortest)

        waits = _waits(carry)
        moved = step.taken & ~waits
        crossed = moved & found.crossed
        is_cut = (step.taken & waits) | crossed | (moved & found.doubted)

        # What a step saw beyond its cut has not happened.
        peak = select(is_cut, found.bracket.peak, tf.reduce_max(margins, axis=0))
        passed = _paced(carry, step, found)._replace(
            touching=carry.touching & (peak <= blur),
            stalls=tf.where(is_cut, carry.stalls, 0),
        )
        watch = select(moved, passed, carry)
        whole = super().arrive(watch, step)._replace(record=self._no_impact(carry))

        def margins_at(fractions: Tensor) -> Tensor:
            return self._margins.at(carry, *self._margins.point(step, fractions))

        def cut() -> Arrival[Watch]:
            wide = found.bracket._replace(high=tf.where(crossed, found.bracket.high, found.bracket.low))
            narrow = refine(margins_at, found._replace(bracket=wide), shortest)
            located = found._replace(crossed=crossed, bracket=narrow)
            return select(is_cut, self._cut(watch, step, located, blur), whole)

        arrival = tf.cond(tf.reduce_any(is_cut), cut, lambda: whole)

        # An event whose condition is NaN would never act.
        last = select(is_cut, found.bracket.before, margins[-1])
        is_nan = tf.math.is_nan(last + margins[0]) & self._is_event
        unknown = step.taken & tf.reduce_any(is_nan, axis=1)
        return arrival._replace(status=tf.where(unknown, Status.NON_FINITE.value, arrival.status))

    def _no_impact(self, watch: Watch) -> Impact:
        batch = watch.latest.shape[0]
        none = tf.fill([batch], -1)
        no = tf.zeros([batch], tf.bool)
        point = tf.zeros([batch, 1 + self._size], self._system.dtype)
        return Impact(
            watch.modes, which=none, previous=watch.latest, anchor=none, follows=no, before=point, after=point
        )

    def _cut(self, watch: Watch, step: Step, found: Survey, blur: Tensor) -> Arrival[Watch]:
        """Ends the step at its bracket, as if every row's were cut. The first surface that is due acts there."""
        bracket = found.bracket
        end = time_at(step, bracket.high)
        t = self._margins.seen(step.start, end)
        state = state_at(step, bracket.high)
        reached = state[:, :-1]
        cost = state[:, -1:]

        watch = select(found.crossed, self._arrived(watch, step, found, blur), watch)
        which = self._first_waiting(watch)
        acts = which >= 0
        ends = self._system.ends(which)
        x, acted = self._act(watch, which, t, reached, blur)

        stalls = self._stalls(watch, step, found, which, blur)
        stuck = ~ends & acts & (stalls > _PATIENCE + 2 * self._surfaces)
        status = first_status((stuck & (which < self._gaps), Status.SLIDING), (stuck, Status.CHATTER))

        impact = Impact(
            modes=watch.modes,
            which=which,
            previous=watch.latest,
            anchor=watch.instant.anchor,
            follows=_is_marked(watch.instant.follows, which),
            before=_joined(*self._margins.point(step, bracket.low)),
            after=_joined(t, reached),
        )
        acted = acted._replace(which=which, latest=step.number)
        after = select(acts, acted, watch)._replace(stalls=stalls)
        shortened = step._replace(
            end=end,
            coefficients=_restricted(step.coefficients, bracket.low),
            state=tf.concat([x, cost], axis=1),
        )
        return Arrival(after, shortened, fresh=~ends, done=ends, status=status, record=impact)

    def _first_waiting(self, watch: Watch) -> Tensor:
        """[batch], the surface whose turn it is, or -1."""
        places = np.arange(self._surfaces, dtype=np.int32)
        first = tf.reduce_min(tf.where(watch.instant.waiting, places, self._surfaces), axis=1)
        return tf.where(_waits(watch), first, -1)

    def _stalls(self, watch: Watch, step: Step, found: Survey, which: Tensor, blur: Tensor) -> Tensor:
        """Counts the crossings that came at once, since the trajectory last got clear of the surface."""
        end = time_at(step, found.bracket.high)
        length = step.end - step.start
        at_once = 2 * edge(end.dtype) * length + 4 * resolution(end, self.horizon)
        is_brief = found.crossed & (end - step.start <= at_once)
        had_left = found.crossed & _is_marked(found.bracket.peak > blur, which)
        return overwrite(had_left, 0, watch.stalls + tf.cast(is_brief, tf.int32))

    def _arrived(self, watch: Watch, step: Step, found: Survey, blur: Tensor) -> Watch:
        """Notes what is due at a new instant, and arms the events that have risen."""
        bracket = found.bracket
        is_event = self._is_event
        armed = tf.pad(watch.armed, [[0, 0], [self._gaps, 0]])
        crossed = bracket.after < 0
        risen = crossed & is_event & ~armed

        # Two events on one surface may differ by rounding, and the first may turn the trajectory back.
        any_fires = tf.reduce_any(crossed & armed, axis=1, keepdims=True)
        nearly_fires = armed & found.falling & (bracket.after <= blur)
        due = (crossed & ~risen) | (any_fires & nearly_fires)

        met = bracket.after - found.lift
        jumped = (bracket.high <= 0)[:, None] & (met < -blur)
        # A trajectory that starts on a switch has a gradient from one side only: the side that it goes to.
        started_on = (step.start <= self._start)[:, None] & (bracket.peak <= 0) & ~is_event
        instant = Instant(
            due=due,
            waiting=due,
            follows=jumped | started_on,
            met=tf.where(due & ~jumped & is_event, met, 0),
            anchor=step.number,
        )
        return watch._replace(armed=(armed | risen)[:, self._gaps :], touching=watch.touching | risen, instant=instant)

    def _act(self, watch: Watch, which: Tensor, t: Tensor, x: Tensor, blur: Tensor) -> tuple[Tensor, Watch]:
        """The state and the watch after each row's surface has acted."""
        acting = tf.one_hot(which, self._surfaces, True, False)
        instant = watch.instant._replace(waiting=watch.instant.waiting & ~acting)
        x = self._system.reset(which, t, x)
        modes = watch.modes
        if self._gaps:
            # A switch that still waits for its turn keeps its mode. All the others take the level that they have now.
            waiting = self._switches.owners(instant.waiting[:, : self._gaps])
            modes = self._switches.modes(t, x, held=tf.where(waiting, modes, np.nan))
        touching = watch.touching | instant.due | ~self._is_event
        watch = watch._replace(modes=modes, instant=instant, touching=touching)
        if self._system.events:
            armed = self._armed_after_reset(watch, t, x, blur[:, self._gaps :])
            watch = watch._replace(armed=select(which >= self._gaps, armed, watch.armed))
        return x, watch

    def _armed_after_reset(self, watch: Watch, t: Tensor, x: Tensor, blur: Tensor) -> Tensor:
        """After a bounce a condition is a rounding error below zero. If it rises, its next fall must count."""
        system = self._system
        values = system.conditions(t, x, watch.modes)
        slope, _ = system.rates(t, x, watch.modes)
        pulled = [system.pull_condition(event, t, x, watch.modes, tf.ones_like(t)) for event in system.events]
        rising = tf.stack([by_t + dot(by_x, slope) >= 0 for by_t, by_x, _ in pulled], axis=1)

        met = watch.instant.met[:, self._gaps :]
        is_clear = values > tf.maximum(met, 0)
        is_near = values >= -blur - 2 * tf.abs(met)
        if_due = is_clear | (rising & is_near)
        otherwise = tf.where(tf.abs(values) <= blur, watch.armed, values >= 0)
        return tf.where(watch.instant.due[:, self._gaps :], if_due, otherwise)


def _waits(watch: Watch) -> Tensor:
    """[batch]: whether a surface has yet to act at the present instant."""
    return tf.reduce_any(watch.instant.waiting, axis=1)


def _paced(watch: Watch, step: Step, found: Survey) -> Watch:
    """Bounds the next step, to look closely at a dip or to follow margins that swing."""
    length = step.end - step.start
    stride = tf.where(found.turns > 0, length / found.turns, _STRIDE_GROWTH * watch.stride)
    return watch._replace(dip_end=step.start + found.dip_end * length, stride=stride)


def _is_marked(mask: Tensor, which: Tensor) -> Tensor:
    return entries(tf.cast(mask, tf.int32), which) > 0


def _joined(t: Tensor, x: Tensor) -> Tensor:
    return tf.concat([t[:, None], x], axis=1)


def _restricted(coefficients: Tensor, fraction: Tensor) -> Tensor:
    """The polynomials of a step's first `fraction`, as those of a whole step. The highest power comes first."""
    repeated = tf.tile(fraction[:, None], [1, coefficients.shape[1]])
    powers = tf.math.cumprod(repeated, axis=1, exclusive=True, reverse=True)
    return powers[..., None] * coefficients
