"""Passing Ctrl-C on to the processes that a command starts.

The launcher sends no signals, since Windows cannot. It writes those that it gets into a file, a byte for each. Every
follower watches the file, and raises them in itself.
"""

import contextlib
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tfrl.core.processes import end_with

_POLL_SECONDS = 0.1


class Launcher(NamedTuple):
    """A command that has started other processes. Get one from `launching`, and hand it to them."""

    pid: int
    signal_file: Path

    @property
    def interruption_code(self) -> int:
        """The exit code for the first signal that the launcher got, or 0."""
        signals = self.signal_file.read_bytes()
        if not signals:
            return 0
        return exit_code_of_signal(signals[0])

    def follow(self) -> None:
        """From now on the calling process gets the launcher's signals, and ends with it."""
        end_with(self.pid)
        threading.Thread(target=self._raise_signals, daemon=True).start()

    def _raise_signals(self) -> None:
        # The file is missing only if the launcher is ending, and this process with it.
        with contextlib.suppress(FileNotFoundError), self.signal_file.open("rb", buffering=0) as signals:
            while True:
                for number in signals.read():
                    signal.raise_signal(number)
                time.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def launching() -> Iterator[Launcher]:
    """Makes this process a launcher. Meanwhile, signals go to its followers and do not interrupt it."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrl-launcher-"))
        signal_file = Path(folder, "signals")
        signals = stack.enter_context(signal_file.open("wb", buffering=0))

        def pass_on(number: int, frame: object) -> None:
            signals.write(bytes([number]))

        for number in (signal.SIGINT, signal.SIGTERM):
            previous_handler = signal.signal(number, pass_on)
            stack.callback(signal.signal, number, previous_handler)
        yield Launcher(os.getpid(), signal_file)


def exit_code_of_signal(number: int) -> int:
    """How a shell reports a process that this signal has ended."""
    return 128 + number
