"""A policy's graph in the form that converters take best: constant weights, float32, and plain operations."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow import Tensor
from tensorflow.lite.python.util import get_grappler_config, run_graph_optimizations
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

_FLOAT32 = tf.float32.as_datatype_enum
_FLOAT64 = tf.float64.as_datatype_enum

#: An export's signature: from tensors by name to tensors by name.
Serve = Callable[..., dict[str, Tensor]]
#: For types of elementwise operation that a converter lacks or gets wrong, the same by other operations.
Substitutes = Mapping[str, Callable[[Tensor], Tensor]]


class FrozenGraph:
    """`serve` with its weights as constants and without float64, for which small runtimes lack most operations.

    Attributes:
        specs: Its inputs.
        outputs: The tensor of each output, by their names.
    """

    def __init__(self, serve: Serve, specs: list[tf.TensorSpec], substitutes: Substitutes) -> None:
        def by_position(*tensors: Tensor) -> dict[str, Tensor]:
            return serve(**{spec.name: tensor for spec, tensor in zip(specs, tensors, strict=True)})

        traced = tf.function(by_position, autograph=False).get_concrete_function(*specs)
        frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False, aggressive_inlining=True)
        # What depends on no input is worked out first, in full precision: a variance may lie far outside float32.
        folding = get_grappler_config(["constfold"])
        graph = frozen.graph.as_graph_def()
        graph = run_graph_optimizations(graph, frozen.inputs, frozen.outputs, folding, frozen.graph)
        inner_nodes = [node for function in graph.library.function for node in function.node_def]
        for node in [*graph.node, *inner_nodes]:
            node.device = ""
            for attribute in node.attr.values():
                _narrow(attribute)
        for node in list(graph.node):
            if node.op in substitutes and node.attr["T"].type == _FLOAT32:
                _substitute(graph, node, substitutes[node.op])

        self._graph = graph
        self._inputs = [each.name for each in frozen.inputs]
        self.specs = specs
        names = sorted(traced.structured_outputs)
        self.outputs = {name: each.name for name, each in zip(names, frozen.outputs, strict=True)}

    def function(self, outputs: Mapping[str, str]) -> tf.types.experimental.PolymorphicFunction:
        """The function from the inputs, by position, to these tensors of the graph, each under a name."""

        def imported(*tensors: Tensor) -> dict[str, Tensor]:
            inputs = dict(zip(self._inputs, tensors, strict=True))
            values = tf.graph_util.import_graph_def(self._graph, inputs, list(outputs.values()))
            return dict(zip(outputs, values, strict=True))

        return tf.function(imported, input_signature=self.specs, autograph=False)

    def intermediates(self) -> list[Tensor]:
        """The batches of numbers that it works out without a random draw, each after those that it is made from."""
        with tf.Graph().as_default() as graph:
            tf.graph_util.import_graph_def(self._graph, name="")
        drawn = set()
        found: list[Tensor] = []
        for operation in graph.get_operations():
            follows_draw = any(each.op in drawn for each in operation.inputs)
            if operation.type.startswith("Random") or follows_draw:
                drawn.add(operation)
            elif operation.type not in ("Placeholder", "Identity"):
                found += filter(_is_batch, operation.outputs)
        return found


def _is_batch(tensor: Tensor) -> bool:
    has_batch_axis = bool(tensor.shape.rank) and tensor.shape[0] is None
    return has_batch_axis and tensor.dtype in (tf.float32, tf.int32, tf.int64, tf.bool)


def _narrow(attribute: tf.compat.v1.AttrValue) -> None:
    """Turns float64 into float32 in an attribute of a node: a list of types, a type or a constant."""
    if types := attribute.list.type:
        for index, dtype in enumerate(types):
            if dtype == _FLOAT64:
                types[index] = _FLOAT32
    elif attribute.type == _FLOAT64:
        attribute.type = _FLOAT32
    elif attribute.tensor.dtype == _FLOAT64:
        values = np.clip(tf.make_ndarray(attribute.tensor), tf.float32.min, tf.float32.max)
        attribute.tensor.CopyFrom(tf.make_tensor_proto(values.astype(np.float32)))


def _substitute(graph: tf.compat.v1.GraphDef, node: tf.compat.v1.NodeDef, function: Callable[[Tensor], Tensor]) -> None:
    """Adds the operations of `function` to `graph`, and makes `node` pass on their result."""
    with tf.Graph().as_default() as scratch, scratch.name_scope(f"{node.name}/substitute/"):
        result = function(tf.compat.v1.placeholder(tf.float32))
    argument, *operations = scratch.as_graph_def().node
    for operation in operations:
        for index, source in enumerate(operation.input):
            if source == argument.name:
                operation.input[index] = node.input[0]
    graph.node.extend(operations)
    identity = tf.compat.v1.NodeDef(name=node.name, op="Identity", input=[result.name], attr={"T": node.attr["T"]})
    node.CopyFrom(identity)
