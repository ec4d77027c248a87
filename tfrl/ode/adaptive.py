"""TFP's adaptive solvers, driven from bounded loops that stop on failure and keep dense output.

This is the only module that touches TFP, and it uses private methods: the public `solve` has no dense output, steps
past the horizon, and under XLA never gives up. TFP takes a second to import, so that waits for the first solve.
"""

import functools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.compiler.tf2xla.python import xla

from tfrl.math.tensors import all_finite
from tfrl.ode.lagrange import through_points
from tfrl.ode.methods import Accuracy
from tfrl.ode.solution import Dense, Field, Solution, Status, first_status, too_short

MAX_BDF_STATES = 512
_BDF_STEPS_BETWEEN_CHECKS = 100


class _Stepping(NamedTuple):
    time: Tensor
    state: Tensor
    slope: Tensor
    step: Tensor  # The size to try next.
    attempts: Tensor
    steps: Tensor
    stored: tuple[tf.TensorArray, ...]  # The end and the coefficients of each step, if they are kept.


def dormand_prince(
    field: Field,
    start: Tensor,
    horizon: float,
    accuracy: Accuracy,
    capacity: int = 0,
    atol: Callable[[Tensor], Tensor] | None = None,
) -> Solution:
    """Solves with the Dormand-Prince 5(4) pair. Compiles with XLA.

    Args:
        capacity: The steps of dense output to allocate. With 0 there is none.
        atol: Replaces `accuracy.atol` with one for each entry, given the state.
    """
    from tensorflow_probability.python.math.ode import dormand_prince as tfp

    end = tf.constant(horizon, start.dtype)
    zero = tf.zeros([], start.dtype)
    bounded = _bounded(field, end)
    if not tf.executing_eagerly():  # Traces the field once, not once for each stage.
        bounded = tf.function(bounded, autograph=False).get_concrete_function(tf.TensorSpec([], start.dtype), start)

    def stage(time: Tensor, state: Tensor) -> Tensor:
        return _fenced(bounded(time, _fenced(state)))

    def attempt(now: _Stepping) -> tuple[_Stepping]:
        target = tf.minimum(now.time + now.step, end)
        step = target - now.time
        after, _ = _mended_step()(
            tfp._RungeKuttaSolverInternalState(now.state, now.slope, now.time, now.time, step, [now.state] * 5),
            tfp._DopriDiagnostics(0, 0, 0, 0),
            max_ode_fn_evals=None,
            ode_fn=stage,
            atol=zero + accuracy.atol if atol is None else atol(now.state),
            rtol=zero + accuracy.rtol,
            safety=zero + 0.9,
            ifactor=zero + 10.0,
            dfactor=zero + 0.1,
        )
        accepted = after.current_time > now.time
        # A trial that met a NaN proposes a NaN, where a shorter step may well succeed.
        proposal = tf.where(accepted | (after.step_size < step), after.step_size, 0.1 * step)
        # A rejected step is stored too, and then overwritten.
        slot = tf.minimum(now.steps, capacity - 1)
        piece = (target, tf.stack(after.interpolating_coefficients))
        return (
            _Stepping(
                time=tf.where(accepted, target, now.time),
                state=after.current_state,
                slope=after.current_derivative,
                step=proposal,
                attempts=now.attempts + 1,
                steps=now.steps + tf.cast(accepted, tf.int32),
                stored=tuple(array.write(slot, value) for array, value in zip(now.stored, piece, strict=False)),
            ),
        )

    def going(now: _Stepping) -> Tensor:
        return sound & (now.time < end) & (now.attempts < accuracy.max_steps) & ~too_short(now.step, now.time, horizon)

    slope = stage(zero, start)
    sound = all_finite(start) & all_finite(slope)
    shapes = [[], [5, *start.shape]] if capacity else []
    stored = tuple(tf.TensorArray(start.dtype, capacity, element_shape=shape) for shape in shapes)
    first = _Stepping(zero, start, slope, end / 100, tf.constant(0), tf.constant(0), stored)
    (last,) = tf.while_loop(going, attempt, (first,))

    status = first_status(
        (~(sound & all_finite(last.state)), Status.NON_FINITE),
        ((last.time < end) & too_short(last.step, last.time, horizon), Status.STALLED),
        (last.time < end, Status.TOO_MANY_STEPS),
        ((last.steps > capacity) & (capacity > 0), Status.FULL),
    )
    dense = None
    if capacity:
        ends = tf.where(tf.range(1, capacity + 1) < tf.minimum(last.steps, capacity), last.stored[0].stack(), end)
        dense = Dense(tf.pad(ends, [[1, 0]]), last.stored[1].stack())
    return Solution(last.state, last.time, status, last.steps, 1 + 6 * last.attempts, tf.constant(0), dense)


