"""Running trainings side by side, each in a new process, so that none can disturb another or take it down."""

import contextlib
import enum
import multiprocessing.connection
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from tqdm.auto import tqdm

from tfrl.cli.processes.launcher import follow, interruption_code, launching
from tfrl.cli.processes.process import one_line
from tfrl.cli.processes.xla_cache import follow_variables
from tfrl.core.devices.gpus import gpu_shares
from tfrl.core.sizes import require_at_most

_MOST_JOBS = 256


class News(enum.Enum):
    """What a job can tell. Each ends with one of the last three."""

    REPORT = enum.auto()
    WARNING = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()


class _Job(NamedTuple):
    process: Any
    connection: Any
    slot: int


class Jobs:
    """Up to `count` processes at a time. Get one from `open_jobs`."""

    def __init__(self, count: int, launcher: Path, tracebacks: bool) -> None:
        self.running: dict[Hashable, _Job] = {}
        self._shares = gpu_shares(count)
        self._launcher = launcher
        self._tracebacks = tracebacks
        self._warned: set[str] = set()
        # A server that has imported TensorFlow, but never used it, saves each job that time.
        self._context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        self._context.set_forkserver_preload(["tfrl.cli.processes.preload"])

    @property
    def interruption_code(self) -> int:
        """The exit code for the signal that the command got, or 0."""
        return interruption_code(self._launcher)

    @property
    def has_room(self) -> bool:
        """Whether another job may start."""
        return len(self.running) < len(self._shares) and not self.interruption_code

    def start(self, key: Hashable, function: Callable[..., Any], *arguments: Any) -> None:
        """Calls `function(report, *arguments)`. What it passes to `report`, and its result, come out of `news`."""
        slot = min(set(range(len(self._shares))) - {each.slot for each in self.running.values()})
        ours, theirs = self._context.Pipe(duplex=False)
        setting = (theirs, self._launcher, self._shares[slot], self._tracebacks)
        process = self._context.Process(target=_serve, args=(*setting, function, arguments))
        with theirs:
            process.start()
        self.running[key] = _Job(process, ours, slot)

    def news(self) -> Iterator[tuple[Any, News, Any]]:
        """Waits a moment, and gives each job's next piece of news with its value. Warnings are printed, once."""
        keys = {job.connection: key for key, job in self.running.items()}
        ready: Any = multiprocessing.connection.wait(list(keys), timeout=0.2)
        for connection in ready:
            key = keys[connection]
            try:
                kind, value = connection.recv()
            except EOFError:
                self.running[key].process.join(1)
                kind = News.STOPPED if self.interruption_code else News.FAILED
                value = f"Its process died with exit code {self.running[key].process.exitcode}."
            if kind is News.WARNING:
                if value not in self._warned:
                    tqdm.write(f"tfrl: {value}", sys.stderr)
                self._warned.add(value)
                continue
            if kind is not News.REPORT:
                self.running[key].process.join(10)
                self.cancel(key)
            yield key, kind, value

    def run_all(self, work: Mapping[Any, tuple[Any, ...]]) -> Iterator[tuple[Any, News, Any]]:
        """Starts each function with its arguments as room comes free, and gives the news until all have ended."""
        waiting = list(work)
        while self.running or (waiting and not self.interruption_code):
            if waiting and self.has_room:
                key = waiting.pop(0)
                self.start(key, *work[key])
            yield from self.news()

    def cancel(self, key: Hashable) -> None:
        """Ends a job at once."""
        job = self.running.pop(key)
        job.process.kill()
        job.process.join()
        job.connection.close()


@contextlib.contextmanager
def open_jobs(count: int | None, *, tracebacks: bool) -> Iterator[Jobs]:
    """By default as many run at once as there are cores. Ctrl-C goes to the jobs, and not to the caller."""
    if count:
        require_at_most("The number of jobs", count, _MOST_JOBS, "Lower --jobs.")
    process = psutil.Process()
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    with launching() as launcher:
        jobs = Jobs(count or cores, launcher, tracebacks)
        try:
            yield jobs
        finally:
            for key in list(jobs.running):
                jobs.cancel(key)


def _serve(
    connection: Any,
    launcher: Path,
    variables: dict[str, str],
    tracebacks: bool,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
) -> None:
    import numpy as np

    if hasattr(os, "setsid"):
        os.setsid()  # The terminal's Ctrl-C would come as a second one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(variables)
    follow_variables()
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a cancelled job would leak.
    np.random.seed()
    warnings.showwarning = lambda message, *_: connection.send((News.WARNING, str(message)))
    try:
        follow(launcher)
        ending = (News.DONE, function(lambda value: connection.send((News.REPORT, value)), *arguments))
    except (KeyboardInterrupt, SystemExit) as stop:
        ending = (News.STOPPED if interruption_code(launcher) else News.FAILED, repr(stop))
    except Exception as error:
        ending = (News.FAILED, traceback.format_exc() if tracebacks else f"{type(error).__name__}: {one_line(error)}")
    connection.send(ending)
