"""Starting a cluster of workers on this machine."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from tfrl.cli.processes.launcher import Launcher, exit_code_of_signal, launching
from tfrl.core.devices.gpus import gpu_shares
from tfrl.core.processes import Child, end_children, start_child
from tfrl.core.sizes import require_at_most

_MAX_LOCAL_WORKERS = 64
#: How long the others have to save, once a worker has failed or stopped.
_GRACE_SECONDS = 30
# The environment variables that tell a worker of its launcher.
_LAUNCHER_PID = "TFRL_LAUNCHER_PID"
_SIGNAL_FILE = "TFRL_LAUNCHER_SIGNALS"


def local_configs(count: int) -> list[str]:
    """A `TF_CONFIG` for each of `count` workers, on free ports of 127.0.0.1."""
    addresses = []
    # All are held open together, so that the system gives each another port.
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            host, port = server.getsockname()
            addresses.append(f"{host}:{port}")
    configs = []
    for index in range(count):
        task = {"type": "worker", "index": index}
        configs.append(json.dumps({"cluster": {"worker": addresses}, "task": task}))
    return configs


def run_local_cluster(command: Sequence[str], count: int) -> int:
    """Runs `command` as `count` workers, and returns the exit code of the first that fails, or else 0."""
    require_at_most("The number of local workers", count, _MAX_LOCAL_WORKERS, "Lower --local-cluster.")
    workers: list[Child] = []
    with launching() as launcher:
        shared = {_LAUNCHER_PID: str(launcher.pid), _SIGNAL_FILE: str(launcher.signal_file)}
        try:
            for config, gpus in zip(local_configs(count), gpu_shares(count), strict=True):
                variables = {**os.environ, **shared, **gpus, "TF_CONFIG": config}
                workers.append(start_child(command, variables, stdin=subprocess.DEVNULL))
            code = _first_failure(workers)
        except BaseException:
            end_children(workers, grace_seconds=0)
            raise
        end_children(workers, _GRACE_SECONDS)
        if code == 0:
            return 0
        # A worker may have stopped on the others' word, before it saw which signal it was.
        return launcher.interruption_code or code


def follow_launcher() -> bool:
    """Whether `run_local_cluster` started this process. If so, it now gets that process's signals, and ends with it."""
    if _LAUNCHER_PID not in os.environ:
        return False
    pid = int(os.environ[_LAUNCHER_PID])
    signal_file = Path(os.environ[_SIGNAL_FILE])
    Launcher(pid, signal_file).follow()
    return True


def _first_failure(workers: Sequence[Child]) -> int:
    """Waits until a worker fails, and returns its exit code. That is 0 if all end well."""
    while True:
        codes = [worker.poll() for worker in workers]
        for code in codes:
            if code and code < 0:
                return exit_code_of_signal(-code)
            if code:
                return code
        if None not in codes:
            return 0
        time.sleep(0.1)
