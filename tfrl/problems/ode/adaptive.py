"""Control of the step size, for each row of a batch apart, in a bounded loop that compiles with XLA.

Tolerances have no units. Each entry's error is measured against its span: the farthest that it has been from its start.
"""

import abc
import dataclasses
import functools
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import select
from tfrl.problems.ode.leaps import Leaps, least_leap
from tfrl.problems.ode.methods import Accuracy
from tfrl.problems.ode.solution import Dense, Solution, Status, epsilon, finite_rows, first_status, resolution
from tfrl.problems.ode.steppers import Field, Memory, Request, Stepper, Trial

C = TypeVar("C")

_PATIENCE = 64  # After so many attempts, the tolerance of a row with rounding noise begins to loosen.
_SCOUTED_STEPS = 4  # How many steps like the scout's an entry is taken to go.


class Step(NamedTuple):
    """A step of each row. One that was rejected has no length."""

    number: Tensor  # [batch], its place in the dense output.
    taken: Tensor  # [batch]
    start: Tensor  # [batch]
    end: Tensor  # [batch]
    coefficients: Tensor  # [batch, degree + 1, size], as in `Dense`.
    state: Tensor  # [batch, size], at the end.
    tolerance: Tensor  # [batch, size], the error that it was allowed.


class Outlook(NamedTuple):
    """What is known in advance of a solve that is a short piece of a longer trajectory."""

    span: Tensor  # [size] or [batch, size], the least against which an entry's error is measured.
    pace: float  # The step to try first.
    speed: Tensor | float = 0.0  # Like `span`, the least against which a leap of an entry's slope is measured.
    passes_singular_points: bool = False  # Whether to go on where the time cannot resolve the field, and not to stall.


class Arrival(NamedTuple, Generic[C]):
    """What came of a step."""

    carry: C
    step: Step  # Perhaps cut short, and with another state to go on from.
    fresh: Tensor  # [batch]: whether the row's state or field jumps here.
    done: Tensor  # [batch]
    status: Tensor  # [batch] or a scalar.
    record: Any = ()  # A nest of tensors to keep beside the dense output.


class Course(abc.ABC, Generic[C]):
    """An ODE for each row, with the boundaries at which it must stop. What it carries from step to step is its own."""

    horizon: float

    @abc.abstractmethod
    def limit(self, carry: C, time: Tensor) -> Tensor:
        """[batch], the next boundary."""

    @abc.abstractmethod
    def inputs(self, carry: C, time: Tensor, nodes: Tensor) -> Tensor:
        """[nodes, batch, ...], all that the field reads at the times `nodes` [nodes, batch] of a step from `time`."""

    @abc.abstractmethod
    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        """The derivative of [batch, size]."""

    @abc.abstractmethod
    def arrive(self, carry: C, step: Step) -> Arrival[C]:
        """Acts on a step."""

    def longest(self, time: Tensor) -> Tensor | float:
        """[batch], a bound on the next step that is no boundary."""
        return np.inf

    def record_specs(self, batch: int) -> Any:
        """The specs of an `Arrival`'s record."""
        return ()


class _Rows(NamedTuple):
    """Where each row stands. Every field begins with the batch's axis."""

    time: Tensor
    state: Tensor
    span: Tensor
    pace: Tensor  # The step size to try next.
    longest: Tensor  # Of the steps so far.
    memory: Memory
    fresh: Tensor  # Whether the stepper must start anew.
    forced: Tensor  # Whether the last step was too short to reject.
    done: Tensor
    status: Tensor
    steps: Tensor  # Those accepted.
    leaps: Leaps

    @property
    def all_ok(self) -> Tensor:
        return tf.reduce_all(self.status == Status.OK.value)


class _Piece(NamedTuple):
    """What is stored of a step: its tensors, their specs, or the arrays that collect them."""

    end: Tensor
    coefficients: Tensor
    pace: Tensor
    record: Any


class _Loop(NamedTuple, Generic[C]):
    """What the loop carries from one attempt to the next."""

    rows: _Rows
    carry: C
    attempts: Tensor  # The scout's step is number -1, so that it is not counted.
    evaluations: Tensor
    jacobian_rows: Tensor
    stored: _Piece | tuple[()]  # Empty without dense output: a loop cannot carry None.


