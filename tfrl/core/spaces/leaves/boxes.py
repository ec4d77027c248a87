"""The leaves for a Box, which holds measurements or an image."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.sizes import require_layers
from tfrl.core.spaces.bounds import LARGEST_BOUND
from tfrl.core.spaces.leaves.leaf import Admitted, Description, Leaf, Spread
from tfrl.core.spaces.nests import Path

if TYPE_CHECKING:
    from keras import KerasTensor
    from tensorflow import Tensor

SMALLEST_IMAGE = 8

# The filters, kernel size and stride of each convolution.
_LARGE_CONVOLUTIONS = [(16, 8, 4), (32, 4, 2)]
_SMALL_CONVOLUTIONS = [(16, 3, 1), (32, 3, 2)]
_SMALLEST_LARGE_IMAGE = 36
_IMAGE_EMBEDDING_SIZE = 128

# Two values need no flags, and many are more likely to be amounts.
_FEWEST_CODES = 3
_MOST_CODES = 16
_MOST_CODED_CELLS = 1024


class BoxLeaf(Leaf):
    """What all Boxes share. Their bounds are no `limits`, since environments often leave them."""

    space_types = (spaces.Box,)

    @staticmethod
    def describe(space: spaces.Box) -> Description:
        return {
            "kind": "Box",
            "dtype": str(space.dtype),
            "shape": list(space.shape),
            "low": _describe_bound(space.low),
            "high": _describe_bound(space.high),
        }

    @staticmethod
    def build(description: Description) -> Space:
        shape = description["shape"]
        dtype = description["dtype"]
        low = _build_bound(description["low"], shape, dtype)
        high = _build_bound(description["high"], shape, dtype)
        return spaces.Box(low, high, dtype=dtype)

    def within_bounds(self, array: np.ndarray) -> bool:
        return np.allclose(array, np.clip(array, self.space.low, self.space.high))

    def blank(self) -> np.ndarray:
        return np.asarray(np.clip(0, self.space.low, self.space.high)).astype(self.dtype)

    def probes(self, rows: int, spread: Spread | None, generator: np.random.Generator) -> np.ndarray:
        if spread is None:
            values = self._probes_within_bounds(rows, generator)
        else:
            deviations = _of_all_sizes(0.03, 10, (rows, math.prod(self.shape)), generator)
            values = spread.center + spread.size * deviations
        if self.dtype == "float32":
            values = np.clip(values, np.finfo(np.float32).min, np.finfo(np.float32).max)
        else:
            values = np.clip(np.round(values), np.iinfo(self.dtype).min, np.iinfo(self.dtype).max)
        return values.astype(self.dtype).reshape(rows, *self.shape)

    def _probes_within_bounds(self, rows: int, generator: np.random.Generator) -> np.ndarray:
        """Half of the rows fill the bounds, and half lie at all distances from the point nearest 0."""
        low = self.space.low.ravel().astype(np.float64)
        high = self.space.high.ravel().astype(np.float64)
        origin = np.clip(0, low, high)
        values = origin + _of_all_sizes(0.01, 1000, (rows, math.prod(self.shape)), generator)
        values[0] = origin

        bounded = (low > -LARGEST_BOUND) & (high < LARGEST_BOUND)
        filling_shape = (rows // 2, bounded.sum())
        values[1::2, bounded] = generator.uniform(low[bounded], high[bounded], filling_shape)
        return np.clip(values, low, high)


class Measurements(BoxLeaf):
    """Plain numbers on some scale, which a normaliser can standardise. Their features keep the Box's shape."""

    is_measurement = True

    def __init__(self, path: Path, space: spaces.Box) -> None:
        super().__init__(path, space)
        self.shape = tuple(space.shape)
        self.dtype = "float32" if np.issubdtype(space.dtype, np.floating) else "int32"
        self.feature_shape = self.shape or (1,)
        self.statistics_size = self.size

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        if standardized is not None:
            values = standardized
        return tf.reshape(tf.cast(values, tf.float32), [-1, *self.feature_shape])

    def admit(self, inputs: Mapping[str, Tensor]) -> Admitted:
        import tensorflow as tf

        values = inputs[self.name]
        if not values.dtype.is_floating:
            return Admitted(values, [])
        finite = tf.abs(values) <= tf.float32.max  # LiteRT has no is_finite.
        return Admitted(tf.where(finite, values, 0.0), [finite])


class Codes(Measurements):
    """A board of a few whole numbers, which may be kinds of thing. A cell is its number, and then one-hot."""

    def __init__(self, path: Path, space: spaces.Box) -> None:
        super().__init__(path, space)
        self._codes = np.arange(int(space.low.min()), int(space.high.max()) + 1).astype(np.float32)
        self.feature_shape = (*self.shape, 1 + len(self._codes))

    @classmethod
    def reads(cls, space: Space) -> bool:
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.integer):
            return False
        if len(space.shape) < 2 or not 0 < math.prod(space.shape) <= _MOST_CODED_CELLS:
            return False
        return _FEWEST_CODES <= int(space.high.max()) - int(space.low.min()) + 1 <= _MOST_CODES

    def layout(self) -> tuple[object, ...]:
        return self.path, self.shape, self.statistics_size

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        cells = tf.reshape(tf.cast(values, tf.float32), [-1, self.statistics_size, 1])
        numbers = cells if standardized is None else standardized[..., None]
        flags = tf.cast(cells == self._codes, tf.float32)
        return tf.reshape(tf.concat([numbers, flags], axis=2), [-1, *self.feature_shape])


