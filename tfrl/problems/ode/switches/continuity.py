"""Showing that nothing jumps across a switch, as at a clip or a wrapped angle under a sine. It then needs no event.

The arithmetic around the switch is evaluated in NumPy, on its surface and just beside it. Whatever else that arithmetic
reads is drawn at random, so what holds in every draw is an identity. Only operations that could not hide a jump from
the draws are followed: a comparison with a drawn value, or a Gaussian of one, ends the attempt.
"""

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Operation, Tensor

from tfrl.problems.ode.switches.graphs import Traced

_DRAWS = 64
_RANK = 4  # Of the largest tensor. Values are [nudges, draws] and then that many axes, most of size 1.
_NUDGES = np.reshape([-32.0, -1, 0, 1, 32], [-1, 1] + [1] * _RANK)

_ARITHMETIC: dict[str, Callable[..., np.ndarray]] = {
    "Identity": np.asarray,
    "ZerosLike": lambda _: np.zeros([]),
    "OnesLike": lambda _: np.ones([]),
    "Add": np.add,
    "AddV2": np.add,
    "Sub": np.subtract,
    "Neg": np.negative,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Pow": np.power,
    "Abs": np.abs,
    "Sin": np.sin,
    "Cos": np.cos,
}
# Followed if the conditions are known. Truth is 1 and 0.
_LOGIC: dict[str, Callable[..., np.ndarray]] = {
    "SelectV2": np.where,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "LogicalNot": np.logical_not,
}
# Followed if no input is drawn, or if it is the switch itself.
_PIECEWISE: dict[str, Callable[..., np.ndarray]] = {
    "Greater": np.greater,
    "GreaterEqual": np.greater_equal,
    "Less": np.less,
    "LessEqual": np.less_equal,
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "Relu": functools.partial(np.maximum, 0),
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
}
_COMPARISONS = {"Greater", "GreaterEqual", "Less", "LessEqual", "Equal", "NotEqual"}


class _Root(NamedTuple):
    """The value of a tensor that puts the switch on its surface."""

    tensor: Tensor
    value: np.ndarray
    size: np.ndarray  # Of the numbers whose rounding blurs it.


@np.errstate(all="ignore")
def is_continuous(switch: Operation, traced: Traced, moving: Collection[str]) -> bool:
    """Whether the outputs are shown not to jump at `switch`. `moving` names the tensors that vary in a solve."""
    if any((each.shape.rank or 0) > _RANK for each in switch.inputs):
        return False
    proof = _Proof(switch, traced, moving)
    try:
        root = proof.first_root()
        return root is not None and proof.holds(root)
    except RecursionError:  # Arithmetic too long to follow proves nothing, so the switch is located.
        return False


