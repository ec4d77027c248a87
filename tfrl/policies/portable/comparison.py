"""Whether a converted file acts as its policy does, and if not, which operation is to blame."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.core.errors import NonFiniteError
from tfrl.core.spaces.bounds import center_and_unit
from tfrl.policies.interface import VALUES_KEY, Interface
from tfrl.policies.portable.converters import Arrays, Converter, Run
from tfrl.policies.portable.frozen import FrozenGraph

# Runtimes round differently. These shares of a value, and of how far it moves between inputs, are put down to that.
_ROUNDING = 1e-5
_SHARE_OF_RANGE = 1e-3
# So is a few times what the policy's own output moves by when only the last bits of its input do.
_NUDGE = 1e-6
_NUDGES = 8
_SENSITIVITY = 4


class Mismatch(NamedTuple):
    """An output on which a file and its policy differ: in which rows, and their values at the first such entry."""

    output: str
    rows: np.ndarray
    found: float
    expected: float


class Expectation:
    """What a policy gives for a batch of `inputs`, and how far from each value a faithful file may lie.

    Args:
        decide: The policy, as `Interface.decide` without noise.
        drawn: Whether the file draws its actions. Only the distribution that it draws from is compared then.
    """

    def __init__(self, interface: Interface, decide: Run, inputs: Arrays, *, drawn: bool) -> None:
        generator = np.random.default_rng(0)
        outputs = decide(inputs)
        nudged = [decide(_nudged(inputs, generator)) for _ in range(_NUDGES)]
        # Where the policy itself overflows, it has no action to compare with.
        rows = len(outputs[interface.actions.names[0]])
        valid = np.ones(rows, bool)
        for each in [outputs, *nudged]:
            valid &= each.get("valid", True)
        if not valid.any():
            raise NonFiniteError("The network's output is NaN or infinite for every observation tried. Train it anew.")

        def valid_rows(arrays: Arrays) -> Arrays:
            return {name: _flat(each[valid]) for name, each in arrays.items()}

        self.inputs = {name: each[valid] for name, each in inputs.items()}
        self._outputs = valid_rows(outputs)
        others = list(map(valid_rows, nudged))
        units = _units(interface)
        self._slack = {}
        for name, values in self._outputs.items():
            if name != VALUES_KEY:  # A file does not give them. They only show which choices are tied.
                nudged_values = [other[name] for other in others]
                self._slack[name] = _slack(values, nudged_values, units.get(name, 1.0))
        self._excuse_choices(interface, drawn)

    def mismatch(self, outputs: Arrays) -> Mismatch | None:
        """The first output that is off, of a file's for the first rows of `inputs`. Actions come first."""
        for name in sorted(self._slack.keys() & outputs.keys()):
            found = _flat(outputs[name])
            expected = self._outputs[name][: len(found)]
            slack = self._slack[name][: len(found)]
            off = ~(abs(found - expected) <= slack)  # Written so that a NaN is off.
            if off.any():
                rows = np.flatnonzero(off.any(axis=1))
                return Mismatch(name, rows, found[off][0], expected[off][0])
        return None

    def _excuse_choices(self, interface: Interface, drawn: bool) -> None:
        """Lets pass the actions that rounding or chance may well change."""
        actions = interface.actions
        if actions.branches:
            scores = self._outputs.get(VALUES_KEY, self._outputs["probabilities"])
            tied = _tied(interface, scores, interface.legal_mask(self.inputs))
            for name in actions.branches.names:
                self._slack[name][tied] = np.inf
            if not interface.stochastic:  # Its probabilities are the one-hot choice.
                self._slack["probabilities"][tied] = np.inf
        if actions.continuous:
            for name, box in zip(actions.continuous.names, actions.continuous.parts.values(), strict=True):
                if not np.issubdtype(box.dtype, np.floating):  # It may be rounded from either side of a half.
                    self._slack[name] += 1
        if drawn:
            for name in actions.names:
                self._slack[name][:] = np.inf


def first_faulty_operation(graph: FrozenGraph, converter: Converter, inputs: Arrays) -> tf.Operation | None:
    """The first operation whose result differs between TensorFlow and a file that gives out all its results."""
    tensors = {f"result_{number}": each for number, each in enumerate(graph.intermediates())}
    function = graph.function({name: each.name for name, each in tensors.items()})
    with tf.device("CPU"):
        arguments = [tf.constant(inputs[spec.name]) for spec in graph.specs]
        results = function.get_concrete_function()(*arguments)
    run_file = converter.open(converter.convert(function))
    converted = run_file(inputs)
    for name, tensor in tensors.items():
        expected = results[name].numpy().astype(np.float64)
        found = converted[name].astype(np.float64)
        size = abs(expected).max(where=abs(expected) < 1e30, initial=1)  # Masked logits are huge.
        if found.shape != expected.shape:
            return tensor.op
        if not np.allclose(found, expected, rtol=1e-4, atol=_ROUNDING * size, equal_nan=True):
            return tensor.op
    return None


def _flat(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), -1).astype(np.float64)


def _nudged(inputs: Arrays, generator: np.random.Generator) -> Arrays:
    """`inputs` with the last bits of each float changed."""
    nudged = dict(inputs)
    for name, values in inputs.items():
        if values.dtype == np.float32:
            factors = 1 + _NUDGE * generator.choice([-1, 1], values.shape)
            nudged[name] = np.clip(values * factors, tf.float32.min, tf.float32.max).astype(np.float32)
    return nudged


def _units(interface: Interface) -> dict[str, np.ndarray]:
    """The size of each entry of the outputs that are in the task's units."""
    actions = interface.actions
    units = {}
    for name, part in zip(actions.names, actions.parts.values(), strict=True):
        if isinstance(part, spaces.Box):
            _, units[name] = center_and_unit(part)
    if actions.continuous:
        joined = np.concatenate([units[name] for name in actions.continuous.names])
        units["mean"] = joined
        units["std"] = joined
    return units


def _slack(values: np.ndarray, nudged: list[np.ndarray], unit: np.ndarray | float) -> np.ndarray:
    """How far each of `values`, [row, entry], may be off."""
    distance = abs(values - np.median(values, axis=0))
    # Medians, so that a few huge rows excuse nothing in the others.
    moves = np.maximum(distance, np.median(distance, axis=0))
    sensitivity = abs(np.array(nudged) - values).max(axis=0)
    rounding = _ROUNDING * (abs(values) + unit)
    return rounding + _SHARE_OF_RANGE * moves + _SENSITIVITY * sensitivity


def _tied(interface: Interface, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """For each row, whether some branch has two legal choices whose `scores` differ only by rounding."""
    branches = interface.actions.branches
    assert branches
    padded = branches.pad(tf.constant(scores)).numpy()
    if mask is not None:
        mask = tf.constant(mask)
    legal = branches.legal(mask).numpy()
    best = np.where(legal, padded, -np.inf).max(axis=-1, keepdims=True)
    rounding = _ROUNDING * abs(padded).max(axis=-1, keepdims=True)
    near_best = legal & (best - padded <= rounding)
    tied_branches = near_best.sum(axis=-1) > 1
    return tied_branches.any(axis=-1)
