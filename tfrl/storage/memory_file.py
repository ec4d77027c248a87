"""The memory file: an uncompressed .npz with a JSON header. docs/replay.md describes the format.

`numpy.load` would allocate whatever size a file declares, and cannot stop after the first rows, hence this reader.
"""

import json
import math
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.errors import CheckpointError
from tfrl.storage.files import PathLike, atomic_file

FORMAT = "tfrl.memory"
VERSION = 1
# Fields are identifiers, so these names are free.
_HEADER = "tfrl.header"
_MASSES = "tfrl.masses"


class Contents(NamedTuple):
    header: dict[str, Any]
    rows: dict[str, np.ndarray]
    masses: np.ndarray | None = None


def write(path: PathLike, contents: Contents) -> None:
    masses = {} if contents.masses is None else {_MASSES: contents.masses}
    count = len(next(iter(contents.rows.values())))
    header = {"format": FORMAT, "version": VERSION, "rows": count, "fields": list(contents.rows), **contents.header}
    arrays = {_HEADER: np.array([json.dumps(header).encode()]), **contents.rows, **masses}
    with atomic_file(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, version=(1, 0), allow_pickle=False)


def read(path: PathLike, rows: int | None) -> Contents:
    """The first `rows` rows of a file, or all. Every checksum is verified, and no more is allocated than it holds."""
    size = Path(path).stat().st_size if Path(path).is_file() else None
    if size is None:
        raise CheckpointError(f"There is no memory file at {path}.")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > size:
                raise ValueError("it declares more data than it holds, or is compressed")
            contents = _read_contents(archive, rows)
    except Exception as error:  # zipfile and NumPy's header parser answer damage with a dozen kinds of error.
        raise CheckpointError(f"Cannot load the memory file {path}: {error}") from error
    if rows is not None and rows > contents.header["rows"]:
        raise ValueError(f"Cannot take {rows:,} rows from {path}, which has {contents.header['rows']:,}.")
    return contents


def _read_contents(archive: zipfile.ZipFile, rows: int | None) -> Contents:
    has_header = f"{_HEADER}.npy" in archive.namelist()
    header = json.loads(_read_array(archive, _HEADER, 1, 1).item()) if has_header else {}
    if header.get("format") != FORMAT:
        raise ValueError("it was not written by a memory's save()")
    if header["version"] != VERSION:
        raise ValueError(f"it has format version {header['version']}, and this tfrl reads {VERSION}. Upgrade tfrl")
    count = header["rows"]
    if not header["fields"] or count > header["capacity"]:
        raise ValueError("its header contradicts itself")
    wanted = count if rows is None else min(rows, count)
    columns = {name: _read_array(archive, name, count, wanted) for name in dict.fromkeys(header["fields"])}
    masses = _read_array(archive, _MASSES, count, wanted).reshape(wanted) if "prioritized" in header else None
    return Contents(header, columns, masses)


def _read_array(archive: zipfile.ZipFile, name: str, count: int, wanted: int) -> np.ndarray:
    """The first `wanted` rows of an entry that must have `count`."""
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as entry:
        np.lib.format.read_magic(entry)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(entry)
        if dtype.hasobject or fortran_order:
            raise ValueError(f"{name!r} is not a plain array of numbers in C order")
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        if shape[:1] != (count,) or count * row_bytes != info.file_size - entry.tell():
            raise ValueError(f"{name!r} declares shape {shape}, which does not match its data or the header")
        data = entry.read(wanted * row_bytes)
        while entry.read(2**20):  # The checksum is verified at the end of the entry.
            pass
    return np.frombuffer(data, dtype).reshape(wanted, *shape[1:])
