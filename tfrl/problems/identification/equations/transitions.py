"""Solving the equations from each row of a record to the next, and the Jacobians of those transitions by the adjoint.

A transition is an ODE on the unit interval. Its state also holds the constants, the input, the row's time and the
interval, none of which moves. So the transitions of a known trajectory are independent, and are differentiated side by
side; and the programs have one shape for records of any length.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.functions import graph_function
from tfrl.problems.identification.equations.functions import Equations
from tfrl.problems.identification.records import Record
from tfrl.problems.ode import adaptive, forward
from tfrl.problems.ode.backward import Adjoint, Cotangents
from tfrl.problems.ode.methods import Interpolating, backward_accuracy
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status
from tfrl.problems.ode.steppers import STEPPERS
from tfrl.problems.ode.switches.finding import SMOOTH_FORMS
from tfrl.problems.ode.switches.held import Switches
from tfrl.problems.ode.system import System

MAX_SOLVER_STEPS = 2_000  # From one row to the next.

_CHUNK = 512  # The rows that one call solves in turn.
_METHOD = Interpolating(rtol=1e-6, atol=1e-6, backward_rtol=1e-5, max_step=1.0, max_steps=MAX_SOLVER_STEPS)
_METHODS = {
    tf.float32: _METHOD,
    tf.float64: dataclasses.replace(_METHOD, rtol=1e-8, atol=1e-9, backward_rtol=1e-6, backward_atol=1e-8),
}


class _Tier(NamedTuple):
    """The shape of a program that differentiates transitions. Few plants need the second, which compiles only then."""

    capacity: int
    batch: int


_QUICK = _Tier(capacity=96, batch=128)
_STIFF = _Tier(capacity=MAX_SOLVER_STEPS, batch=32)


class Sizes(NamedTuple):
    """By how much the states and the constants may be expected to vary."""

    states: np.ndarray
    constants: np.ndarray


class Run(NamedTuple):
    """A simulation in pieces. From a transition that failed to the end of its piece, the states are NaN."""

    constants: np.ndarray
    states: np.ndarray  # [rows, n], at each row.
    ends: np.ndarray  # [rows, n], after each row's transition.
    attempts: np.ndarray  # [rows], the solver's steps in it.
    status: np.ndarray  # [rows]

    def failure(self, time: np.ndarray) -> str:
        """Words for the first transition that failed, or else for the outputs that are not finite."""
        failed = np.flatnonzero(self.status != Status.OK)
        if not failed.size:
            return "measure gives a NaN or an infinity."
        where = f"after t = {time[failed[0]]:g}"
        status = self.status[failed[0]]
        if status == Status.TOO_MANY_STEPS:
            return (
                f"the solver needs more than {MAX_SOLVER_STEPS:,} steps {where}. Check the unit of time. If a state is "
                "far quicker than the rows, replace it by its steady value."
            )
        if status in (Status.SLIDING, Status.CHATTER):
            return f"the state slides along a switch {where}. Write it smoothly: {SMOOTH_FORMS}."
        return f"the state blows up or becomes NaN {where}. Guard roots, as in tf.sqrt(tf.maximum(x, 1e-9))."


class _FiniteAdjoint(Adjoint):
    """Takes a derivative that does not exist, as that of an empty tank's outflow, for zero."""

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        slope = super().field(inputs, state)
        return tf.where(tf.math.is_finite(slope), slope, 0)


