"""Writing files so that a crash leaves either the old contents or the new."""

import contextlib
import itertools
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` once the block ends without an error."""
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def plain_path(folder: Path) -> Iterator[Path]:
    """Another path to `folder`, for TensorFlow, which takes brackets and backslashes for a pattern and needs UTF-8."""
    if os.name != "posix":  # There a link needs a privilege, and TensorFlow's patterns have only `*` and `?`.
        yield folder
        return
    with tempfile.TemporaryDirectory(prefix="tfrl-") as scratch:
        link = Path(scratch, "folder")
        link.symlink_to(folder.resolve())
        yield link


def unused_path(prefix: Path) -> Path:
    """The first of `prefix-1`, `prefix-2` and so on that does not exist."""
    numbered = (prefix.with_name(f"{prefix.name}-{number}") for number in itertools.count(1))
    return next(each for each in numbered if not os.path.lexists(each))


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of entries, is on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
