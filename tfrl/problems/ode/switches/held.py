"""Functions of the time and the state, with their switches held.

A row's modes, [count], are the levels of all entries of all switches. A mode that is NaN is not held.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Operation, Tensor
from tensorflow.python.eager import record

from tfrl.core.graph.functions import graph_function
from tfrl.math.tensors import move_axis, overwrite, select
from tfrl.problems.ode.switches import finding
from tfrl.problems.ode.switches.graphs import Traced, inline_calls, rewire, users_line
from tfrl.problems.ode.switches.kinds import kind_of

#: (t [batch], x [batch, n]) -> a nest of [batch, ...].
Function = Callable[[Tensor, Tensor], Any]

_TELLING_BATCH = 97  # A size that other axes are unlikely to have.


class _Switch(NamedTuple):
    places: list[int]  # Of its operations, among all that may jump.
    axis: int  # That of the batch.
    shape: list[int]  # The other axes.
    sides: int
    line: str

    @property
    def entries(self) -> int:
        return math.prod(self.shape)


class _Holding(NamedTuple):
    """Of one switch or of all, each [batch, ...]."""

    levels: Tensor
    gaps: Tensor
    margins: Tensor


class Switches:
    """Traces `functions` to find their switches, and raises if one cannot be held or a function draws at random.

    Args:
        instants: Functions that apply at single times, where a switch is no surface.
        variables: Those by which a tape may differentiate.

    Attributes:
        count: Of a row's modes.
        lines: For each of a row's gaps, where the user wrote its switch.
        is_partial: Whether a piece may be undefined beyond its end.
    """

    def __init__(
        self,
        functions: Sequence[Function],
        instants: Sequence[Function],
        variables: Sequence[tf.Variable],
        size: int,
        dtype: tf.DType,
    ) -> None:
        self._variables = list({id(each): each for each in variables}.values())  # None may count twice.
        self._functions = list(functions)
        self._dtype = dtype
        self._switches: list[_Switch] = []
        self._types: list[str] = []
        self._switching: list[Function] = []
        self.is_partial = False
        specs = tf.TensorSpec([_TELLING_BATCH], dtype), tf.TensorSpec([_TELLING_BATCH, size], dtype)
        tf.function(lambda t, x: self._find(instants, t, x), autograph=False).get_concrete_function(*specs)
        self.count = sum(each.entries for each in self._switches)
        self.lines = [each.line for each in self._switches for _ in range(each.entries * each.sides)]
        self._graph = functools.cache(
            lambda method, wanted: graph_function(functools.partial(method, wanted), xla=False)
        )

    def call(self, function: Function, t: Tensor, x: Tensor, modes: Tensor) -> Any:
        """One of the functions. Where a held piece is undefined beyond its end, the row's switches are let go."""
        if function not in self._switching:
            return function(t, x)
        if tf.executing_eagerly():
            function(t, x)  # For a debugger to stop in.
        if self.is_partial:
            modes = tf.where(self.is_defined(function, t, x, modes)[:, None], modes, np.nan)
        return self._seen_by_tapes(function, t, x, modes)

    def is_defined(self, function: Function, t: Tensor, x: Tensor, modes: Tensor) -> Tensor:
        """[batch]: whether one of the functions is finite with all these modes held."""
        values = tf.nest.flatten(self._run(self._held, function, t, x, modes))
        rows = tf.concat([tf.reshape(each, [t.shape[0], -1]) for each in values], axis=1)
        return tf.reduce_all(tf.math.is_finite(rows), axis=1)

    def modes(self, t: Tensor, x: Tensor, held: Tensor | None = None) -> Tensor:
        """[batch, count]: `held`, with the present level in place of each NaN."""
        if held is None:
            held = tf.fill([t.shape[0], self.count], tf.constant(np.nan, self._dtype))
        if not self.count:
            return held
        return self._run(self._held, "levels", t, x, held)

    def gaps(self, t: Tensor, x: Tensor, modes: Tensor) -> Tensor:
        """[batch, gaps], with gradients."""
        return self._seen_by_tapes("gaps", t, x, modes)

    def margins(self, t: Tensor, x: Tensor, modes: Tensor) -> Tensor:
        """The gaps, but negative exactly where a level has changed: `<` and `<=` differ on the surface itself."""
        return self._run(self._held, "margins", t, x, modes)

    def owners(self, gaps: Tensor) -> Tensor:
        """[batch, count], the modes to which any of the marked `gaps` belongs."""
        parts = tf.split(gaps, [each.entries * each.sides for each in self._switches], axis=1)
        by_entry = [
            tf.reshape(part, [gaps.shape[0], -1, each.sides]) for part, each in zip(parts, self._switches, strict=True)
        ]
        return tf.concat([tf.reduce_any(each, axis=2) for each in by_entry], axis=1)

    def _seen_by_tapes(self, wanted: Function | str, t: Tensor, x: Tensor, modes: Tensor) -> Any:
        """The gradient is a graph of its own that starts from the inputs again, and XLA merges what they share.

        TensorFlow's gradient of a call would hand shapes from one graph to the other. XLA then takes the call's inputs
        for constants, and compiles anew whenever a variable changes.
        """
        result = self._run(self._held, wanted, t, x, modes)

        def pull(*cotangents: Tensor) -> list[Tensor]:
            return self._run(self._pulled, wanted, t, x, modes, *cotangents)

        sources = [t, x, *map(tf.convert_to_tensor, self._variables)]
        record.record_operation("Held", tf.nest.flatten(result), sources, pull)
        return result

    def _run(self, method: Callable[..., Any], wanted: Function | str, *tensors: Tensor) -> Any:
        # As a concrete function, since the edited graph is needed even where functions run eagerly.
        graph = self._graph(method, wanted).get_concrete_function(*tensors)
        with record.stop_recording():
            return graph(*tensors)

    def _trace(self, t: Tensor, x: Tensor) -> tuple[list[Any], Traced, dict[str, Operation]]:
        # Copies, so that a switch's result is replaced even if it is an output.
        results = [tf.nest.map_structure(tf.identity, function(t, x)) for function in self._functions]
        outputs = tf.nest.flatten(results)
        originals = inline_calls(outputs, finding.may_jump)
        return results, Traced(outputs), originals

    def _find(self, instants: Sequence[Function], t: Tensor, x: Tensor) -> None:
        results, traced, originals = self._trace(t, x)
        finding.refuse_draws(Traced([*traced.outputs, *(function(t, x) for function in instants)]), originals)
        flow = finding.follow(traced, [t, x])
        finding.refuse_hidden_switches(traced, flow, originals)
        self._types = [op.type for op in flow.switches]
        self._switches = [_described(places, flow.switches, originals) for places in finding.surfaces(traced, flow)]
        self.is_partial = finding.has_partial_functions(traced, flow)
        held = {flow.switches[place].name for each in self._switches for place in each.places}
        for function, result in zip(self._functions, results, strict=True) if held else ():
            if any(op.name in held for op in Traced(tf.nest.flatten(result)).operations):
                self._switching.append(function)

    def _held(self, wanted: Function | str, t: Tensor, x: Tensor, modes: Tensor) -> Any:
        """A function's result or a field of `_Holding`, in a graph whose switches are replaced."""
        results, traced, _ = self._trace(t, x)
        operations = finding.follow(traced, [t, x]).switches
        if [op.type for op in operations] != self._types:
            raise ValueError("The problem's functions must do the same operations on a batch of any size.")
        parts = tf.split(modes, [each.entries for each in self._switches], axis=1)
        holdings = [_hold(each, operations, part) for each, part in zip(self._switches, parts, strict=True)]
        if isinstance(wanted, str):
            return tf.concat([getattr(each, wanted) for each in holdings], axis=1)
        return results[self._functions.index(wanted)]

    def _pulled(self, wanted: Function | str, t: Tensor, x: Tensor, modes: Tensor, *cotangents: Tensor) -> list[Tensor]:
        """By t, x and the variables. A tape would have recorded the graph as it was before it was edited."""
        sources = [t, x, *self._variables]
        gradients = tf.gradients(tf.nest.flatten(self._held(wanted, t, x, modes)), sources, list(cotangents))
        return [
            tf.zeros(source.shape, source.dtype) if gradient is None else tf.convert_to_tensor(gradient)
            for source, gradient in zip(sources, gradients, strict=True)
        ]


