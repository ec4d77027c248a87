"""Keeping what XLA compiles for the next command.

XLA knows a program in its cache by the graph alone, and runs whatever the file holds. So all else that shapes the
machine code chooses the folder, and a file is kept only while it matches the checksum beside it.
"""

import atexit
import contextlib
import hashlib
import importlib.metadata
import os
import platform
import re
import tempfile
import zlib
from pathlib import Path

#: The variables that change what XLA makes of a graph.
_VARIABLES = ("XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "CUDA_VISIBLE_DEVICES", "NVIDIA_TF32_OVERRIDE")
#: The lines of /proc/cpuinfo that tell which instructions a processor has, on x86 and on ARM.
_PROCESSOR_LINES = ("model name", "flags", "CPU part", "Features")
#: Every command reads the whole cache to check it.
_MOST_BYTES = 256 * 2**20
#: Holds the chosen folder, for the processes that the command starts.
_CHOSEN = "TFRL_XLA_CACHE"


def open_cache() -> None:
    """Checks the cache and points XLA at it, unless the user has set `TF_XLA_FLAGS`, or it cannot be written."""
    if "TF_XLA_FLAGS" in os.environ:
        follow_variables()
        return
    with contextlib.suppress(OSError, RuntimeError, importlib.metadata.PackageNotFoundError):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        # A home folder may be shared by several machines.
        root = home.absolute() / "tfrl" / f"xla-{platform.node()}-{importlib.metadata.version('tensorflow')}"
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
        _discard_unsound(root)
        atexit.register(_seal, root)
        folder = _folder_in(root)
        os.environ["TF_XLA_FLAGS"] = _flag(folder)
        os.environ[_CHOSEN] = str(folder)


def follow_variables() -> None:
    """Chooses the cache's folder again, after a change of XLA's flags or of the visible GPUs.

    TensorFlow reads the choice once, when it first looks for its devices.
    """
    chosen = os.environ.get(_CHOSEN)
    flags = os.environ.get("TF_XLA_FLAGS")
    if chosen and flags:
        folder = _folder_in(Path(chosen).parent)
        # The user's module may have added flags, or put its own in their place.
        os.environ["TF_XLA_FLAGS"] = flags.replace(_flag(Path(chosen)), _flag(folder))
        os.environ[_CHOSEN] = str(folder)


def _folder_in(root: Path) -> Path:
    conditions = [_processor(), *(os.environ.get(name) for name in _VARIABLES)]
    return root / hashlib.sha256(repr(conditions).encode()).hexdigest()[:16]


def _flag(folder: Path) -> str:
    # Inside double quotes, XLA drops a backslash and keeps what follows it.
    escaped = re.sub(r'[\\"]', r"\\\g<0>", str(folder))
    return f'--tf_xla_persistent_cache_directory="{escaped}"'


def _processor() -> list[str]:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    instructions = {line for line in lines if line.startswith(_PROCESSOR_LINES)}
    return [platform.machine(), platform.processor(), *sorted(instructions)]


def _discard_unsound(root: Path) -> None:
    """Removes the programs that no checksum vouches for, and the oldest of those that do not fit."""
    sound = []
    for program in root.rglob("*.pb"):
        with contextlib.suppress(OSError):
            if _checksum_file(program).read_bytes() == _checksum(program):
                status = program.stat()
                sound.append((status.st_mtime, status.st_size, program))
                continue
        _discard(program)
    total = 0
    for _, size, program in sorted(sound, reverse=True):
        total += size
        if total > _MOST_BYTES:
            _discard(program)


def _discard(program: Path) -> None:
    program.unlink(missing_ok=True)
    _checksum_file(program).unlink(missing_ok=True)


def _seal(root: Path) -> None:
    """Gives new programs their checksums. XLA names a file only once it is whole."""
    with contextlib.suppress(OSError):
        for program in root.rglob("*.pb"):
            if not _checksum_file(program).exists():
                _checksum_file(program).write_bytes(_checksum(program))


def _checksum_file(program: Path) -> Path:
    return program.with_suffix(".crc")


def _checksum(program: Path) -> bytes:
    return f"{zlib.crc32(program.read_bytes()):08x}".encode()
