"""Reading and editing a graph while it is traced."""

import inspect
import linecache
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import tensorflow as tf
from tensorflow import Operation, Tensor

CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
_LIBRARIES = {"tensorflow", "tensorflow_probability", "keras", "tfrl"}
_CUSTOM_GRADIENT = "_gradient_op_type"
_OPAQUE = {"StopGradient", "PyFunc", "PyFuncStateless"}


class Traced:
    """The operations that some outputs need, each after its inputs."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.outputs = list(outputs)
        self.operations = _in_order(outputs)
        self._used = {each.name for op in self.operations for each in op.inputs} | {each.name for each in outputs}
        self._keys: dict[str, int] = {}
        known: dict[object, int] = {}
        for op in self.operations:
            attributes = sorted((name, value.SerializeToString()) for name, value in op.node_def.attr.items())
            recipe = op.name if op.type == "Placeholder" else (op.type, *attributes, *map(self.key, op.inputs))
            for each in op.outputs:
                self._keys[each.name] = known.setdefault((recipe, each.value_index), len(known))

    def key(self, tensor: Tensor) -> int:
        """The same number for tensors that are computed alike, such as `x[:, 0]` written twice."""
        return self._keys[tensor.name]

    def uses(self, tensor: Tensor) -> bool:
        return tensor.name in self._used


def bodies(op: Operation) -> list[tf.Graph]:
    """The functions that a call, a branch or a loop runs."""
    functions = [each for value in op.node_def.attr.values() for each in (value.func, *value.list.func)]
    return [op.graph._get_function(each.name).graph for each in functions if each.name]


def with_nested(operations: Sequence[Operation]) -> Iterator[Operation]:
    """The operations, and all those in their bodies."""
    for op in operations:
        yield op
        for body in bodies(op):
            yield from with_nested(body.get_operations())


def rewire(consumers: Sequence[Operation], old: Tensor, new: Tensor) -> None:
    """Makes the consumers read `new` in place of `old`."""
    for op in consumers:
        for index, each in enumerate(op.inputs):
            if each is old:
                op._update_input(index, new)


def inline_calls(outputs: Sequence[Tensor], wanted: Callable[[Operation], bool]) -> dict[str, Operation]:
    """Copies in the body of each `tf.function` that holds a wanted operation. Returns the originals, by copy's name."""
    originals: dict[str, Operation] = {}

    def holds_wanted(op: Operation) -> bool:
        return op.type in CALLS and any(map(wanted, with_nested([op])))

    while calls := list(filter(holds_wanted, _in_order(outputs))):
        for call in calls:
            originals |= _inline(call)
    return originals


def users_line(op: Operation) -> str:
    """Where the program made `op`: the innermost line outside the libraries."""
    frames = [each for each in op.traceback or () if not _in_library(each.filename)]
    if not frames:
        return f"the operation {op.name}"
    frame = frames[-1]
    text = linecache.getline(frame.filename, frame.lineno).strip()
    return f"line {frame.lineno} of {frame.filename}" + (f" ({text})" if text else "")


def _in_library(filename: str) -> bool:
    module = inspect.getmodule(None, filename) if Path(filename).is_file() else None
    return module is not None and module.__name__.partition(".")[0] in _LIBRARIES


def _in_order(outputs: Sequence[Tensor]) -> list[Operation]:
    done: dict[str, Operation] = {}
    waiting = [each.op for each in reversed(outputs)]
    while waiting:
        op = waiting[-1]
        if missing := [each.op for each in reversed(op.inputs) if each.op.name not in done]:
            waiting += missing
        else:
            done.setdefault(op.name, waiting.pop())
    return list(done.values())


def _inline(call: Operation) -> dict[str, Operation]:
    (body,) = bodies(call)
    operations = [op for op in _in_order(body.outputs) if op.type != "Placeholder"]
    # A custom gradient reads the tensors of the original. The copy is differentiated as it is written, if it can be.
    if any(_CUSTOM_GRADIENT in op.node_def.attr for op in operations) and _OPAQUE & {op.type for op in operations}:
        raise ValueError(
            f"The tf.function that is called at {users_line(call)} has both a switch and a custom gradient. "
            "Remove its decorator: the solver traces it anyway."
        )
    copies = {inner.name: outer for inner, outer in zip(body.inputs, call.inputs, strict=True)}
    originals = {}
    for op in operations:
        attributes = {name: value for name, value in op.node_def.attr.items() if name != _CUSTOM_GRADIENT}
        inputs = [copies[each.name] for each in op.inputs]
        copy = call.graph.create_op(op.type, inputs, [each.dtype for each in op.outputs], attrs=attributes)
        originals[copy.name] = op
        for inner, outer in zip(op.outputs, copy.outputs, strict=True):
            outer.set_shape(inner.shape)
            copies[inner.name] = outer
    for old, inner in zip(call.outputs, body.outputs, strict=False):  # A gradient may have added outputs to the body.
        rewire(old.consumers(), old, copies[inner.name])
    return originals
