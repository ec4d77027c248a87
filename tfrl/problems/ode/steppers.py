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

#: (what the field reads at one time [batch, ...], state [batch, size]) -> the state's derivative.
Field = Callable[[Tensor, Tensor], Tensor]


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
    sound: Tensor  # [batch]: whether the slope at the start was finite.
    after: Any  # The memory if the step is accepted,
    instead: Any  # and if it is not.
    evaluations: Tensor
    jacobian_rows: int


class Stepper(Protocol):
    nodes: tuple[float, ...]  # The fractions of a step at which it calls the field.
    degree: int
    first_step: float  # As a share of the horizon.

    def memory(self, state: Tensor) -> Any:
        """A nest of [batch, ...] to begin with."""

    def attempt(self, field: Field, memory: Any, request: Request) -> Trial: ...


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
        first, *later = tf.unstack(request.inputs)
        changes: list[Tensor] = []

        def stage(_: Tensor, change: Tensor) -> Tensor:
            inputs = later[min(len(changes), len(later) - 1)]
            changes.append(_fenced(change))
            return _fenced(field(inputs, request.state + changes[-1]))

        slope, calls = _slope(field, first, request, memory)
        length = request.length[:, None]
        zeros = tf.zeros_like(slope)
        change, last, error, slopes = runge_kutta_util.runge_kutta_step(stage, zeros, slope, length, length, tableau)
        powers = runge_kutta_util.rk_fourth_order_interpolation_coefficients(zeros, change, slopes, length, tableau)

        # Across a jump the estimate is up to 250 times too low, but at least 0.0008 of the jump in the step's change.
        rough = request.wary[:, None] & (tf.abs(error) > 0.0007 * length * tf.abs(last - slope))
        share = _share(tf.where(rough, 100 * error, error), request.allowed(change))
        # The last two stages are at one time, so they give the step times the fastest rate (Hairer and Wanner, IV.2).
        size = tf.abs(change) + tf.abs(changes[-2])
        stable = _share(length * (last - slopes[-2]), size) <= 4 * _share(change - changes[-2], size)
        coefficients = tf.stack(powers[:-1], axis=1)
        sound = finite_rows(slope)
        return Trial(change, coefficients, share, _growth(share, 5.0), stable, sound, last, slope, calls + 6, 0)


class _History(NamedTuple):
    differences: Tensor  # [batch, 8, size], the backward differences, from a zeroth that is zero.
    length: Tensor  # Of the step that they are taken over.
    order: Tensor
    steady: Tensor  # The steps since the length or the order changed.


# The numerical differentiation formulas of Shampine and Reichelt (1997), by order. TFP's solver has the same.
_KAPPA = np.array([0, -0.185, -1 / 9, -0.0823, -0.0415, 0, 0, 0])
_GAMMA = np.cumsum(1 / np.maximum(np.arange(8), 1)) - 1
_NEWTON = 1 / np.maximum((1 - _KAPPA) * _GAMMA, 1)
_ERROR = _KAPPA * _GAMMA + 1 / np.arange(1, 9)
# Newton's backward formula, for the differences 1 to 5, in powers of the fraction of the step.
_POWERS = np.array([np.pad(np.poly(1 - np.arange(k)), [5 - k, 0])[:-1] / math.factorial(k) for k in range(1, 6)])


class BDF:
    """Backward differentiation formulas of orders 1 to 5, for stiff problems. Rows take their turns."""

    nodes: tuple[float, ...] = (0, 1)
    degree = 5
    first_step = 1e-4

    def memory(self, state: Tensor) -> _History:
        batch, size = state.shape
        if size > MAX_BDF_STATES:
            raise ValueError(
                f"solver='bdf' factorises a dense Jacobian at each step, and so takes states of at most "
                f"{MAX_BDF_STATES} numbers with their cost, not {size}. Use solver='dormand_prince'."
            )
        ones = tf.ones([batch], tf.int32)
        return _History(tf.zeros([batch, 8, size], state.dtype), tf.ones([batch], state.dtype), ones, 0 * ones)

    def attempt(self, field: Field, memory: _History, request: Request) -> Trial:
        first, last = tf.unstack(request.inputs)
        state = request.state
        length = request.length
        slope, calls = _slope(field, first, request, tf.zeros_like(state))
        begun = tf.pad((length[:, None] * slope)[:, None], [[0, 0], [1, 6], [0, 0]])
        ones = tf.ones_like(memory.order)
        memory = select(request.fresh, _History(begun, length, ones, 0 * ones), memory)
        jacobian = _jacobian(field, last, state)

        ratio = tf.math.divide_no_nan(length, memory.length)
        # Newton's method measures in tolerances. An entry that has yet to move has none, and so waits for a step.
        unit = request.allowed(ratio[:, None] * memory.differences[:, 1])
        rows = (last, state, unit, jacobian, length, ratio, memory.differences, memory.order)
        signature = tf.nest.map_structure(
            lambda like: tf.TensorSpec(like.shape[1:], like.dtype),
            (memory.differences, memory.differences, request.fresh, memory.order),
        )
        before, after, converged, iterations = tf.map_fn(
            lambda row: _implicit_step(field, *row), rows, fn_output_signature=signature
        )
        damping = 1 + length[:, None] * tf.abs(tf.linalg.diag_part(jacobian))
        missed = select(unit == 0, length[:, None] * field(last, state + after[:, 1]) / damping, tf.zeros_like(state))
        change = after[:, 1] + missed

        # The error at the orders around the present one, and the growth that each would allow.
        orders = memory.order[:, None] + [-1, 0, 1]
        errors = (
            tf.gather(after, orders + 1, batch_dims=1) * tf.gather(tf.constant(_ERROR, state.dtype), orders)[..., None]
        )
        shares = _share(tf.abs(errors) + tf.abs(missed)[:, None], request.allowed(change)[:, None])
        shares = tf.where(converged[:, None], shares, np.nan)
        growths = tf.where((orders >= 1) & (orders <= 5), _growth(shares, tf.cast(orders + 1, state.dtype)), 0)
        best = tf.cast(tf.argmax(growths, axis=1), tf.int32)
        steady = tf.where(tf.abs(ratio - 1) < 0.05, memory.steady, 0)
        accepted = shares[:, 1] <= 1
        due = accepted & (steady >= memory.order)
        growth = tf.where(due, entries(growths, best), tf.where(~accepted, growths[:, 1], 1))

        used = tf.where(np.arange(1, 6)[:, None] <= memory.order[:, None, None], after[:, 1:6], 0)
        return Trial(
            change=change,
            coefficients=tf.einsum("kp,bki->bpi", tf.constant(_POWERS, state.dtype), used),
            error=shares[:, 1],
            growth=growth,
            stable=converged,
            sound=finite_rows(slope),
            after=_History(
                after, length, tf.where(due, memory.order + best - 1, memory.order), tf.where(due, 0, steady + 1)
            ),
            instead=_History(before, length, memory.order, 0 * steady),
            evaluations=calls + 3 + tf.reduce_max(iterations),
            jacobian_rows=state.shape[1],
        )


