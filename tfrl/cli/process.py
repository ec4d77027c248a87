"""Settings of the whole process, which a command may choose and a library may not."""

import atexit
import contextlib
import gc
import importlib.metadata
import os
import platform
import re
import sys
import tempfile
from pathlib import Path


def prepare_process() -> None:
    """Quietens TensorFlow, and keeps what XLA compiles for the next command. The user's own variables come first."""
    if "tensorflow" in sys.modules:
        return
    # Importing and tracing make millions of lasting objects. Searching them for garbage, during the run and again at
    # its end, would take a tenth of a short command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    with contextlib.suppress(OSError, RuntimeError, importlib.metadata.PackageNotFoundError):
        # Machine code fits one processor and one TensorFlow, and a home folder may be shared.
        owner = f"{platform.node()}-{importlib.metadata.version('tensorflow')}"
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tfrl", f"xla-{owner}")
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
        # Inside double quotes, XLA drops a backslash and keeps what follows it.
        quoted = re.sub(r'[\\"]', r"\\\g<0>", str(cache))
        os.environ.setdefault("TF_XLA_FLAGS", f'--tf_xla_persistent_cache_directory="{quoted}"')


def one_line(error: BaseException) -> str:
    """An error's message, with its short notes."""
    notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
    return " ".join([*str(error).split(), *notes])
