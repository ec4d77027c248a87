"""The machine's NVIDIA GPUs, as their driver lists them. Nothing here needs TensorFlow."""

import functools
import os
import re
import shutil
import subprocess
import sys

from tfrl.core.errors import missing_extra

_DRIVER_SECONDS = 10
_UUID_KINDS = ("GPU-", "MIG-")


def visible_gpus() -> list[str]:
    """Those that this process may use, as `CUDA_VISIBLE_DEVICES` names them.

    As in CUDA, the list ends before the first entry that names no GPU, and is empty if it names one twice.
    """
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    if variable is None:
        return installed_gpus()
    entries = [each.strip() for each in variable.split(",")]
    # The first entry decides whether all are indices or UUIDs.
    read = _by_uuid if entries[0].startswith(_UUID_KINDS) else _by_index
    visible: list[str] = []
    for entry in entries:
        gpu = read(entry)
        if gpu is None:
            break
        if gpu in visible:
            return []
        visible.append(gpu)
    return visible


@functools.cache
def installed_gpus() -> list[str]:
    """The UUIDs of all, or none if the driver does not answer."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    query = [program, "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        process = subprocess.Popen(query, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return []
    try:
        listed, _ = process.communicate(timeout=_DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        # `subprocess.run` would now wait for its end, which never comes if it is stuck inside the driver.
        process.kill()
        return []
    return [each for each in listed.decode(errors="replace").split() if each.startswith("GPU-")]


def gpu_shares(count: int) -> list[dict[str, str]]:
    """The variables that give each of `count` processes as many GPUs as any other. With too few, they share in turn."""
    growth = {"TF_FORCE_GPU_ALLOW_GROWTH": os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH", "true")}
    gpus = visible_gpus()
    if not gpus:
        return [growth] * count
    share_size = max(1, len(gpus) // count)
    shares = []
    for process in range(count):
        start = process * share_size % len(gpus)
        own = gpus[start : start + share_size]
        shares.append(growth | {"CUDA_VISIBLE_DEVICES": ",".join(own)})
    return shares


def gpu_advice() -> str:
    """How to let TensorFlow use an NVIDIA GPU on this platform."""
    if sys.platform == "linux":
        return str(missing_extra("It", "gpu"))
    if sys.platform == "win32":
        return "TensorFlow has no CUDA on Windows itself. Install tfrl inside WSL2, with its gpu extra."
    return "TensorFlow uses NVIDIA GPUs only on Linux."


def _by_index(entry: str) -> str | None:
    digits = re.match(r"\+?[0-9]{1,9}", entry)  # CUDA ignores what follows the number.
    if digits is None:
        return None
    index = int(digits[0])
    installed = installed_gpus()
    if installed and index >= len(installed):
        return None
    return str(index)


def _by_uuid(entry: str) -> str | None:
    if not entry.startswith(_UUID_KINDS):
        return None
    installed = installed_gpus()
    if not installed or entry.startswith("MIG-"):  # The driver's list has no slices of a GPU.
        return entry
    # Any start of a UUID will do that only one GPU has.
    matches = [each for each in installed if each.startswith(entry)]
    if len(matches) != 1:
        return None
    return matches[0]
