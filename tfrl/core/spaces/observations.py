"""An observation of any supported space as a flat tuple of arrays, its leaves."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import SIMPLE_SPACES, export_name, require_small_nest

MASK_KEY = "action_mask"
MAX_FEATURES = 2**24
SMALLEST_IMAGE = 8


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of an observation."""

    path: tuple[Any, ...]
    space: Any
    chosen_axes: tuple[int, ...] = ()  # in place of the `image_axes` that the shape alone gives

    @functools.cached_property
    def name(self) -> str:
        """The name of this leaf's input in an export."""
        return export_name("observation", self.path)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @functools.cached_property
    def dtype(self) -> str:
        """How the leaf is stored and served."""
        if self.image_axes:
            return "uint8"
        return "float32" if np.issubdtype(self.space.dtype, np.floating) else "int32"

    @functools.cached_property
    def image_axes(self) -> tuple[int, int] | None:
        """The height and width axes, if this is an image. The other axes hold channels and stacked frames."""
        space = self.space
        rank = len(self.shape)
        if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= rank <= 4):
            return None
        channels_last = rank > 2 and self.shape[-1] < max(SMALLEST_IMAGE, min(self.shape[-3:-1]))
        height = rank - 3 if channels_last else rank - 2
        large = min(self.shape[height : height + 2]) >= SMALLEST_IMAGE
        if not (large and space.high.flat[0] == 255):
            return None
        height = self.chosen_axes[0] if self.chosen_axes else height
        return height, height + 1

    @functools.cached_property
    def is_measurement(self) -> bool:
        """Whether the entries are plain numbers on some scale, which a normaliser can standardise."""
        return isinstance(self.space, spaces.Box) and not self.image_axes

    @functools.cached_property
    def categories(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The first value and the number of values of each entry, if the entries are categories."""
        if isinstance(self.space, spaces.Discrete):
            return np.reshape(self.space.start, -1), np.reshape(self.space.n, -1)
        if isinstance(self.space, spaces.MultiDiscrete):
            return self.space.start.ravel(), self.space.nvec.ravel()
        return None

    @functools.cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The least and the greatest valid value of each entry, in the leaf's shape. A Box's bounds are no limits."""
        if isinstance(self.space, spaces.MultiBinary):
            return np.zeros(self.shape, np.int32), np.ones(self.shape, np.int32)
        if self.categories is None:
            return None
        starts, sizes = (each.reshape(self.shape).astype(np.int64) for each in self.categories)
        return np.asarray(starts, np.int32), np.asarray(starts + sizes - 1).astype(np.int32)

    @functools.cached_property
    def size(self) -> int:
        """The number of features that the leaf is encoded as."""
        return math.prod(self.shape) if self.categories is None else sum(self.categories[1].tolist())

    def array(self, value: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        """A checked copy of a value, or of a batch of them, in the dtype that tfrl stores."""
        require_unmasked(self.name, value)
        array = np.asarray(value)
        shape = batch_shape + self.shape
        if array.shape != shape:
            raise ValueError(f"{self.name} has shape {array.shape}, but {self.space} needs {shape}.")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{self.name} has dtype {array.dtype}, but {self.space} holds numbers.")
        if self.dtype == "float32":
            return array.astype(np.float32)
        with np.errstate(invalid="ignore"):
            stored = array.astype(self.dtype)
        if array.dtype != stored.dtype and not np.array_equal(stored, array):
            raise ValueError(f"{self.name} has {array.dtype} values that {self.dtype} cannot hold. It is {self.space}.")
        if self.limits is not None:
            least, greatest = self.limits
            if ((stored < least) | (stored > greatest)).any():
                raise ValueError(f"{self.name} is outside {self.space}: {array}. Mend the value, or widen the space.")
        return stored


class Observations:
    """The leaves of an observation space, in one fixed order: Dict keys are sorted.

    An `"action_mask"` entry of a Dict is no leaf. `image_axes` gives images, by name, their height and width axes.
    """

    def __init__(self, space: Space, image_axes: Mapping[str, Sequence[int]] | None = None) -> None:
        require_small_nest(space, "observation space")
        self.space = space
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        leaves = list(_leaves(space, ()))
        chosen = image_axes or {}
        self.leaves = tuple(Leaf(leaf.path, leaf.space, tuple(chosen.get(leaf.name, ()))) for leaf in leaves)
        self.measurements = [index for index, leaf in enumerate(self.leaves) if leaf.is_measurement]
        self.image_axes = {leaf.name: leaf.image_axes for leaf in self.leaves if leaf.image_axes}
        names = [leaf.name for leaf in self.leaves]
        size = sum(leaf.size for leaf in self.leaves)
        if not 0 < size <= MAX_FEATURES:
            raise ValueError(f"An observation needs 1 to {MAX_FEATURES:,} features, but {space} has {size:,}.")
        if len({name.lower() for name in names}) < len(names):
            raise ValueError(f"The keys of the observation space give clashing input names, {names}. Rename one.")

    def split(self, observation: Any) -> list[Any]:
        """The leaves of an observation or of a batch, as they are."""
        return [_pick(observation, leaf.path) for leaf in self.leaves]

    def join(self, leaves: Sequence[Any]) -> Any:
        """The inverse of `split`, without the mask."""
        by_path = {leaf.path: value for leaf, value in zip(self.leaves, leaves, strict=True)}
        return _nest(self.space, (), by_path)

    def arrays(self, leaves: Sequence[Any], batch_shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """Checked copies of `leaves` in the dtypes that tfrl stores."""
        return tuple(leaf.array(value, batch_shape) for leaf, value in zip(self.leaves, leaves, strict=True))


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            if (*path, key) != (MASK_KEY,):
                yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, each in enumerate(space.spaces):
            yield from _leaves(each, (*path, index))
    elif isinstance(space, SIMPLE_SPACES):
        yield Leaf(path, space)
    else:
        raise TypeError(
            f"{type(space).__name__} observations are not supported ({Leaf(path, space).name} is {space}). Wrap the "
            "environment so that it gives Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
        )


def _pick(value: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        try:
            value = value[key]
        except (KeyError, IndexError, TypeError):
            found = f"keys {list(value)}" if isinstance(value, Mapping) else f"a {type(value).__name__}"
            raise ValueError(
                f"The observation has no entry {key!r}; it has {found}. Nest it as its space is, also in a batch."
            ) from None
    return value


def _nest(space: Space, path: tuple[Any, ...], by_path: dict[tuple[Any, ...], Any]) -> Any:
    if isinstance(space, spaces.Dict):
        keys = [key for key in space.spaces if (*path, key) != (MASK_KEY,)]
        return {key: _nest(space[key], (*path, key), by_path) for key in keys}
    if isinstance(space, spaces.Tuple):
        return tuple(_nest(each, (*path, index), by_path) for index, each in enumerate(space.spaces))
    return by_path[path]
