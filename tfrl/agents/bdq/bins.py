"""Bins whose values build on each other, so that what is learned of one carries over to its neighbours."""

import math

import numpy as np
from gymnasium import spaces

from tfrl.extend import DiscreteActions

MAX_SMOOTHED_BINS = 257


def smoothing(actions: DiscreteActions, width: float) -> np.ndarray:
    """What each output adds to each choice's value, [branch, widest, widest].

    On a Box that is a Gaussian bump around the output's bin, of `width` half ranges. Other choices stand alone.
    """
    if actions.widest > MAX_SMOOTHED_BINS:
        raise ValueError(f"With bin_smoothing, a branch may have {MAX_SMOOTHED_BINS} choices. Use fewer, or None.")
    basis = np.tile(np.eye(actions.widest, dtype=np.float32), [len(actions.sizes), 1, 1])
    parts = actions.parts.values()
    branch_counts = [math.prod(part.shape) for part in parts]
    is_box = np.repeat([isinstance(part, spaces.Box) for part in parts], branch_counts)
    for branch in np.flatnonzero(is_box):
        size = actions.sizes[branch]
        places = np.linspace(-1, 1, size)
        distances = (places[:, None] - places) / width
        bumps = np.exp(-0.5 * np.square(distances))
        basis[branch, :size, :size] = bumps / np.linalg.norm(bumps, axis=0)
    return basis
