"""The branching dueling network: a shared trunk, a head for the state's value, and one for each branch."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.bdq.config import BDQConfig
from tfrl.extend import TaskSpec

MAX_HEAD_WEIGHTS = 2**27
_OUTPUT_GAIN = 0.1


class QNetwork(NamedTuple):
    """Two models of features that share their layers."""

    q: keras.Model  # gives flat Q-values, [batch, sum of branch sizes]
    advantages: keras.Model  # gives [batch, branch, widest], which ranks choices as Q does, with one head less


def q_network(spec: TaskSpec, encoder: keras.Layer, config: BDQConfig) -> QNetwork:
    """A new network."""
    actions = spec.actions

    def combine(heads: Sequence[Tensor]) -> Tensor:
        return actions.unpad(dueling_values(heads[0][:, 0], heads[1], actions.legal()))

    features = encoder.feature_inputs()
    trunk = spec.trunk(features, config.trunk_sizes, config.activation)
    if config.scale_trunk_gradient:
        scale = 1 / (len(actions.sizes) + 1)
        trunk = keras.layers.Lambda(lambda each: scale_gradient(each, scale), trunk.shape[1:], dtype="float32")(trunk)
    value = spec.head(trunk, 1, config.head_sizes, config.activation, gain=_OUTPUT_GAIN)
    advantages = _advantages(trunk, actions, config)
    q = keras.layers.Lambda(combine, (actions.size,), dtype="float32")([value, advantages])
    return QNetwork(keras.Model(features, q, name="q"), keras.Model(features, advantages, name="advantages"))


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


def _advantages(trunk: keras.KerasTensor, actions: Any, config: BDQConfig) -> keras.KerasTensor:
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
    return values
