"""Bins whose values build on each other, so that what is learned of one carries over to its neighbours."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

MAX_LINKED_BINS = 257


class Hierarchy(NamedTuple):
    """How the choices of all branches build on each other. A discrete branch has only level 0."""

    levels: np.ndarray  # [branch, widest], the stage from which a choice is tried
    basis: np.ndarray  # [branch, widest, widest], what each correction adds to each choice's value


def hierarchy(actions: Any) -> Hierarchy:
    """Bins that grow during training: the ends and the middle first, then the middles of the gaps, level by level.

    The network gives each bin's value as a correction to the line between the two coarser bins beside it. Corrections
    start at zero, and none has a gradient before its level is explored. So a new bin starts between its neighbours'
    values, and the network is the same at every stage.
    """
    levels, basis = _independent(actions, "bin_growth_steps")
    for branch in _box_branches(actions):
        size = actions.sizes[branch]
        known = np.unique([0, size // 2, size - 1])
        new = known
        level = 0
        while new.size:
            levels[branch, new] = level
            for choice in new:
                basis[branch, choice, :size] = 0.5**level * np.interp(np.arange(size), known, known == choice)
            new = np.setdiff1d((known[1:] + known[:-1]) // 2, known)
            known = np.union1d(known, new)
            level += 1
    return Hierarchy(levels, basis)


def smoothing(actions: Any, width: float) -> Hierarchy:
    """Bins whose values are sums of Gaussian bumps, one at each bin. `width` is in half ranges of the action."""
    levels, basis = _independent(actions, "bin_smoothing")
    for branch in _box_branches(actions):
        size = actions.sizes[branch]
        places = np.linspace(-1, 1, size)
        bumps = np.exp(-0.5 * np.square((places[:, None] - places) / width))
        basis[branch, :size, :size] = bumps / np.linalg.norm(bumps, axis=0)
    return Hierarchy(levels, basis)


def _independent(actions: Any, setting: str) -> Hierarchy:
    if actions.widest > MAX_LINKED_BINS:
        raise ValueError(f"With {setting}, a branch may have {MAX_LINKED_BINS} choices. Use fewer, or set it to None.")
    levels = np.zeros(actions.noise_shape, np.int64)
    return Hierarchy(levels, np.tile(np.eye(actions.widest, dtype=np.float32), [len(levels), 1, 1]))


def _box_branches(actions: Any) -> np.ndarray:
    parts = actions.parts.values()
    return np.flatnonzero([isinstance(part, spaces.Box) for part in parts for _ in range(math.prod(part.shape))])
