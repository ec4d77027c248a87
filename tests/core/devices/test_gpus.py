"""Finding GPUs without TensorFlow, on a machine that only pretends to have some."""

import os
import sys

import pytest

from tfrl.core.devices import gpus

INSTALLED = ["GPU-aa11", "GPU-aa22", "GPU-bb33"]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("0,-1", ["0"]),
        ("0,2,-1,1", ["0", "2"]),  # The example in CUDA's programming guide.
        ("-1,0", []),
        ("1, 0", ["1", "0"]),
        ("0,,1", ["0"]),
        ("0,7,1", ["0"]),
        ("1,1", []),
        ("NoDevFiles", []),
        ("GPU-bb,GPU-aa,GPU-aa11", ["GPU-bb33"]),
        ("MIG-cc44", ["MIG-cc44"]),
    ],
)
def test_visible_gpus_are_read_as_cuda_reads_them(monkeypatch, variable, expected):
    monkeypatch.setattr(gpus, "installed_gpus", lambda: INSTALLED)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    assert gpus.visible_gpus() == expected


@pytest.mark.parametrize(
    ("script", "seconds", "expected"),
    [("echo GPU-aa11; echo GPU-bb33", 60, ["GPU-aa11", "GPU-bb33"]), ("exec sleep 3600", 0.1, [])],
)
def test_the_driver_is_asked_but_not_waited_for(tmp_path, monkeypatch, script, seconds, expected):
    program = tmp_path / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(gpus, "_DRIVER_SECONDS", seconds)
    assert gpus.installed_gpus.__wrapped__() == expected


@pytest.mark.parametrize(("platform", "advice"), [("linux", "[gpu]"), ("win32", "WSL2"), ("darwin", "only on Linux")])
def test_the_advice_fits_the_platform(monkeypatch, platform, advice):
    monkeypatch.setattr(sys, "platform", platform)
    assert advice in gpus.gpu_advice() and ("[gpu]" in gpus.gpu_advice()) == (platform == "linux")
