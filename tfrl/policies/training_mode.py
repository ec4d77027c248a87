"""Finding the layers that compute something else with `training=True`, such as dropout and batch normalisation."""

import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor


class _Call(NamedTuple):
    layer: keras.layers.Layer
    operations: list[str]


def layer_with_training_mode(model: keras.Model, networks: Sequence[keras.layers.Layer]) -> keras.layers.Layer | None:
    """The first such layer among the `networks` that `model` calls, unless it is frozen.

    It goes by the operations that a layer traces in each mode, so a user's own layers count too. Nothing is run.
    """
    inner = {id(layer): layer for network in networks for layer in network._flatten_layers()}  # noqa: SLF001
    layers = [layer for layer in inner.values() if "training" in inspect.signature(layer.call).parameters]
    if not layers:
        return None
    inference = _calls(model, layers, training=False)
    training = _calls(model, layers, training=True)
    return next((each.layer for each, other in zip(training, inference, strict=False) if each != other), None)


def _calls(model: keras.Model, layers: list[keras.layers.Layer], *, training: bool) -> list[_Call]:
    """The calls of `layers` in the order in which they end, so an inner layer comes before the one that holds it."""
    calls: list[_Call] = []

    def forward(*inputs: Tensor) -> None:
        model(list(inputs) if len(inputs) > 1 else inputs[0], training=False)

    with contextlib.ExitStack() as stack:
        for layer in layers:
            stack.enter_context(_recorded(layer, calls, training=training and not _is_frozen(layer)))
        specs = [tf.TensorSpec([1, *each.shape[1:]], each.dtype) for each in model.inputs]
        tf.function(forward, autograph=False).get_concrete_function(*specs)
    return calls


@contextlib.contextmanager
def _recorded(layer: keras.layers.Layer, calls: list[_Call], *, training: bool) -> Iterator[None]:
    """Puts `layer` in one mode, whatever its caller says, and adds its calls to `calls`."""
    original = layer.call

    def call(*args: Any, **kwargs: Any) -> Any:
        graph = tf.compat.v1.get_default_graph()
        earlier = len(graph.get_operations())
        outputs = original(*args, **kwargs | {"training": training})
        calls.append(_Call(layer, [each.type for each in graph.get_operations()[earlier:]]))
        return outputs

    vars(layer)["call"] = call
    try:
        yield
    finally:
        del vars(layer)["call"]


def _is_frozen(layer: keras.layers.Layer) -> bool:
    keeps_statistics = isinstance(layer, keras.layers.BatchNormalization) and layer.momentum == 1
    return keeps_statistics or not layer.trainable
