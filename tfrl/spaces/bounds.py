"""What the bounds of a Box of actions say about its entries. Each function gives flat float32 arrays."""

import numpy as np
from gymnasium import spaces

# People write 1e30 or the largest float where they mean no bound at all.
_LARGEST_BOUND = 1e12


def float32_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds rounded inwards, since float32(0.1) lies above a float64 bound of 0.1."""
    exact_low, exact_high = _finite_bounds(space)
    low = exact_low.astype(np.float32)
    high = exact_high.astype(np.float32)
    low = np.where(low < exact_low, np.nextafter(low, high), low)
    return low, np.where(high > exact_high, np.nextafter(high, low), high)


def center_and_unit(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The action that a normalised choice of 0 stands for, and how far a choice of 1 lies from it.

    Two bounds lie at -1 and 1. A single bound lies at one of them, and the unit is its size, or at least 1.
    """
    low, high = _finite_bounds(space)
    limit = _LARGEST_BOUND if np.issubdtype(space.dtype, np.floating) else 2**30
    has_low = (low >= -limit) | (high < -limit)
    has_high = (high <= limit) | (low > limit)
    cases = [has_low & has_high, has_low, has_high]
    unit = np.select(cases, [(high - low) / 2, np.maximum(abs(low), 1), np.maximum(abs(high), 1)], 1)
    center = np.select(cases, [(high + low) / 2, low + unit, high - unit], 0)
    return center.astype(np.float32), unit.astype(np.float32)


def _finite_bounds(space: spaces.Box) -> np.ndarray:
    limit = float(np.finfo(np.float32).max) if np.issubdtype(space.dtype, np.floating) else 2**31 - 128
    return np.clip(np.array([space.low.ravel(), space.high.ravel()], np.float64), -limit, limit)
