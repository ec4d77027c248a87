"""A policy as one file that runs without TensorFlow: ONNX, or LiteRT's TFLite."""

import importlib.util
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.lite.python.util import get_grappler_config, run_graph_optimizations
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfrl.errors import missing_extra
from tfrl.policies.export import SUFFIXES  # noqa: F401
from tfrl.policies.interface import Interface
from tfrl.storage.files import atomic_file

_OPSET = 18
_FLOAT32, _FLOAT64 = (each.as_datatype_enum for each in (tf.float32, tf.float64))

#: An export's signature: from tensors by name to tensors by name.
Serve = Callable[..., dict[str, Tensor]]


def write_portable(path: Path, interface: Interface, serve: Serve, deterministic: bool) -> None:
    """Writes the format that the suffix of `path` names."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder, and this export is one file. Choose another name.")
    convert = _onnx if path.suffix.lower() == ".onnx" else _tflite
    converted = convert(interface, serve)
    with atomic_file(path) as file:
        file.write(converted)


def _tflite(interface: Interface, serve: Serve) -> bytes:
    module = tf.Module()
    module.serve = _in_float32(serve, interface.inputs("serve"))
    with tempfile.TemporaryDirectory(prefix="tfrl-") as folder:
        tf.saved_model.save(
            module, folder, module.serve, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        return tf.lite.TFLiteConverter.from_saved_model(folder).convert()


def _onnx(interface: Interface, serve: Serve) -> bytes:
    if importlib.util.find_spec("tf2onnx") is None:
        raise missing_extra("Exporting to ONNX", "onnx")
    import tf2onnx

    specs = interface.inputs("serve") + [tf.TensorSpec([None], tf.float32, "uniform")] * bool(interface.players)

    def decide(uniform: Tensor | None = None, **inputs: Tensor) -> dict[str, Tensor]:
        outputs = dict(serve(**inputs))
        if uniform is not None:
            outputs["action"] = _drawn(outputs["probabilities"], uniform)
            outputs["valid"] = outputs.get("valid", True) & (uniform >= 0) & (uniform < 1)
        # In ONNX, an input and an output of the same name are the same value.
        return {f"next_{name}" if name in inputs else name: value for name, value in outputs.items()}

    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    function = _in_float32(decide, specs)
    model = tf2onnx.convert.from_function(function, specs, opset=_OPSET, custom_rewriter=[_keep_selections])[0]
    if unknown := {node.op_type for node in model.graph.node if not _is_standard(node)}:
        raise ValueError(f"ONNX has no {', '.join(sorted(unknown))}. Change the network, or export a SavedModel.")
    for node in model.graph.node:
        # To TensorFlow a seed of 0 is none, but to ONNX it is a seed, and every process would draw alike.
        for seed in [each for each in node.attribute if each.name == "seed"]:
            node.attribute.remove(seed)
    for value in [*model.graph.input, *model.graph.output]:
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


def _keep_selections(graph: Any, nodes: list[Any]) -> list[Any]:
    """Unless told, tf2onnx turns `where` into two products and a sum, which lets a NaN on the other side through."""
    import onnx

    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def _is_standard(node: Any) -> bool:
    import onnx

    return onnx.defs.has(node.op_type, node.domain)


def _drawn(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """The first action whose cumulative probability exceeds `uniform`. Rounding never picks an impossible one."""
    possible = tf.cast(probabilities > 0, tf.float32)
    exceeds = tf.cast(tf.cumsum(probabilities, axis=1) > uniform[:, None], tf.float32)
    place = np.arange(probabilities.shape[1], dtype=np.float32)
    # Of those that exceed it, the first scores highest. If none does, the last possible one wins.
    score = possible * (1 + place + 2 * exceeds * (len(place) - place))
    return tf.cast(tf.argmax(score, axis=1), tf.int32)


def _in_float32(serve: Serve, specs: list[tf.TensorSpec]) -> Any:
    """`serve` with its weights as constants and without float64, for which small runtimes lack most operations."""

    def by_position(*tensors: Tensor) -> dict[str, Tensor]:
        return serve(**{spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)})

    traced = tf.function(by_position, autograph=False).get_concrete_function(*specs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
    # What depends on no input is worked out first, in full precision: a variance may lie far outside float32's range.
    folding = get_grappler_config(["constfold"])
    graph = run_graph_optimizations(frozen.graph.as_graph_def(), frozen.inputs, frozen.outputs, folding, frozen.graph)
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        node.device = ""
        for attribute in node.attr.values():
            _narrow(attribute)

    def narrowed(*tensors: Tensor) -> dict[str, Tensor]:
        inputs = {each.name: tensor for each, tensor in zip(frozen.inputs, tensors, strict=True)}
        outputs = tf.graph_util.import_graph_def(graph, inputs, [each.name for each in frozen.outputs])
        return dict(zip(sorted(traced.structured_outputs), outputs, strict=True))

    return tf.function(narrowed, input_signature=specs, autograph=False)


def _narrow(attribute: Any) -> None:
    if types := attribute.list.type:
        types[:] = [_FLOAT32 if each == _FLOAT64 else each for each in types]
    elif attribute.type == _FLOAT64:
        attribute.type = _FLOAT32
    elif attribute.tensor.dtype == _FLOAT64:
        values = np.clip(tf.make_ndarray(attribute.tensor), tf.float32.min, tf.float32.max)
        attribute.tensor.CopyFrom(tf.make_tensor_proto(values.astype(np.float32)))
