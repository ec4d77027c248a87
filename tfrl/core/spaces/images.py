"""How images are read: which axis holds the channels, and whether one is a picture or a grid of cells."""

import warnings
from collections.abc import Collection
from typing import Literal

from tfrl.core.spaces.leaves.boxes import SMALLEST_IMAGE, Image
from tfrl.core.spaces.observations import Observations

Channels = Literal["first", "last"]

#: An image whose sides are both shorter than this is taken for a grid.
_SMALLEST_PICTURE = 32


def read_images(observations: Observations, channels: Channels | None, stack_sizes: Collection[int]) -> Observations:
    """`observations` with each image read as the user says, or as frame stacking or else its shape suggests.

    Args:
        stack_sizes: Those of the task's `FrameStackObservation` wrappers.
    """
    images = [leaf for leaf in observations.leaves if isinstance(leaf, Image)]
    with_channels = [image for image in images if len(image.shape) > 2]
    if channels and not with_channels:
        raise ValueError(f"image_channels={channels!r} is for images with channels, not {observations.space}.")
    axes = {}
    for image in with_channels:
        reading = _reading(image, channels, stack_sizes)
        axes[image.name] = _axes(image, reading)
    return Observations(observations.space, axes)


def with_grids(observations: Observations, *, any_size: bool) -> Observations:
    """`observations` with the small images, or with all, as grids."""
    images = [leaf for leaf in observations.leaves if isinstance(leaf, Image)]
    grids = [image.name for image in images if any_size or max(image.feature_shape[:2]) < _SMALLEST_PICTURE]
    return Observations(observations.space, observations.image_axes, grids, flags_codes=observations.flags_codes)


def _reading(image: Image, channels: Channels | None, stack_sizes: Collection[int]) -> Channels:
    readings: list[Channels] = ["first", "last"]
    possible = [reading for reading in readings if min(_sides(image, reading)) >= SMALLEST_IMAGE]
    if channels in possible:
        return channels
    if channels:
        raise ValueError(
            f"With image_channels={channels!r}, {image.name} of shape {image.shape} is too small an image."
        )
    if len(possible) == 1:
        return possible[0]
    if len(image.shape) == 3 and image.shape[0] in stack_sizes:
        return "first"
    guess = _guess(image)
    _warn_if_doubtful(image, guess)
    return guess


def _guess(image: Image) -> Channels:
    """Two equal axes side by side are taken for a square picture. Otherwise, channels are fewer than pixels."""
    first, middle, last = image.shape[-3:]
    if first == middle != last:
        return "last"
    if first != middle == last:
        return "first"
    if last < min(first, middle):
        return "last"
    return "first"


def _warn_if_doubtful(image: Image, guess: Channels) -> None:
    first, _, last = image.shape[-3:]
    channel_count = {"first": first, "last": last}[guess]
    height, width = _sides(image, guess)
    if 2 * channel_count > min(height, width):
        warnings.warn(
            f"{image.name} has shape {image.shape}, and is read as {height} by {width} pixels with its channels "
            f'{guess}. Set image_channels to "first" or "last" to say which it is.',
            stacklevel=2,
        )


def _axes(image: Image, channels: Channels) -> tuple[int, int]:
    """Those of the height and the width."""
    rank = len(image.shape)
    if channels == "first":
        return rank - 2, rank - 1
    return rank - 3, rank - 2


def _sides(image: Image, channels: Channels) -> tuple[int, int]:
    height_axis, width_axis = _axes(image, channels)
    return image.shape[height_axis], image.shape[width_axis]
