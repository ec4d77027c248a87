"""The operations whose result jumps, and how each is held.

Each entry of such a result has a level, a number that says which piece of the operation is in force. It stays there as
long as none of its gaps is negative. Given the level, the result is smooth, also beyond the piece's ends.
"""

import abc
import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from tensorflow import Operation, Tensor

from tfrl.math.tensors import move_axis, overwrite


class Kind(abc.ABC):
    def level(self, op: Operation) -> Tensor:
        """The level that the operation's inputs have now."""
        return tf.cast(op.outputs[0], op.inputs[0].dtype)

    def result(self, op: Operation, level: Tensor) -> Tensor:
        return tf.cast(level, op.outputs[0].dtype)

    @abc.abstractmethod
    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        """[..., sides], the distances to the ends of the level's piece. An open end is infinitely far."""


@dataclasses.dataclass(frozen=True)
class Comparison(Kind):
    sense: int  # 1 if it holds where the first operand is greater, or else -1.

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        first, second = op.inputs
        return _on_its_side(self.sense * (first - second), level)


class Sign(Kind):
    """Also what is computed from the sign of an operand, or of the difference of two."""

    def __init__(self, result: Callable[[Tensor, Tensor], Tensor] = lambda sign, value: sign) -> None:
        self._result = result

    def level(self, op: Operation) -> Tensor:
        return tf.sign(self._value(op))

    def result(self, op: Operation, level: Tensor) -> Tensor:
        return self._result(level, self._value(op))

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        value = self._value(op)
        return tf.stack([overwrite(level < 0, np.inf, value), overwrite(level > 0, np.inf, -value)], axis=-1)

    def _value(self, op: Operation) -> Tensor:
        return op.inputs[0] - op.inputs[1] if len(op.inputs) == 2 else op.inputs[0]


@dataclasses.dataclass(frozen=True)
class Rounding(Kind):
    """Of an operand, or of the quotient of two."""

    below: float | None  # How far below its level a piece begins. None rounds towards zero.

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        value = op.inputs[0] / op.inputs[1] if len(op.inputs) == 2 else op.inputs[0]
        if self.below is None:
            low = tf.where(level > 0, level, level - 1)
            high = tf.where(level < 0, level, level + 1)
        else:
            low = level - self.below
            high = low + 1
        return tf.stack([value - low, high - value], axis=-1)


@dataclasses.dataclass(frozen=True)
class Remainder(Rounding):
    def level(self, op: Operation) -> Tensor:
        dividend, divisor = op.inputs
        return tf.round((dividend - op.outputs[0]) / divisor)

    def result(self, op: Operation, level: Tensor) -> Tensor:
        dividend, divisor = op.inputs
        return dividend - level * divisor


class Search(Kind):
    """The place of each value among the knots of a table."""

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        knots, values = op.inputs
        far = tf.fill([knots.shape[0], 1], tf.constant(np.inf, knots.dtype))
        ends = tf.concat([-far, knots, far], axis=1)
        place = tf.cast(level, tf.int32)
        low = tf.gather(ends, place, batch_dims=1)
        high = tf.gather(ends, place + 1, batch_dims=1)
        return tf.stack([values - low, high - values], axis=-1)


@dataclasses.dataclass(frozen=True)
class Extreme(Kind):
    """The place of the largest or the smallest entry."""

    sense: int

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        values, axis = op.inputs
        values = self.sense * move_axis(values, int(tf.get_static_value(axis)), -1)
        chosen = tf.one_hot(tf.cast(level, tf.int32), values.shape[-1], True, False)
        best = tf.reduce_sum(tf.where(chosen, values, 0), axis=-1, keepdims=True)
        return overwrite(chosen, np.inf, best - values)


class Angle(Kind):
    """atan2, which jumps by a turn across the negative axis. The level says whether it is in the upper half."""

    def level(self, op: Operation) -> Tensor:
        return tf.cast(op.outputs[0] >= 0, op.inputs[0].dtype)

    def result(self, op: Operation, level: Tensor) -> Tensor:
        angle = op.outputs[0]
        side = 2 * level - 1
        return tf.where(side * angle < -np.pi / 2, angle + side * (2 * np.pi), angle)

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        return _on_its_side(op.inputs[0], level)


class Gate(Kind):
    """The gradient of a ReLU, where a function takes a gradient of its own."""

    def level(self, op: Operation) -> Tensor:
        return tf.cast(op.inputs[1] > 0, op.inputs[1].dtype)

    def result(self, op: Operation, level: Tensor) -> Tensor:
        return level * op.inputs[0]

    def gaps(self, op: Operation, level: Tensor) -> Tensor:
        return _on_its_side(op.inputs[1], level)


_NONZERO = Sign(lambda sign, _: tf.not_equal(sign, 0))
_KINDS: dict[str, Kind] = {
    "Greater": Comparison(1),
    "GreaterEqual": Comparison(1),
    "Less": Comparison(-1),
    "LessEqual": Comparison(-1),
    "Sign": Sign(),
    "Equal": Sign(lambda sign, _: tf.equal(sign, 0)),
    "NotEqual": _NONZERO,
    "Floor": Rounding(0),
    "FloorDiv": Rounding(0),
    "Ceil": Rounding(1),
    "Round": Rounding(0.5),
    "Rint": Rounding(0.5),
    "TruncateDiv": Rounding(None),
    "FloorMod": Remainder(0),
    "Mod": Remainder(None),
    "TruncateMod": Remainder(None),
    "LowerBound": Search(),
    "UpperBound": Search(),
    "ArgMax": Extreme(1),
    "ArgMin": Extreme(-1),
    "Atan2": Angle(),
    "ReluGrad": Gate(),
}
_DIVISIONS = {"RealDiv", "DivNoNan"}


def kind_of(op: Operation) -> Kind | None:
    """How `op` is held, if it is a switch on real numbers."""
    if not op.inputs or not op.inputs[0].dtype.is_floating:
        return None
    if op.type == "Cast" and op.outputs[0].dtype == tf.bool:
        return _NONZERO
    if op.type == "Cast" and op.outputs[0].dtype.is_integer:
        return Rounding(None)
    if op.type == "Abs" and any(_divides_like_values(each) for each in op.outputs[0].consumers()):
        return Sign(tf.multiply)
    return _KINDS.get(op.type)


def _divides_like_values(op: Operation) -> bool:
    """As `v / abs(v)` does, which is a sign."""
    return op.type in _DIVISIONS and all(tf.get_static_value(each) is None for each in op.inputs)


def _on_its_side(value: Tensor, is_positive: Tensor) -> Tensor:
    return ((2 * is_positive - 1) * value)[..., None]