@functools.cache
def _mended_step() -> Callable[..., Any]:
    """TFP's `DormandPrince._step`, with two faults mended in a copy so that other users of TFP see no change."""
    from tensorflow_probability.python.math.ode import dormand_prince as tfp

    # TFP casts its coefficients from Python floats, which passes through float32 and stops float64 errors at 1e-8.
    exact = tf.nest.map_structure(np.float64, tfp._TABLEAU)
    step = types.FunctionType(tfp.DormandPrince._step.__code__, vars(tfp) | {"_TABLEAU": exact})
    # TFP raises the *square* of the error to the power -1 / (ORDER + 1), which overshoots and has many steps rejected.
    # This gives the textbook exponent, -1/5.
    solver = tfp.DormandPrince()
    solver.ORDER = 9
    return functools.partial(step, solver)


class _Stretch(NamedTuple):
    solver_state: Any
    times: Tensor
    states: Tensor
    attempts: Tensor
    evaluations: Tensor
    jacobians: Tensor


def bdf(field: Field, start: Tensor, horizon: float, accuracy: Accuracy) -> Solution:
    """Solves a stiff ODE with backward differentiation formulas. Always keeps dense output; does not compile with XLA.

    Args:
        start: [batch, size]. The rows must not affect each other.
    """
    from tensorflow_probability.python.math.ode import base
    from tensorflow_probability.python.math.ode import bdf as tfp

    if start.shape.num_elements() > MAX_BDF_STATES:
        raise ValueError(
            f"solver='bdf' factorises a dense Jacobian of the whole batch, and so takes at most {MAX_BDF_STATES} "
            f"numbers, not {start.shape[0]} start states of {start.shape[1]} with their cost. Use a smaller batch."
        )
    end = tf.constant(horizon, start.dtype)
    zero = tf.zeros([], start.dtype)
    bounded = _bounded(field, end)
    stretch = min(_BDF_STEPS_BETWEEN_CHECKS, accuracy.max_steps)
    # TFP tries one step more than `max_num_steps`. The short first step makes sure of enough points to interpolate.
    solver = tfp.BDF(accuracy.rtol, accuracy.atol, first_step_size=1e-4 * horizon, max_num_steps=stretch - 1)

    def advance(now: _Stretch) -> tuple[_Stretch]:
        result = solver._solve(
            bounded,
            now.times[-1],
            start,
            base.ChosenBySolver(end),
            jacobian_fn=lambda time, state: _block_jacobian(bounded, time, state),
            previous_solver_internal_state=now.solver_state,
        )
        return (
            _Stretch(
                tf.nest.map_structure(_shaped_like, result.solver_internal_state, now.solver_state),
                tf.concat([now.times, result.times], axis=0),
                tf.concat([now.states, tf.reshape(result.states, [-1, *start.shape])], axis=0),
                now.attempts + stretch,
                now.evaluations + result.diagnostics.num_ode_fn_evaluations,
                now.jacobians + result.diagnostics.num_jacobian_evaluations,
            ),
        )

    def stalled(now: _Stretch) -> Tensor:
        return too_short(now.solver_state.step_size, now.times[-1], horizon)

    def going(now: _Stretch) -> Tensor:
        return sound & (now.times[-1] < end) & (now.attempts < accuracy.max_steps) & ~stalled(now)

    solver_state = solver._initialize_solver_internal_state(bounded, zero, start)
    sound = all_finite(solver_state.backward_differences)
    first = _Stretch(solver_state, zero[None], start[None], tf.constant(0), tf.constant(1), tf.constant(0))
    shapes = tf.nest.map_structure(lambda each: each.shape, first)
    shapes = shapes._replace(times=tf.TensorShape([None]), states=tf.TensorShape([None, *start.shape]))
    (last,) = tf.while_loop(going, advance, (first,), shape_invariants=(shapes,))

    time = tf.minimum(last.times[-1], end)
    state = last.states[-1]
    status = first_status(
        (~(sound & all_finite(state)), Status.NON_FINITE),
        ((time < end) & stalled(last), Status.STALLED),
        (time < end, Status.TOO_MANY_STEPS),
    )
    dense = through_points(last.times, last.states, horizon)
    evaluations = last.evaluations + last.jacobians
    rows = last.jacobians * start.shape[1]
    return Solution(state, time, status, tf.size(dense.times) - 1, evaluations, rows, dense)


def _bounded(field: Field, end: Tensor) -> Field:
    """`field`, never called past the end even by a rounding error."""
    return lambda time, state: field(tf.minimum(time, end), state)


def _fenced(value: Tensor) -> Tensor:
    """Stops XLA from fusing across `value`. Otherwise each stage of a step computes all earlier stages again."""
    return value if tf.__internal__.get_enclosing_xla_context() is None else xla.optimization_barrier(value)[0]


def _block_jacobian(field: Field, time: Tensor, state: Tensor) -> Tensor:
    """The Jacobian [batch, size, batch, size] from only `size` gradients, since the rows are independent."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(state)
        columns = tf.unstack(field(time, state), axis=1)
    blocks = tf.stack([tape.gradient(each, state, unconnected_gradients="zero") for each in columns], axis=1)
    return tf.einsum("aij,ab->aibj", blocks, tf.eye(state.shape[0], dtype=state.dtype))


def _shaped_like(value: Tensor, like: Tensor) -> Tensor:
    return tf.ensure_shape(value, like.shape)