class Image(BoxLeaf):
    """Bytes with a height and a width. They are stored as bytes, and encoded in [0, 1] as [height, width, channels].

    Args:
        height_axis: The width is the next axis, and all others hold channels and stacked frames. By default, the one
            that the shape suggests.
    """

    is_flat = False

    image_axes: tuple[int, int]

    def __init__(self, path: Path, space: spaces.Box, height_axis: int | None = None) -> None:
        super().__init__(path, space)
        shape = tuple(space.shape)
        if height_axis is None:
            height_axis = _likely_height_axis(shape)
        height = shape[height_axis]
        width = shape[height_axis + 1]
        channels = math.prod(shape) // (height * width)
        self.shape = shape
        self.dtype = "uint8"
        self.feature_shape = (height, width, channels)
        self.image_axes = (height_axis, height_axis + 1)

    @classmethod
    def reads(cls, space: Space) -> bool:
        if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
            return False
        if not 2 <= len(space.shape) <= 4 or 0 in space.shape:
            return False
        height_axis = _likely_height_axis(space.shape)
        sides = space.shape[height_axis : height_axis + 2]
        return min(sides) >= SMALLEST_IMAGE and bool(space.high.flat[0] == 255)

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        return self._channels_last(tf.cast(values, tf.float32) / 255)

    def _channels_last(self, values: Tensor) -> Tensor:
        import tensorflow as tf

        channel_axes = [axis for axis in range(len(self.shape)) if axis not in self.image_axes]
        axes_in_batch = [axis + 1 for axis in (*self.image_axes, *channel_axes)]
        return tf.reshape(tf.transpose(values, [0, *axes_in_batch]), [-1, *self.feature_shape])

    def embed(self, features: KerasTensor) -> KerasTensor:
        """The network of Mnih et al. (2013), with smaller kernels for small images."""
        import keras

        def rectified() -> dict[str, object]:
            # Each layer needs an initialiser of its own, since one that is used twice draws the same numbers.
            initializer = keras.initializers.Orthogonal(math.sqrt(2))
            return {"activation": "relu", "kernel_initializer": initializer, "dtype": "float32"}

        height, width, _ = self.feature_shape
        convolutions = _SMALL_CONVOLUTIONS
        if min(height, width) >= _SMALLEST_LARGE_IMAGE:
            convolutions = _LARGE_CONVOLUTIONS
        for filters, kernel_size, stride in convolutions:
            convolution = keras.layers.Conv2D(filters, kernel_size, stride, data_format="channels_last", **rectified())
            features = convolution(features)
        flat = keras.layers.Reshape([-1], dtype="float32")(features)
        require_layers("the network", [flat.shape[-1], _IMAGE_EMBEDDING_SIZE])
        return keras.layers.Dense(_IMAGE_EMBEDDING_SIZE, **rectified())(flat)


class Grid(Image):
    """An image of cells, such as a board of codes. Each entry is standardised, and no convolution follows."""

    def __init__(self, path: Path, space: spaces.Box, height_axis: int) -> None:
        super().__init__(path, space, height_axis)
        self.statistics_size = self.size

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        if standardized is None:
            return super().encode(values, None)
        return self._channels_last(tf.reshape(standardized, [-1, *self.shape]))

    def embed(self, features: KerasTensor) -> KerasTensor:
        return features


def _likely_height_axis(shape: tuple[int, ...]) -> int:
    """Channels are taken to come last if the last axis is too short to be a width, or shorter than both before it."""
    rank = len(shape)
    if rank == 2:
        return 0
    first, middle, last = shape[-3:]
    if last < SMALLEST_IMAGE or last < min(first, middle):
        return rank - 3
    return rank - 2


def _describe_bound(bound: np.ndarray) -> list[float | str]:
    """The entries, or just one if all are equal."""
    entries = bound.ravel()
    if (entries == entries[:1]).all():
        entries = entries[:1]
    # JSON has no infinity, so that is text.
    return [entry if np.isfinite(entry) else str(entry) for entry in entries.tolist()]


def _build_bound(entries: list[float | str], shape: list[int], dtype: str) -> np.ndarray:
    numbers = [float(entry) if isinstance(entry, str) else entry for entry in entries]
    return np.resize(np.array(numbers, dtype), shape)


def _of_all_sizes(least: float, most: float, shape: tuple[int, int], generator: np.random.Generator) -> np.ndarray:
    """Normal numbers, with a standard deviation that grows from row to row."""
    deviations = np.geomspace(least, most, shape[0])
    return deviations[:, None] * generator.normal(size=shape)
