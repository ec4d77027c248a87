"""Finding the switches in a traced graph, and refusing what cannot be held."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Operation, Tensor

from tfrl.problems.ode.switches.continuity import is_continuous
from tfrl.problems.ode.switches.graphs import CALLS, Traced, bodies, users_line, with_nested
from tfrl.problems.ode.switches.kinds import Remainder, kind_of

SMOOTH_FORMS = "tf.tanh(v / width) for tf.sign(v), or tf.sigmoid((x - limit) / width) as the weight of a comparison"
_UNWATCHED = "tfrl_unwatched"

_SHAPES_ONLY = {
    "Shape",
    "ShapeN",
    "Size",
    "Rank",
    "ZerosLike",
    "OnesLike",
    "TensorListLength",
    "TensorListElementShape",
}
_GUARDS = {"IsNan", "IsInf", "IsFinite"}
_STEPPED_GRADIENTS = {"Relu6Grad", "LeakyReluGrad", "SeluGrad"}
_PYTHON = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_PARTIAL = {"Sqrt", "Rsqrt", "Log", "Log1p", "Asin", "Acos", "Acosh", "Atanh", "Reciprocal"}
_DRAWS = ("Random", "Rng", "Multinomial", "TruncatedNormal", "Parameterized", "StatefulUniform", "StatefulStandard")


def unwatched() -> contextlib.AbstractContextManager[object]:
    """For the library's own comparisons, across which nothing jumps or whose jump time it declares."""
    return tf.name_scope(_UNWATCHED)


def may_jump(op: Operation) -> bool:
    """Whether a result of `op` can jump while its real inputs vary smoothly."""
    if op.type in _SHAPES_ONLY | _GUARDS | _PYTHON or _UNWATCHED in op.name or bodies(op):
        return False
    if kind_of(op) or op.type in _STEPPED_GRADIENTS or op.type.startswith(("FakeQuant", "QuantizeAndDequantize")):
        return True
    return any(each.dtype.is_floating for each in op.inputs) and any(map(_is_discrete, op.outputs))


class Flow(NamedTuple):
    """How the time and the state flow through a graph."""

    switches: list[Operation]  # Those that may jump along a trajectory.
    moving: set[str]  # The names of the real tensors that vary along it,
    switched: set[str]  # and of all tensors that depend on a switch.


def follow(traced: Traced, sources: Sequence[Tensor]) -> Flow:
    flow = Flow([], {each.name for each in sources}, set())
    for op in traced.operations:
        if op.type in _SHAPES_ONLY:
            continue
        moves = any(each.name in flow.moving for each in op.inputs)
        is_switch = moves and may_jump(op) and (kind_of(op) is not None or _steps_are_used(op, traced))
        if is_switch:
            flow.switches.append(op)
        if is_switch or any(each.name in flow.switched for each in op.inputs):
            flow.switched.update(each.name for each in op.outputs)
        if moves and (not is_switch or _varies_while_held(op)):
            flow.moving.update(each.name for each in op.outputs if not _is_discrete(each))
    return flow


def surfaces(traced: Traced, flow: Flow) -> list[list[int]]:
    """The switches across which something may jump, by their places in `flow`. Those computed alike form one group."""
    groups: dict[int, list[int]] = {}
    for place, op in enumerate(flow.switches):
        groups.setdefault(traced.key(op.outputs[0]), []).append(place)
    return [places for places in groups.values() if _is_surface(flow.switches[places[0]], traced, flow)]


def has_partial_functions(traced: Traced, flow: Flow) -> bool:
    """Whether a piece that is held beyond its end may be undefined there, as a root of what has become negative is."""

    def is_partial(op: Operation) -> bool:
        if op.type == "Pow":
            power = tf.get_static_value(op.inputs[1])
            return power is None or bool(((power % 1 != 0) | (power < 0)).any())
        return op.type in _PARTIAL or (op.type == "RealDiv" and op.inputs[1].name in flow.moving) or bool(bodies(op))

    return any(is_partial(op) for op in traced.operations if any(each.name in flow.moving for each in op.inputs))


def refuse_hidden_switches(traced: Traced, flow: Flow, originals: Mapping[str, Operation]) -> None:
    """Raises for a switch that decides a branch or a loop, or lies inside one."""
    for op in traced.operations:
        if not bodies(op):
            continue
        deciding = [each for each in op.inputs if each.name in flow.switched and each.shape.rank == 0]
        if op.type not in CALLS and any(map(_is_discrete, deciding)):
            line = users_line(originals.get(op.name, op))
            raise unheld(line, "a tf.cond or a loop is decided by the time or the state")
        for body in bodies(op) if any(each.name in flow.moving for each in op.inputs) else ():
            inner = Traced(body.outputs)
            inner_flow = follow(inner, _moving_inputs(op, body, flow.moving))
            for places in surfaces(inner, inner_flow):
                raise unheld(users_line(inner_flow.switches[places[0]]), "it is inside a tf.cond or a loop")
            refuse_hidden_switches(inner, inner_flow, {})


def refuse_draws(traced: Traced, originals: Mapping[str, Operation]) -> None:
    """Raises for a random operation that gives another value each time that it runs."""
    # Keras draws by a seed that it keeps in a variable, and advances.
    advances = any(op.type.startswith("Assign") for op in with_nested(traced.outputs[0].graph.get_operations()))
    for op in with_nested(traced.operations):
        if op.type.startswith(_DRAWS) or (advances and op.type.startswith("StatelessRandom")):
            raise ValueError(
                f"The random numbers at {users_line(originals.get(op.name, op))} would be drawn anew at each call, and "
                "again for the gradient. Draw them in initial_states, as entries of the state whose rate is zero."
            )


def unheld(line: str, reason: str) -> ValueError:
    return ValueError(
        f"The switch at {line} cannot be located, because {reason}. Write it with tf.where, tf.sign, tf.floor or "
        f"tf.searchsorted on tensors that have a row for each trajectory, or smoothly: {SMOOTH_FORMS}."
    )


def _is_surface(op: Operation, traced: Traced, flow: Flow) -> bool:
    if op.type == "Abs":
        value = traced.key(op.inputs[0])
        return any(
            value in map(traced.key, each.inputs) for each in op.outputs[0].consumers() if _is_live(each, traced)
        )
    return not is_continuous(op, traced, flow.moving)


def _is_live(op: Operation, traced: Traced) -> bool:
    return any(map(traced.uses, op.outputs))


def _moving_inputs(op: Operation, body: tf.Graph, moving: Collection[str]) -> list[Tensor]:
    if op.type.endswith("While"):  # Any of its values may come to depend on any other.
        return [each for each in body.inputs if not _is_discrete(each) and each.dtype != tf.resource]
    given = op.inputs[len(op.inputs) - len(body.inputs) :]
    return [inner for inner, outer in zip(body.inputs, given, strict=True) if outer.name in moving]


def _steps_are_used(op: Operation, traced: Traced) -> bool:
    """Sorted values are continuous, though their places are not."""
    discrete = list(filter(_is_discrete, op.outputs))
    return not discrete or any(map(traced.uses, discrete))


def _varies_while_held(op: Operation) -> bool:
    return isinstance(kind_of(op), Remainder) or op.type in ("Abs", "Atan2", "ReluGrad")


def _is_discrete(tensor: Tensor) -> bool:
    return tensor.dtype.is_integer or tensor.dtype == tf.bool