STEPPERS: dict[str, Stepper] = {"dormand_prince": DormandPrince(), "bdf": BDF()}


def _implicit_step(
    field: Field,
    inputs: Tensor,
    state: Tensor,
    unit: Tensor,
    jacobian: Tensor,
    length: Tensor,
    ratio: Tensor,
    differences: Tensor,
    order: Tensor,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For one row: the differences before and after the step, whether Newton's method converged, and its iterations."""
    from tensorflow_probability.python.math.ode import bdf_util

    def step() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        def scaled_field(_: Tensor, change: Tensor) -> Tensor:
            return per_unit * field(inputs[None], (state + unit * change)[None])[0]

        rank = np.arange(8, dtype=np.int32)[:, None]
        before = tf.where(
            rank <= order, bdf_util.interpolate_backward_differences(differences, order, ratio), differences
        )
        per_unit = tf.math.reciprocal_no_nan(unit)
        coefficient = tf.gather(tf.constant(_NEWTON, state.dtype), order)
        factors = bdf_util.newton_qr(per_unit[:, None] * jacobian * unit, coefficient, length)
        converged, correction, _, iterations = bdf_util.newton(
            per_unit * before, 4, coefficient, scaled_field, order, length, length, 0.03, *factors
        )
        # TFP also calls it converged when it diverges. One more iteration must move nothing by much.
        terms = tf.where((rank >= 1) & (rank <= order), per_unit * before, 0)
        slope = scaled_field(length, tf.reduce_sum(terms, axis=0) + correction)
        residual = coefficient * (length * slope - tf.reduce_sum(terms * _GAMMA[:, None], axis=0)) - correction
        rest = tf.linalg.triangular_solve(factors[1], tf.matmul(factors[0], residual[:, None], True), lower=False)
        converged &= tf.reduce_all(tf.abs(rest) <= 2)
        correction *= unit
        after = correction + tf.cumsum(tf.where(rank <= order, before, 0), reverse=True)
        after = tf.where(rank == order + 2, correction - tf.gather(before, order + 1), after)
        return before, tf.where(rank > 0, after, 0), converged, iterations

    return tf.cond(length > 0, step, lambda: (differences, 0 * differences, tf.constant(True), tf.constant(0)))


def _slope(field: Field, inputs: Tensor, request: Request, known: Tensor) -> tuple[Tensor, Tensor]:
    """`known`, with the field's value for the rows that start anew, and the calls that this took."""
    needed = tf.reduce_any(request.fresh)
    slope = tf.cond(needed, lambda: select(request.fresh, field(inputs, request.state), known), lambda: known)
    return slope, tf.cast(needed, tf.int32)


def _share(error: Tensor, allowed: Tensor) -> Tensor:
    """The root mean square of `error / allowed` along the last axis. No error is always allowed."""
    return tf.sqrt(tf.reduce_mean(tf.square(tf.where(error != 0, error / allowed, 0)), axis=-1))


def _growth(share: Tensor, power: Tensor | float) -> Tensor:
    """The factor for a step whose error goes with this power of it. After a NaN, a shorter one may well succeed."""
    growth = _SAFETY * share ** (-1 / power)
    return tf.where(growth > 0.1, tf.minimum(growth, 10), 0.1)


def _fenced(value: Tensor) -> Tensor:
    """Stops XLA from fusing across `value`. Otherwise each stage of a step computes all earlier stages again."""
    return value if tf.__internal__.get_enclosing_xla_context() is None else xla.optimization_barrier(value)[0]


def _jacobian(field: Field, inputs: Tensor, state: Tensor) -> Tensor:
    """[batch, size, size], from one gradient of a batch that holds each row `size` times."""
    batch, size = state.shape
    states = tf.repeat(state, size, axis=0)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(states)
        slopes = field(tf.repeat(inputs, size, axis=0), states)
    picks = tf.tile(tf.eye(size, dtype=state.dtype), [batch, 1])
    return tf.reshape(tape.gradient(slopes, states, picks, unconnected_gradients="zero"), [batch, size, size])
