"""Starting a cluster of workers on this machine."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence

_MAX_LOCAL_WORKERS = 64
_GRACE_SECONDS = 30
_LAUNCHED = "TFRL_LOCAL_WORKER"


def local_configs(count: int) -> list[str]:
    """A `TF_CONFIG` for each of `count` workers, on free ports of 127.0.0.1."""
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    return [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}) for index in range(count)]


def run_local_cluster(command: Sequence[str], count: int) -> int:
    """Runs `command` as `count` workers, and returns the exit code of the first that fails, or else 0."""
    if count > _MAX_LOCAL_WORKERS:
        raise ValueError(f"A local cluster has at most {_MAX_LOCAL_WORKERS} workers, not {count}.")
    # Each holds the read end of a pipe from this process, which tells it when this process is gone.
    environments = [os.environ | {"TF_CONFIG": config, _LAUNCHED: "1"} for config in local_configs(count)]
    workers = [
        subprocess.Popen(command, env=each, stdin=subprocess.PIPE, start_new_session=True) for each in environments
    ]

    def pass_on(number: int, _: object) -> None:
        for worker in workers:
            worker.send_signal(number)

    previous = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        with contextlib.suppress(subprocess.TimeoutExpired):
            for worker in workers:
                worker.wait(_GRACE_SECONDS)
        return next((code if code > 0 else 128 - code for code in codes if code), 0)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for worker in workers:
            worker.kill()
            worker.communicate()


def follow_launcher() -> bool:
    """Whether `run_local_cluster` started this process. If so, it now ends when that process does."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    if _LAUNCHED in os.environ:
        threading.Thread(target=watch, daemon=True).start()
    return _LAUNCHED in os.environ
