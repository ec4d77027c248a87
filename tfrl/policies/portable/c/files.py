"""Storing a source and its header, without harm to code that someone wrote."""

import os
import re
from pathlib import Path

from tfrl.core.storage.files import atomic_file
from tfrl.policies.portable.c.program import SIGNATURE, Program

# Two question marks may start a trigraph.
_NOT_IN_AN_INCLUDE = re.compile(r'["\\\x00-\x1f]|\?\?')


def require_free(path: Path) -> None:
    """Raises unless a source at `path` and its header can be written, and replace at most an earlier export."""
    if path.suffix != ".c":
        raise ValueError(f"Compilers take {path.name} for C++. End the name in a small .c.")
    if found := _NOT_IN_AN_INCLUDE.search(path.name):
        raise ValueError(f"C cannot include a header with {found[0]!r} in its name. Choose another than {path.name!r}.")
    for each in (path, path.with_suffix(".h")):
        if each.exists() and not _is_replaceable(each):
            raise FileExistsError(
                f"Exporting to {path.name} would replace {each}, which tfrl did not write. Move it, or choose another "
                "name."
            )


def write_program(path: Path, program: Program) -> None:
    """Replaces neither file before both are written. The source checks for a header that a crash left behind."""
    with atomic_file(path.with_suffix(".h")) as header:
        header.write(program.header().encode())
        header.flush()
        with atomic_file(path) as source:
            source.write(os.fsencode(program.source()))  # It is ASCII but for the header's name.


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(len(SIGNATURE))
    return start in (b"", SIGNATURE.encode())
