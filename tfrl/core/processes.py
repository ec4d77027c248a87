"""The life of a child process: Ctrl-C does not reach it, and it does not outlive the process that it works for.

Workers of environments, workers of a local cluster and the command's jobs all live so.
"""

import contextlib
import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

import psutil

_POLL_SECONDS = 0.2
#: What a session of its own is on other systems, a process group is on Windows.
_OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)

Child = subprocess.Popen[bytes]


def start_child(
    command: Sequence[str], variables: Mapping[str, str], *, stdin: int | None = None, pass_fds: Sequence[int] = ()
) -> Child:
    """Starts a program out of reach of the terminal's Ctrl-C, so that its parent decides when and how it stops."""
    return subprocess.Popen(
        command, env=variables, stdin=stdin, pass_fds=pass_fds, start_new_session=True, creationflags=_OWN_GROUP
    )


def end_children(children: Sequence[Child], grace_seconds: float) -> None:
    """Gives each child so long to end by itself, and then kills it."""
    try:
        for child in children:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(grace_seconds)
    finally:
        for child in children:
            child.kill()
            child.wait()


def end_with(pid: int) -> None:
    """From now on, this process ends when that one does, even if that one is killed and can tell nobody."""
    threading.Thread(target=_exit_after, args=[pid], daemon=True).start()


def _exit_after(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        # Not `process.wait`: a dead process stays a zombie for as long as its own parent neglects it.
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)
