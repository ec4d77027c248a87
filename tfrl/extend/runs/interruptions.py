"""Putting off Ctrl-C and SIGTERM until the run is saved."""

import contextlib
import contextvars
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


@contextlib.contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """An event that the first signal sets. That signal raises when the block ends; a second one raises at once."""
    asked = threading.Event()
    received: list[int] = []

    def handle(number: int, _: FrameType | None) -> None:
        # Not `asked`: on a cluster another worker's signal may have set that before this one's own first arrives.
        if received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)
        asked.set()
        with contextlib.suppress(RuntimeError, OSError):  # The signal may have come in the middle of another write.
            print("\nFinishing this iteration and saving. Press Ctrl-C again to stop at once.", file=sys.stderr)

    # Only the main thread can take signals, and only a handler that Python knows can be put back.
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not None:
                previous[number] = signal.signal(number, handle)
    try:
        yield asked
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if signal.SIGINT in received:
        raise KeyboardInterrupt
    if asked.is_set():
        raise SystemExit(128 + signal.SIGTERM)  # As a shell reports a process that this signal ended.


@contextlib.contextmanager
def interruptible(function: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """`function`, run on another thread while the caller waits.

    Python handles signals only on the main thread, and not while that is inside TensorFlow.
    """
    calls: queue.SimpleQueue[Future[T] | None] = queue.SimpleQueue()

    def serve() -> None:
        while future := calls.get():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    def call() -> T:
        future = Future[T]()
        calls.put(future)
        while not wait([future], timeout=0.2).done:  # A signal that lands on another thread does not end the wait.
            pass
        return future.result()

    # A daemon, unlike a ThreadPoolExecutor's threads, so that a stuck environment cannot keep the process alive.
    context = contextvars.copy_context()
    thread = threading.Thread(target=context.run, args=[serve], daemon=True)
    thread.start()
    try:
        yield call
    finally:
        calls.put(None)  # Ends `serve`.
