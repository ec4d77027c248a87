"""The forward course through surfaces: first the gaps of the switches, then the conditions of the events.

A step ends where the first is crossed. Those that are due at that instant act in their order, one in each step, so the
later ones take steps of no length. An event is armed while its condition is not negative, and acts only as it falls.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import entries, overwrite, select
from tfrl.problems.ode.adaptive import Arrival, Step
from tfrl.problems.ode.crossings import Bracket, Survey, edge, refine, sample_fractions, survey
from tfrl.problems.ode.smooth import Smooth
from tfrl.problems.ode.solution import Status, first_status, polynomial, resolution
from tfrl.problems.ode.system import System, dot

_PATIENCE = 16  # Acts without progress, beyond two for each surface, that make chatter.
_STRIDE_GROWTH = 1.3


class Impact(NamedTuple):
    """For each row, the modes during a step and the act that ends it."""

    modes: Tensor
    which: Tensor  # The surface, or -1.
    previous: Tensor  # The row's latest step before this one that ended in an act, or -1.
    anchor: Tensor  # The step that reached this instant.
    follows: Tensor  # Whether the surface was jumped across, so that its time is that of the cause.
    before: Tensor  # [batch, 1 + n], the time and the state just before the surface,
    after: Tensor  # and just past it, before any reset.


class _Instant(NamedTuple):
    """The surfaces that were crossed together. Masks are [batch, surfaces]."""

    due: Tensor
    waiting: Tensor  # Those that have yet to act.
    follows: Tensor
    met: Tensor  # Their margins then, which only rounding keeps from zero.
    anchor: Tensor


class Watch(NamedTuple):
    """What each row remembers of its surfaces."""

    modes: Tensor
    armed: Tensor  # [batch, events]
    touching: Tensor  # [batch, surfaces]: whether it has not left the surface since it crossed it.
    instant: _Instant
    dip_end: Tensor  # Where the next step must end, to look closely at a dip.
    stride: Tensor  # The longest step in which the margins can be followed.
    stalls: Tensor  # Acts in a row that made no progress.
    which: Tensor  # The latest surface to act,
    latest: Tensor  # and its step.


def probes(size: int) -> np.ndarray:
    """[2, size], two directions in which to move the state by its tolerance, unlikely both to lie along a surface."""
    lengths = np.random.default_rng(0).uniform(1, 2, [2, size])
    return lengths * np.stack([np.ones(size), (-1) ** np.arange(1, size + 1)])


class Hybrid(Smooth):
    def __init__(self, system: System, start: Tensor, end: Tensor, size: int) -> None:
        super().__init__(system, end)
        self._start = start
        self._size = size
        self._switches = system.switches
        self._gaps = len(system.switches.lines)
        self._is_event = np.arange(self._gaps + len(system.events)) >= self._gaps

    def begin(self, time: Tensor, x: Tensor) -> Watch:
        t = self._seen(time, time)
        modes = self._switches.modes(t, x)
        no = tf.zeros([x.shape[0], len(self._is_event)], tf.bool)
        none = tf.fill(time.shape, -1)
        never = tf.fill(time.shape, tf.constant(np.inf, x.dtype))
        instant = _Instant(no, no, no, tf.zeros_like(no, x.dtype), none)
        return Watch(modes, self._system.conditions(t, x, modes) >= 0, no, instant, never, never, 0 * none, none, none)

    def limit(self, carry: Watch, time: Tensor) -> Tensor:
        limit = tf.minimum(self._next_stop(time), tf.minimum(carry.dip_end, time + carry.stride))
        return tf.where(tf.reduce_any(carry.instant.waiting, axis=1), time, limit)

    def inputs(self, carry: Watch, time: Tensor, nodes: Tensor) -> Tensor:
        t = super().inputs(carry, time, nodes)
        return tf.concat([t[..., None], tf.tile(carry.modes[None], [nodes.shape[0], 1, 1])], axis=-1)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        return self._system.field(inputs[:, 0], state, inputs[:, 1:])

    def record_specs(self, batch: int) -> Any:
        number = tf.TensorSpec([batch], tf.int32)
        point = tf.TensorSpec([batch, 1 + self._size], self._system.dtype)
        modes = tf.TensorSpec([batch, self._switches.count], self._system.dtype)
        return Impact(modes, number, number, number, tf.TensorSpec([batch], tf.bool), point, point)

    def arrive(self, carry: Watch, step: Step) -> Arrival[Watch]:
        length = step.end - step.start
        shortest = resolution(step.end, self.horizon) / length
        margins, blur = self._sampled(carry, step)
        found = survey(margins, blur, carry.touching, shortest)
        waits = tf.reduce_any(carry.instant.waiting, axis=1)
        moved = step.taken & ~waits
        crossed = moved & found.crossed
        is_cut = (step.taken & waits) | crossed | (moved & found.doubted)

        passed = carry._replace(
            touching=carry.touching & tf.reduce_all(margins <= blur, axis=0),
            dip_end=step.start + found.dip_end * length,
            stride=tf.where(found.turns > 0, length / found.turns, _STRIDE_GROWTH * carry.stride),
            stalls=tf.where(is_cut, carry.stalls, 0),
        )
        # What a step saw beyond its cut has not happened.
        passed = passed._replace(
            touching=select(is_cut, carry.touching & (found.bracket.peak <= blur), passed.touching)
        )
        watch = select(moved, passed, carry)
        none = tf.fill(waits.shape, -1)
        point = tf.zeros([waits.shape[0], 1 + self._size], length.dtype)
        no_impact = Impact(carry.modes, none, carry.latest, none, tf.zeros_like(waits), point, point)
        whole = super().arrive(watch, step)._replace(record=no_impact)

        def cut() -> Arrival[Watch]:
            bracket = found.bracket._replace(high=tf.where(crossed, found.bracket.high, found.bracket.low))
            bracket = refine(
                lambda fractions: self._margins(carry, *self._point(step, fractions)),
                found._replace(bracket=bracket),
                shortest,
            )
            return select(is_cut, self._cut(watch, step, found._replace(crossed=crossed), bracket, blur), whole)

        arrival = tf.cond(tf.reduce_any(is_cut), cut, lambda: whole)
        last = select(is_cut, found.bracket.before, margins[-1])
        unknown = step.taken & tf.reduce_any(tf.math.is_nan(last + margins[0]) & self._is_event, axis=1)
        return arrival._replace(status=tf.where(unknown, Status.NON_FINITE.value, arrival.status))

    def _seen(self, start: Tensor, times: Tensor) -> Tensor:
        """The times as the surfaces see them. A table that ends with the horizon has no entry for that last instant."""
        return tf.minimum(self._jumps.beside(start, times, after=True), self._end - resolution(self._end, 0) / 2)

    def _point(self, step: Step, fractions: Tensor) -> tuple[Tensor, Tensor]:
        return self._seen(step.start, _time(step, fractions)), polynomial(step.coefficients, fractions)[..., :-1]

    def _margins(self, watch: Watch, t: Tensor, x: Tensor) -> Tensor:
        """[samples, batch, surfaces] at t [samples, batch] and x [samples, batch, n]."""
        samples = t.shape[0]
        flat = tf.reshape(t, [-1]), tf.reshape(x, [-1, self._size]), tf.tile(watch.modes, [samples, 1])
        parts = [self._switches.margins(*flat)] if self._gaps else []
        if self._system.events:
            conditions = self._system.conditions(*flat)
            tiny = np.finfo(t.dtype.as_numpy_dtype).tiny
            to_rise = tf.where(conditions >= 0, tf.minimum(-conditions, -tiny), -conditions)
            parts.append(tf.where(tf.tile(watch.armed, [samples, 1]), conditions, to_rise))
        return tf.reshape(tf.concat(parts, axis=1), [*t.shape, -1])

    def _sampled(self, watch: Watch, step: Step) -> tuple[Tensor, Tensor]:
        """The margins at the survey's samples, and by how much the solver's tolerance could change them."""
        t, x = self._point(step, tf.constant(sample_fractions(step.end.dtype)[:, None]))
        instant = resolution(step.start, self.horizon)
        speed = tf.math.divide_no_nan(tf.abs(x[-1] - x[0]), (step.end - step.start)[:, None])
        nudges = probes(self._size)[:, None] * (step.tolerance[:, :-1] + speed * instant[:, None])
        later = self._seen(step.start, t[0] + 2 * instant)
        margins = self._margins(watch, tf.concat([t, [t[0], later]], 0), tf.concat([x, x[0] + nudges], 0))
        changes = tf.abs(margins[-2:] - margins[0])
        blur = tf.reduce_max(tf.where(tf.math.is_finite(changes), changes, 0), axis=0)
        # Both signs of a margin are blurred, though a switch reports only that its level has changed.
        return margins[:-2], blur + tf.where(watch.touching, tf.abs(watch.instant.met), 0)

    def _cut(self, watch: Watch, step: Step, found: Survey, bracket: Bracket, blur: Tensor) -> Arrival[Watch]:
        """Ends the step at its bracket, as if every row's were cut. The first surface that is due acts there."""
        end = _time(step, bracket.high)
        before = self._point(step, bracket.low)
        t = self._seen(step.start, end)
        state = polynomial(step.coefficients, bracket.high)
        reached = state[:, :-1]
        watch = select(found.crossed, self._arrived(watch, step, found, bracket, blur), watch)

        waiting = watch.instant.waiting
        acts = tf.reduce_any(waiting, axis=1)
        which = tf.reduce_min(tf.where(waiting, np.arange(waiting.shape[1], dtype=np.int32), waiting.shape[1]), axis=1)
        which = tf.where(acts, which, -1)
        x, acted = self._act(watch, which, t, reached, blur)
        ends = self._system.ends(which)

        advance = end - step.start
        is_brief = advance <= 2 * edge(t.dtype) * (step.end - step.start) + 4 * resolution(end, self.horizon)
        had_left = entries(tf.cast(bracket.peak > blur, tf.int32), which) > 0
        stalls = overwrite(found.crossed & had_left, 0, watch.stalls + tf.cast(found.crossed & is_brief, tf.int32))
        stuck = ~ends & acts & (stalls > _PATIENCE + 2 * waiting.shape[1])
        status = first_status((stuck & (which < self._gaps), Status.SLIDING), (stuck, Status.CHATTER))

        follows = entries(tf.cast(watch.instant.follows, tf.int32), which) > 0
        points = [tf.concat([time[:, None], place], axis=1) for time, place in [before, (t, reached)]]
        impact = Impact(watch.modes, which, watch.latest, watch.instant.anchor, follows, *points)
        after = select(acts, acted._replace(which=which, latest=step.number), watch)._replace(stalls=stalls)
        powers = tf.math.cumprod(tf.tile(bracket.low[:, None], [1, step.coefficients.shape[1]]), 1, True, True)
        shortened = step._replace(
            end=end, coefficients=powers[..., None] * step.coefficients, state=tf.concat([x, state[:, -1:]], axis=1)
        )
        return Arrival(after, shortened, ~ends, ends, status, impact)

    def _arrived(self, watch: Watch, step: Step, found: Survey, bracket: Bracket, blur: Tensor) -> Watch:
        """Notes what is due at a new instant, and arms the events that have risen."""
        armed = tf.pad(watch.armed, [[0, 0], [self._gaps, 0]])
        crossed = bracket.after < 0
        # Two events on one surface may differ by rounding, and the first may turn the trajectory back.
        fires = tf.reduce_any(crossed & armed, axis=1, keepdims=True)
        due = (crossed & (armed | ~self._is_event)) | (fires & armed & found.falling & (bracket.after <= blur))
        risen = crossed & self._is_event & ~armed
        met = bracket.after - found.lift
        jumped = (bracket.high <= 0)[:, None] & (met < -blur)
        # A trajectory that starts on a switch has a gradient from one side only: the side that it goes to.
        started_on = (step.start <= self._start)[:, None] & (bracket.peak <= 0) & ~self._is_event
        instant = _Instant(due, due, jumped | started_on, tf.where(due & ~jumped & self._is_event, met, 0), step.number)
        return watch._replace(armed=(armed | risen)[:, self._gaps :], touching=watch.touching | risen, instant=instant)

    def _act(self, watch: Watch, which: Tensor, t: Tensor, x: Tensor, blur: Tensor) -> tuple[Tensor, Watch]:
        """The state and the watch after each row's surface has acted."""
        mine = tf.one_hot(which, len(self._is_event), True, False)
        instant = watch.instant._replace(waiting=watch.instant.waiting & ~mine)
        x = self._system.reset(which, t, x)
        modes = watch.modes
        if self._gaps:
            waiting = self._switches.owners(instant.waiting[:, : self._gaps])
            modes = self._switches.modes(t, x, tf.where(waiting, modes, np.nan))
        watch = watch._replace(modes=modes, instant=instant, touching=watch.touching | instant.due | ~self._is_event)
        if self._system.events:
            armed = self._armed_after_reset(watch, t, x, blur[:, self._gaps :])
            watch = watch._replace(armed=select(which >= self._gaps, armed, watch.armed))
        return x, watch

    def _armed_after_reset(self, watch: Watch, t: Tensor, x: Tensor, blur: Tensor) -> Tensor:
        """After a bounce a condition is a rounding error below zero. If it rises, its next fall must count."""
        system = self._system
        values = system.conditions(t, x, watch.modes)
        slope = system.rates(t, x, watch.modes)[0]
        pulled = [system.pull_condition(event, t, x, watch.modes, tf.ones_like(t)) for event in system.events]
        rising = tf.stack([by_t + dot(by_x, slope) >= 0 for by_t, by_x, _ in pulled], axis=1)
        met = watch.instant.met[:, self._gaps :]
        if_due = (values > tf.maximum(met, 0)) | (rising & (values >= -blur - 2 * tf.abs(met)))
        otherwise = tf.where(tf.abs(values) <= blur, watch.armed, values >= 0)
        return tf.where(watch.instant.due[:, self._gaps :], if_due, otherwise)


def _time(step: Step, fractions: Tensor) -> Tensor:
    return tf.minimum(step.start + fractions * (step.end - step.start), step.end)
