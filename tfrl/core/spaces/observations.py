"""An observation of any supported space as a flat tuple of arrays, its leaves."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from tfrl.core.spaces.leaves import leaf_class
from tfrl.core.spaces.leaves.boxes import Codes, Grid, Image
from tfrl.core.spaces.leaves.leaf import Leaf
from tfrl.core.spaces.nests import Nest, Path, export_name, require_small_nest

MASK_KEY = "action_mask"
MAX_FEATURES = 2**24

_MASK_PATH = (MASK_KEY,)


class Observations:
    """The leaves of an observation space, in one fixed order: Dict keys are sorted.

    An `"action_mask"` entry of a Dict is no leaf.

    Args:
        image_axes: For images, by name, their height and width axes, in place of those that the shape suggests.
        grids: The names of those among them that are grids of cells, and no pictures.
        flags_codes: Whether boards of a few whole numbers are read as `Codes`.

    Attributes:
        measurements: The indices of the leaves that hold plain numbers.
    """

    def __init__(
        self,
        space: Space,
        image_axes: Mapping[str, Sequence[int]] | None = None,
        grids: Collection[str] = (),
        *,
        flags_codes: bool = False,
    ) -> None:
        require_small_nest(space, "observation space")
        self.space = space
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self.flags_codes = flags_codes
        parts = _sorted_parts(space, ())
        self.leaves = tuple(_leaf(path, part, image_axes or {}, grids, flags_codes) for path, part in parts)
        self.measurements = [index for index, leaf in enumerate(self.leaves) if leaf.is_measurement]
        self.image_axes = {leaf.name: leaf.image_axes for leaf in self.leaves if leaf.image_axes}

        size = sum(leaf.size for leaf in self.leaves)
        if not 0 < size <= MAX_FEATURES:
            raise ValueError(f"An observation needs 1 to {MAX_FEATURES:,} features, but {space} has {size:,}.")
        names = [name for leaf in self.leaves for name in leaf.input_names]
        names += [leaf.name for leaf in self.leaves if leaf.name not in leaf.input_names]
        # A SavedModel's signature ignores the case of a name.
        if len({name.lower() for name in names}) < len(names):
            raise ValueError(f"The keys of the observation space give clashing input names, {names}. Rename one.")

    def split(self, observation: Nest) -> list[Any]:
        """The leaves of an observation or of a batch, as they are."""
        return [_pick(observation, leaf.path) for leaf in self.leaves]

    def join(self, leaves: Sequence[object]) -> Nest:
        """The inverse of `split`, without the mask."""
        by_path = {leaf.path: value for leaf, value in zip(self.leaves, leaves, strict=True)}
        return _nest(self.space, (), by_path)

    def arrays(self, leaves: Sequence[ArrayLike], batch_shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """Checked copies of `leaves` in the dtypes that tfrl stores."""
        return tuple(leaf.array(value, batch_shape) for leaf, value in zip(self.leaves, leaves, strict=True))

    def layout(self) -> list[tuple[object, ...]]:
        """What must be equal for a policy that was trained on these observations to read others."""
        return [leaf.layout() for leaf in self.leaves]


def _sorted_parts(space: Space, path: Path) -> Iterator[tuple[Path, Space]]:
    if path == _MASK_PATH:
        return
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _sorted_parts(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, member in enumerate(space.spaces):
            yield from _sorted_parts(member, (*path, index))
    else:
        yield path, space


def _leaf(
    path: Path, space: Space, image_axes: Mapping[str, Sequence[int]], grids: Collection[str], flags_codes: bool
) -> Leaf:
    name = export_name("observation", path)
    leaf = leaf_class(space, name)(path, space)
    if isinstance(leaf, Image) and name in image_axes:
        height_axis, _ = image_axes[name]
        if name in grids:
            return Grid(path, leaf.space, height_axis)
        return Image(path, leaf.space, height_axis)
    if flags_codes and leaf.is_measurement and Codes.reads(space):
        return Codes(path, leaf.space)
    return leaf


def _pick(value: Nest, path: Path) -> Nest:
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            if isinstance(value, Mapping):
                found = f"keys {list(value)}"
            else:
                found = f"a {type(value).__name__}"
            raise ValueError(
                f"The observation has no entry {key!r}; it has {found}. Nest it as its space is, also in a batch."
            ) from None
    return value


def _nest(space: Space, path: Path, by_path: Mapping[Path, object]) -> Nest:
    if isinstance(space, spaces.Dict):
        keys = [key for key in space.spaces if (*path, key) != _MASK_PATH]
        return {key: _nest(space[key], (*path, key), by_path) for key in keys}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(member, (*path, index), by_path) for index, member in enumerate(space.spaces))
    return by_path[path]
