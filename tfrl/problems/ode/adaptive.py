"""Control of the step size, for each row of a batch apart, in a bounded loop that compiles with XLA.

Tolerances have no units. Each entry's error is measured against its span: the farthest that it has been from its start.
"""

import abc
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import select
from tfrl.problems.ode.methods import Accuracy
from tfrl.problems.ode.solution import Dense, Solution, Status, epsilon, finite_rows, first_status, resolution
from tfrl.problems.ode.steppers import Request, Stepper

C = TypeVar("C")

_PATIENCE = 64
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

    def record_specs(self, batch: int) -> Any:
        """The specs of an `Arrival`'s record."""
        return ()


class _Rows(NamedTuple):
    time: Tensor
    state: Tensor
    span: Tensor
    pace: Tensor  # The step size to try next.
    longest: Tensor  # Of the steps so far.
    memory: Any
    fresh: Tensor
    forced: Tensor  # Whether the last step was too short to reject.
    done: Tensor
    status: Tensor
    steps: Tensor


class _Stepping(NamedTuple):
    rows: _Rows
    carry: Any
    attempts: Tensor
    evaluations: Tensor
    jacobian_rows: Tensor
    stored: Any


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
) -> tuple[Solution, C, Any]:
    """Solves from `time` [batch] and `state` [batch, size]. Also returns the last carry, and the stacked records.

    Args:
        capacity: The steps of dense output and records to allocate. With 0 there are none.
        scout: The start and the length of a step to try first, only to learn how far the entries move. Without it, an
            entry that begins with a long stretch of rounding noise is followed through all of that.
        noise: [batch], the `rounding_noise` of another solution that the field reads.
        input_epsilon: That of a shorter dtype to which the field rounds the state.
    """
    horizon = course.horizon
    batch, size = state.shape
    dtype = state.dtype
    max_step = accuracy.longest_step(horizon)
    field = course.field
    if not tf.executing_eagerly():  # Traces the field once, not once for each stage.
        field = tf.function(lambda inputs, state: course.field(inputs, state), autograph=False)

    def attempt(now: _Stepping) -> tuple[_Stepping]:
        rows = now.rows
        scouting = now.attempts < 0
        start, pace = (rows.time, rows.pace) if scout is None else select(scouting, scout, (rows.time, rows.pace))
        limit = course.limit(now.carry, start)
        shortest = resolution(start, horizon)
        end = tf.where(start + pace + 4 * shortest < limit, start + tf.maximum(pace, shortest), limit)
        end = tf.where(rows.done, start, end)
        length = end - start

        def allowed(change: Tensor) -> Tensor:
            span = tf.maximum(rows.span, tf.abs(rows.state - state + change))
            level = tf.maximum(tf.abs(rows.state), tf.abs(rows.state + change))
            # No step is short enough to resolve rounding noise, so a row that makes slow progress stops trying to.
            rounding = tf.minimum(tf.maximum(rounding_noise(rows.state, rows.span, input_epsilon), noise), 1)[:, None]
            patience = accuracy.rtol * tf.square(tf.cast(now.attempts, dtype) / _PATIENCE)
            rtol = tf.maximum(tf.minimum(0.1 * rounding, patience), accuracy.rtol)
            return select(
                span > 0, accuracy.atol * span + rtol * tf.minimum(level, span) + epsilon(dtype) * level, span
            )

        nodes = tf.minimum(start + tf.constant(stepper.nodes, dtype)[:, None] * length, end)
        wary = length < 0.1 * rows.longest
        request = Request(course.inputs(now.carry, start, nodes), rows.state, length, rows.fresh, wary, allowed)
        trial = stepper.attempt(field, rows.memory, request)

        live = ~rows.done & ~scouting
        finite = finite_rows(rows.state + trial.change)
        precise = finite & (trial.error <= 1)
        # A jump of the field cannot be located any better than time is resolved.
        forced = ~precise & (pace <= shortest) & finite & trial.stable & ~rows.forced
        taken = live & (precise | forced)
        powers = select(taken, trial.coefficients, tf.zeros_like(trial.coefficients))
        coefficients = tf.concat([powers, rows.state[:, None]], axis=1)
        reached, moved = select(taken, (end, rows.state + trial.change), (rows.time, rows.state))
        number = tf.fill([batch], now.attempts)
        step = Step(number, taken, rows.time, reached, coefficients, moved, allowed(moved - rows.state))
        arrival = course.arrive(now.carry, step)
        step = arrival.step

        # A rejected trial shows how far an entry is about to move. One that starts from rest has no other measure.
        ahead = select(~taken & finite & trial.stable, rows.state - state + trial.change, step.state - state)
        ahead = tf.where(scouting, _SCOUTED_STEPS * ahead, ahead)
        next_pace = length * tf.where(finite, trial.growth, 0.1)
        next_pace = tf.where(precise & (end == limit), tf.maximum(next_pace, pace), next_pace)
        status = first_status(
            (live & ~(trial.sound & finite_rows(step.state)), Status.NON_FINITE),
            (live & ~taken & (pace <= shortest), Status.STALLED),
        )
        after = _Rows(
            time=step.end,
            state=step.state,
            span=tf.maximum(rows.span, tf.abs(ahead)),
            pace=tf.where(live, tf.minimum(next_pace, max_step), rows.pace),
            longest=tf.maximum(rows.longest, step.end - step.start),
            memory=select(taken, trial.after, trial.instead),
            fresh=(scouting | arrival.fresh) & ~arrival.done,
            forced=forced,
            done=rows.done | arrival.done,
            status=tf.where(status == Status.OK.value, arrival.status, status),
            steps=rows.steps + tf.cast(taken, tf.int32),
        )
        slot = tf.clip_by_value(now.attempts, 0, max(capacity - 1, 0))
        piece = (step.end, step.coefficients, rows.pace, arrival.record) if capacity else ()
        stored = tf.nest.map_structure(lambda array, value: array.write(slot, value), now.stored, piece)
        work = now.evaluations + trial.evaluations, now.jacobian_rows + trial.jacobian_rows
        return (_Stepping(after, arrival.carry, now.attempts + 1, *work, stored),)

    def going(now: _Stepping) -> Tensor:
        sound = tf.reduce_all(now.rows.status == Status.OK.value)
        return sound & ~tf.reduce_all(now.rows.done) & (now.attempts < accuracy.max_steps)

    no = tf.zeros([batch], tf.bool)
    zeros = tf.zeros([batch], tf.int32)
    pace = tf.fill([batch], tf.constant(min(stepper.first_step * horizon, max_step), dtype))
    pace = pace if scout is None else tf.minimum(pace, scout[1])
    rows = _Rows(time, state, tf.zeros_like(state), pace, 0 * pace, stepper.memory(state), ~no, no, no, zeros, zeros)
    times = tf.TensorSpec([batch], dtype)
    specs = (times, tf.TensorSpec([batch, stepper.degree + 1, size], dtype), times, course.record_specs(batch))
    arrays = tf.nest.map_structure(
        lambda spec: tf.TensorArray(spec.dtype, capacity, element_shape=spec.shape), specs if capacity else ()
    )
    first = _Stepping(rows, carry, tf.constant(0 if scout is None else -1), tf.constant(0), tf.constant(0), arrays)
    (last,) = tf.while_loop(going, attempt, (first,))

    rows = last.rows
    sound = tf.reduce_all(rows.status == Status.OK.value)
    unfinished = first_status(
        (~rows.done, Status.TOO_MANY_STEPS),
        (tf.reduce_all(rows.done) & (last.attempts > capacity) & (capacity > 0), Status.FULL),
    )
    dense = records = None
    if capacity:
        ends, coefficients, paces, records = tf.nest.map_structure(lambda array: array.stack(), last.stored)
        ends = tf.where(np.arange(capacity, dtype=np.int32)[:, None] < last.attempts, ends, np.inf)
        dense = Dense(tf.concat([time[None], ends], axis=0), coefficients, paces, tf.minimum(last.attempts, capacity))
    status = tf.where(sound, unfinished, rows.status)
    work = last.attempts, last.evaluations, last.jacobian_rows
    return Solution(rows.state, rows.time, rows.span, status, rows.steps, *work, dense), last.carry, records


def rounding_noise(state: Tensor, span: Tensor, least: float = 0.0) -> Tensor:
    """[batch], the largest share of an entry's motion that one rounding of it makes."""
    return max(epsilon(state.dtype), least) * tf.reduce_max(tf.math.divide_no_nan(tf.abs(state), span), axis=-1)
