"""Starting a cluster of workers on this machine."""

import contextlib
import json
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from tfrl.cli.processes.launcher import follow, interruption_code, launching
from tfrl.core.devices.gpus import gpu_shares
from tfrl.core.sizes import require_at_most

_MAX_LOCAL_WORKERS = 64
_GRACE_SECONDS = 30
_LAUNCHER = "TFRL_LAUNCHER"
# Either keeps the terminal's Ctrl-C from the workers, which would otherwise get it twice.
_OWN_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)


def local_configs(count: int) -> list[str]:
    """A `TF_CONFIG` for each of `count` workers, on free ports of 127.0.0.1."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count)]


def run_local_cluster(command: Sequence[str], count: int) -> int:
    """Runs `command` as `count` workers, and returns the exit code of the first that fails, or else 0."""
    require_at_most("The number of local workers", count, _MAX_LOCAL_WORKERS, "Lower --local-cluster.")
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(launching())
        workers = []
        for config, gpus in zip(local_configs(count), gpu_shares(count), strict=True):
            variables = {**os.environ, **gpus, "TF_CONFIG": config, _LAUNCHER: str(folder)}
            worker = subprocess.Popen(
                command, env=variables, stdin=subprocess.DEVNULL, start_new_session=True, creationflags=_OWN_GROUP
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(_GRACE_SECONDS)
        code = next((code if code > 0 else 128 - code for code in codes if code), 0)
        # A worker may have stopped on the others' word, before it saw which signal it was.
        return code and (interruption_code(folder) or code)


def follow_launcher() -> bool:
    """Whether `run_local_cluster` started this process. If so, it now gets that process's signals, and ends with it."""
    if _LAUNCHER in os.environ:
        follow(Path(os.environ[_LAUNCHER]))
    return _LAUNCHER in os.environ
