"""Bins whose values build on each other, so that what is learned of one carries over to its neighbours."""

import functools
import math

import numpy as np
from gymnasium import spaces

from tfrl.agents.bdq.config import BDQConfig
from tfrl.extend import DiscreteActions

MAX_SMOOTHED_BINS = 257
#: A bump among the choices of a MultiDiscrete is so many half ranges wide, and at most so many choices.
_CHOICE_BUMP = 0.35
_WIDEST_CHOICE_BUMP = 2.0
_OWN_PART = 0.3


def bins_for(dimensions: int) -> int:
    """The automatic count. Fine steps pay where a few actions must be exact, and many need few bins to tell apart."""
    if dimensions <= 2:
        return 17
    if dimensions <= 8:
        return 7
    return 5


def smoothing(actions: DiscreteActions, config: BDQConfig) -> np.ndarray | None:
    """What each output adds to each choice's value, [branch, size, size], for the first `size` choices of each branch.

    Further choices stand alone. None means that all do.
    """
    parts = [part for part in actions.parts.values() for _ in range(math.prod(part.shape))]
    blocks = {}
    for branch, (part, size) in enumerate(zip(parts, actions.sizes, strict=True)):
        if isinstance(part, spaces.Box) and config.bin_smoothing:
            blocks[branch] = _of_bins(size, config.bin_smoothing)
        elif isinstance(part, spaces.MultiDiscrete) and config.smooth_choices and 3 < size <= MAX_SMOOTHED_BINS:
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
