"""Bins and choices whose outputs build on each other, so that what is learned of one carries over to its neighbours."""

import functools
import math

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces
from tensorflow import Tensor

from tfrl.core.spaces.actions import DiscreteActions

MAX_SMOOTHED_BINS = 257
#: A bump among the choices of a MultiDiscrete is so many half ranges wide, and at most so many choices.
_CHOICE_BUMP = 0.35
_WIDEST_CHOICE_BUMP = 2.0
_OWN_PART = 0.3


def smoothed(padded: keras.KerasTensor, basis: np.ndarray) -> keras.KerasTensor:
    """For [batch, branch, widest], each branch's first outputs times its matrix in `basis`. Further ones stay."""
    size = basis.shape[-1]

    def product(values: Tensor) -> Tensor:
        if (basis == basis[0]).all():  # One product is faster than one for each branch.
            return tf.einsum("bni,io->bno", values, basis[0])
        return tf.einsum("bni,nio->bno", values, basis)

    def smooth(values: Tensor) -> Tensor:
        if values.shape[-1] == size:
            return product(values)
        return tf.concat([product(values[..., :size]), values[..., size:]], axis=-1)

    return keras.layers.Lambda(smooth, padded.shape[1:], dtype="float32")(padded)


def with_smoothed_logits(outputs: keras.KerasTensor, actions: DiscreteActions) -> keras.KerasTensor:
    """An actor's flat outputs, of which the last are the logits of `actions`, with those of MultiDiscretes smoothed."""
    basis = smoothing(actions, bin_width=None, choices=True)
    if basis is None:
        return outputs
    first = outputs.shape[-1] - actions.size

    def pad(values: Tensor) -> Tensor:
        return actions.pad(values[:, first:])

    def put_back(both: list[Tensor]) -> Tensor:
        values, logits = both
        return tf.concat([values[:, :first], actions.unpad(logits)], axis=1)

    padded = keras.layers.Lambda(pad, actions.noise_shape, dtype="float32")(outputs)
    return keras.layers.Lambda(put_back, outputs.shape[1:], dtype="float32")([outputs, smoothed(padded, basis)])


def smoothing(actions: DiscreteActions, *, bin_width: float | None, choices: bool) -> np.ndarray | None:
    """What each output adds to each choice's value, [branch, size, size], for the first `size` choices of each branch.

    Further choices stand alone. None means that all do.

    Args:
        bin_width: That of the bumps over the bins of a Box, in half ranges. None leaves those alone.
        choices: Whether to smooth the choices of a MultiDiscrete.
    """
    parts = [part for part in actions.parts.values() for _ in range(math.prod(part.shape))]
    blocks = {}
    for branch, (part, size) in enumerate(zip(parts, actions.sizes, strict=True)):
        if isinstance(part, spaces.Box) and bin_width:
            blocks[branch] = _of_bins(size, bin_width)
        elif isinstance(part, spaces.MultiDiscrete) and choices and 3 < size <= MAX_SMOOTHED_BINS:
            blocks[branch] = _of_choices(size)
    if not blocks:
        return None

    largest = max(map(len, blocks.values()))
    basis = np.tile(np.eye(largest, dtype=np.float32), [len(parts), 1, 1])
    for branch, block in blocks.items():
        basis[branch, : len(block), : len(block)] = block
    return basis


@functools.cache
def _of_bins(size: int, width: float) -> np.ndarray:
    """A Gaussian bump around each bin, of `width` half ranges."""
    if size > MAX_SMOOTHED_BINS:
        raise ValueError(f"At most {MAX_SMOOTHED_BINS} bins can be smoothed. Use fewer, or set bin_smoothing=None.")
    places = np.linspace(-1, 1, size)
    distances = (places[:, None] - places) / width
    bumps = np.exp(-0.5 * np.square(distances))
    return bumps / np.linalg.norm(bumps, axis=0)


def _of_choices(size: int) -> np.ndarray:
    """Choices are often amounts, but need not lie in any order. With a part of its own, each can take any value."""
    half_range = (size - 1) / 2
    width = min(_CHOICE_BUMP, _WIDEST_CHOICE_BUMP / half_range)
    mixture = _of_bins(size, width) + _OWN_PART * np.eye(size)
    return mixture / np.linalg.norm(mixture, axis=0)
