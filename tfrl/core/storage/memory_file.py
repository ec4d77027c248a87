"""The memory file: an uncompressed .npz with a JSON header. docs/replay.md describes the format.

`numpy.load` would allocate whatever size a file declares, and cannot read a few rows at a time, hence this reader.
"""

import contextlib
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike, atomic_file

FORMAT = "tfrl.memory"
VERSION = 1
# Fields are identifiers, so these names are free.
_HEADER = "tfrl.header"
_MASSES = "tfrl.masses"
_CHUNK_BYTES = 2**22


#: Gives a run of the rows of one field.
ReadRows = Callable[[slice], np.ndarray]


class Contents(NamedTuple):
    """What to write. The columns are read a few megabytes at a time, so that a large memory is never held twice."""

    header: dict[str, Any]
    size: int  # in rows
    columns: Mapping[str, ReadRows]
    masses: np.ndarray | None = None


def write(path: PathLike, contents: Contents) -> None:
    """Writes a file, which replaces an earlier one only once it is whole."""
    header = {"format": FORMAT, "version": VERSION, "rows": contents.size, "fields": list(contents.columns)}
    encoded = np.array([json.dumps(header | contents.header).encode()])
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        _write_entry(archive, _HEADER, 1, encoded.__getitem__)
        for name, read in contents.columns.items():
            _write_entry(archive, name, contents.size, read)
        if contents.masses is not None:
            _write_entry(archive, _MASSES, contents.size, contents.masses.__getitem__)


def _write_entry(archive: zipfile.ZipFile, name: str, count: int, read: ReadRows) -> None:
    no_rows = read(slice(0))
    row_shape = no_rows.shape[1:]
    description = np.lib.format.header_data_from_array_1_0(no_rows) | {"shape": (count, *row_shape)}
    row_bytes = math.prod(row_shape) * no_rows.itemsize
    chunk_rows = max(_CHUNK_BYTES // row_bytes, 1)
    with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
        np.lib.format.write_array_header_1_0(entry, description)
        for start in range(0, count, chunk_rows):
            entry.write(read(slice(start, start + chunk_rows)).tobytes())


class Column:
    """An entry of the file, open for reading.

    Attributes:
        shape: Of one row.
    """

    def __init__(self, archive: zipfile.ZipFile, name: str, count: int) -> None:
        info = archive.getinfo(f"{name}.npy")
        self._entry = archive.open(info)
        np.lib.format.read_magic(self._entry)
        shape, fortran_order, self.dtype = np.lib.format.read_array_header_1_0(self._entry)
        if self.dtype.hasobject or fortran_order:
            raise ValueError(f"{name!r} is not a plain array of numbers in C order")
        self.shape = shape[1:]
        self.row_bytes = math.prod(self.shape) * self.dtype.itemsize
        if shape[:1] != (count,) or count * self.row_bytes != info.file_size - self._entry.tell():
            raise ValueError(f"{name!r} declares shape {shape}, which does not match its data or the header")

    def take(self, rows: int) -> np.ndarray:
        """The next rows."""
        return np.frombuffer(self._entry.read(rows * self.row_bytes), self.dtype).reshape(rows, *self.shape)

    def verify(self) -> None:
        """Reads on to the end, which is where the checksum is verified."""
        while self._entry.read(_CHUNK_BYTES):
            pass


class Reader:
    """The first `rows` rows of an open file, or all. No more is allocated than the file holds.

    Attributes:
        count: How many rows that is.
    """

    def __init__(self, archive: zipfile.ZipFile, path: PathLike, rows: int | None) -> None:
        self._path = path
        with _as_damage(path):
            if sum(entry.file_size for entry in archive.infolist()) > Path(path).stat().st_size:
                raise ValueError("it declares more data than it holds, or is compressed")
            self.header = _read_header(archive)
            stored = self.header["rows"]
            self.count: int = stored if rows is None else min(rows, stored)
            self.columns = {name: Column(archive, name, stored) for name in self.header["fields"]}
            self.masses = None
            if "prioritized" in self.header:
                masses = Column(archive, _MASSES, stored)
                self.masses = masses.take(self.count).reshape(self.count)
                masses.verify()
        if rows is not None and rows > stored:
            raise ValueError(f"Cannot take {rows:,} rows from {path}, which has {stored:,}.")

    def chunks(self) -> Iterator[dict[str, np.ndarray]]:
        """The rows, a few megabytes at a time. Once they are all taken, every checksum has been verified."""
        row_bytes = sum(column.row_bytes for column in self.columns.values())
        size = max(_CHUNK_BYTES // row_bytes, 1)
        with _as_damage(self._path):
            for start in range(0, self.count, size):
                yield {name: column.take(min(size, self.count - start)) for name, column in self.columns.items()}
            for column in self.columns.values():
                column.verify()


@contextlib.contextmanager
def reading(path: PathLike, rows: int | None) -> Iterator[Reader]:
    """Opens a file, or raises `CheckpointError`."""
    if not Path(path).is_file():
        raise CheckpointError(f"There is no memory file at {path}.")
    with _as_damage(path):
        archive = zipfile.ZipFile(path)
    with archive:
        yield Reader(archive, path, rows)


@contextlib.contextmanager
def _as_damage(path: PathLike) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile and NumPy's header parser answer damage with a dozen kinds of error.
        raise CheckpointError(f"Cannot load the memory file {path}: {error}") from error


def _read_header(archive: zipfile.ZipFile) -> dict[str, Any]:
    has_header = f"{_HEADER}.npy" in archive.namelist()
    header = json.loads(Column(archive, _HEADER, 1).take(1).item()) if has_header else {}
    if header.get("format") != FORMAT:
        raise ValueError("it was not written by a memory's save()")
    if header["version"] != VERSION:
        raise ValueError(f"it has format version {header['version']}, and this tfrl reads {VERSION}. Upgrade tfrl")
    if not header["fields"] or header["rows"] > header["capacity"]:
        raise ValueError("its header contradicts itself")
    return header
