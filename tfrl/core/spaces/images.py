"""Which axis of an image holds its channels, where its shape allows either end."""

import warnings
from collections.abc import Collection
from typing import Literal

from tfrl.core.spaces.observations import SMALLEST_IMAGE, Leaf, Observations

Channels = Literal["first", "last"]


def read_images(observations: Observations, channels: Channels | None, stack_sizes: Collection[int]) -> Observations:
    """`observations` with each image read as the user says, or as frame stacking or else its shape suggests.

    Args:
        stack_sizes: Those of the task's `FrameStackObservation` wrappers.
    """
    images = [leaf for leaf in observations.leaves if leaf.image_axes]
    if channels and not any(len(leaf.shape) > 2 for leaf in images):
        raise ValueError(f"image_channels={channels!r} is for images with channels, not {observations.space}.")
    axes = {leaf.name: _axes(leaf, channels, stack_sizes) for leaf in images}
    return Observations(observations.space, axes)


def _axes(leaf: Leaf, channels: Channels | None, stack_sizes: Collection[int]) -> tuple[int, int]:
    rank = len(leaf.shape)
    readings = {"first": (rank - 2, rank - 1), "last": (rank - 3, rank - 2)}
    if rank == 2:
        return readings["first"]
    possible = [name for name, axes in readings.items() if min(leaf.shape[each] for each in axes) >= SMALLEST_IMAGE]
    if channels and channels not in possible:
        raise ValueError(f"With image_channels={channels!r}, {leaf.name} of shape {leaf.shape} is too small an image.")
    if channels or len(possible) == 1:
        return readings[channels or possible[0]]
    first, middle, last = leaf.shape[-3:]
    if rank == 3 and first in stack_sizes:
        return readings["first"]
    if (first == middle) != (middle == last):
        guess = "last" if first == middle else "first"
    else:
        guess = "last" if last < min(first, middle) else "first"
    height, width = (leaf.shape[each] for each in readings[guess])
    if 2 * (last if guess == "last" else first) > min(height, width):
        warnings.warn(
            f"{leaf.name} has shape {leaf.shape}, and is read as {height} by {width} pixels with its channels {guess}. "
            'Set image_channels to "first" or "last" to say which it is.',
            stacklevel=2,
        )
    return readings[guess]
