"""What the bounds of a Box of actions say about its entries, as flat float32 arrays."""

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.nests import export_name, parts_of
from tfrl.core.spaces.resolution import FEWEST_STEPS, float32_step, is_wider_than_float32

# People write 1e30 or the largest float where they mean no bound at all.
LARGEST_BOUND = 1e12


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
    limit = LARGEST_BOUND if np.issubdtype(space.dtype, np.floating) else 2**30
    has_low = (low >= -limit) | (high < -limit)
    has_high = (high <= limit) | (low > limit)
    cases = [has_low & has_high, has_low, has_high]
    unit = np.select(cases, [(high - low) / 2, np.maximum(abs(low), 1), np.maximum(abs(high), 1)], 1)
    center = np.select(cases, [(high + low) / 2, low + unit, high - unit], 0)
    return center.astype(np.float32), unit.astype(np.float32)


def require_reachable(space: Space) -> None:
    """Raises if float32 and int32, in which actions are made, cannot tell the actions of a space apart."""
    for path, part in parts_of(space):
        name = export_name("action", path)
        if _exceeds_range(part):
            kept = "float32" if np.issubdtype(part.dtype, np.floating) else "int32"
            raise ValueError(
                f"{name} is {part}, but tfrl makes it in {kept}, which cannot reach such values. Let the agent choose "
                "from a smaller range, and scale or shift it in the environment."
            )
        if isinstance(part, spaces.Box) and (narrow := _too_narrow(part)).any():
            low = part.low.ravel()[narrow][0]
            high = part.high.ravel()[narrow][0]
            raise ValueError(
                f"{name} has an entry from {low} to {high}, but tfrl makes actions in float32, whose steps there are "
                f"{float(float32_step(low)):.3g} wide. Let the agent choose from a range that starts at 0, and add the "
                "offset in the environment."
            )


def _exceeds_range(part: Space) -> bool:
    """Whether a simple space needs values beyond float32's or int32's range. A huge bound only stands for none."""
    whole = np.iinfo(np.int32)
    if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
        start = np.asarray(part.start, np.float64)
        count = part.n if isinstance(part, spaces.Discrete) else part.nvec
        return bool((start < whole.min).any() or (start + count - 1 > whole.max).any())
    if not (isinstance(part, spaces.Box) and is_wider_than_float32(part.dtype)):
        return False
    is_float = np.issubdtype(part.dtype, np.floating)
    limit = float(np.finfo(np.float32).max) if is_float else -whole.min
    if (part.low > limit).any() or (part.high < -limit).any():
        return True
    if is_float:
        return False
    sizes = np.abs(np.array([part.low, part.high], np.float64))
    is_meant = (sizes <= LARGEST_BOUND) & (sizes != np.iinfo(part.dtype).max)
    return bool((is_meant & (sizes > limit)).any())


def _too_narrow(box: spaces.Box) -> np.ndarray:
    """Which entries span only a few float32 steps, though their own dtype has more values there."""
    low, high = _finite_bounds(box)
    step = float32_step(np.maximum(abs(low), abs(high)))
    narrow = (high - low < FEWEST_STEPS * step) & is_wider_than_float32(box.dtype)
    if np.issubdtype(box.dtype, np.floating):
        return narrow & (high > low)  # A fixed entry is put back to its exact value.
    return narrow & (step > 1)


def _finite_bounds(space: spaces.Box) -> np.ndarray:
    limit = float(np.finfo(np.float32).max) if np.issubdtype(space.dtype, np.floating) else 2**31 - 128
    return np.clip(np.array([space.low.ravel(), space.high.ravel()], np.float64), -limit, limit)
