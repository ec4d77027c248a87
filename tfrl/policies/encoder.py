"""From the raw leaves of an observation to what a network takes."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.spaces.observations import Leaf, Observations
from tfrl.math.sequences import RecurrentFeatures
from tfrl.policies.normalizer import EPSILON, RunningNormalizer

Features: TypeAlias = Tensor | dict[str, Tensor]

_SETTLED = 1e6


class Encoder(keras.layers.Layer):
    """Normalises Boxes, makes categories one-hot, and scales images to [0, 1] as [batch, height, width, channels].

    The features of a single Box keep its shape. Several leaves are joined into one vector, or, if there is an image
    among them, kept in a dict by name. If `recurrent`, the networks' state follows the leaves, and the layer gives
    `RecurrentFeatures`.
    """

    def __init__(
        self,
        observations: Observations,
        *,
        normalize: bool,
        center: bool = True,
        clip: float | None = 10.0,
        epsilon: float = EPSILON,
        recurrent: bool = False,
    ) -> None:
        super().__init__(name="encoder", dtype="float32", autocast=False)
        self.observations = observations
        size = sum(leaf.size for leaf in observations.leaves if leaf.is_measurement)
        self.normalizer = None
        if normalize and size:
            self.normalizer = RunningNormalizer([size], center=center, clip=clip, epsilon=epsilon)
        self.recurrent = recurrent
        self.built = True

    def inputs(self) -> list[keras.KerasTensor]:
        """Keras inputs for the raw leaves."""
        return [keras.Input(leaf.shape, dtype=leaf.dtype, name=leaf.name) for leaf in self.observations.leaves]

    def feature_inputs(self) -> Any:
        """Keras inputs for the features."""
        return self._outputs(lambda name, shape, dtype="float32": keras.Input(shape, dtype=dtype, name=name))

    def call(self, observation: Sequence[Tensor]) -> Features | RecurrentFeatures:
        values = tf.nest.flatten(observation)
        if not self.recurrent:
            return self._encode(values)
        *values, state = values
        return RecurrentFeatures(self._encode(values), tf.reduce_all(state == 0, axis=1), state)

    def _encode(self, values: Sequence[Tensor]) -> Features:
        leaves = self.observations.leaves
        if self.normalizer:
            sizes = [leaf.size for leaf in leaves if leaf.is_measurement]
            normalized = iter(tf.split(self.normalizer(self._measurements(values)), sizes, axis=1))
            values = [
                next(normalized) if leaf.is_measurement else raw for leaf, raw in zip(leaves, values, strict=True)
            ]
        encoded = {leaf.name: _encode(leaf, value) for leaf, value in zip(leaves, values, strict=True)}
        if len(leaves) == 1:
            return encoded[leaves[0].name]
        if any(leaf.image_axes for leaf in leaves):
            return encoded
        return tf.concat([tf.reshape(encoded[leaf.name], [-1, leaf.size]) for leaf in leaves], axis=1)

    def update(self, steps: Any) -> None:
        """Adds what a `Distributed` rollout acted on to the normaliser's statistics, if there is a normaliser."""
        if self.normalizer:
            self.normalizer.absorb(steps.moments(self._valid_measurements))

    def settle(self, steps: Any) -> None:
        """Makes a `Distributed` rollout outweigh all others, earlier and later, so that features stay as they are."""
        if self.normalizer:
            moments = steps.moments(self._valid_measurements)
            self.normalizer.absorb(moments._replace(size=_SETTLED * moments.size))

    def compute_output_spec(self, observation: Any) -> Any:
        return self._outputs(lambda _, shape, dtype="float32": keras.KerasTensor((None, *shape), dtype))

    def _outputs(self, make: Any) -> Any:
        features = self._features(make)
        if self.recurrent:
            return RecurrentFeatures(features, make("restart", (), "bool"), make("state", (None,)))
        return features

    def _features(self, make: Any) -> Any:
        leaves = self.observations.leaves
        if len(leaves) == 1:
            return make("features", _feature_shape(leaves[0]))
        if any(leaf.image_axes for leaf in leaves):
            return {leaf.name: make(leaf.name, _feature_shape(leaf)) for leaf in leaves}
        return make("features", (sum(leaf.size for leaf in leaves),))

    def _valid_measurements(self, steps: Any) -> tuple[Tensor, Tensor]:
        return self._measurements(steps.observation[: len(self.observations.leaves)]), tf.reshape(steps.valid, [-1])

    def _measurements(self, values: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.observations.leaves, values, strict=True)
        flat = [tf.reshape(tf.cast(value, tf.float32), [-1, leaf.size]) for leaf, value in pairs if leaf.is_measurement]
        return tf.concat(flat, axis=1)


def _feature_shape(leaf: Leaf) -> tuple[int, ...]:
    if leaf.image_axes:
        sides = [leaf.shape[axis] for axis in leaf.image_axes]
        return (*sides, leaf.size // math.prod(sides))
    return leaf.shape if leaf.is_measurement and leaf.shape else (leaf.size,)


def _encode(leaf: Leaf, value: Tensor) -> Tensor:
    if leaf.image_axes:
        others = [axis for axis in range(len(leaf.shape)) if axis not in leaf.image_axes]
        value = tf.transpose(tf.cast(value, tf.float32) / 255, [0, *(axis + 1 for axis in (*leaf.image_axes, *others))])
    elif leaf.categories is not None:
        starts, sizes = leaf.categories
        entries = tf.reshape(tf.cast(value, tf.int32), [-1, len(sizes)])
        categories = np.concatenate([start + np.arange(size) for start, size in zip(starts, sizes, strict=True)])
        value = tf.gather(entries, np.repeat(np.arange(len(sizes)), sizes), axis=1) == categories.astype(np.int32)
    return tf.reshape(tf.cast(value, tf.float32), [-1, *_feature_shape(leaf)])
