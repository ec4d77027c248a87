"""An observation of any supported space as a flat tuple of arrays, its leaves."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

MASK_KEY = "action_mask"
MAX_FEATURES = 2**24
_SMALLEST_IMAGE = 8


class Leaf(NamedTuple):
    """One array of an observation."""

    path: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        """The name of this leaf's input in an export."""
        return re.sub(r"\W", "_", "_".join(map(str, ("observation", *self.path))), flags=re.ASCII)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape)

    @property
    def dtype(self) -> str:
        """How the leaf is stored and served."""
        if self.image_axes:
            return "uint8"
        return "float32" if np.issubdtype(self.space.dtype, np.floating) else "int32"

    @property
    def image_axes(self) -> tuple[int, int] | None:
        """The height and width axes, if this is an image. The other axes hold channels and stacked frames."""
        space, rank = self.space, len(self.shape)
        if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= rank <= 4):
            return None
        channels_last = rank > 2 and self.shape[-1] < max(_SMALLEST_IMAGE, min(self.shape[-3:-1]))
        height = rank - 3 if channels_last else rank - 2
        large = min(self.shape[height : height + 2]) >= _SMALLEST_IMAGE
        return (height, height + 1) if large and space.high.flat[0] == 255 else None

    @property
    def is_measurement(self) -> bool:
        """Whether the entries are plain numbers on some scale, which a normaliser can standardise."""
        return isinstance(self.space, spaces.Box) and not self.image_axes

    @property
    def categories(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The first value and the number of values of each entry, if the entries are categories."""
        if isinstance(self.space, spaces.Discrete):
            return np.reshape(self.space.start, -1), np.reshape(self.space.n, -1)
        if isinstance(self.space, spaces.MultiDiscrete):
            return self.space.start.ravel(), self.space.nvec.ravel()
        return None

    @property
    def size(self) -> int:
        """The number of features that the leaf is encoded as."""
        return math.prod(self.shape) if self.categories is None else int(self.categories[1].sum())


class Observations:
    """The leaves of an observation space, in one fixed order: Dict keys are sorted.

    An `"action_mask"` entry of a Dict is no leaf.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.holds_mask = isinstance(space, spaces.Dict) and MASK_KEY in space.spaces
        self.leaves = tuple(leaf for leaf in _leaves(space, ()) if leaf.path[:1] != (MASK_KEY,))
        self._layouts = [(leaf.shape, np.dtype(leaf.dtype), leaf.categories) for leaf in self.leaves]
        names, size = [leaf.name for leaf in self.leaves], sum(leaf.size for leaf in self.leaves)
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
        return tuple(self._array(index, value, batch_shape) for index, value in enumerate(leaves))

    def _array(self, index: int, value: Any, batch_shape: tuple[int, ...]) -> np.ndarray:
        leaf, (shape, dtype, categories) = self.leaves[index], self._layouts[index]
        array = np.asarray(value)
        if array.shape != batch_shape + shape:
            raise ValueError(f"{leaf.name} has shape {array.shape}, but {leaf.space} needs {batch_shape + shape}.")
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{leaf.name} has dtype {array.dtype}, but {leaf.space} holds numbers.")
        if array.dtype == dtype or dtype.kind == "f":
            stored = array.astype(dtype)
        else:
            with np.errstate(invalid="ignore"):
                stored = array.astype(dtype)
            if not np.array_equal(stored, array):
                raise ValueError(
                    f"{leaf.name} has {array.dtype} values that {dtype} cannot hold. It is a {leaf.space}."
                )
        if categories is not None:
            offset = stored.reshape(*batch_shape, categories[0].size) - categories[0]
            if ((offset < 0) | (offset >= categories[1])).any():
                raise ValueError(f"{leaf.name} is outside {leaf.space}: {array}.")
        return stored


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _leaves(space[key], (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, each in enumerate(space.spaces):
            yield from _leaves(each, (*path, index))
    elif isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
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
