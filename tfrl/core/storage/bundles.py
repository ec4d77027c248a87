"""The files of a checkpoint: TensorFlow bundles of named tensors."""

import fnmatch
import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import CheckpointError
from tfrl.core.state import fill, overwrite, share_buffer
from tfrl.core.storage.files import plain_path

_SNAPSHOT = "snapshot/"
_RESUMABLE = "resumable"

Value: TypeAlias = tf.Variable | Tensor | np.ndarray


def write_bundle(folder: Path, name: str, values: Mapping[str, Value]) -> None:
    """Writes the files `name.index` and `name.data-...`."""
    for value in values.values():
        if isinstance(value, tf.Variable):
            share_buffer(value)
    tensors = [tf.convert_to_tensor(value) for value in values.values()]
    with plain_path(folder) as plain:
        # The operation under tf.train.Checkpoint: it stores plain names, and arrays that are no variables.
        tf.raw_ops.SaveV2(
            prefix=str(plain / name), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
        )


def snapshot_values(snapshot: Mapping[str, np.ndarray] | None) -> dict[str, Value]:
    """A source's snapshot, or its lack of one, as values of a bundle."""
    values: dict[str, Value] = {_SNAPSHOT + name: array for name, array in (snapshot or {}).items()}
    values[_RESUMABLE] = np.array(snapshot is not None)
    return values


class _Entry(NamedTuple):
    """An array that is read only when it is needed, since it may fill most of the machine's memory."""

    layout: str  # its dtype and shape, in words
    load: Callable[[], Tensor]


class Bundle:
    """The named arrays of one part of a checkpoint. Changing them leaves its files as they are."""

    def __init__(self, values: Mapping[str, Value] | None = None) -> None:
        self._entries: dict[str, _Entry] = {}
        self._fillers: list[tuple[str, Callable[..., Tensor]]] = []
        for name, value in (values or {}).items():
            self.put(name, value)

    @classmethod
    def open(cls, folder: Path, name: str) -> Self:
        """The bundle that `write_bundle` wrote."""
        with plain_path(folder) as plain:
            reader = tf.train.load_checkpoint(str(plain / name))
            shapes = reader.get_variable_to_shape_map()
            dtypes = reader.get_variable_to_dtype_map()
        bundle = cls()
        for key, shape in shapes.items():
            load = functools.partial(_load, folder, name, key, dtypes[key])
            bundle._entries[key] = _Entry(_layout(dtypes[key], shape), load)
        return bundle

    # What a migration may do.

    @property
    def names(self) -> list[str]:
        """Those of the arrays that it holds."""
        return sorted(self._entries)

    def read(self, name: str) -> np.ndarray:
        """One array."""
        return np.asarray(self._entries[name].load())

    def put(self, name: str, value: Value) -> None:
        """Adds or replaces an array."""
        layout = _layout(tf.as_dtype(value.dtype), list(value.shape))
        self._entries[name] = _Entry(layout, functools.partial(tf.convert_to_tensor, value))

    def rename(self, old: str, new: str) -> None:
        """Gives an array another name."""
        self._entries[new] = self._entries.pop(old)

    def drop(self, name: str) -> None:
        """Leaves an array out."""
        del self._entries[name]

    def zero_if_absent(self, pattern: str) -> None:
        """Lets it lack the variables of this name, in which `*` stands for any text. They start as zeros."""
        self._fillers.append((pattern, tf.zeros))

    def one_if_absent(self, pattern: str) -> None:
        """As `zero_if_absent`, with ones, or True. Where two patterns match, the later one holds."""
        self._fillers.append((pattern, tf.ones))

    # What a restore does.

    def require_fit(self, variables: Mapping[str, tf.Variable], folder: Path, *, whole: bool) -> None:
        """Raises unless it has a value for each variable, and, if they are to be its `whole`, for no other."""
        stored = {name: entry.layout for name, entry in self._entries.items() if not _is_of_snapshot(name)}
        current = {name: _layout(variable.dtype, list(variable.shape)) for name, variable in variables.items()}
        names = [name for name in current if name in stored or not self._filler(name)]
        if whole:
            names += sorted(stored)
        for name in names:
            if stored.get(name) != current.get(name):
                raise CheckpointError(
                    f"{folder} does not fit this agent: its {name} is {stored.get(name, 'absent')}, but the "
                    f"agent's is {current.get(name, 'absent')}. Make the agent with the same network, num_envs and "
                    "capacities, or use another folder."
                )

    def assign(self, variables: Mapping[str, tf.Variable]) -> None:
        """Sets variables that `require_fit` has accepted."""
        for name, variable in variables.items():
            if name not in self._entries and (filler := self._filler(name)):
                fill(variable, filler)
            else:
                overwrite(variable, self._entries[name].load)

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """The inverse of `snapshot_values`."""
        if not self.read(_RESUMABLE):
            return None
        names = [name for name in self._entries if name.startswith(_SNAPSHOT)]
        return {name.removeprefix(_SNAPSHOT): self.read(name) for name in names}

    def _filler(self, name: str) -> Callable[..., Tensor] | None:
        for pattern, make in reversed(self._fillers):
            if fnmatch.fnmatchcase(name, pattern):
                return make
        return None


def _is_of_snapshot(name: str) -> bool:
    return name == _RESUMABLE or name.startswith(_SNAPSHOT)


def _layout(dtype: tf.DType, shape: Collection[int]) -> str:
    return f"{dtype.name} {list(shape)}"


def _load(folder: Path, bundle: str, name: str, dtype: tf.DType) -> Tensor:
    # TensorFlow's reader would pass it through NumPy, and so copy it twice.
    with plain_path(folder) as plain:
        (tensor,) = tf.raw_ops.RestoreV2(
            prefix=str(plain / bundle), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
        )
    return tensor
