"""Converting a policy, and keeping the file only if it acts as the policy does."""

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.storage.files import atomic_file
from tfrl.policies.interface import STATE_KEY, Interface
from tfrl.policies.portable.c.files import require_free, write_program
from tfrl.policies.portable.c.program import NOISE_KEY, Program
from tfrl.policies.portable.c.running import find_compiler, run_program
from tfrl.policies.portable.c.translation import translate
from tfrl.policies.portable.comparison import Expectation, Mismatch, first_faulty_operation
from tfrl.policies.portable.converters import REMEDY, Arrays, Converter, LiteRT, Onnx, OnnxForC, Run
from tfrl.policies.portable.frozen import FrozenGraph, Serve
from tfrl.policies.portable.probes import probes

_UNIFORM = tf.TensorSpec([None], tf.float32, "uniform")
_NEXT_STATE = "next_state"
_ROWS_TO_BLAME_BY = 8


@dataclasses.dataclass(frozen=True)
class Original:
    """The policy that a file is made from.

    Attributes:
        serve: The signature to convert.
        decide: What `act` runs, as `Interface.decide`.
        variables: Its weights and statistics.
        draws: Whether `serve` draws its actions.
    """

    interface: Interface
    serve: Serve
    decide: Callable[[dict[str, Tensor]], dict[str, Tensor]]
    variables: Sequence[tf.Variable]
    draws: bool


