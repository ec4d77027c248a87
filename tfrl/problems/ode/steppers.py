"""One trial step for each row of a batch, each of its own length, by TFP's Dormand-Prince and BDF formulas.

This is the only module that touches TFP. It uses the functions that TFP's solvers are made of, since their `solve` has
one step size for the whole batch, no dense output, and under XLA no end. TFP takes a second to import, so that waits
for the first solve. Both steppers work on the change of the state, which keeps its digits beside a large offset.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.compiler.tf2xla.python import xla

from tfrl.math.tensors import entries, select
from tfrl.problems.ode.solution import finite_rows

MAX_BDF_STATES = 512
# Below the usual 0.9, since every row waits while one repeats a step.
_SAFETY = 0.75
_LEAST_GROWTH = 0.1
_MOST_GROWTH = 10

#: (what the field reads at one time [batch, ...], state [batch, size]) -> the state's derivative.
Field = Callable[[Tensor, Tensor], Tensor]
#: A nest of [batch, ...] that a stepper keeps from step to step. Only that stepper looks inside.
Memory = Any


class Request(NamedTuple):
    """A step to try."""

    inputs: Tensor  # [nodes, batch, ...], for the field at the stepper's nodes.
    state: Tensor
    length: Tensor  # [batch]
    fresh: Tensor  # [batch]: whether the row starts anew, so that the stepper's memory of it is void.
    wary: Tensor  # [batch]: whether its steps have shrunk as they do before a jump of the field.
    allowed: Callable[[Tensor], Tensor]  # The error that each entry may have, given its change.


class Trial(NamedTuple):
    """How a step went."""

    change: Tensor  # [batch, size]
    coefficients: Tensor  # [batch, degree, size], of the change in the fraction of the step, highest power first.
    error: Tensor  # [batch], as a share of the allowed. It may be NaN.
    growth: Tensor  # [batch], the factor for the next step's length.
    stable: Tensor  # [batch]: whether `change` has the right size even if the error is too large.
    slopes: dict[float, Tensor]  # [batch, size] by the fraction of the step, if the formula samples the field.
    finite_slope: Tensor  # [batch]: whether the slope at the start was finite.
    memory_if_taken: Memory
    memory_if_rejected: Memory
    evaluations: Tensor
    jacobian_rows: int


class Stepper(Protocol):
    """A formula for one step, with an estimate of its error."""

    nodes: tuple[float, ...]  # The fractions of a step at which it calls the field.
    degree: int  # Of the polynomial that interpolates a step.
    first_step: float  # As a share of the horizon.

    def memory(self, state: Tensor) -> Memory:
        """The memory to begin with."""

    def attempt(self, field: Field, memory: Memory, request: Request) -> Trial:
        """Tries a step in every row."""


class DormandPrince:
    """The explicit 5(4) pair. Its memory is the slope."""

    nodes: tuple[float, ...] = (0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1)
    degree = 4
    first_step = 0.04

    def memory(self, state: Tensor) -> Tensor:
        return tf.zeros_like(state)

    def attempt(self, field: Field, memory: Tensor, request: Request) -> Trial:
        from tensorflow_probability.python.math.ode import dormand_prince, runge_kutta_util

        # TFP would cast Python floats through float32, which stops float64 errors at 1e-8.
        tableau = tf.nest.map_structure(np.float64, dormand_prince._TABLEAU)
        start_inputs, *stage_inputs = tf.unstack(request.inputs)
        stage_changes: list[Tensor] = []

        def stage(_: Tensor, change: Tensor) -> Tensor:
            # TFP calls the stages in order. The last two share the last node.
            node = min(len(stage_changes), len(stage_inputs) - 1)
            change = _fenced(change)
            stage_changes.append(change)
            return _fenced(field(stage_inputs[node], request.state + change))

        slope, calls = _slope(field, start_inputs, request, memory)
        length = request.length[:, None]
        zeros = tf.zeros_like(slope)
        change, end_slope, error, slopes = runge_kutta_util.runge_kutta_step(
            stage, zeros, slope, length, length, tableau
        )
        powers = runge_kutta_util.rk_fourth_order_interpolation_coefficients(zeros, change, slopes, length, tableau)

        # Across a jump the estimate is up to 250 times too low, but at least 0.0008 of the jump in the step's change.
        error_of_a_jump = 0.0007 * length * tf.abs(end_slope - slope)
        may_have_jumped = request.wary[:, None] & (tf.abs(error) > error_of_a_jump)
        error = tf.where(may_have_jumped, 100 * error, error)
        error_ratio = _rms_ratio(error, request.allowed(change))

        # The last two stages are at one time, so they give the step times the fastest rate (Hairer and Wanner, IV.2).
        size = tf.abs(change) + tf.abs(stage_changes[-2])
        slope_gap = _rms_ratio(length * (end_slope - slopes[-2]), size)
        state_gap = _rms_ratio(change - stage_changes[-2], size)

        return Trial(
            change=change,
            coefficients=tf.stack(powers[:-1], axis=1),
            error=error_ratio,
            growth=_growth(error_ratio, power=5.0),
            stable=slope_gap <= 4 * state_gap,
            slopes={0: slope, 3 / 10: slopes[2], 4 / 5: slopes[3], 1: end_slope},  # The other stages are rougher.
            finite_slope=finite_rows(slope),
            memory_if_taken=end_slope,
            memory_if_rejected=slope,
            evaluations=calls + len(stage_changes),
            jacobian_rows=0,
        )


_MAX_ORDER = 5
# From the zeroth to two beyond the highest order, which the estimates of the error need.
_DIFFERENCES = _MAX_ORDER + 3
_NEWTON_ITERATIONS = 4
_NEWTON_TOLERANCE = 0.03  # As a share of the error that a step is allowed.

# The numerical differentiation formulas of Shampine and Reichelt (1997), by order. TFP's solver has the same.
_KAPPA = np.array([0, -0.185, -1 / 9, -0.0823, -0.0415, 0, 0, 0])
_GAMMA = np.cumsum(1 / np.maximum(np.arange(_DIFFERENCES), 1)) - 1
_NEWTON = 1 / np.maximum((1 - _KAPPA) * _GAMMA, 1)
_ERROR = _KAPPA * _GAMMA + 1 / np.arange(1, _DIFFERENCES + 1)


def _backward_formula_term(difference: int) -> np.ndarray:
    """What multiplies a difference in Newton's backward formula, in powers of the fraction of the step."""
    coefficients = np.poly(1 - np.arange(difference))
    padded = np.pad(coefficients, [_MAX_ORDER - difference, 0])
    return padded[:-1] / math.factorial(difference)  # A change has no constant term.