class Transitions:
    """The compiled programs of some equations."""

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self._method = _METHODS[equations.dtype]
        size = equations.state_size + equations.constant_size + equations.input_size + 2
        flow = self._flow
        switches = Switches([flow], [], [], size, equations.dtype)
        self._system = System(
            flow=flow,
            jump_times=lambda: tf.zeros([0], equations.dtype),
            events=(),
            find_switches=lambda: switches,
            variables=(),
            horizon=1.0,
            dtype=equations.dtype,
        )
        self._in_turn = graph_function(self._solve_in_turn, xla=True)
        self._pull = {
            tier: graph_function(functools.partial(self._pulled, tier), xla=True) for tier in (_QUICK, _STIFF)
        }

    def run(
        self,
        record: Record,
        intervals: np.ndarray,
        restarts: np.ndarray,
        starts: np.ndarray,
        constants: np.ndarray,
        sizes: Sizes,
    ) -> Run:
        """Simulates the record.

        Args:
            intervals: [rows], the length of each row's transition.
            restarts: [rows], whether a piece begins at a row. One does at the first.
            starts: [pieces, n], their start states.
        """
        given = np.zeros([record.size, self.equations.state_size])
        given[restarts] = starts
        rows = _packed(given, constants, record, intervals)
        span = self._span(sizes)
        state = starts[0]
        parts = []
        for first in range(0, record.size, _CHUNK):
            chunk = slice(first, first + _CHUNK)
            count = len(rows[chunk])
            flags = _padded(restarts[chunk], _CHUNK)
            results = self._call(
                self._in_turn, state, _padded(rows[chunk], _CHUNK), flags, np.array(count, np.int32), span
            )
            parts.append([each[:count] for each in results])
            state = results[0][count - 1]
        ends, attempts, status = map(np.concatenate, zip(*parts, strict=True))
        states = np.where(restarts[:, None], given, np.roll(ends, 1, axis=0))
        return Run(constants, states, ends.astype(np.float64), attempts, status)

    def jacobians(self, record: Record, intervals: np.ndarray, run: Run, sizes: Sizes, *, exact: bool) -> np.ndarray:
        """[rows, n, n + constants]: of each transition's end, by its start and the constants. NaN where that fails.

        Unless they must be `exact`, a few transitions that take many steps are left NaN too.
        """
        n = self.equations.state_size
        width = n + self.equations.constant_size
        rows = _packed(run.states, run.constants, record, intervals)
        span = self._span(sizes)
        # One solve gives one row of one Jacobian. Transitions that take as many steps go together.
        order = np.argsort(run.attempts, kind="stable")
        order = order[run.status[order] == Status.OK]
        wanted = (n * order[:, None] + np.arange(n)).ravel()
        is_quick = run.attempts[wanted // n] <= 0.6 * _QUICK.capacity

        gradients = np.full([record.size * n, len(span)], np.nan)
        self._fill(gradients, wanted[is_quick], _QUICK, rows, span)
        left = wanted[np.isnan(gradients[wanted, 0])]
        if exact or len(left) > 0.1 * len(gradients):
            self._fill(gradients, left, _STIFF, rows, span)
        return gradients[:, :width].reshape(record.size, n, width)

    def _fill(
        self, gradients: np.ndarray, waiting: np.ndarray, tier: _Tier, rows: np.ndarray, span: np.ndarray
    ) -> None:
        """Sets those of the `waiting` rows of `gradients` that it can. There is one for each entry of each end."""
        n = self.equations.state_size
        while waiting.size:
            taken, waiting = np.split(waiting, [tier.batch])
            row, entry = np.divmod(_padded(taken, tier.batch), n)
            # In units of that entry's size, the adjoint of each other is about one over its own.
            cotangents = np.eye(n, len(span))[entry] / span
            adjoints, is_done, has_failed = self._call(self._pull[tier], rows[row], cotangents, span)

            is_done = is_done[: len(taken)]
            gradients[taken[is_done]] = (adjoints * span[entry, None])[: len(taken)][is_done]
            # A row that fails stops the others, which get another turn.
            stopped = taken[~is_done & ~has_failed[: len(taken)]]
            if 0 < len(stopped) < len(taken):
                waiting = np.concatenate([stopped, waiting])

    def _call(self, program: Callable[..., list[Tensor]], *arrays: np.ndarray) -> list[np.ndarray]:
        tensors = [self.equations.tensor(each) if each.dtype.kind == "f" else tf.constant(each) for each in arrays]
        with full_precision():
            return [each.numpy() for each in program(*tensors)]

    def _span(self, sizes: Sizes) -> np.ndarray:
        return np.concatenate([*sizes, np.ones(self.equations.input_size + 2)])

    def _flow(self, fraction: Tensor, packed: Tensor) -> tuple[Tensor, Tensor]:
        equations = self.equations
        widths = [equations.state_size, equations.constant_size, equations.input_size + 2]
        x, constants, given = tf.split(packed, widths, axis=1)
        given = tf.stop_gradient(given)
        start = given[:, -2]
        interval = given[:, -1]
        rates = equations.rates(start + fraction * interval, x, given[:, :-2], equations.named(constants))
        slope = tf.pad(interval[:, None] * rates, [[0, 0], [0, sum(widths[1:])]])
        return slope, tf.zeros_like(fraction)

    def _solve(self, packed: Tensor, span: Tensor, capacity: int) -> forward.Path:
        with_cost = tf.pad(span, [[0, 1]], constant_values=1)
        return forward.solve(
            self._system, packed, self._method, capacity, outlook=adaptive.Outlook(with_cost, pace=1.0, speed=with_cost)
        )

    def _solve_in_turn(
        self, state: Tensor, rows: Tensor, restarts: Tensor, count: Tensor, span: Tensor
    ) -> list[Tensor]:
        """The ends, attempts and statuses of the first `count` transitions."""
        n = self.equations.state_size

        def advance(index: Tensor, state: Tensor, kept: list[tf.TensorArray]) -> tuple[Tensor, Tensor, list]:
            row = tf.gather(rows, index)
            state = tf.where(tf.gather(restarts, index), row[:n], state)
            solution = self._solve(tf.concat([state, row[n:]], axis=0)[None], span, capacity=0).solution
            status = solution.status[0]
            end = tf.where(status == Status.OK.value, solution.state[0, :n], np.nan)
            results = [end, solution.attempts, status]
            return index + 1, end, [array.write(index, each) for array, each in zip(kept, results, strict=True)]

        kept = [tf.TensorArray(state.dtype, _CHUNK, element_shape=[n])]
        kept += [tf.TensorArray(tf.int32, _CHUNK, element_shape=[]) for _ in range(2)]
        *_, kept = tf.while_loop(lambda index, *_: index < count, advance, (tf.constant(0), state, kept))
        return [array.stack() for array in kept]

    def _pulled(self, tier: _Tier, packed: Tensor, on_end: Tensor, span: Tensor) -> list[Tensor]:
        """The adjoints at the start, and for each row whether it got there, and whether it failed."""
        path = self._solve(packed, span, tier.capacity)
        no_cost = tf.zeros_like(packed[:, 0])
        cotangents = Cotangents(no_cost, on_end, times=no_cost[:0], states=packed[None][:0])
        course = _FiniteAdjoint(self._system, path, cotangents, integrator=None)
        totals, clock, adjoint = course.begin()
        solution, *_ = adaptive.solve(
            course,
            STEPPERS[self._method.solver],
            totals,
            clock,
            path.diagnostics.nan_if_failed(adjoint),
            backward_accuracy(self._method),
            outlook=adaptive.Outlook(1 / span, pace=1.0, passes_singular_points=True),
        )
        status = tf.where(path.diagnostics.ok, solution.status, path.solution.status)
        has_failed = status != Status.OK.value
        if path.solution.blind_jump is not None:
            has_failed |= tf.math.is_finite(path.solution.blind_jump)
        is_done = path.diagnostics.ok & ~has_failed & (solution.time >= 0)
        return [solution.state, is_done, has_failed]


def _packed(states: np.ndarray, constants: np.ndarray, record: Record, intervals: np.ndarray) -> np.ndarray:
    """The start of each transition, as the solver takes it."""
    return np.column_stack([states, np.tile(constants, [record.size, 1]), record.inputs, record.time, intervals])


def _padded(rows: np.ndarray, count: int) -> np.ndarray:
    """`count` rows: these, and then the last again."""
    return rows[np.minimum(np.arange(count), len(rows) - 1)]
