"""Values that are nested as a Dict or Tuple space is. Nothing here needs TensorFlow."""

import functools
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

from gymnasium import Space, spaces

from tfrl.core.sizes import require_at_most

#: The keys and indices that lead to a part of a Dict or Tuple.
Path: TypeAlias = tuple[Any, ...]
#: A value of a space, or a batch of them: an array or a tensor, or dicts and tuples of those. The space says which.
Nest: TypeAlias = Any

SIMPLE_SPACES = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
MAX_DEPTH = 100
MAX_PARTS = 10_000


def require_small_nest(space: Space, name: str) -> None:
    """Raises if Dicts and Tuples nest too deeply for the recursion that reads them, or hold too many parts."""
    level = [space]
    parts = 0
    for _ in range(MAX_DEPTH + 1):
        nests = [each for each in level if isinstance(each, spaces.Dict | spaces.Tuple)]
        if not nests:
            return
        parts += sum(len(nest) for nest in nests)
        remedy = "Join parts of one kind into one array."
        require_at_most(f"The number of parts in the {name}", parts, MAX_PARTS, remedy)
        level = [member for nest in nests for member in members_of(nest).values()]
    raise ValueError(f"The {name} nests Dicts and Tuples deeper than the limit of {MAX_DEPTH}. Flatten it.")


def members_of(space: spaces.Dict | spaces.Tuple) -> Mapping[Any, Space]:
    """The spaces directly inside a Dict or a Tuple, by key or by index."""
    if isinstance(space, spaces.Dict):
        return space.spaces
    return dict(enumerate(space.spaces))


def parts_of(space: Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside Dicts and Tuples, with the keys that lead to each, in the space's own order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, member in members_of(space).items():
            yield from parts_of(member, (*path, key))
    else:
        yield path, space


def nested(space: Space, by_path: Mapping[Path, object], path: Path = ()) -> Nest:
    """The values for the `parts_of` a space, in its structure."""
    if isinstance(space, spaces.Dict):
        return {key: nested(member, by_path, (*path, key)) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(member, by_path, (*path, index)) for index, member in enumerate(space.spaces))
    return by_path[path]


def values_of(space: Space, value: Nest) -> list[Any]:
    """The inverse of `nested`, as a list."""
    return [functools.reduce(operator.getitem, path, value) for path, _ in parts_of(space)]


def map_parts(function: Callable[[Space, Nest], object], space: Space, value: Nest) -> Nest:
    """`function(part of the space, part of the value)` for each part, in the space's structure."""
    if isinstance(space, spaces.Dict):
        return {key: map_parts(function, member, value[key]) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map_parts(function, member, value[index]) for index, member in enumerate(space.spaces))
    return function(space, value)


def row_of(space: Space, batch: Nest, index: int | slice) -> Nest:
    """One value of a space, or a slice of them, from a batch of arrays."""
    if isinstance(space, spaces.Discrete):
        return batch[index]
    if space.shape is not None:
        return batch[index, ...]  # The ellipsis keeps a Box without axes an array.
    return map_parts(lambda part, values: row_of(part, values, index), space, batch)


def export_name(stem: str, path: Path) -> str:
    """What an export calls a part of its observation or action."""
    joined = "_".join([stem, *map(str, path)])
    return re.sub(r"\W", "_", joined, flags=re.ASCII)