_POWERS = np.array([_backward_formula_term(difference) for difference in range(1, _MAX_ORDER + 1)])


class _History(NamedTuple):
    """What BDF remembers of each row's past steps."""

    differences: Tensor  # [batch, 8, size], the backward differences, from a zeroth that is zero.
    length: Tensor  # Of the step that they are taken over.
    order: Tensor
    steady: Tensor  # The steps since the length or the order changed.

    @staticmethod
    def of_first_order(differences: Tensor, length: Tensor) -> "_History":
        order = tf.ones(differences.shape[:1], tf.int32)
        return _History(differences, length, order, steady=tf.zeros_like(order))


class _Implicit(NamedTuple):
    """The implicit equation of a step, for one row or stacked for all."""

    inputs: Tensor  # For the field at the step's end.
    state: Tensor
    unit: Tensor  # The error that each entry may have.
    jacobian: Tensor
    length: Tensor
    ratio: Tensor  # Of `length` to that of the step before.
    differences: Tensor
    order: Tensor


class _Corrected(NamedTuple):
    """What Newton's method made of an `_Implicit`."""

    before: Tensor  # The differences at the step's start, rescaled to its length.
    after: Tensor  # Those at its end.
    converged: Tensor
    iterations: Tensor


class BDF:
    """Backward differentiation formulas of orders 1 to 5, for stiff problems. Rows take their turns."""

    nodes: tuple[float, ...] = (0, 1)
    degree = _MAX_ORDER
    first_step = 1e-4

    def memory(self, state: Tensor) -> _History:
        batch, size = state.shape
        if size > MAX_BDF_STATES:
            raise ValueError(
                f"solver='bdf' factorises a dense Jacobian at each step, and so takes states of at most "
                f"{MAX_BDF_STATES} numbers with their cost, not {size}. Use solver='dormand_prince'."
            )
        differences = tf.zeros([batch, _DIFFERENCES, size], state.dtype)
        return _History.of_first_order(differences, length=tf.ones([batch], state.dtype))

    def attempt(self, field: Field, memory: _History, request: Request) -> Trial:
        start_inputs, end_inputs = tf.unstack(request.inputs)
        state = request.state
        length = request.length

        # A row that starts anew has only a first difference: an Euler step.
        slope, calls = _slope(field, start_inputs, request, tf.zeros_like(state))
        euler_change = length[:, None] * slope
        restarted = tf.pad(euler_change[:, None], [[0, 0], [1, _DIFFERENCES - 2], [0, 0]])
        memory = select(request.fresh, _History.of_first_order(restarted, length), memory)

        jacobian = _jacobian(field, end_inputs, state)
        ratio = tf.math.divide_no_nan(length, memory.length)
        # Newton's method measures in tolerances. An entry that has yet to move has none, and so waits for a step.
        unit = request.allowed(ratio[:, None] * memory.differences[:, 1])
        equations = _Implicit(end_inputs, state, unit, jacobian, length, ratio, memory.differences, memory.order)
        corrected = _correct_rows(field, equations)
        solved_change = corrected.after[:, 1]

        # What such an entry missed is estimated by a damped Euler step, and all of it counts as error.
        damping = 1 + length[:, None] * tf.abs(tf.linalg.diag_part(jacobian))
        damped_change = length[:, None] * field(end_inputs, state + solved_change) / damping
        missed = select(unit == 0, damped_change, tf.zeros_like(state))
        change = solved_change + missed

        # The error at the order below the present one, at that one and at the one above, and the growth of each.
        orders = memory.order[:, None] + [-1, 0, 1]
        errors = tf.abs(_truncation_errors(corrected.after, orders)) + tf.abs(missed)[:, None]
        error_ratios = _rms_ratio(errors, request.allowed(change)[:, None])
        error_ratios = tf.where(corrected.converged[:, None], error_ratios, np.nan)
        growths = _growth(error_ratios, power=tf.cast(orders + 1, state.dtype))
        growths = tf.where((orders >= 1) & (orders <= _MAX_ORDER), growths, 0)
        best = tf.cast(tf.argmax(growths, axis=1), tf.int32)

        # The differences must fill with equal steps before the length or the order may change again.
        same_length = tf.abs(ratio - 1) < 0.05
        steady = tf.where(same_length, memory.steady, 0)
        accepted = error_ratios[:, 1] <= 1
        may_change = accepted & (steady >= memory.order)
        growth_at_this_order = tf.where(~accepted, growths[:, 1], 1)
        next_order = tf.where(may_change, memory.order + best - 1, memory.order)
        next_steady = tf.where(may_change, 0, steady + 1)

        return Trial(
            change=change,
            coefficients=_interpolant(corrected.after, memory.order),
            error=error_ratios[:, 1],
            growth=tf.where(may_change, entries(growths, best), growth_at_this_order),
            stable=corrected.converged,
            slopes={},
            finite_slope=finite_rows(slope),
            memory_if_taken=_History(corrected.after, length, next_order, next_steady),
            memory_if_rejected=_History(corrected.before, length, memory.order, tf.zeros_like(steady)),
            # Three more calls: for the Jacobian, the check of convergence, and what was missed.
            evaluations=calls + 3 + tf.reduce_max(corrected.iterations),
            jacobian_rows=state.shape[1],
        )


