"""What a solver returns. Each row of a batch is an ODE of its own, with its own times."""

import enum
import itertools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

_SEARCH_FAN = 16  # The most branches at each level of `count_below`'s search.
_PIECES_IN_SIGHT = 16  # How far `Dense.reach` looks.


class Status(enum.IntEnum):
    """How a pass over the horizon ended. XLA drops assertions, so failure is data."""

    OK = 0
    NON_FINITE = 1
    STALLED = 2  # The step shrank to the resolution of the time axis.
    TOO_MANY_STEPS = 3
    FULL = 4  # The pass succeeded, but took more steps than the capacity of its dense output.
    CHATTER = 5  # An event fired again at once.
    SLIDING = 6  # A switch did.
    BLIND_JUMP = 7  # The field jumped where no switch was known, so no gradient can pass.


class Dense(NamedTuple):
    """For each row, a piecewise polynomial. All rows try a step together, and a rejected one has no length."""

    knots: Tensor  # [capacity + 1, batch], rising. Unused entries are infinite.
    coefficients: Tensor  # [capacity, batch, degree + 1, size], in the fraction of the step, highest power first.
    paces: Tensor  # [capacity, batch], the step size that error control asked for, or less in a rough step.
    used: Tensor  # How many pieces.

    def piece_before(self, time: Tensor) -> Tensor:
        """The piece that leads up to each time, [..., batch]."""
        ended = count_below(self.knots[1:], time)
        return tf.minimum(ended, self.used - 1)

    def piece_after(self, time: Tensor) -> Tensor:
        """The piece that leads on from each time, [..., batch]."""
        ended = count_below(self.knots[1:], time, inclusive=True)
        return tf.minimum(ended, self.used - 1)

    def at(self, time: Tensor, piece: Tensor) -> Tensor:
        """The values [..., batch, size] of these pieces, each held constant outside its span."""
        start = own(self.knots, piece)
        end = own(self.knots, piece + 1)
        fraction = tf.math.divide_no_nan(time - start, end - start)
        return polynomial(own(self.coefficients, piece), tf.clip_by_value(fraction, 0, 1))

    def reach(self, time: Tensor, steps: int, *, forwards: bool) -> Tensor:
        """[batch], the longest stretch from `time` that is no longer than so many `steps` of the shortest in it.

        Samples that are spread over a longer one could straddle a short transient, and agree on a wrong answer.
        """
        offsets = np.arange(_PIECES_IN_SIGHT, dtype=np.int32)[:, None]
        if forwards:
            pieces = self.piece_after(time) + offsets
            distances = own(self.knots, pieces + 1) - time
        else:
            pieces = self.piece_before(time) - offsets
            distances = time - own(self.knots, pieces)

        # Each candidate ends in one of these pieces, and is bounded by the shortest step up to there.
        up_to = np.tri(_PIECES_IN_SIGHT, dtype=bool)[..., None]
        shortest = tf.reduce_min(tf.where(up_to, own(self.paces, pieces), np.inf), axis=1)
        candidates = tf.minimum(distances, steps * shortest)
        return tf.maximum(tf.reduce_max(candidates, axis=0), shortest[-1])


class Solution(NamedTuple):
    """The end of a solve, and the work that it took."""

    state: Tensor  # [batch, size]
    time: Tensor  # [batch], the time reached.
    span: Tensor  # [batch, size], the farthest that each entry got from its start.
    status: Tensor  # [batch]. The first row that fails stops all.
    steps: Tensor  # [batch], those accepted.
    attempts: Tensor  # Steps of the batch.
    evaluations: Tensor  # Calls of the field.
    jacobian_rows: Tensor  # Calls of the field's vector-Jacobian product, which only an implicit solver makes.
    dense: Dense | None
    blind_jump: Tensor | None = None  # [batch], when the field jumped inside a step, or infinity. None if not watched.


def polynomial(coefficients: Tensor, fraction: Tensor) -> Tensor:
    """The value at `fraction` [...] of polynomials [..., degree + 1, size], highest power first, by Horner's rule."""
    value, *lower = tf.unstack(coefficients, axis=-2)
    for coefficient in lower:
        value = value * fraction[..., None] + coefficient
    return value


def own(table: Tensor, index: Tensor) -> Tensor:
    """For each row, its own entries `index` [..., batch] of `table` [entries, batch, ...], clipped to its range."""
    count, batch = table.shape[:2]
    flat = tf.reshape(table, [count * batch, *table.shape[2:]])
    entry = tf.clip_by_value(index, 0, count - 1)
    row = np.arange(batch, dtype=np.int32)
    return tf.gather(flat, entry * batch + row)


def count_below(rising: Tensor, values: Tensor, *, inclusive: bool = False) -> Tensor:
    """How many of its row's entries of `rising` [entries, batch] lie below each of `values` [..., batch].

    Under XLA `tf.searchsorted` compares with every entry, which would make a backward pass quadratic in its steps.
    """
    size = rising.shape[0]
    # A search like bisection, with the fewest levels, and then the fewest branches, that cover the entries.
    levels = max(1, math.ceil(math.log(size + 1, _SEARCH_FAN)))
    fan = next(each for each in itertools.count(2) if each**levels > size)
    branches = np.arange(1, fan, dtype=np.int32).reshape([-1] + [1] * values.shape.rank)

    count = tf.zeros_like(values, tf.int32)
    for level in reversed(range(levels)):
        block = fan**level
        block_ends = own(rising, count + (branches * block - 1))
        is_below = block_ends <= values if inclusive else block_ends < values
        count += block * tf.reduce_sum(tf.cast(is_below, tf.int32), axis=0)
    return tf.minimum(count, size)


def first_status(*cases: tuple[Tensor, Status]) -> Tensor:
    """The status of the first case that holds, or else OK."""
    status = tf.constant(Status.OK.value)
    for holds, value in reversed(cases):
        status = tf.where(holds, value.value, status)
    return status


def epsilon(dtype: tf.DType) -> float:
    """The spacing of the numbers just above 1."""
    return float(np.finfo(dtype.as_numpy_dtype).eps)


def resolution(time: Tensor, horizon: float) -> Tensor:
    """The shortest step from `time` that is not lost in rounding."""
    spacing = epsilon(time.dtype)
    # Near zero the numbers are so close together that a step could shrink almost without end.
    size = tf.maximum(tf.abs(time), spacing * horizon)
    return 4 * spacing * size


def finite_rows(values: Tensor) -> Tensor:
    """[batch]: whether a row of [batch, size] is free of NaNs and infinities."""
    return tf.reduce_all(tf.math.is_finite(values), axis=-1)
