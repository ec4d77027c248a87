"""The file formats: how a graph becomes one, and how one is run."""

import abc
import importlib.util
import logging
import re
import tempfile
import warnings
from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.lite.python.convert_phase import ConverterError

from tfrl.core.errors import missing_extra
from tfrl.policies.portable.frozen import Substitutes

if TYPE_CHECKING:
    import onnx

_OPSET = 18
REMEDY = "Change the network, or export a SavedModel."

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], Arrays]


def _softplus(x: Tensor) -> Tensor:
    """LiteRT's own, log(1 + exp(x)), overflows from 89 on."""
    return tf.maximum(x, 0.0) + tf.math.log(1 + tf.exp(-tf.abs(x)))


def _erfc(x: Tensor) -> Tensor:
    """Part of gelu."""
    return 1 - tf.math.erf(x)


def _expm1(x: Tensor) -> Tensor:
    return tf.exp(x) - 1


class Converter(abc.ABC):
    """One format."""

    name: str
    substitutes: Substitutes

    @abc.abstractmethod
    def convert(self, function: tf.types.experimental.PolymorphicFunction) -> bytes:
        """The file for a function with an input signature. An operation that the format lacks raises `ValueError`."""

    @abc.abstractmethod
    def open(self, file: bytes) -> Run:
        """The file as a function, from inputs by name to outputs by name."""


class Onnx(Converter):
    """By tf2onnx and ONNX Runtime."""

    name = "ONNX"
    substitutes = MappingProxyType({"Erfc": _erfc, "Expm1": _expm1})

    def __init__(self) -> None:
        if not all(map(importlib.util.find_spec, ["tf2onnx", "onnxruntime"])):
            raise missing_extra("Exporting to ONNX", "onnx")

    def convert(self, function: tf.types.experimental.PolymorphicFunction) -> bytes:
        import onnx
        import tf2onnx

        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        specs = function.input_signature
        model, _ = tf2onnx.convert.from_function(function, specs, opset=_OPSET, custom_rewriter=[_keep_selections])
        unknown = {node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type, node.domain)}
        if unknown:
            raise ValueError(f"ONNX has no {', '.join(sorted(unknown))}. {REMEDY}")
        for node in model.graph.node:
            _unseed(node)
        for value in [*model.graph.input, *model.graph.output]:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        return model.SerializeToString()

    def open(self, file: bytes) -> Run:
        import onnxruntime

        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        names = [each.name for each in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


class OnnxForC(Onnx):
    """The first half of the way to C."""

    name = "C"

    def __init__(self) -> None:
        if not all(map(importlib.util.find_spec, ["tf2onnx", "onnxruntime", "emx_onnx_cgen"])):
            raise missing_extra("Exporting to C", "c")


class LiteRT(Converter):
    """By TensorFlow's own converter and interpreter."""

    name = "LiteRT"
    substitutes = MappingProxyType({"Softplus": _softplus, "Expm1": _expm1})

    def convert(self, function: tf.types.experimental.PolymorphicFunction) -> bytes:
        module = tf.Module()
        module.serve = function
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with tempfile.TemporaryDirectory(prefix="tfrl-") as folder:
            tf.saved_model.save(module, folder, module.serve, options)
            try:
                return tf.lite.TFLiteConverter.from_saved_model(folder).convert()
            except ConverterError as error:
                raise ValueError(_lacking(str(error))) from None

    def open(self, file: bytes) -> Run:
        with warnings.catch_warnings(action="ignore"):  # It advises a package that only serving needs.
            runner = tf.lite.Interpreter(model_content=file).get_signature_runner()
        return lambda inputs: runner(**inputs)


def _lacking(report: str) -> str:
    """What is wrong, from the pages that LiteRT's converter reports."""
    operations = sorted(set(re.findall(r"'tfl?\.(\w+)' op", report)))
    if any(each.startswith("TensorList") for each in operations):
        return (
            "LiteRT cannot convert the loop of an LSTM, GRU or other recurrent layer in the network. Give that layer "
            "unroll=True, which keeps its weights, or export to ONNX or a SavedModel."
        )
    if operations:
        return f"LiteRT has no {', '.join(operations)}. {REMEDY}"
    return f"LiteRT cannot convert this policy. {REMEDY} Its converter says: {report[:500]}"


def _keep_selections(graph: Any, nodes: list[Any]) -> list[Any]:
    """Unless told, tf2onnx turns `where` into two products and a sum, which lets a NaN on the other side through."""
    import onnx

    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) == onnx.TensorProto.FLOAT:
            node.set_attr("handles_nan", True)
    return nodes


def _unseed(node: "onnx.NodeProto") -> None:
    """To TensorFlow a seed of 0 is none. To ONNX it is a seed, with which every process would draw alike."""
    for seed in [each for each in node.attribute if each.name == "seed"]:
        node.attribute.remove(seed)