STEPPERS: dict[str, Stepper] = {"dormand_prince": DormandPrince(), "bdf": BDF()}


def _truncation_errors(differences: Tensor, orders: Tensor) -> Tensor:
    """The error [batch, orders, size] that a step would have had at each of `orders` [batch, orders]."""
    next_differences = tf.gather(differences, orders + 1, batch_dims=1)
    constants = tf.gather(tf.constant(_ERROR, differences.dtype), orders)
    return next_differences * constants[..., None]


def _interpolant(differences: Tensor, order: Tensor) -> Tensor:
    """The coefficients of a `Trial`, from the differences at its end."""
    in_use = np.arange(1, _MAX_ORDER + 1)[:, None] <= order[:, None, None]
    used = tf.where(in_use, differences[:, 1 : _MAX_ORDER + 1], 0)
    return tf.einsum("kp,bki->bpi", tf.constant(_POWERS, differences.dtype), used)


def _correct_rows(field: Field, equations: _Implicit) -> _Corrected:
    """Solves the rows one after another, since TFP's functions take no batch."""

    def correct(row: _Implicit) -> _Corrected:
        def stay() -> _Corrected:
            return _Corrected(row.differences, 0 * row.differences, tf.constant(True), tf.constant(0))

        return tf.cond(row.length > 0, lambda: _correct(field, row), stay)

    differences = tf.TensorSpec(equations.differences.shape[1:], equations.differences.dtype)
    signature = _Corrected(differences, differences, tf.TensorSpec([], tf.bool), tf.TensorSpec([], tf.int32))
    return tf.map_fn(correct, equations, fn_output_signature=signature)