def _described(places: list[int], operations: Sequence[Operation], originals: dict[str, Operation]) -> _Switch:
    op = operations[places[0]]
    line = users_line(originals.get(op.name, op))
    kind = kind_of(op)
    if kind is None:
        raise finding.unheld(line, f"the jumps of {op.type} are not known")
    shape = op.outputs[0].shape
    if not shape.is_fully_defined() or _TELLING_BATCH not in shape:
        raise finding.unheld(line, "its result has no axis for the batch")
    sizes = shape.as_list()
    axis = sizes.index(_TELLING_BATCH)
    sides = kind.gaps(op, kind.level(op)).shape[-1]
    return _Switch(places, axis, sizes[:axis] + sizes[axis + 1 :], sides, line)


def _hold(switch: _Switch, operations: Sequence[Operation], modes: Tensor) -> _Holding:
    """Replaces the switch's results in the graph."""
    results = [operations[place].outputs[0] for place in switch.places]
    consumers = [each.consumers() for each in results]
    op = results[0].op
    kind = kind_of(op)
    assert kind is not None
    batch = modes.shape[0]

    def by_row(values: Tensor, *shape: int) -> Tensor:
        return tf.reshape(move_axis(tf.cast(values, modes.dtype), switch.axis, 0), [batch, *shape])

    present = kind.level(op)
    given = move_axis(tf.reshape(modes, [batch, *switch.shape]), 0, switch.axis)
    level = tf.stop_gradient(tf.where(tf.math.is_nan(given), present, tf.cast(given, present.dtype)))
    held = kind.result(op, level)
    for result, its_consumers in zip(results, consumers, strict=True):
        rewire(its_consumers, result, held)

    gaps = by_row(kind.gaps(op, level), -1, switch.sides)
    has_left = by_row(tf.abs(present - level) > 0, -1, 1) > 0
    known = overwrite(tf.math.is_nan(gaps), 1, gaps)
    is_nearest = known <= tf.reduce_min(known, axis=2, keepdims=True)
    tiny = np.finfo(modes.dtype.as_numpy_dtype).tiny
    margins = select(has_left & is_nearest, tf.minimum(known, -tiny), tf.maximum(known, 0))
    return _Holding(by_row(level, -1), tf.reshape(gaps, [batch, -1]), tf.reshape(margins, [batch, -1]))
