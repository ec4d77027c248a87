"""From the raw leaves of an observation to what a network takes."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.spaces.leaves.leaf import Leaf
from tfrl.core.spaces.observations import Observations
from tfrl.math.sequences import RecurrentFeatures
from tfrl.policies.feature_normalizer import FeatureNormalizer, details_of
from tfrl.policies.normalizer import RunningNormalizer

Features: TypeAlias = Tensor | dict[str, Tensor]
#: Makes a symbolic batch from a name, the shape of a row, and a dtype.
_MakeSymbol: TypeAlias = Callable[[str, tuple[int | None, ...], str], keras.KerasTensor]
#: Gives the rows that one replica's steps add to some statistics, and which of them count.
_Sampler: TypeAlias = Callable[[Any], tuple[Tensor, Tensor]]

# To a plain normaliser, a settled rollout counts as this many of its size.
_SETTLED_WEIGHT = 1e6


class _Statistics(NamedTuple):
    """A normaliser, and the leaves whose numbers it standardises side by side."""

    normalizer: RunningNormalizer
    leaves: list[Leaf]

    def standardize(self, values: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """For each of its leaves by name, the standardised numbers."""
        standardized = self.normalizer(self._measure(values))
        sizes = [leaf.statistics_size for leaf in self.leaves]
        parts = tf.split(standardized, sizes, axis=standardized.shape.rank - 1)
        return {leaf.name: part for leaf, part in zip(self.leaves, parts, strict=True)}

    def update(self, steps: Distributed, samples: _Sampler) -> None:
        normalizer = self.normalizer
        moments = steps.moments(samples)
        if not isinstance(normalizer, FeatureNormalizer):
            normalizer.absorb(moments)
            return

        def details(own_steps: Any) -> tuple[Tensor, Tensor]:
            rows, counted = samples(own_steps)
            return details_of(rows, mean, size), counted

        mean, size = normalizer.preview(moments)
        normalizer.absorb(moments, steps.moments(details).mean)

    def settle(self, steps: Distributed, samples: _Sampler) -> None:
        normalizer = self.normalizer
        if isinstance(normalizer, FeatureNormalizer):
            normalizer.forget()
            self.update(steps, samples)
            normalizer.settle()
        else:
            moments = steps.moments(samples)
            normalizer.absorb(moments._replace(size=_SETTLED_WEIGHT * moments.size))

    def strange_share(self, steps: Distributed, samples: _Sampler) -> Tensor:
        normalizer = self.normalizer
        if not isinstance(normalizer, FeatureNormalizer):
            return tf.zeros([], tf.float64)

        def are_strange(own_steps: Any) -> tuple[Tensor, Tensor]:
            rows, counted = samples(own_steps)
            return tf.cast(normalizer.is_strange(rows), tf.float32), counted

        return steps.moments(are_strange).mean

    def samples(self, values: Mapping[str, Tensor], valid: Tensor) -> tuple[Tensor, Tensor]:
        """The rows that a batch adds to the statistics, and which of them count."""
        rows = tf.reshape(self._measure(values), [-1, *self.normalizer.shape])
        # Leaves that share a normaliser all have one row for each observation, so any of them can say.
        leaf = self.leaves[0]
        counted = leaf.counted(values[leaf.name], valid)
        return rows, tf.reshape(counted, [-1])

    def _measure(self, values: Mapping[str, Tensor]) -> Tensor:
        measured = [leaf.measure(values[leaf.name]) for leaf in self.leaves]
        return tf.concat(measured, axis=measured[0].shape.rank - 1)


class Encoder(keras.layers.Layer):
    """Normalises Boxes, makes categories one-hot, and scales images to [0, 1] as [batch, height, width, channels].

    The features of a single leaf keep its `feature_shape`. Several leaves are joined into one vector, or, if one of
    them is not flat, as an image is not, kept in a dict by name. If `recurrent`, the networks' state follows the
    leaves, and the layer gives `RecurrentFeatures`.

    Args:
        epsilon: With a number, normalisers use the plain variance plus that. With None, they are `FeatureNormalizer`s.

    Attributes:
        normalizer: The one that all measurements share, or None.
        own_normalizers: Those of the other leaves that have statistics, in their order.
    """

    def __init__(
        self,
        observations: Observations,
        *,
        normalize: bool,
        center: bool = True,
        clip: float | None = 10.0,
        epsilon: float | None = None,
        recurrent: bool = False,
    ) -> None:
        super().__init__(name="encoder", dtype="float32", autocast=False)
        self.observations = observations
        self.recurrent = recurrent
        self.normalizer: RunningNormalizer | None = None
        self.own_normalizers: list[RunningNormalizer] = []
        if normalize:
            make_normalizer = functools.partial(_new_normalizer, center=center, clip=clip, epsilon=epsilon)
            shared_size = sum(leaf.statistics_size for leaf in self._measurements())
            if shared_size:
                self.normalizer = make_normalizer([shared_size])
            for leaf in self._leaves_with_own_statistics():
                self.own_normalizers.append(make_normalizer([leaf.statistics_size]))
        self.built = True

    def inputs(self) -> list[keras.KerasTensor]:
        """Keras inputs for the raw leaves."""
        return [_input(leaf.name, leaf.shape, leaf.dtype) for leaf in self.observations.leaves]

    def feature_inputs(self) -> Features | RecurrentFeatures:
        """Keras inputs for the features."""
        return self._symbolic_output(_input)

    def call(self, observation: Sequence[Tensor]) -> Features | RecurrentFeatures:
        values = tf.nest.flatten(observation)
        if not self.recurrent:
            return self._encode(values)
        *values, state = values
        features = self._encode(values)
        # Each row has its own state, until `TaskSpec.sequences` joins the rows.
        restart = tf.zeros(tf.shape(state)[:1], tf.bool)
        return RecurrentFeatures(features, restart, state)

    def update(self, steps: Distributed) -> None:
        """Adds what a rollout acted on to the statistics, if any are kept."""
        for statistics in self._statistics():
            statistics.update(steps, functools.partial(self._samples, statistics))

    def settle(self, steps: Distributed) -> None:
        """Takes the statistics from a log alone, and holds them, so that what is learned from it stays valid."""
        for statistics in self._statistics():
            statistics.settle(steps, functools.partial(self._samples, statistics))

    def strange_share(self, steps: Distributed) -> Tensor:
        """The share of a rollout's observations that are unlike those in the statistics, in float64."""
        share = tf.zeros([], tf.float64)
        for statistics in self._statistics():
            own_share = statistics.strange_share(steps, functools.partial(self._samples, statistics))
            share = tf.maximum(share, own_share)
        return share

    def forget(self, when: Tensor) -> None:
        """Under a condition, lets the next `update` replace the statistics."""
        for statistics in self._statistics():
            if isinstance(statistics.normalizer, FeatureNormalizer):
                statistics.normalizer.forget(when)

    def compute_output_spec(self, observation: Sequence[keras.KerasTensor]) -> Features | RecurrentFeatures:
        return self._symbolic_output(_placeholder)

    def _encode(self, values: Sequence[Tensor]) -> Features:
        leaves = self.observations.leaves
        raw = {leaf.name: value for leaf, value in zip(leaves, values, strict=True)}
        standardized: dict[str, Tensor] = {}
        for statistics in self._statistics():
            standardized |= statistics.standardize(raw)
        features = {leaf.name: leaf.encode(raw[leaf.name], standardized.get(leaf.name)) for leaf in leaves}

        if len(leaves) == 1:
            return features[leaves[0].name]
        if not all(leaf.is_flat for leaf in leaves):
            return features
        vectors = [tf.reshape(features[leaf.name], [-1, leaf.size]) for leaf in leaves]
        return tf.concat(vectors, axis=1)

    def _symbolic_output(self, make: _MakeSymbol) -> Features | RecurrentFeatures:
        features = self._symbolic_features(make)
        if not self.recurrent:
            return features
        restart = make("restart", (), "bool")
        state = make("state", (None,), "float32")
        return RecurrentFeatures(features, restart, state)

    def _symbolic_features(self, make: _MakeSymbol) -> Features:
        leaves = self.observations.leaves
        if len(leaves) == 1:
            return make("features", leaves[0].feature_shape, "float32")
        if not all(leaf.is_flat for leaf in leaves):
            return {leaf.name: make(leaf.name, leaf.feature_shape, "float32") for leaf in leaves}
        size = sum(leaf.size for leaf in leaves)
        return make("features", (size,), "float32")

    def _measurements(self) -> list[Leaf]:
        return [leaf for leaf in self.observations.leaves if leaf.is_measurement]

    def _leaves_with_own_statistics(self) -> list[Leaf]:
        return [leaf for leaf in self.observations.leaves if leaf.statistics_size and not leaf.is_measurement]

    def _statistics(self) -> list[_Statistics]:
        found = []
        if self.normalizer:
            found.append(_Statistics(self.normalizer, self._measurements()))
        # Without `normalize` there are no normalisers, whatever the leaves.
        for normalizer, leaf in zip(self.own_normalizers, self._leaves_with_own_statistics(), strict=False):
            found.append(_Statistics(normalizer, [leaf]))
        return found

    def _samples(self, statistics: _Statistics, steps: Any) -> tuple[Tensor, Tensor]:
        """What one replica's steps, any record with `observation` and `valid`, add to some of the statistics."""
        rows = {}
        # A recurrent state may follow the leaves.
        for leaf, values in zip(self.observations.leaves, steps.observation, strict=False):
            rows[leaf.name] = tf.reshape(values, [-1, *leaf.shape])
        return statistics.samples(rows, tf.reshape(steps.valid, [-1]))


def _new_normalizer(shape: list[int], *, center: bool, clip: float | None, epsilon: float | None) -> RunningNormalizer:
    if epsilon is None:
        return FeatureNormalizer(shape, center=center, clip=clip)
    return RunningNormalizer(shape, center=center, clip=clip, epsilon=epsilon)


def _input(name: str, shape: tuple[int | None, ...], dtype: str) -> keras.KerasTensor:
    return keras.Input(shape, dtype=dtype, name=name)


def _placeholder(name: str, shape: tuple[int | None, ...], dtype: str) -> keras.KerasTensor:
    return keras.KerasTensor((None, *shape), dtype)
