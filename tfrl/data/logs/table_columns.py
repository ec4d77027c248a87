"""A table's columns as the values of a space, which is inferred from them unless the user gives it."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.nests import SIMPLE_SPACES, Nest
from tfrl.core.spaces.resolution import require_resolved

if TYPE_CHECKING:
    from tfrl.data.tables.table import Table

#: One column, several for a vector, or either for each key of a Dict.
Names: TypeAlias = str | Sequence[str] | Mapping[str, str | Sequence[str]]

_MOST_INFERRED_CHOICES = 10_000
#: How programs write a missing value. "None" is left out, since it is often a choice.
_MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null")


class Values(NamedTuple):
    """A space, and a batch of its values with one for each row of the table."""

    space: Space
    batch: Nest


def listed(argument: str, names: Names) -> list[str]:
    """All the columns that an argument names."""
    if isinstance(names, str):
        return [names]
    if isinstance(names, Mapping):
        columns = [column for member in names.values() for column in listed(argument, member)]
    elif np.iterable(names):
        columns = list(names)
    else:
        columns = []
    if not columns:
        raise TypeError(f"{argument} must be the name of a column, or a list of names, not {names!r}.")
    return columns


class ColumnReader:
    """Reads observations and actions from a table.

    Args:
        categories: The names of categories, for the columns whose numbering the user has fixed.

    Attributes:
        categories: Those, and the ones of all other columns of text that were read.
    """

    def __init__(self, table: "Table", categories: Mapping[str, list[str]]) -> None:
        self._table = table
        self.categories = dict(categories)

    def read(self, names: Names, space: Space | None, *, is_action: bool) -> Values:
        """The values of `space` in these columns."""
        if isinstance(names, Mapping):
            return self._dict(names, space, is_action)
        columns = listed("A space", names)
        if isinstance(space, spaces.Dict):
            return self._dict({column: column for column in columns}, space, is_action)

        numbers = [self._numbers(column) for column in columns]
        if space is None:
            scalars = [self._inferred(*each, is_action) for each in zip(columns, numbers, strict=True)]
            if len({type(scalar) for scalar in scalars}) > 1:
                return self._dict({column: column for column in columns}, None, is_action)
            space = scalars[0] if isinstance(names, str) else _vector(scalars)
        return Values(space, self._within(space, columns, numbers, is_action))

    def _dict(self, names: Mapping[str, Names], space: Space | None, is_action: bool) -> Values:
        given: Mapping[str, Space] = {}
        if space is not None:
            if not (isinstance(space, spaces.Dict) and set(space.spaces) == set(names)):
                raise ValueError(f"The space must be a Dict with the keys {list(names)}, not {space}.")
            given = space.spaces
        members = {key: self.read(names[key], given.get(key), is_action=is_action) for key in given or names}
        # Pairs keep their order, which is that of a mask's columns.
        whole = spaces.Dict([(key, member.space) for key, member in members.items()])
        return Values(whole, {key: member.batch for key, member in members.items()})

    def _numbers(self, column: str) -> np.ndarray:
        """A column as float64. Text gives each row's place among the categories."""
        table = self._table
        if column in self.categories:
            codes, found = table.labels(column)
            places = {name: place for place, name in enumerate(self.categories[column])}
            numbers = np.array([places.get(name, -1) for name in found], np.float64)[codes]
            table.refuse(column, numbers < 0, f"is not among its categories, {list(places)}. Add it, or mend it.")
            return numbers
        if table.is_numeric(column):
            return table.numbers(column)
        codes, found = table.categories(column)
        if {name.casefold() for name in found} <= {"false", "true"}:
            return table.numbers(column)
        is_missing = np.array([name.casefold() in _MISSING for name in found])
        remedy = f"Fill it in, or if it is a category, list them all in categories={{{column!r}: [...]}}."
        table.refuse(column, is_missing[codes], f"seems to stand for a missing value. {remedy}")
        self.categories[column] = found
        return codes.astype(np.float64)

    def _inferred(self, column: str, numbers: np.ndarray, is_action: bool) -> Space:
        if column in self.categories:
            return spaces.Discrete(len(self.categories[column]))
        if not is_action:
            return spaces.Box(-np.inf, np.inf, (), np.float32)
        least = numbers.min()
        greatest = numbers.max()
        if (numbers % 1 != 0).any():
            return spaces.Box(np.float32(least), np.float32(greatest), (), np.float32)
        count = int(greatest - least) + 1
        if count > _MOST_INFERRED_CHOICES:
            raise ValueError(
                f"The whole numbers in the column {column!r} would be {count:,} choices. Pass a Box as action_space if "
                f"they are amounts, or list them in categories={{{column!r}: [...]}}."
            )
        return spaces.Discrete(count, start=int(least))

    def _within(self, space: Space, columns: list[str], numbers: list[np.ndarray], is_action: bool) -> np.ndarray:
        """The columns side by side, in the shape and dtype of `space`, once each cell is found to be in it."""
        if not isinstance(space, SIMPLE_SPACES):
            raise TypeError(f"A table fills a Box, Discrete, MultiDiscrete, MultiBinary or Dict space, not {space!r}.")
        shape = space.shape or ()
        size = math.prod(shape)
        if size != len(columns):
            raise ValueError(f"{space} has {size} entries, and needs a column for each, not {columns}.")

        is_whole = not np.issubdtype(space.dtype, np.floating)
        entries = []
        for column, values, low, high in zip(columns, numbers, *_bounds(space), strict=True):
            if column in self.categories and not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
                raise self._table.error(column, 0, f"is a category, and {space} needs numbers. Leave the space out.")
            if column in self.categories:
                values = values + low
            self._table.refuse(column, np.abs(values) > np.finfo(np.float32).max, "is too large. Use other units.")
            if is_whole:
                self._table.refuse(column, values % 1 != 0, f"is not whole, as in {space}. Mend it.")
            else:
                require_resolved(f"The column {column!r}", values)
                values = values.astype(space.dtype)
            # Measurements may leave their Box, as those of environments often do.
            if is_whole or is_action:
                self._table.refuse(column, (values < low) | (values > high), f"is outside {space}. Mend it.")
            entries.append(values.astype(space.dtype))
        return np.stack(entries, axis=1).reshape(-1, *shape)


def _vector(scalars: list[Space]) -> Space:
    """Scalar spaces of one type, side by side."""
    low, high = np.concatenate([_bounds(scalar) for scalar in scalars], axis=1)
    if isinstance(scalars[0], spaces.Box):
        return spaces.Box(low, high, dtype=np.float32)
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _bounds(space: Space) -> np.ndarray:
    """The least and the greatest value of each entry, [2, entry]."""
    if isinstance(space, spaces.Box):
        bounds = [space.low, space.high]
    elif isinstance(space, spaces.Discrete):
        bounds = [space.start, space.start + space.n - 1]
    elif isinstance(space, spaces.MultiDiscrete):
        bounds = [space.start, space.start + space.nvec - 1]
    else:
        bounds = [np.zeros(space.shape or ()), np.ones(space.shape or ())]
    return np.reshape(bounds, [2, -1])
