"""Settings of the whole process, which a command may choose and a library may not."""

import atexit
import gc
import importlib
import io
import os
import sys

from tfrl.cli.processes.xla_cache import follow_variables, open_cache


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
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that it cannot spell must not end a command.
    open_cache()


def load_tensorflow() -> None:
    """Imports TensorFlow and Keras without what they would take in for JAX models, audio files and plots.

    Where those packages are installed, that saves over a second and 180 MB. Later imports of them work as usual.
    """
    hidden = [name for name in ("jax", "matplotlib", "scipy.signal") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]


def compile_plain_kernels() -> None:
    """Chooses XLA's older code generator for CPUs. Call it before TensorFlow's first operation.

    It takes a third less time and 300 MB less, and feed-forward networks run as fast. The loops of a GRU or of an ODE
    solver take up to twice as long.
    """
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters")
    follow_variables()


def one_line(error: BaseException) -> str:
    """An error's message, with its short notes."""
    notes = [note for note in getattr(error, "__notes__", ()) if "\n" not in note]
    return " ".join([*str(error).split(), *notes])
