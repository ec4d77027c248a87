"""The model file: one JSON object of names and numbers, with null for a number that is not finite."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike, atomic_file

FORMAT = "tfrl.model"
VERSION = 1
MAX_BYTES = 50_000_000

#: Arrays, and what JSON takes as it is.
Contents = Mapping[str, object]

_OPENING = json.dumps({"format": FORMAT})[:-1].encode()


def require_replaceable(path: PathLike) -> None:
    """Raises if something other than a model is at `path`."""
    path = Path(path)
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_OPENING)) in (_OPENING, b""):
                return
    if path.exists():
        raise FileExistsError(f"{path} exists, and is not a model. Name another file.")


def write(path: PathLike, contents: Contents) -> None:
    """Writes a file, which replaces an earlier model only once it is whole."""

    def listed(values: np.ndarray) -> object:
        return np.where(np.isfinite(values), values, np.array(None)).tolist()

    require_replaceable(path)
    text = json.dumps({"format": FORMAT, "version": VERSION, **contents}, default=listed)
    with atomic_file(path) as file:
        file.write(text.encode())


class Entries:
    """A file's entries, each checked as it is read."""

    def __init__(self, path: PathLike) -> None:
        path = Path(path)
        self.source = str(path)
        if not path.is_file():
            raise CheckpointError(f"There is no file {path}. A model is the file that model.save wrote.")
        if path.stat().st_size > MAX_BYTES:
            raise CheckpointError(f"{path} is not a model: none is larger than {MAX_BYTES:,} bytes.")
        try:
            self._entries = json.loads(path.read_bytes())
        except (ValueError, RecursionError):
            self._entries = None
        if not isinstance(self._entries, dict) or self._entries.get("format") != FORMAT:
            raise CheckpointError(f"{path} is damaged, or is not a file that model.save wrote.")
        version = self._entries.get("version")
        if version != VERSION:
            raise CheckpointError(f"{path} has version {version!r}, and this tfrl reads {VERSION}. Upgrade tfrl.")

    def text(self, name: str) -> str:
        value = self._entries.get(name)
        if not isinstance(value, str):
            raise self.damaged(name)
        return value

    def names(self, name: str) -> tuple[str, ...]:
        values = self._entries.get(name)
        if not (isinstance(values, list) and all(isinstance(each, str) for each in values)):
            raise self.damaged(name)
        return tuple(values)

    def shapes(self, name: str) -> dict[str, tuple[int, ...]]:
        """A shape for each of some names."""
        shapes = self._entries.get(name)
        if not isinstance(shapes, dict):
            raise self.damaged(name)
        for shape in shapes.values():
            if not (isinstance(shape, list) and all(isinstance(size, int) and 0 < size < 1e4 for size in shape)):
                raise self.damaged(name)
        return {key: tuple(shape) for key, shape in shapes.items()}

    def positive(self, name: str) -> float:
        value = float(self.array(name, []))
        if value <= 0:
            raise self.damaged(name)
        return value

    def array(self, name: str, shape: Sequence[int | None], *, finite: bool = True) -> np.ndarray:
        """A float64 array. None in `shape` stands for any size but 0. Unless it must be `finite`, null is NaN."""
        try:
            values = np.array(self._entries[name], np.float64)
        except (KeyError, ValueError, TypeError, OverflowError):
            raise self.damaged(name) from None
        if values.ndim != len(shape) or (finite and not np.isfinite(values).all()):
            raise self.damaged(name)
        for size, wanted in zip(values.shape, shape, strict=True):
            if size != wanted and not (wanted is None and size):
                raise self.damaged(name)
        return values

    def damaged(self, name: str) -> CheckpointError:
        return CheckpointError(f"{self.source} is damaged: its {name!r} is missing or wrong. Save the model again.")