def _correct(field: Field, row: _Implicit) -> _Corrected:
    """Solves one row's equation by Newton's method, with each entry measured in its own tolerance."""
    from tensorflow_probability.python.math.ode import bdf_util

    order = row.order
    length = row.length
    per_unit = tf.math.reciprocal_no_nan(row.unit)

    def scaled_field(_: Tensor, scaled_change: Tensor) -> Tensor:
        state = row.state + row.unit * scaled_change
        return per_unit * field(row.inputs[None], state[None])[0]

    rank = np.arange(_DIFFERENCES, dtype=np.int32)[:, None]
    in_use = rank <= order
    rescaled = bdf_util.interpolate_backward_differences(row.differences, order, row.ratio)
    before = tf.where(in_use, rescaled, row.differences)

    scaled_before = per_unit * before
    scaled_jacobian = per_unit[:, None] * row.jacobian * row.unit
    coefficient = tf.gather(tf.constant(_NEWTON, row.state.dtype), order)
    unitary, upper = bdf_util.newton_qr(scaled_jacobian, coefficient, length)
    converged, correction, _, iterations = bdf_util.newton(
        backward_differences=scaled_before,
        max_num_iters=_NEWTON_ITERATIONS,
        newton_coefficient=coefficient,
        ode_fn_vec=scaled_field,
        order=order,
        step_size=length,
        time=length,  # The field ignores it: its time is among its inputs.
        tol=_NEWTON_TOLERANCE,
        unitary=unitary,
        upper=upper,
    )

    # TFP also calls it converged when it diverges. One more iteration must move nothing by much.
    terms = tf.where((rank >= 1) & in_use, scaled_before, 0)
    prediction = tf.reduce_sum(terms, axis=0)
    slope = scaled_field(length, prediction + correction)
    past = tf.reduce_sum(terms * _GAMMA[:, None], axis=0)
    residual = coefficient * (length * slope - past) - correction
    rotated = tf.matmul(unitary, residual[:, None], transpose_a=True)
    next_move = tf.linalg.triangular_solve(upper, rotated, lower=False)
    converged &= tf.reduce_all(tf.abs(next_move) <= 2)

    # The correction is the new difference of the next order. Each lower one is its old value plus the one above.
    correction *= row.unit
    after = correction + tf.cumsum(tf.where(in_use, before, 0), reverse=True)
    highest = correction - tf.gather(before, order + 1)
    after = tf.where(rank == order + 2, highest, after)
    after = tf.where(rank > 0, after, 0)
    return _Corrected(before, after, converged, iterations)


def _slope(field: Field, inputs: Tensor, request: Request, known: Tensor) -> tuple[Tensor, Tensor]:
    """`known`, with the field's value for the rows that start anew, and the calls that this took."""

    def refreshed() -> Tensor:
        return select(request.fresh, field(inputs, request.state), known)

    needed = tf.reduce_any(request.fresh)
    slope = tf.cond(needed, refreshed, lambda: known)
    return slope, tf.cast(needed, tf.int32)


def _rms_ratio(error: Tensor, allowed: Tensor) -> Tensor:
    """The root mean square of `error / allowed` along the last axis. An error of zero is always allowed."""
    ratios = tf.where(error != 0, error / allowed, 0)
    return tf.sqrt(tf.reduce_mean(tf.square(ratios), axis=-1))


def _growth(error_ratio: Tensor, power: Tensor | float) -> Tensor:
    """The factor for the length of a step whose error goes with this power of it."""
    growth = _SAFETY * error_ratio ** (-1 / power)
    # A NaN fails the comparison, and so shrinks the step: a shorter one may well succeed.
    return tf.where(growth > _LEAST_GROWTH, tf.minimum(growth, _MOST_GROWTH), _LEAST_GROWTH)


def _fenced(value: Tensor) -> Tensor:
    """Stops XLA from fusing across `value`. Otherwise each stage of a step computes all earlier stages again."""
    if tf.__internal__.get_enclosing_xla_context() is None:
        return value
    return xla.optimization_barrier(value)[0]


def _jacobian(field: Field, inputs: Tensor, state: Tensor) -> Tensor:
    """[batch, size, size], from one gradient of a batch that holds each row `size` times."""
    batch, size = state.shape
    states = tf.repeat(state, size, axis=0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(states)
        slopes = field(tf.repeat(inputs, size, axis=0), states)
    picks = tf.tile(tf.eye(size, dtype=state.dtype), [batch, 1])
    rows = tape.gradient(slopes, states, picks, unconnected_gradients="zero")
    return tf.reshape(rows, [batch, size, size])
