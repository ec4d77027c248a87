"""Bins that grow during training: the ends and the middle first, then the middles of the gaps, level by level.

The network gives each bin's value as a correction to the line between the two coarser bins beside it. Corrections start
at zero, and none has a gradient before its level is explored. So a new bin starts between its neighbours' values, and
the network is the same at every stage.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

MAX_GROWING_BINS = 257


class Hierarchy(NamedTuple):
    """How the choices of all branches build on each other. A discrete branch has only level 0."""

    levels: np.ndarray  # [branch, widest], the stage from which a choice is tried
    basis: np.ndarray  # [branch, widest, widest], what each correction adds to each choice's value


def hierarchy(actions: Any) -> Hierarchy:
    """That of an action space that is cut into bins."""
    if actions.widest > MAX_GROWING_BINS:
        raise ValueError(f"With bin_growth_steps, a branch may have {MAX_GROWING_BINS} choices. Use fewer bins.")
    levels = np.zeros(actions.noise_shape, np.int64)
    basis = np.tile(np.eye(actions.widest, dtype=np.float32), [len(levels), 1, 1])
    is_box = [isinstance(part, spaces.Box) for part in actions.parts.values() for _ in range(math.prod(part.shape))]
    for branch in np.flatnonzero(is_box):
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
