"""One member of a set: a simple space, or Dicts of them, as one row of numbers."""

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.leaves.boxes import Measurements
from tfrl.core.spaces.leaves.discrete import Bits, Categories
from tfrl.core.spaces.leaves.leaf import Description, Leaf
from tfrl.core.spaces.nests import Nest, Path, export_name, nested, require_small_nest

_PART_CLASSES: list[type[Leaf]] = [Measurements, Categories, Bits]
#: float32 holds every integer up to this one.
_EXACT_INTEGERS = 2**24


class MemberParts:
    """The leaves of a member, with Dict keys sorted. A column holds one part of many members.

    Args:
        path: That of the set.

    Attributes:
        entries: The length of a member's row.
        slices: Where each part lies in it.
    """

    def __init__(self, path: Path, space: Space) -> None:
        self._name = export_name("observation", path)
        self._space = space
        require_small_nest(space, f"members of {self._name}")
        by_path = dict(_sorted_parts(space, ()))
        self._paths = list(by_path)
        self.parts = [_part_class(part)((*path, *keys), part) for keys, part in by_path.items()]
        sizes = [math.prod(part.shape) for part in self.parts]
        if not sizes or 0 in sizes:
            raise ValueError(f"The members of {self._name}, {space}, are empty or have an empty part. Leave it out.")
        for part in self.parts:
            if part.categories and np.abs(part.categories[0]).max() + part.size > _EXACT_INTEGERS:
                raise ValueError(f"{part.name} has values beyond {_EXACT_INTEGERS:,}. In a set, let it start at 0.")
        self.entries = sum(sizes)
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        self.slices = [slice(start, stop) for start, stop in bounds]

    def is_one(self, value: Nest) -> bool:
        """Whether a value looks like one member, and not like a set of them."""
        if isinstance(self._space, spaces.Dict) != isinstance(value, Mapping):
            return False
        entry = self._entry(value, self._paths[0])
        return rank_of(entry) <= len(self.parts[0].shape) and np.size(entry) > 0

    def columns(self, members: Nest, *, stacked: bool = False) -> list[Nest]:
        """The unchecked columns of a set, which lists its members or stacks them."""
        if stacked or isinstance(members, Mapping) or not isinstance(self._space, spaces.Dict):
            return [self._entry(members, keys) for keys in self._paths]
        return [[self._entry(member, keys) for member in members] for keys in self._paths]

    def joined(self, columns: Sequence[Nest], count: int) -> np.ndarray:
        """The checked rows of `count` members, float32 [count, entries]."""
        rows = np.empty((count, self.entries), np.float32)
        for part, entries, column in zip(self.parts, self.slices, columns, strict=True):
            rows[:, entries] = part.array(column, (count,)).reshape(count, entries.stop - entries.start)
        return rows

    def split(self, rows: np.ndarray) -> list[np.ndarray]:
        """The inverse of `joined`, for any leading axes."""
        columns = []
        for part, entries in zip(self.parts, self.slices, strict=True):
            columns.append(rows[..., entries].reshape(*rows.shape[:-1], *part.shape).astype(part.dtype))
        return columns

    def nested(self, values: Sequence[object]) -> Nest:
        """A value for each part, in the structure of a member."""
        return nested(self._space, dict(zip(self._paths, values, strict=True)))

    def blank(self) -> np.ndarray:
        """The row of a valid member."""
        return self.joined([part.blank()[None] for part in self.parts], 1)[0]

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest valid row. A Box's entries need only be finite."""
        greatest = np.full(self.entries, np.finfo(np.float32).max)
        least = -greatest
        for part, entries in zip(self.parts, self.slices, strict=True):
            if part.limits is not None:
                least[entries], greatest[entries] = map(np.ravel, part.limits)
        return least, greatest

    def _entry(self, value: Nest, keys: Path) -> Nest:
        try:
            return functools.reduce(operator.getitem, keys, value)
        except (LookupError, TypeError, ValueError):
            raise ValueError(
                f"A member of {self._name} has no entry {keys[-1]!r}. Nest each as its space is: {self._space}."
            ) from None


def rank_of(value: Nest) -> int:
    """The number of axes of a value, going by first items, since sets differ in size."""
    if isinstance(value, list | tuple):
        return 1 + max(map(rank_of, value[:1]), default=0)
    return np.ndim(value)


def describe_member(space: Space) -> Description:
    """As `describe_space`, for the spaces that a member may have."""
    if isinstance(space, spaces.Dict):
        entries = [[key, describe_member(space[key])] for key in sorted(space.spaces, key=str)]
        return {"kind": "Dict", "entries": entries}
    return _part_class(space).describe(space)


def build_member(description: Description) -> Space:
    """The inverse of `describe_member`."""
    if description["kind"] == "Dict":
        return spaces.Dict([(key, build_member(entry)) for key, entry in description["entries"]])
    classes = {kind.__name__: candidate for candidate in _PART_CLASSES for kind in candidate.space_types}
    return classes[description["kind"]].build(description)


def _sorted_parts(space: Space, keys: Path) -> Iterator[tuple[Path, Space]]:
    if isinstance(space, spaces.Dict):
        for key in sorted(space.spaces, key=str):
            yield from _sorted_parts(space[key], (*keys, key))
    else:
        yield keys, space


def _part_class(space: Space) -> type[Leaf]:
    for candidate in _PART_CLASSES:
        if candidate.reads(space):
            return candidate
    raise TypeError(
        f"The members of a Sequence cannot hold a {type(space).__name__} ({space}). Make each a Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict of those."
    )
