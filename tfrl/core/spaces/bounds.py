"""What the bounds of a Box of actions say about its entries, as flat float32 arrays."""

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from tfrl.core.spaces.nests import export_name, parts_of
from tfrl.core.spaces.resolution import FEWEST_STEPS, float32_step, is_wider_than_float32

# People write 1e30 or the largest float where they mean no bound at all.
LARGEST_BOUND = 1e12
_LARGEST_INTEGER_BOUND = 2**30
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
# The last float32 that fits into an int32.
_LARGEST_WHOLE_FLOAT32 = 2**31 - 128


def float32_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds rounded inwards, since float32(0.1) lies above a float64 bound of 0.1."""
    exact_low, exact_high = _finite_bounds(space)
    low = exact_low.astype(np.float32)
    high = exact_high.astype(np.float32)
    low = np.where(low < exact_low, np.nextafter(low, high), low)
    high = np.where(high > exact_high, np.nextafter(high, low), high)
    return low, high


def center_and_unit(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The action that a normalised choice of 0 stands for, and how far a choice of 1 lies from it.

    Two bounds lie at -1 and 1. A single bound lies at one of them, and the unit is its size, or at least 1.
    """
    low, high = _finite_bounds(space)
    limit = LARGEST_BOUND if _holds_floats(space) else _LARGEST_INTEGER_BOUND
    # A huge bound is meant after all if the whole range lies out there.
    has_low = (low >= -limit) | (high < -limit)
    has_high = (high <= limit) | (low > limit)
    cases = [has_low & has_high, has_low, has_high]
    half_range = (high - low) / 2
    size_of_low = np.maximum(abs(low), 1)
    size_of_high = np.maximum(abs(high), 1)
    unit = np.select(cases, [half_range, size_of_low, size_of_high], default=1)
    middle = (high + low) / 2
    center = np.select(cases, [middle, low + unit, high - unit], default=0)
    return center.astype(np.float32), unit.astype(np.float32)


def require_reachable(space: Space) -> None:
    """Raises if float32 and int32, in which actions are made, cannot tell the actions of a space apart."""
    for path, part in parts_of(space):
        name = export_name("action", path)
        if _exceeds_range(part):
            kept = "float32" if _holds_floats(part) else "int32"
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
    if isinstance(part, spaces.Discrete):
        return _choices_exceed_int32(part.start, part.n)
    if isinstance(part, spaces.MultiDiscrete):
        return _choices_exceed_int32(part.start, part.nvec)
    if not (isinstance(part, spaces.Box) and is_wider_than_float32(part.dtype)):
        return False
    if _holds_floats(part):
        return _lies_beyond(part, _LARGEST_FLOAT32)

    limit = -np.iinfo(np.int32).min
    sizes = np.abs(np.array([part.low, part.high], np.float64))
    is_meant = (sizes <= LARGEST_BOUND) & (sizes != np.iinfo(part.dtype).max)
    has_bound_beyond = bool((is_meant & (sizes > limit)).any())
    return has_bound_beyond or _lies_beyond(part, limit)


def _choices_exceed_int32(start: ArrayLike, count: ArrayLike) -> bool:
    first = np.asarray(start, np.float64)
    last = first + np.asarray(count) - 1
    int32 = np.iinfo(np.int32)
    return bool((first < int32.min).any() or (last > int32.max).any())


def _lies_beyond(box: spaces.Box, limit: float) -> bool:
    """Whether all values of some entry are larger than `limit` in size."""
    return bool((box.low > limit).any() or (box.high < -limit).any())


def _too_narrow(box: spaces.Box) -> np.ndarray:
    """Which entries span only a few float32 steps, though their own dtype has more values there."""
    low, high = _finite_bounds(box)
    step = float32_step(np.maximum(abs(low), abs(high)))
    has_few_steps = high - low < FEWEST_STEPS * step
    narrow = has_few_steps & is_wider_than_float32(box.dtype)
    if _holds_floats(box):
        return narrow & (high > low)  # A fixed entry is put back to its exact value.
    return narrow & (step > 1)


def _finite_bounds(space: spaces.Box) -> np.ndarray:
    """The low and the high bounds, float64 [2, entries], clipped to what an action can be made in."""
    limit = _LARGEST_FLOAT32 if _holds_floats(space) else _LARGEST_WHOLE_FLOAT32
    bounds = np.array([space.low.ravel(), space.high.ravel()], np.float64)
    return np.clip(bounds, -limit, limit)


def _holds_floats(space: Space) -> bool:
    return np.issubdtype(space.dtype, np.floating)