def solve(
    course: Course[C],
    stepper: Stepper,
    carry: C,
    time: Tensor,
    state: Tensor,
    accuracy: Accuracy,
    capacity: int = 0,
    *,
    scout: tuple[Tensor, Tensor] | None = None,
    noise: Tensor | float = 0.0,
    input_epsilon: float = 0.0,
    follow_leaps: bool = False,
    outlook: Outlook | None = None,
) -> tuple[Solution, C, Any]:
    """Solves from `time` [batch] and `state` [batch, size]. Also returns the last carry, and the stacked records.

    Args:
        capacity: The steps of dense output and records to allocate. With 0 there are none.
        scout: The start and the length of a step to try first, only to learn how far the entries move. Without it, an
            entry that begins with a long stretch of rounding noise is followed through all of that.
        noise: [batch], the `rounding_noise` of another solution that the field reads.
        input_epsilon: That of a shorter dtype to which the field rounds the state.
        follow_leaps: Whether to step through each steep stretch of the field, and not across it.
    """
    field: Field = course.field
    if not tf.executing_eagerly():  # Traces the field once, not once for each stage.
        field = tf.function(lambda inputs, state: course.field(inputs, state), autograph=False)
    if outlook is None:
        outlook = Outlook(span=tf.zeros_like(state), pace=stepper.first_step * course.horizon)
    controller = _Controller(
        course, stepper, field, accuracy, state, capacity, scout, noise, input_epsilon, follow_leaps, outlook
    )

    first = controller.begin(carry, time)
    (last,) = tf.while_loop(controller.going, lambda loop: (controller.attempt(loop),), (first,))

    dense = records = None
    if capacity:
        pieces = tf.nest.map_structure(lambda array: array.stack(), last.stored)
        dense = _dense_output(time, pieces, last.attempts, capacity)
        records = pieces.record
    solution = Solution(
        state=last.rows.state,
        time=last.rows.time,
        span=last.rows.span,
        status=_final_status(last, capacity),
        steps=last.rows.steps,
        attempts=last.attempts,
        evaluations=last.evaluations,
        jacobian_rows=last.jacobian_rows,
        dense=dense,
        blind_jump=last.rows.leaps.blind_jump() if follow_leaps else None,
    )
    return solution, last.carry, records


def rounding_noise(state: Tensor, span: Tensor, least: float = 0.0) -> Tensor:
    """For each row, the largest share of an entry's motion that one rounding of it makes.

    Args:
        least: The relative size of a rounding, if that is more than the dtype's own.
    """
    rounding = max(epsilon(state.dtype), least)
    size_per_motion = tf.math.divide_no_nan(tf.abs(state), span)
    return rounding * tf.reduce_max(size_per_motion, axis=-1)


