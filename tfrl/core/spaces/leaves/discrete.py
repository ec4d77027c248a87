"""The leaves for Discrete, MultiDiscrete and MultiBinary spaces."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.leaves.leaf import Description, Leaf, Spread
from tfrl.core.spaces.nests import Path

if TYPE_CHECKING:
    from tensorflow import Tensor


class Categories(Leaf):
    """Entries that each name one of a few things. Each is encoded one-hot."""

    space_types = (spaces.Discrete, spaces.MultiDiscrete)

    categories: tuple[np.ndarray, np.ndarray]
    limits: tuple[np.ndarray, np.ndarray]

    def __init__(self, path: Path, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__(path, space)
        starts = np.ravel(space.start)
        if isinstance(space, spaces.Discrete):
            counts = np.ravel(space.n)
        else:
            counts = np.ravel(space.nvec)
        size = sum(counts.tolist())  # As Python's integers, which cannot overflow.
        self.shape = tuple(space.shape or ())
        self.dtype = "int32"
        self.feature_shape = (size,)
        self.categories = (starts, counts)

        least = starts.astype(np.int64)
        greatest = least + counts.astype(np.int64) - 1
        self.limits = (least.astype(np.int32).reshape(self.shape), greatest.astype(np.int32).reshape(self.shape))

    @staticmethod
    def describe(space: spaces.Discrete | spaces.MultiDiscrete) -> Description:
        dtype = str(space.dtype)
        if isinstance(space, spaces.Discrete):
            return {"kind": "Discrete", "dtype": dtype, "n": int(space.n), "start": int(space.start)}
        return {"kind": "MultiDiscrete", "dtype": dtype, "n": space.nvec.tolist(), "start": space.start.tolist()}

    @staticmethod
    def build(description: Description) -> Space:
        counts = description["n"]
        start = description["start"]
        dtype = description["dtype"]
        if description["kind"] == "Discrete":
            return spaces.Discrete(counts, start=start, dtype=dtype)
        return spaces.MultiDiscrete(counts, start=start, dtype=dtype)

    def layout(self) -> tuple[object, ...]:
        starts, counts = self.categories
        return *super().layout(), starts.tolist(), counts.tolist()

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        starts, counts = self.categories
        entries = tf.reshape(tf.cast(values, tf.int32), [-1, len(counts)])
        # Each feature asks whether one entry has one value, so a single comparison serves entries of any sizes.
        entry_of_feature = np.repeat(np.arange(len(counts)), counts)
        ranges = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
        value_of_feature = np.concatenate(ranges).astype(np.int32)
        one_hot = tf.gather(entries, entry_of_feature, axis=1) == value_of_feature
        return tf.reshape(tf.cast(one_hot, tf.float32), [-1, self.size])

    def probes(self, rows: int, spread: Spread | None, generator: np.random.Generator) -> np.ndarray:
        least, greatest = self.limits
        return generator.integers(least, greatest, (rows, *self.shape), np.int32, endpoint=True)


class Bits(Leaf):
    """Zeros and ones, which a network takes as they are."""

    space_types = (spaces.MultiBinary,)

    limits: tuple[np.ndarray, np.ndarray]

    def __init__(self, path: Path, space: spaces.MultiBinary) -> None:
        super().__init__(path, space)
        shape = tuple(space.shape)
        self.shape = shape
        self.dtype = "int32"
        self.feature_shape = (math.prod(shape),)
        # Views, so that a space too large to use is refused before it has taken any memory.
        self.limits = (np.broadcast_to(np.int32(0), shape), np.broadcast_to(np.int32(1), shape))

    @staticmethod
    def describe(space: spaces.MultiBinary) -> Description:
        return {"kind": "MultiBinary", "shape": list(space.shape)}

    @staticmethod
    def build(description: Description) -> Space:
        shape = description["shape"]
        if len(shape) == 1:  # To Gymnasium, MultiBinary([3]) is not equal to MultiBinary(3).
            return spaces.MultiBinary(shape[0])
        return spaces.MultiBinary(shape)

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        return tf.reshape(tf.cast(values, tf.float32), [-1, self.size])

    def probes(self, rows: int, spread: Spread | None, generator: np.random.Generator) -> np.ndarray:
        least, greatest = self.limits
        return generator.integers(least, greatest, (rows, *self.shape), np.int32, endpoint=True)
