"""An ONNX graph as one private C function, by emx-onnx-cgen."""

import math
import re
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfrl.policies.portable.converters import REMEDY, Arrays

if TYPE_CHECKING:
    import onnx

#: The function's name. It takes a pointer to each input, and then to each output.
FUNCTION = "evaluate_graph"
# Threads have as little as 512 kB of stack.
_MOST_STACK_BYTES = 256 * 1024

_COMMENT = re.compile(r"/\*.*?\*/\n?", re.DOTALL)
_WEIGHT_DECLARATION = re.compile(r"^extern const .*\n", re.MULTILINE)
_WEIGHT_LOADER = re.compile(rf"^_Bool {FUNCTION}_load\(.*?^}}\n", re.MULTILINE | re.DOTALL)
_PUBLIC_DEFINITION = re.compile(rf"^(?=const |void {FUNCTION}\()", re.MULTILINE)
_BUFFER = re.compile(r"^    (\w+) tmp\w+((?:\[\d+\])+);$", re.MULTILINE)
_BUFFER_ARGUMENT = re.compile(r"(?:(?<=\()|(?<=, ))(?=(?:tmp\d+_\w+|field\d+)[,)])")
# The library's relu, minimum and maximum turn a NaN into a number, which would hide an overflow from `valid`.
_KEEPING_NAN = {
    "return a > 0.0f ? a : 0.0f;": "return a <= 0.0f ? 0.0f : a;",
    "return fminf(a, b);": "return a < b || isnan(a) ? a : b;",
    "return fmaxf(a, b);": "return a > b || isnan(a) ? a : b;",
}


class Field(NamedTuple):
    """An input or an output, for one row."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]


class Translation(NamedTuple):
    """The code of `FUNCTION` with its weights, its arguments, and the size of its buffers."""

    code: str
    inputs: list[Field]
    outputs: list[Field]
    buffer_bytes: int

    @property
    def has_static_buffers(self) -> bool:
        """Whether they are too large for the stack."""
        return self.buffer_bytes > _MOST_STACK_BYTES


def translate(file: bytes, some_inputs: Arrays, some_outputs: Arrays) -> Translation:
    """An ONNX file for a batch of one row. The arrays show the types and shapes of its inputs and outputs."""
    import onnx
    from emx_onnx_cgen.compiler import Compiler, CompilerOptions
    from emx_onnx_cgen.errors import CompilerError

    model = onnx.load_from_string(file)
    if any(node.op_type in ("Loop", "Scan", "If") for node in model.graph.node):
        raise ValueError(
            "A C file cannot hold the loop or branch in this network. Give an LSTM, GRU or other recurrent layer "
            "unroll=True, which keeps its weights, use tf.where in place of tf.cond, or export to ONNX or a SavedModel."
        )
    inputs = [_field(value.name, some_inputs) for value in model.graph.input]
    outputs = [_field(value.name, some_outputs) for value in model.graph.output]
    if empty := [field.name for field in [*inputs, *outputs] if 0 in field.shape]:
        raise ValueError(f"C has no empty arrays, and {empty[0]} is one. Leave it out of the task's space.")
    _fix_shapes(model.graph, [*inputs, *outputs])
    model = _folded(model)
    _copy_outputs(model.graph)
    _anonymize(model.graph)
    # A threshold of 0 is none: no buffer goes on the heap, and no weight into a file.
    options = CompilerOptions(model_name=FUNCTION, large_temp_threshold_bytes=0, large_weight_threshold=0)
    try:
        code = Compiler(options).compile(model)
    except CompilerError as error:
        raise ValueError(f"emx-onnx-cgen cannot translate this policy to C: {error}. {REMEDY}") from error

    code = _polished(code)
    translation = Translation(code, inputs, outputs, _buffer_bytes(code))
    if translation.has_static_buffers:
        static_code = _BUFFER.sub(lambda buffer: f"    static {buffer[0].lstrip()}", code)
        return translation._replace(code=static_code)
    return translation


def _field(name: str, batches: Arrays) -> Field:
    return Field(name, batches[name].dtype, batches[name].shape[1:])


def _fix_shapes(graph: "onnx.GraphProto", fields: list[Field]) -> None:
    del graph.value_info[:]
    for value, field in zip([*graph.input, *graph.output], fields, strict=True):
        axes = value.type.tensor_type.shape.dim
        del axes[:]
        for size in (1, *field.shape):
            axes.add(dim_value=size)


def _folded(model: "onnx.ModelProto") -> "onnx.ModelProto":
    """With constants in place of the shapes that it works out as it runs, which the library cannot follow."""
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC  # Standard operations only.
    with tempfile.TemporaryDirectory(prefix="tfrl-") as folder:
        options.optimized_model_filepath = str(Path(folder, "folded.onnx"))
        onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def _copy_outputs(graph: "onnx.GraphProto") -> None:
    """The library writes only what a node gives, and an output such as `std` may be a constant."""
    for value in graph.output:
        copy = f"{value.name} copied"
        graph.node.add(op_type="Identity", input=[value.name], output=[copy])
        value.name = copy


def _anonymize(graph: "onnx.GraphProto") -> None:
    """Numbers all names, so that no key of a space and no name of a layer reaches the code."""
    names = {value.name: f"field{number}" for number, value in enumerate([*graph.input, *graph.output])}
    names[""] = ""  # An optional input that is left out.

    def numbered(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}")

    for node in graph.node:
        node.name = ""
        node.input[:] = map(numbered, list(node.input))
        node.output[:] = map(numbered, list(node.output))
    for value in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        value.name = numbered(value.name)


def _polished(code: str) -> str:
    """The library's code as strict C99 without a public symbol, so that several policies link into one program."""
    for needless in (_COMMENT, _WEIGHT_DECLARATION, _WEIGHT_LOADER):
        code = needless.sub("", code)
    code = _PUBLIC_DEFINITION.sub("static ", code)
    # C99 does not convert an array of arrays to its const kind by itself.
    code = _BUFFER_ARGUMENT.sub("(void *)", code)
    for original, replacement in _KEEPING_NAN.items():
        code = code.replace(original, replacement)
    return re.sub(r"\n{3,}", "\n\n", code).strip()


def _buffer_bytes(code: str) -> int:
    sizes = {"bool": 1, "uint8_t": 1, "int8_t": 1, "float": 4, "int32_t": 4}
    total = 0
    for c_type, axes in _BUFFER.findall(code):
        count = math.prod(map(int, re.findall(r"\d+", axes)))
        total += count * sizes.get(c_type, 8)
    return total