@dataclasses.dataclass(frozen=True, eq=False)
class _Controller(Generic[C]):
    """The loop of one solve. `solve` explains the fields."""

    course: Course[C]
    stepper: Stepper
    field: Field
    accuracy: Accuracy
    origin: Tensor  # The state at the start, from which spans are measured.
    capacity: int
    scout: tuple[Tensor, Tensor] | None
    noise: Tensor | float
    input_epsilon: float
    follow_leaps: bool
    outlook: Outlook

    @property
    def max_step(self) -> float:
        return self.accuracy.longest_step(self.course.horizon)

    def begin(self, carry: C, time: Tensor) -> _Loop[C]:
        batch = self.origin.shape[0]
        first_step = min(self.outlook.pace, self.max_step)
        pace = tf.fill([batch], tf.constant(first_step, self.origin.dtype))
        first_attempt = 0
        if self.scout is not None:
            _, scout_length = self.scout
            pace = tf.minimum(pace, scout_length)
            first_attempt = -1
        span = tf.broadcast_to(self.outlook.span, self.origin.shape)
        rows = _Rows(
            time=time,
            state=self.origin,
            span=span,
            pace=pace,
            longest=tf.zeros_like(pace),
            memory=self.stepper.memory(self.origin),
            fresh=tf.ones([batch], tf.bool),
            forced=tf.zeros([batch], tf.bool),
            done=tf.zeros([batch], tf.bool),
            status=tf.fill([batch], Status.OK.value),
            steps=tf.zeros([batch], tf.int32),
            leaps=Leaps.none(self.origin)._replace(top_speed=tf.zeros_like(span) + self.outlook.speed),
        )
        return _Loop(
            rows,
            carry,
            attempts=tf.constant(first_attempt),
            evaluations=tf.constant(0),
            jacobian_rows=tf.constant(0),
            stored=self._empty_storage(),
        )

    def going(self, loop: _Loop[C]) -> Tensor:
        finished = tf.reduce_all(loop.rows.done)
        return loop.rows.all_ok & ~finished & (loop.attempts < self.accuracy.max_steps)

    def attempt(self, loop: _Loop[C]) -> _Loop[C]:
        """Tries a step in every row, takes those that are accurate, and chooses the next step sizes."""
        rows = loop.rows
        scouting = loop.attempts < 0
        start = rows.time
        pace = tf.minimum(rows.pace, self.course.longest(start))
        if self.scout is not None:
            start, pace = select(scouting, self.scout, (start, pace))

        # A step that would leave a sliver before the boundary goes all the way.
        limit = self.course.limit(loop.carry, start)
        shortest = resolution(start, self.course.horizon)
        stops_short = start + pace + 4 * shortest < limit
        end = tf.where(stops_short, start + tf.maximum(pace, shortest), limit)
        end = tf.where(rows.done, start, end)
        trial = self._trial(loop, start, end)
        leaps = rows.leaps
        if self.follow_leaps:
            noise = rounding_noise(rows.state, rows.span, self.input_epsilon)
            leaps, trial = leaps.judge(trial, start, end, shortest, least_leap(self.accuracy.rtol, noise))

        live = ~rows.done & ~scouting
        finite = finite_rows(rows.state + trial.change)
        precise = finite & (trial.error <= 1)
        plausible = finite & trial.stable
        cannot_shrink = pace <= shortest
        # A jump of the field cannot be located any better than time is resolved.
        forced = ~precise & cannot_shrink & plausible & ~rows.forced
        restarts = scouting
        if self.outlook.passes_singular_points:
            forced = ~precise & cannot_shrink
            is_skipped = forced & ~plausible
            restarts |= is_skipped
            trial = trial._replace(change=select(is_skipped, tf.zeros_like(trial.change), trial.change))
        taken = live & (precise | forced)
        arrival = self.course.arrive(loop.carry, self._step(loop, trial, taken, end))
        step = arrival.step
        if self.follow_leaps:
            leaps = leaps.after_step(rows.leaps, is_whole=taken & ~arrival.fresh & ~arrival.done)

        # A rejected trial shows how far an entry is about to move. One that starts from rest has no other measure.
        tried_motion = rows.state - self.origin + trial.change
        motion = select(~taken & plausible, tried_motion, step.state - self.origin)
        motion = tf.where(scouting, _SCOUTED_STEPS * motion, motion)

        # A step that was stretched to the boundary, and rejected, must not come back at the same length.
        tried = tf.where(stops_short | precise, end - start, tf.minimum(end - start, pace))
        next_pace = tried * tf.where(finite, trial.growth, 0.1)
        # A step that a boundary cut short is no reason to slow down.
        cut_short = precise & (end == limit)
        next_pace = tf.where(cut_short, tf.maximum(next_pace, pace), next_pace)
        next_pace = tf.minimum(next_pace, self.max_step)

        stayed_finite = trial.finite_slope & finite_rows(step.state)
        status = first_status(
            (live & ~stayed_finite, Status.NON_FINITE),
            (live & ~taken & cannot_shrink, Status.STALLED),
        )
        next_rows = _Rows(
            time=step.end,
            state=step.state,
            span=tf.maximum(rows.span, tf.abs(motion)),
            pace=tf.where(live, next_pace, rows.pace),
            longest=tf.maximum(rows.longest, step.end - step.start),
            memory=select(taken, trial.memory_if_taken, trial.memory_if_rejected),
            fresh=(restarts | arrival.fresh) & ~arrival.done,
            forced=forced,
            done=rows.done | arrival.done,
            status=tf.where(status == Status.OK.value, arrival.status, status),
            steps=rows.steps + tf.cast(taken, tf.int32),
            leaps=leaps,
        )
        detail = tf.where(taken, leaps.detail(rows.pace), rows.pace)
        return _Loop(
            next_rows,
            arrival.carry,
            attempts=loop.attempts + 1,
            evaluations=loop.evaluations + trial.evaluations,
            jacobian_rows=loop.jacobian_rows + trial.jacobian_rows,
            stored=self._store(loop, _Piece(step.end, step.coefficients, detail, arrival.record)),
        )

    def _trial(self, loop: _Loop[C], start: Tensor, end: Tensor) -> Trial:
        rows = loop.rows
        length = end - start
        fractions = tf.constant(self.stepper.nodes, self.origin.dtype)[:, None]
        nodes = tf.minimum(start + fractions * length, end)
        request = Request(
            inputs=self.course.inputs(loop.carry, start, nodes),
            state=rows.state,
            length=length,
            fresh=rows.fresh,
            wary=length < 0.1 * rows.longest,
            allowed=functools.partial(self._allowed_error, loop),
        )
        return self.stepper.attempt(self.field, rows.memory, request)

    def _step(self, loop: _Loop[C], trial: Trial, taken: Tensor, end: Tensor) -> Step:
        """The trial as a step to `end`, in the rows that take it. The others stay where they are."""
        rows = loop.rows
        powers = select(taken, trial.coefficients, tf.zeros_like(trial.coefficients))
        state = select(taken, rows.state + trial.change, rows.state)
        return Step(
            number=tf.fill(self.origin.shape[:1], loop.attempts),
            taken=taken,
            start=rows.time,
            end=select(taken, end, rows.time),
            coefficients=tf.concat([powers, rows.state[:, None]], axis=1),
            state=state,
            tolerance=self._allowed_error(loop, state - rows.state),
        )

    def _allowed_error(self, loop: _Loop[C], change: Tensor) -> Tensor:
        """The error that each entry may have in a step that changes it by `change` [batch, size]."""
        rows = loop.rows
        span = tf.maximum(rows.span, tf.abs(rows.state - self.origin + change))
        level = tf.maximum(tf.abs(rows.state), tf.abs(rows.state + change))
        absolute = self.accuracy.atol * span
        relative = self._rtol(loop) * tf.minimum(level, span)
        rounding = epsilon(self.origin.dtype) * level
        # An entry that has never moved has no measure yet, and is allowed nothing.
        return select(span > 0, absolute + relative + rounding, span)

    def _rtol(self, loop: _Loop[C]) -> Tensor:
        """The relative tolerance of each row, [batch, 1]."""
        # No step is short enough to resolve rounding noise, so a row that makes slow progress stops trying to.
        own_noise = rounding_noise(loop.rows.state, loop.rows.span, self.input_epsilon)
        noise = tf.minimum(tf.maximum(own_noise, self.noise), 1)[:, None]
        impatience = tf.cast(loop.attempts, self.origin.dtype) / _PATIENCE
        loosened = self.accuracy.rtol * tf.square(impatience)
        return tf.maximum(tf.minimum(0.1 * noise, loosened), self.accuracy.rtol)

    def _empty_storage(self) -> _Piece | tuple[()]:
        if not self.capacity:
            return ()
        batch, size = self.origin.shape
        dtype = self.origin.dtype
        specs = _Piece(
            end=tf.TensorSpec([batch], dtype),
            coefficients=tf.TensorSpec([batch, self.stepper.degree + 1, size], dtype),
            pace=tf.TensorSpec([batch], dtype),
            record=self.course.record_specs(batch),
        )
        return tf.nest.map_structure(
            lambda spec: tf.TensorArray(spec.dtype, self.capacity, element_shape=spec.shape), specs
        )

    def _store(self, loop: _Loop[C], piece: _Piece) -> _Piece | tuple[()]:
        if not self.capacity:
            return ()
        # A solve that outgrows its storage goes on in the last slot, to count the steps that it needs.
        slot = tf.clip_by_value(loop.attempts, 0, self.capacity - 1)
        return tf.nest.map_structure(lambda array, value: array.write(slot, value), loop.stored, piece)


def _dense_output(start: Tensor, pieces: _Piece, attempts: Tensor, capacity: int) -> Dense:
    is_used = np.arange(capacity, dtype=np.int32)[:, None] < attempts
    ends = tf.where(is_used, pieces.end, np.inf)
    knots = tf.concat([start[None], ends], axis=0)
    return Dense(knots, pieces.coefficients, pieces.pace, used=tf.minimum(attempts, capacity))


def _final_status(last: _Loop[C], capacity: int) -> Tensor:
    rows = last.rows
    overflowed = (last.attempts > capacity) & (capacity > 0)
    out_of_room = first_status(
        (~rows.done, Status.TOO_MANY_STEPS),
        (tf.reduce_all(rows.done) & overflowed, Status.FULL),
    )
    # A row that fails stops the others, which are not to blame for being unfinished.
    return tf.where(rows.all_ok, out_of_room, rows.status)