class _Proof:
    def __init__(self, switch: Operation, traced: Traced, moving: Collection[str]) -> None:
        self._switch = switch
        self._own = traced.key(switch.outputs[0])
        self._traced = traced
        self._moving = moving
        self._values: dict[int, np.ndarray] = {}
        self._known: set[int] = set()  # The keys of values that come from the switch, whatever their shape.

    def first_root(self) -> _Root | None:
        first, *others = self._switch.inputs
        name = self._switch.type
        if name in _COMPARISONS or name == "Sign":
            first, *others = sorted(self._switch.inputs, key=lambda each: each.name not in self._moving)
            value = self._value(others[0]) if others else _padded(np.zeros([]))
            return _Root(first, value, np.abs(value) + np.finfo(np.float32).tiny)
        if name not in ("Floor", "Ceil", "Round", "FloorMod", "FloorDiv"):
            return None
        ends = _spread(np.arange(_DRAWS) - _DRAWS / 2 + (0.5 if name == "Round" else 0))
        period = self._value(others[0]) if others else 1.0
        return _Root(first, ends * period, (np.abs(ends) + 1) * np.abs(period))

    def holds(self, root: _Root) -> bool:
        """At this root, or else at all the roots of an operand: `abs(u) > 1` may only make sense in terms of `u`."""
        if self._holds_at(root):
            return True
        self._values = {}
        deeper = self._operands_roots(root)
        return bool(deeper) and all(map(self.holds, deeper))

    def _operands_roots(self, root: _Root) -> list[_Root]:
        op = root.tensor.op
        if op.type in ("Abs", "Neg"):
            signs = (1, -1) if op.type == "Abs" else (-1,)
            return [_Root(op.inputs[0], sign * root.value, root.size) for sign in signs]
        if op.type not in ("Add", "AddV2", "Sub", "Mul", "RealDiv"):
            return []
        is_first = op.inputs[0].name in self._moving
        operand, rest = op.inputs if is_first else reversed(op.inputs)
        other = self._value(rest)
        size = root.size + np.abs(other)
        if op.type == "Sub":
            return [_Root(operand, other + root.value if is_first else other - root.value, size)]
        if op.type in ("Add", "AddV2"):
            return [_Root(operand, root.value - other, size)]
        if rest.name in self._moving or (op.type == "RealDiv" and not is_first):
            return []
        factor = other if op.type == "RealDiv" else 1 / other
        return [_Root(operand, root.value * factor, root.size * np.abs(factor))]

    def _holds_at(self, root: _Root) -> bool:
        key = self._traced.key
        nudge = max(2 * float(np.finfo(root.tensor.dtype.as_numpy_dtype).eps), 1e-13)
        self._values = {key(root.tensor): root.value + _NUDGES * nudge * root.size}
        self._known = {self._own}
        # Some draws have no crossing, such as a negative limit on an absolute value.
        share_crossing = _jumps(self._value(self._switch.outputs[0])).mean(axis=0)
        if not (share_crossing > 0.2).all():
            return False
        jumping = {self._own}
        for op in self._traced.operations:
            if jumping.isdisjoint(map(key, op.inputs)):
                continue
            if self._function(op) is None:
                return False
            self._known.add(key(op.outputs[0]))
            if _jumps(self._value(op.outputs[0])).any():
                jumping.add(key(op.outputs[0]))
        return jumping.isdisjoint(map(key, self._traced.outputs))

    def _value(self, tensor: Tensor) -> np.ndarray:
        key = self._traced.key(tensor)
        if key not in self._values:
            self._values[key] = self._computed(tensor)
        return self._values[key]

    def _computed(self, tensor: Tensor) -> np.ndarray:
        constant = tf.get_static_value(tensor) if tensor.op.type in ("Const", "Fill") else None
        if constant is not None and np.ndim(constant) <= _RANK:
            return _padded(constant)
        if (function := self._function(tensor.op)) is not None:
            return _padded(function(*map(self._value, tensor.op.inputs)))
        generator = np.random.default_rng(self._traced.key(tensor))
        signs = generator.choice([-1, 1], _DRAWS)
        sizes = 10 ** generator.uniform(-9, 6, _DRAWS)
        return _spread(signs * sizes)

    def _function(self, op: Operation) -> Callable[..., np.ndarray] | None:
        """What `op` computes, if it is to be followed."""
        if op.type in _ARITHMETIC:
            return _ARITHMETIC[op.type]
        if op.type == "Cast" and op.outputs[0].dtype.is_floating:
            return np.asarray
        if op.type in _LOGIC:
            conditions = [each for each in op.inputs if each.dtype == tf.bool]
            known = all(self._traced.key(each) in self._known or self._is_fixed(each) for each in conditions)
            return _LOGIC[op.type] if known else None
        if op.type in _PIECEWISE:
            known = self._traced.key(op.outputs[0]) == self._own or all(map(self._is_fixed, op.inputs))
            return _PIECEWISE[op.type] if known else None
        return None

    def _is_fixed(self, tensor: Tensor) -> bool:
        return self._value(tensor).shape[1] == 1


def _jumps(values: np.ndarray) -> np.ndarray:
    """[draws, ...]. Closer to the surface, what is continuous differs less: even a square root, by a sixth."""
    values = np.broadcast_to(values, [len(_NUDGES), *values.shape[1:]])
    rounding = 4 * np.finfo(float).eps * np.abs(values).max(axis=0)
    near = np.ptp(values[1:-1], axis=0)
    far = np.ptp(values, axis=0)
    return ~(near <= far / 4 + rounding)  # NaN counts as a jump.


def _spread(draws: np.ndarray) -> np.ndarray:
    return draws.reshape([1, -1] + [1] * _RANK)


def _padded(values: np.ndarray) -> np.ndarray:
    values = np.asarray(values, float)
    return values.reshape([1] * (_NUDGES.ndim - values.ndim) + list(values.shape))
