"""The Keras layers between an observation's features and an agent's heads."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.sizes import require_layers
from tfrl.core.spaces.observations import Observations
from tfrl.policies.encoder import Features
from tfrl.policies.interface import as_model_inputs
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
        model(as_model_inputs(inputs), training=False)  # Only a call makes Keras list the losses of activities.
        regularized = [weight for weight in model.trainable_weights if weight.regularizer]
        if len(model.losses) > len(regularized):
            raise ValueError(
                f"The network {self.description} has an activity_regularizer or calls add_loss, which tfrl cannot "
                "train on. Use a kernel_regularizer or a bias_regularizer instead."
            )
        self._needs_training_mode = layer_with_training_mode(model, self._made)

    def require_trainable(self) -> None:
        """Raises if a layer would be idle in training. An agent with one can still be restored, act and be exported."""
        if layer := self._needs_training_mode:
            fixed = "trainable=False"
            if isinstance(layer, keras.layers.BatchNormalization):
                fixed = "momentum=1.0"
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


def residual_layers(values: keras.KerasTensor, sizes: Sequence[int], activation: str) -> keras.KerasTensor:
    """As `hidden_layers`, but each layer is normalised, and added to the one before if their sizes are equal."""
    require_layers("the network", [values.shape[-1], *sizes])
    for depth, size in enumerate(sizes):
        layer = dense(size, gain=math.sqrt(2))(values)
        layer = keras.layers.Lambda(_unit_rms, (size,), dtype="float32")(layer)
        layer = keras.layers.Activation(activation, dtype="float32")(layer)
        if depth > 0 and values.shape[-1] == size:
            layer = keras.layers.Add(dtype="float32")([values, layer])
        values = layer
    return values


def _unit_rms(values: Tensor) -> Tensor:
    """RMSNorm (Zhang and Sennrich 2019) with no gain. Keras's layers take several more passes over the batch."""
    mean_square = tf.reduce_mean(tf.square(values), axis=-1, keepdims=True)
    return values * tf.math.rsqrt(mean_square + 1e-6)


def dense(size: int, *, gain: float, activation: str | None = None) -> keras.layers.Dense:
    """A float32 dense layer whose weights start orthogonal, times `gain`."""
    initializer = keras.initializers.Orthogonal(gain)
    return keras.layers.Dense(size, activation, kernel_initializer=initializer, dtype="float32")


class WithLogStd(keras.layers.Layer):
    """Pairs the mean of a Gaussian with a learned log standard deviation that does not depend on the observation.

    Any outputs after the first `size` are logits, and come third.
    """

    def __init__(self, size: int, initial: float) -> None:
        super().__init__(dtype="float32")
        self.log_std = self.add_weight((size,), keras.initializers.Constant(initial), name="log_std")
        self.built = True

    def call(self, outputs: Tensor) -> tuple[Tensor, ...]:
        size = self.log_std.shape[0]
        logit_count = outputs.shape[-1] - size
        if not logit_count:
            return outputs, self._log_std_like(outputs)
        mean, logits = tf.split(outputs, [size, logit_count], axis=1)
        return mean, self._log_std_like(mean), logits

    def compute_output_shape(self, shape: tuple[int, int]) -> tuple[tuple[int, int], ...]:
        batch, width = shape
        size = self.log_std.shape[0]
        gaussian = ((batch, size), (batch, size))
        if width == size:
            return gaussian
        return *gaussian, (batch, width - size)

    def _log_std_like(self, mean: Tensor) -> Tensor:
        return self.log_std + tf.zeros_like(mean)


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
    """The layer's class, with its inner layers or else its activation: "Sequential(Dense(relu), Flatten())"."""
    members = getattr(layer, "layers", ())
    inner = [_describe(member) for member in members if isinstance(member, keras.layers.Layer)]
    activation = getattr(layer, "activation", None)
    details = ", ".join(inner) or getattr(activation, "__name__", "")
    return f"{type(layer).__name__}({details})"
