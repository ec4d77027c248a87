"""Passing Ctrl-C on to the processes that a command starts, and ending them with it.

The launcher sends no signals, since Windows cannot. It writes those that it gets into a file, which each follower
watches and raises in itself. A lock on a second file tells the followers that the launcher is alive.
"""

import contextlib
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import filelock


@contextlib.contextmanager
def launching() -> Iterator[Path]:
    """A folder for `follow`. Meanwhile, signals do not interrupt this process."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrl-launcher-")))
        stack.enter_context(filelock.FileLock(folder / "alive"))
        signals = stack.enter_context((folder / "signals").open("wb", buffering=0))
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.write(bytes([got]))))
        yield folder


def interruption_code(folder: Path) -> int:
    """The exit code for the first signal that the launcher got, or 0."""
    return next((128 + number for number in (folder / "signals").read_bytes()), 0)


def follow(folder: Path) -> None:
    """From now on this process gets the launcher's signals, and ends with it."""
    threading.Thread(target=_watch, args=[folder], daemon=True).start()


def _watch(folder: Path) -> None:
    alive = filelock.FileLock(folder / "alive")
    with contextlib.suppress(OSError), (folder / "signals").open("rb", buffering=0) as signals:
        while not alive.is_locked:
            for number in signals.read():
                signal.raise_signal(number)
            with contextlib.suppress(filelock.Timeout):
                alive.acquire(timeout=0.1)
    os._exit(1)
