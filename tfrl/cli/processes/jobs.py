"""Running trainings side by side, each in a new process, so that none can disturb another or take it down."""

import contextlib
import enum
import functools
import multiprocessing.connection
import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import psutil
from tqdm.auto import tqdm

from tfrl.cli.processes.launcher import Launcher, launching
from tfrl.cli.processes.process import one_line
from tfrl.cli.processes.xla_cache import follow_variables
from tfrl.core.devices.gpus import gpu_shares
from tfrl.core.sizes import require_at_most

_MOST_JOBS = 256
_POLL_SECONDS = 0.2
#: How long a job that has told its ending has to leave by itself.
_GRACE_SECONDS = 10

#: A job's work. It is called with a function, and what it passes to that comes out of `Jobs.news` as a report.
Work = Callable[[Callable[[Any], None]], object]


class News(enum.Enum):
    """What a job can tell. Each ends with one of the last three."""

    REPORT = enum.auto()
    WARNING = enum.auto()
    DONE = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()


class _Job(NamedTuple):
    process: BaseProcess
    connection: Connection
    slot: int  # the index of its share of the GPUs


class Jobs:
    """Up to `count` processes at a time. Get one from `open_jobs`."""

    def __init__(self, count: int, launcher: Launcher, tracebacks: bool) -> None:
        self.running: dict[Hashable, _Job] = {}
        self._shares = gpu_shares(count)
        self._launcher = launcher
        self._tracebacks = tracebacks
        self._warned: set[str] = set()
        self._context: Any = multiprocessing.get_context("spawn")
        if sys.platform == "linux":
            # A server that has imported TensorFlow, but never used it, saves each job that time.
            self._context = multiprocessing.get_context("forkserver")
            self._context.set_forkserver_preload(["tfrl.cli.processes.preload"])

    @property
    def interruption_code(self) -> int:
        """The exit code for the signal that the command got, or 0."""
        return self._launcher.interruption_code

    @property
    def has_room(self) -> bool:
        """Whether another job may start."""
        return len(self.running) < len(self._shares) and not self.interruption_code

    def start(self, key: Hashable, work: Work) -> None:
        """Starts the work in a new process. Its reports and its result come out of `news`, with this key."""
        taken = {job.slot for job in self.running.values()}
        slot = min(set(range(len(self._shares))) - taken)
        ours, theirs = self._context.Pipe(duplex=False)
        arguments = (work, theirs, self._launcher, self._shares[slot], self._tracebacks)
        process = self._context.Process(target=_serve, args=arguments)
        # With our copy of the job's end closed, its death shows as the end of the pipe.
        with theirs:
            process.start()
        self.running[key] = _Job(process, ours, slot)

    def news(self) -> Iterator[tuple[Any, News, Any]]:
        """Waits a moment, and gives each job's key and next piece of news, with its value. Warnings are printed."""
        jobs = dict(self.running)
        connections = [job.connection for job in jobs.values()]
        ready = multiprocessing.connection.wait(connections, timeout=_POLL_SECONDS)
        for key, job in jobs.items():
            if job.connection not in ready:
                continue
            kind, value = self._receive(job)
            if kind is News.WARNING:
                self._warn_once(value)
                continue
            if kind is not News.REPORT:
                job.process.join(_GRACE_SECONDS)
                self.cancel(key)
            yield key, kind, value

    def run_all(self, work: Mapping[Any, Work]) -> Iterator[tuple[Any, News, Any]]:
        """Starts each piece of work as room comes free, and gives the news until all have ended."""
        waiting = list(work)
        while self.running or (waiting and not self.interruption_code):
            if waiting and self.has_room:
                key = waiting.pop(0)
                self.start(key, work[key])
            yield from self.news()

    def cancel(self, key: Hashable) -> None:
        """Ends a job at once."""
        job = self.running.pop(key)
        job.process.kill()
        job.process.join()
        job.connection.close()

    def _receive(self, job: _Job) -> tuple[News, Any]:
        try:
            return job.connection.recv()
        except EOFError:
            job.process.join(1)
        death = f"Its process died with exit code {job.process.exitcode}."
        if self.interruption_code:
            return News.STOPPED, death
        return News.FAILED, death

    def _warn_once(self, warning: str) -> None:
        if warning not in self._warned:
            self._warned.add(warning)
            tqdm.write(f"tfrl: {warning}", sys.stderr)


@contextlib.contextmanager
def open_jobs(count: int | None, *, tracebacks: bool) -> Iterator[Jobs]:
    """By default as many run at once as there are cores. Ctrl-C goes to the jobs, and not to the caller."""
    if count:
        require_at_most("The number of jobs", count, _MOST_JOBS, "Lower --jobs.")
    with launching() as launcher:
        jobs = Jobs(count or _usable_cores(), launcher, tracebacks)
        try:
            yield jobs
        finally:
            for key in list(jobs.running):
                jobs.cancel(key)


def _usable_cores() -> int:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # Not on macOS.
        return len(process.cpu_affinity())
    return os.cpu_count() or 1


def _serve(work: Work, connection: Connection, launcher: Launcher, variables: dict[str, str], tracebacks: bool) -> None:
    """The life of a job's process."""

    def tell(kind: News, value: object) -> None:
        connection.send((kind, value))

    _detach(variables)
    warnings.showwarning = lambda message, *_: tell(News.WARNING, str(message))
    try:
        launcher.follow()
        result = work(functools.partial(tell, News.REPORT))
    except (KeyboardInterrupt, SystemExit) as stop:
        if launcher.interruption_code:
            tell(News.STOPPED, repr(stop))
        else:  # The user's code has called `sys.exit`.
            tell(News.FAILED, repr(stop))
    except Exception as error:
        if tracebacks:
            tell(News.FAILED, traceback.format_exc())
        else:
            tell(News.FAILED, f"{type(error).__name__}: {one_line(error)}")
    else:
        tell(News.DONE, result)


def _detach(variables: dict[str, str]) -> None:
    """Gives a forked process what a newly started one would have for itself."""
    import numpy as np

    if hasattr(os, "setsid"):
        os.setsid()  # The terminal's Ctrl-C would come as a second one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.update(variables)
    follow_variables()
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a cancelled job would leak.
    # All forks of the server would draw the same numbers.
    np.random.seed()