def write_portable(path: Path, original: Original) -> None:
    """Writes the format that the suffix of `path` names."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, and this export is one file. Choose another name.")
    if path.suffix.lower() == ".c":
        _write_c(path, original)
        return
    if path.suffix.lower() == ".onnx":
        converter: Converter = Onnx()
        graph = _onnx_graph(original, converter, takes_noise=False)
    else:
        converter = LiteRT()
        graph = FrozenGraph(original.serve, original.interface.inputs("serve"), converter.substitutes)
    converted = converter.convert(graph.function(graph.outputs))
    _Trial(original, graph).require_faithful(converted, converter)
    with atomic_file(path) as file:
        file.write(converted)


def _write_c(path: Path, original: Original) -> None:
    require_free(path)
    converter = OnnxForC()
    graph = _onnx_graph(original, converter, takes_noise=True)
    converted = converter.convert(graph.function(graph.outputs))
    trial = _Trial(original, graph)
    trial.require_faithful(converted, converter)

    row = _rows(trial.inputs, np.arange(1))
    translation = translate(converted, row, converter.open(converted)(row))
    program = Program(path.stem, translation, original.interface.actions)
    if compiler := find_compiler():
        trial.require_faithful_program(program, compiler, converter)
    else:
        warnings.warn(
            f"There is no cc, gcc or clang on the PATH, so {path.name} was compared with the policy only before its "
            "translation to C. Install one and export again, or compare the compiled file with policy.step.",
            stacklevel=5,
        )
    write_program(path, program)


def _onnx_graph(original: Original, converter: Converter, *, takes_noise: bool) -> FrozenGraph:
    """The signature as ONNX files have it. That of a game takes its random numbers from the caller.

    Args:
        takes_noise: Whether any other policy that draws takes its noise too, as the last input.
    """
    interface = original.interface
    specs = interface.inputs("serve")
    if shared := {spec.name for spec in specs} & set(interface.actions.names):
        raise ValueError(f"An input and an output would both be called {shared.pop()}. Rename that key of the actions.")
    if original.draws and interface.plays_game:
        specs.append(_UNIFORM)
    elif original.draws and takes_noise:
        specs.append(tf.TensorSpec([None, *interface.actions.noise_shape], tf.float32, NOISE_KEY))

    def serve(uniform: Tensor | None = None, noise: Tensor | None = None, **inputs: Tensor) -> dict[str, Tensor]:
        outputs = dict(original.serve(**inputs))
        if noise is not None:
            outputs = interface.choose_anew(outputs, noise)
        if uniform is not None:
            outputs["action"] = _drawn(outputs["probabilities"], uniform)
            outputs["valid"] = outputs.get("valid", True) & (uniform >= 0) & (uniform < 1)
        if STATE_KEY in outputs:  # In ONNX, an input and an output of the same name are the same value.
            outputs[_NEXT_STATE] = outputs.pop(STATE_KEY)
        return outputs

    return FrozenGraph(serve, specs, converter.substitutes)


def _drawn(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """The first action whose cumulative probability exceeds `uniform`. Rounding never picks an impossible one."""
    possible = tf.cast(probabilities > 0, tf.float32)
    exceeds = tf.cast(tf.cumsum(probabilities, axis=1) > uniform[:, None], tf.float32)
    place = np.arange(probabilities.shape[1], dtype=np.float32)
    # Of those that exceed it, the first scores highest. If none does, the last possible one wins.
    score = possible * (1 + place + 2 * exceeds * (len(place) - place))
    return tf.cast(tf.argmax(score, axis=1), tf.int32)


class _Trial:
    """Inputs for files that are made from `graph`, and what the policy gives for them."""

    def __init__(self, original: Original, graph: FrozenGraph) -> None:
        def decide(inputs: Arrays) -> Arrays:
            with tf.device("CPU"):  # A GPU multiplies with fewer bits.
                outputs = original.decide({name: tf.constant(each) for name, each in inputs.items()})
            return {name: each.numpy() for name, each in outputs.items()}

        interface = original.interface
        tried = probes(interface, original.variables)
        self._graph = graph
        self._expectation = Expectation(interface, decide, tried, drawn=original.draws)
        self.inputs = interface.as_export_inputs(self._expectation.inputs)
        self._rows = len(next(iter(self.inputs.values())))
        for spec in graph.specs:
            if spec.name in (_UNIFORM.name, NOISE_KEY):
                self.inputs[spec.name] = np.zeros([self._rows, *spec.shape[1:]], np.float32)

    def require_faithful(self, file: bytes, converter: Converter) -> None:
        # A runtime may take other kernels for the single row that it will mostly be given.
        for count in (self._rows, 1):
            inputs = _rows(self.inputs, np.arange(count))
            outputs = _run(lambda inputs: converter.open(file)(inputs), converter, inputs)
            if mismatch := self._expectation.mismatch(outputs):
                failing_inputs = _rows(self.inputs, mismatch.rows[:_ROWS_TO_BLAME_BY])
                culprit = _culprit(self._graph, converter, failing_inputs)
                raise ValueError(f"{_describe(mismatch, converter, count)} {culprit} {REMEDY}")

    def require_faithful_program(self, program: Program, compiler: str, converter: Converter) -> None:
        outputs = _run(functools.partial(run_program, compiler, program), converter, self.inputs)
        if mismatch := self._expectation.mismatch(outputs):
            culprit = "The graph was right until emx-onnx-cgen translated it."
            raise ValueError(f"{_describe(mismatch, converter, self._rows)} {culprit} {REMEDY}")


def _run(run: Run, converter: Converter, inputs: Arrays) -> Arrays:
    try:
        outputs = run(inputs)
    except Exception as error:  # ONNX Runtime's errors have no other base.
        raise ValueError(f"The {converter.name} file does not run, so it is not kept: {error} {REMEDY}") from error
    if _NEXT_STATE in outputs:
        outputs[STATE_KEY] = outputs.pop(_NEXT_STATE)
    return outputs


def _rows(inputs: Arrays, rows: np.ndarray) -> Arrays:
    return {name: each[rows] for name, each in inputs.items()}


def _describe(mismatch: Mismatch, converter: Converter, count: int) -> str:
    return (
        f"The {converter.name} file does not act as the policy does, so it is not kept: for {len(mismatch.rows)} of "
        f"{count} observations its {mismatch.output!r} differs, such as {mismatch.found:.6g} for "
        f"{mismatch.expected:.6g}."
    )


def _culprit(graph: FrozenGraph, converter: Converter, inputs: Arrays) -> str:
    # The search converts a graph of its own. If that fails, the mismatch is still the error to report.
    with contextlib.suppress(Exception):
        if operation := first_faulty_operation(graph, converter, inputs):
            return f"The likely cause is the converter's version of {operation.type}, at {operation.name}."
    return "No one operation was found to be wrong: the converter may join several wrongly, or float32 is too coarse."
