"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """An event that the first signal sets. That signal raises when the block ends; a second one raises at once."""
    asked, received = threading.Event(), []

    def handle(number: int, _: FrameType | None) -> None:
        if asked.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        asked.set()
        with contextlib.suppress(RuntimeError, OSError):  # The signal may have come in the middle of another write.
            print("\nFinishing this iteration and saving. Press Ctrl-C again to stop at once.", file=sys.stderr)

    # Only the main thread can take signals, and only a handler that Python knows can be put back.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, handle) for number in numbers if signal.getsignal(number) is not None}
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if asked.is_set():
        raise KeyboardInterrupt if signal.SIGINT in received else SystemExit(128 + signal.SIGTERM)
