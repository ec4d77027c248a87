"""Starting a cluster of workers on this machine.

The launcher sends no signals, since Windows cannot. It writes those that it gets into a file, which each worker watches
and raises in itself. A lock on a second file tells the workers that the launcher is alive.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import filelock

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
    if count > _MAX_LOCAL_WORKERS:
        raise ValueError(f"A local cluster has at most {_MAX_LOCAL_WORKERS} workers, not {count}.")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfrl-cluster-")))
        stack.enter_context(filelock.FileLock(folder / "alive"))
        signals = stack.enter_context((folder / "signals").open("wb", buffering=0))
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, lambda got, _: signals.write(bytes([got]))))
        workers = []
        for config, gpus in zip(local_configs(count), _gpu_shares(count), strict=True):
            variables = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", **os.environ, **gpus}
            variables |= {"TF_CONFIG": config, _LAUNCHER: str(folder)}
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
        return 128 + (folder / "signals").read_bytes()[0] if code and signals.tell() else code


def follow_launcher() -> bool:
    """Whether `run_local_cluster` started this process. If so, it now gets that process's signals, and ends with it."""
    if _LAUNCHER in os.environ:
        threading.Thread(target=_watch, args=[Path(os.environ[_LAUNCHER])], daemon=True).start()
    return _LAUNCHER in os.environ


def _watch(folder: Path) -> None:
    alive = filelock.FileLock(folder / "alive")
    with contextlib.suppress(OSError), (folder / "signals").open("rb", buffering=0) as signals:
        while not alive.is_locked:
            for number in signals.read():
                signal.raise_signal(number)
            with contextlib.suppress(filelock.Timeout):
                alive.acquire(timeout=0.1)
    os._exit(1)


def _gpu_shares(count: int) -> list[dict[str, str]]:
    """The variable that gives each worker as many GPUs as any other. With too few, workers share them in turn."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        visible = subprocess.run(query, capture_output=True, text=True, check=False).stdout
        visible = ",".join(each for each in visible.split() if each.startswith("GPU-"))
    if not visible:
        return [{}] * count
    gpus = visible.split(",")
    each = max(1, len(gpus) // count)
    return [{"CUDA_VISIBLE_DEVICES": ",".join((gpus * count)[i * each : (i + 1) * each])} for i in range(count)]
