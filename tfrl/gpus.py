"""The machine's NVIDIA GPUs, as their driver lists them. Nothing here needs TensorFlow."""

import functools
import os
import shutil
import subprocess


def visible_gpus() -> list[str]:
    """Those that this process may use, as `CUDA_VISIBLE_DEVICES` names them."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed_gpus()
    return [each for each in visible.split(",") if each.strip() not in ("", "-1")]


@functools.cache
def installed_gpus() -> list[str]:
    """The UUIDs of all."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    return [each for each in listed.split() if each.startswith("GPU-")]


def gpu_shares(count: int) -> list[dict[str, str]]:
    """The variables that give each of `count` processes as many GPUs as any other. With too few, they share in turn."""
    growth = {"TF_FORCE_GPU_ALLOW_GROWTH": os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH", "true")}
    if not (gpus := visible_gpus()):
        return [growth] * count
    each = max(1, len(gpus) // count)
    shares = ((gpus * count)[index * each : (index + 1) * each] for index in range(count))
    return [growth | {"CUDA_VISIBLE_DEVICES": ",".join(share)} for share in shares]
