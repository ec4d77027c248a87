"""Finding the layers that compute something else with `training=True`, such as dropout and batch normalisation."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.policies.interface import as_model_inputs


class _Call(NamedTuple):
    layer: keras.layers.Layer
    operations: list[str]


def layer_with_training_mode(model: keras.Model, networks: Sequence[keras.layers.Layer]) -> keras.layers.Layer | None:
    """The first such layer among the `networks` that `model` calls, unless it is frozen.

    It goes by the operations that a layer traces in each mode, so a user's own layers count too. Nothing is run.
    """
    switchable = {}  # By identity, since networks may share a layer.
    for network in networks:
        for layer in network._flatten_layers():  # noqa: SLF001
            if "training" in inspect.signature(layer.call).parameters:
                switchable[id(layer)] = layer
    if not switchable:
        return None
    layers = list(switchable.values())
    inference_calls = _calls(model, layers, training=False)
    training_calls = _calls(model, layers, training=True)
    for in_training, in_inference in zip(training_calls, inference_calls, strict=False):
        if in_training != in_inference:
            return in_training.layer
    return None


def _calls(model: keras.Model, layers: list[keras.layers.Layer], *, training: bool) -> list[_Call]:
    """The calls of `layers` in the order in which they end, so an inner layer comes before the one that holds it."""
    calls: list[_Call] = []

    def forward(*inputs: Tensor) -> None:
        model(as_model_inputs(list(inputs)), training=False)

    with contextlib.ExitStack() as stack:
        for layer in layers:
            trains = training and not _is_frozen(layer)
            stack.enter_context(_recorded(layer, calls, training=trains))
        specs = [tf.TensorSpec([1, *each.shape[1:]], each.dtype) for each in model.inputs]
        tf.function(forward, autograph=False).get_concrete_function(*specs)
    return calls


@contextlib.contextmanager
def _recorded(layer: keras.layers.Layer, calls: list[_Call], *, training: bool) -> Iterator[None]:
    """Puts `layer` in one mode, whatever its caller says, and adds its calls to `calls`."""
    original = layer.call

    def call(*args: object, **kwargs: object) -> object:
        graph = tf.compat.v1.get_default_graph()
        earlier = len(graph.get_operations())
        outputs = original(*args, **kwargs | {"training": training})
        added = graph.get_operations()[earlier:]
        calls.append(_Call(layer, [operation.type for operation in added]))
        return outputs

    vars(layer)["call"] = call
    try:
        yield
    finally:
        del vars(layer)["call"]


def _is_frozen(layer: keras.layers.Layer) -> bool:
    keeps_statistics = isinstance(layer, keras.layers.BatchNormalization) and layer.momentum == 1
    return keeps_statistics or not layer.trainable
