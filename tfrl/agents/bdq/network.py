"""The branching dueling network: a shared trunk, a head for the state's value, and one for each branch."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.bdq.config import BDQConfig
from tfrl.extend import DiscreteActions, Encoder, TaskSpec, TeamSpec

MAX_HEAD_WEIGHTS = 2**27
_OUTPUT_GAIN = 0.1


class QNetwork(NamedTuple):
    """Models of features that share their layers."""

    q: keras.Model  # gives flat Q-values, [batch, sum of branch sizes]
    advantages: keras.Model  # gives [batch, branch, widest], which ranks choices as Q does, with one head less
    padded: keras.Model  # gives Q-values as [batch, branch, widest]


def q_network(spec: TaskSpec, encoder: Encoder, config: BDQConfig) -> QNetwork:
    """A new network."""
    actions = branches_of(spec)
    if isinstance(spec, TeamSpec):
        # The members are the branches, whose mean is the team's value (Sunehag et al. 2018).
        q = spec.of_members(encoder, lambda own_spec, own_encoder: q_network(own_spec, own_encoder, config).q)
        by_branch = keras.Model(q.input, _apply(actions.pad, q.output, actions.noise_shape), name="padded")
        return QNetwork(q=q, advantages=by_branch, padded=by_branch)
    features = encoder.feature_inputs()
    embedded = spec.trunk(features)
    trunk = spec.layers(embedded, config.trunk_sizes, config.activation, residual=config.residual_trunk)
    if config.scale_trunk_gradient:
        heads = len(actions.sizes) + 1
        trunk = _apply(lambda values: scale_gradient(values, 1 / heads), trunk, trunk.shape[1:])
    value = spec.head(trunk, 1, config.head_sizes, config.activation, gain=_OUTPUT_GAIN)
    if spec.picks:
        others = _flat_advantages(trunk, actions.unpicked_sizes, config)
        scores = spec.with_picks(others, features, [embedded, trunk], gain=_OUTPUT_GAIN)
        advantages = _apply(actions.pad, scores, actions.noise_shape)
    else:
        advantages = _advantages(trunk, actions.sizes, config)
    advantages = spec.smoothed(advantages, bin_width=config.bin_smoothing, choices=config.smooth_choices)
    real = actions.legal()

    def combine(heads: list[Tensor]) -> Tensor:
        value, advantages = heads
        return dueling_values(value[:, 0], advantages, real)

    padded = _apply(combine, [value, advantages], advantages.shape[1:])
    flat = _apply(actions.unpad, padded, (actions.size,))
    return QNetwork(
        q=keras.Model(features, flat, name="q"),
        advantages=keras.Model(features, advantages, name="advantages"),
        padded=keras.Model(features, padded, name="padded"),
    )


def branches_of(spec: TaskSpec) -> DiscreteActions:
    """BDQ's actions, which are all discrete, since it cuts each Box into bins."""
    assert isinstance(spec.actions, DiscreteActions)
    return spec.actions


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


def _flat_advantages(trunk: keras.KerasTensor, choices: Sequence[int], config: BDQConfig) -> keras.KerasTensor | None:
    """[batch, sum of `choices`], for branches of so many choices, if there are any."""
    if not choices:
        return None
    is_real = np.arange(max(choices)) < np.array(choices)[:, None]

    def unpad(padded: Tensor) -> Tensor:
        return tf.gather(tf.reshape(padded, [-1, is_real.size]), np.flatnonzero(is_real), axis=1)

    return _apply(unpad, _advantages(trunk, choices, config), (sum(choices),))


def _advantages(trunk: keras.KerasTensor, choices: Sequence[int], config: BDQConfig) -> keras.KerasTensor:
    """[batch, branch, widest]. Each branch has its own weights, but a layer is one product for all of them."""
    branches = len(choices)
    sizes = (*config.head_sizes, max(choices))
    layer_shapes = itertools.pairwise((trunk.shape[-1], *sizes))
    weights = branches * sum(inputs * outputs for inputs, outputs in layer_shapes)
    if weights > MAX_HEAD_WEIGHTS:
        raise ValueError(
            f"The heads of {branches:,} branches would have {weights:,} weights; the limit is {MAX_HEAD_WEIGHTS:,}. "
            "Lower head_sizes, the last of trunk_sizes, or bins."
        )
    values = trunk
    for depth, size in enumerate(sizes, start=1):
        if depth == len(sizes):
            gain = _OUTPUT_GAIN
            activation = None
        else:
            gain = math.sqrt(2)
            activation = config.activation
        start = keras.initializers.RandomNormal(stddev=gain / math.sqrt(values.shape[-1]))
        options = {"activation": activation, "kernel_initializer": start, "dtype": "float32"}
        if depth == 1:  # As an einsum, this layer's gradient would transpose the largest weights twice.
            values = keras.layers.Dense(branches * size, **options)(values)
            values = keras.layers.Reshape((branches, size), dtype="float32")(values)
        else:
            values = keras.layers.EinsumDense("bni,nio->bno", (branches, size), bias_axes="no", **options)(values)
    return values
