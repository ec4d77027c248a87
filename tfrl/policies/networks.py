"""The Keras layers between an observation's features and an agent's heads."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.sizes import require_layers
from tfrl.core.spaces.observations import Observations
from tfrl.policies.encoder import Features
from tfrl.policies.training_mode import layer_with_training_mode

Network = Callable[[], keras.layers.Layer]


class NetworkMaker:
    """A user's `network` function, with checks on what it returns.

    Attributes:
        description: The kinds of layer that it made, by which a checkpoint tells networks of equal shapes apart.
    """

    def __init__(self, function: Network) -> None:
        if isinstance(function, keras.layers.Layer) or not callable(function):
            raise TypeError(f"network must be a function that returns a new Keras layer, not {function!r}.")
        self._function = function
        self._made: list[keras.layers.Layer] = []
        self._needs_training_mode: keras.layers.Layer | None = None
        self.description = ""

    def __call__(self) -> keras.layers.Layer:
        layer = self._function()
        if not isinstance(layer, keras.layers.Layer):
            raise TypeError(f"The network function must return a Keras layer, not {layer!r}.")
        if any(layer is each for each in self._made):
            raise ValueError("The network function returned one layer twice. It must make a new one for each call.")
        self._made.append(layer)
        self.description = _describe(layer)
        return layer

    def check_use(self, model: keras.Model, agent: str) -> None:
        """Raises if a built agent has no such layer, or if its policy has losses that training would ignore."""
        if not self._made:
            raise ValueError(f"{agent} makes no use of network=. Leave it out.")
        inputs = [tf.zeros([1, *each.shape[1:]], each.dtype) for each in model.inputs]
        model(inputs if len(inputs) > 1 else inputs[0], training=False)
        if len(model.losses) > sum(bool(each.regularizer) for each in model.trainable_weights):
            raise ValueError(
                f"The network {self.description} has an activity_regularizer or calls add_loss, which tfrl cannot "
                "train on. Use a kernel_regularizer or a bias_regularizer instead."
            )
        self._needs_training_mode = layer_with_training_mode(model, self._made)

    def require_trainable(self) -> None:
        """Raises if a layer would be idle in training. An agent with one can still be restored, act and be exported."""
        if layer := self._needs_training_mode:
            fixed = "momentum=1.0" if isinstance(layer, keras.layers.BatchNormalization) else "trainable=False"
            raise ValueError(
                f"The network's {type(layer).__name__} layer {layer.name!r} needs training=True to do its work, but "
                "agents learn from the very outputs that they act on, with training=False. Leave out dropout and "
                "noise, and use LayerNormalization for BatchNormalization. To keep the layer in inference mode, as a "
                f"pretrained network or a stored run needs, give it {fixed}."
            )


def torso(observations: Observations, features: Features, network: Network | None) -> keras.KerasTensor:
    """Symbolic features as one vector: through a new layer of the user's, or else each leaf's own layers."""
    leaves = observations.leaves
    if network:
        parts = tf.nest.flatten(network()(features, training=False))
    elif isinstance(features, dict):
        parts = [leaf.embed(features[leaf.name]) for leaf in leaves if leaf.name in features]
    elif len(leaves) == 1:
        parts = [leaves[0].embed(features)]
    else:  # Flat leaves, which the encoder has joined.
        parts = [features]
    vectors = [_flattened(part) for part in parts]
    if len(vectors) == 1:
        return vectors[0]
    return keras.layers.Concatenate(dtype="float32")(vectors)


def _flattened(values: keras.KerasTensor) -> keras.KerasTensor:
    if len(values.shape) == 2:
        return values
    return keras.layers.Reshape([-1], dtype="float32")(values)


def hidden_layers(values: keras.KerasTensor, sizes: Sequence[int], activation: str) -> keras.KerasTensor:
    """`values` through a dense layer of each size."""
    require_layers("the network", [values.shape[-1], *sizes])
    for size in sizes:
        values = dense(size, gain=math.sqrt(2), activation=activation)(values)
    return values


def dense(size: int, *, gain: float, activation: str | None = None) -> keras.layers.Dense:
    """A float32 dense layer whose weights start orthogonal, times `gain`."""
    return keras.layers.Dense(size, activation, kernel_initializer=keras.initializers.Orthogonal(gain), dtype="float32")


class WithLogStd(keras.layers.Layer):
    """Pairs the mean of a Gaussian with a learned log standard deviation that does not depend on the observation.

    Any outputs after the first `size` are logits, and come third.
    """

    def __init__(self, size: int, initial: float) -> None:
        super().__init__(dtype="float32")
        self.log_std = self.add_weight((size,), keras.initializers.Constant(initial), name="log_std")
        self.built = True

    def call(self, outputs: Tensor) -> tuple[Tensor, ...]:
        sizes = self._sizes(outputs.shape)
        mean, *logits = tf.split(outputs, sizes, axis=1) if len(sizes) > 1 else [outputs]
        return mean, self.log_std + tf.zeros_like(mean), *logits

    def compute_output_shape(self, shape: Any) -> Any:
        sizes = self._sizes(shape)
        return tuple((shape[0], size) for size in (sizes[0], *sizes))

    def _sizes(self, shape: Any) -> list[int]:
        size = self.log_std.shape[0]
        return [size] if shape[-1] == size else [size, shape[-1] - size]


@contextlib.contextmanager
def seeded_initializers(seed: int) -> Iterator[None]:
    """Makes the layers built inside depend on `seed` alone. Keras seeds them from `random`, which is put back after."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def _describe(layer: keras.layers.Layer) -> str:
    inner = [_describe(each) for each in getattr(layer, "layers", ()) if isinstance(each, keras.layers.Layer)]
    activation = getattr(getattr(layer, "activation", None), "__name__", "")
    return f"{type(layer).__name__}({', '.join(inner) or activation})"
