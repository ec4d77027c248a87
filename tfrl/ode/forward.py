"""The forward pass: through jump times and events, to the end."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import entries, select
from tfrl.ode import adaptive
from tfrl.ode.adaptive import Arrival, Course, Step
from tfrl.ode.diagnostics import Diagnostics, Pass
from tfrl.ode.euler import euler
from tfrl.ode.events import Bracket, Watch, first_firing, refine, search
from tfrl.ode.methods import Euler, Method, forward_accuracy
from tfrl.ode.solution import Solution, Status, first_status, polynomial, resolution
from tfrl.ode.steppers import STEPPERS
from tfrl.ode.system import System, dot

_RECENT_STEPS = 64


class Impact(NamedTuple):
    """The event that ends a step, for each row."""

    which: Tensor  # Its place in the system's list, or -1.
    previous: Tensor  # The row's latest step before this one that ended in an event, or -1.
    before: Tensor  # [batch, 1 + n], the time and the state while the condition is still positive,
    after: Tensor  # and once it is negative, before the reset.


class Path(NamedTuple):
    """A forward solve. Its state is [batch, n + 1], with the running cost last."""

    start: Tensor  # [batch], the time at which it began.
    solution: Solution
    impacts: Impact | None  # Each field is [capacity, batch, ...].
    latest: Tensor | None  # [batch], the last step that ended in an event, or -1.
    ended: Tensor  # [batch]: whether an event ended the trajectory.
    diagnostics: Diagnostics


class _Events(NamedTuple):
    """What each row remembers of its events."""

    watch: Watch
    bounced: Tensor  # [batch, events]: whether `touching` comes from that event's own reset.
    times: Tensor  # [batch, events], when each last fired.
    which: Tensor  # [batch], the latest to fire,
    latest: Tensor  # and its step.


def solve(
    system: System,
    x0: Tensor,
    method: Method,
    capacity: int,
    *,
    between: tuple[Tensor, Tensor] | None = None,
    length: float | None = None,
    input_epsilon: float = 0.0,
) -> Path:
    """Solves over the horizon, or `between` two times of each row. `Euler` then needs their common `length`.

    `adaptive.solve` explains the other arguments.
    """
    state = tf.pad(x0, [[0, 0], [0, 1]])
    start, end = between or (tf.zeros_like(x0[:, 0]), tf.fill(x0.shape[:1], tf.constant(system.horizon, x0.dtype)))
    if isinstance(method, Euler):
        return _eventless(start, euler(system.field, start, state, length or system.horizon, method.step))
    course = _Forward(system, end, x0.shape[1])
    solution, events, impacts = adaptive.solve(
        course,
        STEPPERS[method.solver],
        course.begin(start, x0),
        start,
        state,
        forward_accuracy(method),
        capacity,
        input_epsilon=input_epsilon,
    )
    if not system.events:
        return _eventless(start, solution)
    recent = tf.where(solution.attempts - events.latest <= _RECENT_STEPS, events.which, -1)
    return Path(
        start,
        solution,
        impacts,
        events.latest,
        system.ends(events.which),
        Diagnostics.of_rows(Pass.FORWARD, solution, recent),
    )


def _eventless(start: Tensor, solution: Solution) -> Path:
    return Path(
        start, solution, None, None, tf.zeros_like(solution.time, tf.bool), Diagnostics.of_rows(Pass.FORWARD, solution)
    )


def compiles(system: System, size: int, method: Method) -> bool:
    """Whether to use XLA. With BDF, functions that XLA cannot compile run as a plain graph without being asked to."""
    if isinstance(method, Euler) or method.solver != "bdf":
        return True
    function = tf.function(lambda t, x: system.state_gradient(t, x, x, t), autograph=False, jit_compile=True)
    try:
        function.experimental_get_compiler_ir(tf.zeros([1], system.dtype), tf.zeros([1, size], system.dtype))("hlo")
    except (ValueError, tf.errors.OpError):
        return False
    return True


class _Forward(Course[Any]):
    def __init__(self, system: System, end: Tensor, size: int) -> None:
        self.horizon = system.horizon
        self._system = system
        self._jumps = system.jumps()
        self._end = end
        self._size = size

    def begin(self, time: Tensor, x: Tensor) -> _Events | tuple[()]:
        if not self._system.events:
            return ()
        values = self._system.conditions(self.inputs(time, time), x)
        no = tf.zeros_like(values, tf.bool)
        none = tf.fill(time.shape, -1)
        return _Events(Watch(values, no), no, tf.fill(values.shape, tf.constant(-np.inf, x.dtype)), none, none)

    def limit(self, carry: Any, time: Tensor) -> Tensor:
        return tf.minimum(self._jumps.around(time, after=True)[1], self._end)

    def inputs(self, time: Tensor, nodes: Tensor) -> Tensor:
        return self._jumps.beside(time, nodes, after=True)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        return self._system.field(inputs, state)

    def record_specs(self, batch: int) -> Any:
        number = tf.TensorSpec([batch], tf.int32)
        point = tf.TensorSpec([batch, 1 + self._size], self._system.dtype)
        return Impact(number, number, point, point) if self._system.events else ()

    def arrive(self, carry: Any, step: Step) -> Arrival[Any]:
        stopped = step.taken & (step.end >= self.limit(carry, step.start))
        plain = Arrival(carry, step, stopped, step.taken & (step.end >= self._end), tf.zeros_like(step.taken, tf.int32))
        if not self._system.events:
            return plain

        def conditions(fractions: Tensor) -> Tensor:
            time, state = self._point(step, fractions)
            values = self._system.conditions(tf.reshape(time, [-1]), tf.reshape(state[..., :-1], [-1, self._size]))
            return tf.reshape(values, [*fractions.shape, -1])

        bracket, watch = search(conditions, carry.watch)
        fired = step.taken & tf.reduce_any(bracket.firing, axis=1)
        point = tf.zeros([fired.shape[0], 1 + self._size], step.end.dtype)
        plain = plain._replace(
            carry=carry._replace(watch=select(step.taken, watch, carry.watch)),
            record=Impact(tf.fill(fired.shape, -1), carry.latest, point, point),
        )

        def with_events() -> Arrival[_Events]:
            return select(fired, self._fire(carry, step, refine(conditions, bracket)), plain)

        arrival = tf.cond(tf.reduce_any(fired), with_events, lambda: plain)
        unknown = tf.reduce_any(tf.math.is_nan(arrival.carry.watch.values), axis=1)
        return arrival._replace(status=tf.where(unknown, Status.NON_FINITE.value, arrival.status))

    def _point(self, step: Step, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """The time as the functions are to see it, and the state."""
        return self.inputs(step.start, _time(step, fractions)), polynomial(step.coefficients, fractions)

    def _fire(self, events: _Events, step: Step, bracket: Bracket) -> Arrival[_Events]:
        """Ends the step at its first event, as if every row had one."""
        system = self._system
        which, had_risen = first_firing(bracket)
        mine = tf.one_hot(which, len(system.events), True, False)
        end = _time(step, bracket.high)
        earlier, approaching = self._point(step, bracket.low)
        t, state = self._point(step, bracket.high)
        x = system.reset(which, t, state[:, :-1])

        # After a bounce the condition is a rounding error below zero. If it rises, its next fall must count.
        values = system.conditions(t, x)
        by_t, by_x, _ = system.pull_condition(which, t, x, tf.ones_like(t))
        rising = by_t + dot(by_x, system.rates(t, x)[0]) >= 0
        touching = tf.where(mine, rising[:, None] & (values >= bracket.after), bracket.firing | bracket.before.touching)
        values = tf.where(mine & ~rising[:, None] & (values == 0), bracket.after, values)

        ends = system.ends(which)
        at_once = end - entries(events.times, which) <= resolution(end, self.horizon)
        chatter = ~ends & (at_once | (tf.reduce_any(mine & events.bounced, axis=1) & ~had_risen))
        after = _Events(
            watch=Watch(values, touching),
            bounced=mine | (events.bounced & ~bracket.firing),
            times=tf.where(mine, end[:, None], events.times),
            which=which,
            latest=step.number,
        )
        powers = tf.math.cumprod(tf.tile(bracket.low[:, None], [1, step.coefficients.shape[1]]), 1, True, True)
        shortened = step._replace(
            end=end, coefficients=powers[..., None] * step.coefficients, state=tf.concat([x, state[:, -1:]], axis=1)
        )
        points = [
            tf.concat([time[:, None], each[:, :-1]], axis=1) for time, each in [(earlier, approaching), (t, state)]
        ]
        status = first_status((chatter, Status.CHATTER))
        return Arrival(after, shortened, ~ends, ends, status, Impact(which, events.latest, *points))


def _time(step: Step, fractions: Tensor) -> Tensor:
    return tf.minimum(step.start + fractions * (step.end - step.start), step.end)
