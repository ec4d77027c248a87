"""The branching dueling network: a shared trunk, a head for the state's value, and one for each branch."""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq.bins import smoothing
from tfrl.agents.bdq.config import BDQConfig
from tfrl.extend import TaskSpec

MAX_HEAD_WEIGHTS = 2**27
_OUTPUT_GAIN = 0.1


class QNetwork(NamedTuple):
    """Models of features that share their layers."""

    q: keras.Model  # gives flat Q-values, [batch, sum of branch sizes]
    advantages: keras.Model  # gives [batch, branch, widest], which ranks choices as Q does, with one head less
    padded: keras.Model  # gives Q-values as [batch, branch, widest]


def q_network(spec: TaskSpec, encoder: keras.Layer, config: BDQConfig) -> QNetwork:
    """A new network."""
    actions = spec.actions
    features = encoder.feature_inputs()
    trunk = _trunk(spec.trunk(features), spec, config)
    if config.scale_trunk_gradient:
        trunk = _apply(lambda each: scale_gradient(each, 1 / (len(actions.sizes) + 1)), trunk, trunk.shape[1:])
    value = spec.head(trunk, 1, config.head_sizes, config.activation, gain=_OUTPUT_GAIN)
    advantages = _advantages(trunk, actions, config)
    real = actions.legal()
    padded = _apply(lambda each: dueling_values(each[0][:, 0], each[1], real), [value, advantages], actions.noise_shape)
    outputs = {"q": _apply(actions.unpad, padded, (actions.size,)), "advantages": advantages, "padded": padded}
    return QNetwork(*(keras.Model(features, each, name=name) for name, each in outputs.items()))


def with_values_mapped(model: keras.Model, function: Callable[[Tensor], Tensor]) -> keras.Model:
    """A policy's model, with the same variables, whose values pass through `function`. A recurrent state does not."""
    values, *state = model.outputs
    outputs = [_apply(function, values, values.shape[1:]), *state]
    return keras.Model(model.input, tf.nest.pack_sequence_as(model.output, outputs), name=model.name)


def dueling_values(value: Tensor, advantages: Tensor, real: Tensor) -> Tensor:
    """Q = V + A - mean(A), with each branch's mean taken over its real choices.

    Args:
        value: [batch].
        advantages: [batch, branch, widest].
        real: [branch, widest], false for the padding.
    """
    total = tf.reduce_sum(tf.where(real, advantages, 0.0), axis=-1, keepdims=True)
    size = tf.reduce_sum(tf.cast(real, tf.float32), axis=-1, keepdims=True)
    return value[:, None, None] + advantages - total / size


def scale_gradient(features: Tensor, scale: float) -> Tensor:
    """`features` unchanged, with the gradient that flows back through them multiplied by `scale`."""
    constant = tf.stop_gradient(features)
    return constant + scale * (features - constant)


def _apply(function: Callable[[Any], Tensor], inputs: Any, shape: tuple[int, ...]) -> keras.KerasTensor:
    return keras.layers.Lambda(function, shape, dtype="float32")(inputs)


def _trunk(values: keras.KerasTensor, spec: TaskSpec, config: BDQConfig) -> keras.KerasTensor:
    """If it is residual, each layer is normalised, and added to the one before if their sizes are equal."""
    for depth, size in enumerate(config.trunk_sizes):
        layer = spec.head(values, size, gain=math.sqrt(2))
        if config.residual_trunk:
            layer = _apply(_unit_rms, layer, (size,))
        layer = keras.layers.Activation(config.activation, dtype="float32")(layer)
        skips = config.residual_trunk and depth and values.shape[-1] == size
        values = keras.layers.Add(dtype="float32")([values, layer]) if skips else layer
    return values


def _unit_rms(values: Tensor) -> Tensor:
    """RMSNorm (Zhang and Sennrich 2019) with no gain. Keras's layers take several more passes over the batch."""
    return values * tf.math.rsqrt(tf.reduce_mean(tf.square(values), axis=-1, keepdims=True) + 1e-6)


def _advantages(trunk: keras.KerasTensor, actions: Any, config: BDQConfig) -> Any:
    """[batch, branch, widest]. Each branch has its own weights, but a layer is one product for all of them."""
    branches = len(actions.sizes)
    sizes = (*config.head_sizes, actions.widest)
    weights = branches * sum(map(math.prod, itertools.pairwise((trunk.shape[-1], *sizes))))
    if weights > MAX_HEAD_WEIGHTS:
        raise ValueError(
            f"The heads of {branches:,} branches would have {weights:,} weights; the limit is {MAX_HEAD_WEIGHTS:,}. "
            "Lower head_sizes, the last of trunk_sizes, or bins."
        )
    values = trunk
    for depth, size in enumerate(sizes, start=1):
        gain, activation = (_OUTPUT_GAIN, None) if depth == len(sizes) else (math.sqrt(2), config.activation)
        start = keras.initializers.RandomNormal(stddev=gain / math.sqrt(values.shape[-1]))
        options = {"activation": activation, "kernel_initializer": start, "dtype": "float32"}
        if depth == 1:  # As an einsum, this layer's gradient would transpose the largest weights twice.
            values = keras.layers.Dense(branches * size, **options)(values)
            values = keras.layers.Reshape((branches, size), dtype="float32")(values)
        else:
            values = keras.layers.EinsumDense("bni,nio->bno", (branches, size), bias_axes="no", **options)(values)
    if not config.bin_smoothing:
        return values
    basis = smoothing(actions, config.bin_smoothing)
    if (basis == basis[0]).all():  # One product is faster than one for each branch.
        return _apply(lambda each: tf.einsum("bni,io->bno", each, basis[0]), values, values.shape[1:])
    return _apply(lambda each: tf.einsum("bni,nio->bno", each, basis), values, values.shape[1:])
