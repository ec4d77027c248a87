"""A log's columns, and the checks of each one. Errors name the field, and the first bad row as it was given."""

import os
from collections.abc import Mapping

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.leaves.leaf import Leaf
from tfrl.data.replay.memory import Memory

#: Each field's values, [row, ...].
Columns = Mapping[str, np.ndarray]


def columns_of(memory: object) -> dict[str, np.ndarray]:
    """The fields of a log that has some rows."""
    if not isinstance(memory, Memory):
        kind = type(memory).__name__
        raise TypeError(f"A log is a tfrl.Memory, such as tfrl.collect returns, not a {kind}. {_remedy(memory)}")
    if not len(memory):
        raise ValueError("The log is empty. Add steps to it first.")
    return memory[:]


def _remedy(given: object) -> str:
    if isinstance(given, str | os.PathLike):
        return (
            f"If a memory saved the file, pass tfrl.Memory.load({os.fspath(given)!r}). Read a table with "
            "tfrl.from_table. Put the arrays of any other file into a memory with Memory.add."
        )
    return (
        "Put a dict of arrays into one with Memory.add: log = tfrl.Memory(len(arrays['reward']), "
        "{name: each[0] for name, each in arrays.items()}), and then log.add(arrays)."
    )


def field(columns: Columns, name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A field that is there and finite, and whose rows have `shape` if that is given."""
    if name not in columns:
        raise ValueError(f"The log has no field {name!r}, only {', '.join(columns)}. Add it to every row.")
    values = columns[name]
    if shape is not None and values.shape[1:] != shape:
        raise ValueError(f"The log's {name!r} has shape {values.shape[1:]} from row 0 on, but {shape} is needed.")
    is_finite = np.abs(values) <= np.finfo(np.float32).max
    require(name, values, is_finite, "is not finite in float32")
    return values


def flags(columns: Columns, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A field of zeros and ones, as booleans."""
    values = field(columns, name, shape)
    require(name, values, (values == 0) | (values == 1), "is neither true nor false")
    return values.astype(bool)


def in_space(columns: Columns, name: str, space: Space, *, bounded: bool) -> np.ndarray:
    """A field whose values are of `space`.

    Without `bounded` they may leave a Box, as environments' observations often do. Pixels never may.
    """
    values = field(columns, name, space.shape)
    if not np.issubdtype(space.dtype, np.floating):
        require(name, values, values == np.round(values), f"is not whole, as in {space}")
    may_leave = isinstance(space, spaces.Box) and not bounded and space.dtype != np.uint8
    if not may_leave:
        require(name, values, _is_inside(values, space), f"is outside {space}")
    return values


def observed(columns: Columns, leaf: Leaf, prefix: str = "") -> np.ndarray:
    """The values of one leaf of the observations, from the fields whose names start with `prefix`."""

    def read(name: str, space: Space | None) -> np.ndarray:
        if space is None:
            return field(columns, prefix + name)
        return in_space(columns, prefix + name, space, bounded=False)

    return leaf.from_log(read)


def _is_inside(values: np.ndarray, space: Space) -> np.ndarray:
    if isinstance(space, spaces.Box):
        # In float32, so that a bound which was logged in that precision counts as inside.
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
            return (rounded >= space.low.astype(np.float32)) & (rounded <= space.high.astype(np.float32))
    whole = values.astype(np.int64)
    if isinstance(space, spaces.Discrete):
        return (whole >= space.start) & (whole < space.start + space.n)
    if isinstance(space, spaces.MultiDiscrete):
        offset = whole - space.start
        return (offset >= 0) & (offset < space.nvec)
    return (whole == 0) | (whole == 1)


def require(name: str, values: np.ndarray, sound: np.ndarray, flaw: str) -> None:
    """Raises for the first row of `values` in which `sound` is false anywhere."""
    is_sound_row = sound.all(axis=tuple(range(1, sound.ndim)))
    if not is_sound_row.all():
        row = int(is_sound_row.argmin())
        shown = np.array2string(values[row], threshold=12)
        raise ValueError(f"The log's {name!r} in row {row}, {shown}, {flaw}. Mend that row, or leave it out.")
