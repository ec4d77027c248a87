"""The command's own processes, in ways that hold on Windows too."""

import json
import os
import re
import signal
import subprocess
import sys

import psutil
import pytest
from support.processes import finish, start, wait_until

from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan
from tfrl.cli.processes.local_cluster import run_local_cluster
from tfrl.cli.training import new_agent

#: The command, where no process can send a signal or read its input, as on Windows.
WINDOWS_LIKE = """
import subprocess, sys
from tfrl.cli import main

def refuse(self, number):
    if number != 9:
        raise ValueError(f"Unsupported signal: {number}")
    send(self, number)

send, subprocess.Popen.send_signal = subprocess.Popen.send_signal, refuse
sys.exit(main())
"""
FOLLOWER = "import os, time; from tfrl.cli.processes.local_cluster import follow_launcher; follow_launcher(); "


@pytest.mark.slow
def test_a_local_cluster_saves_on_ctrl_c_without_sending_signals(tmp_path):
    flags = "--local-cluster 2 --steps 1e9 --run-dir run --method euler --batch-size 2 --hidden-sizes 2"
    process = start("-c", WINDOWS_LIKE, "train", "ppg", "lqr", *flags.split(), cwd=tmp_path)
    try:
        wait_until(lambda: process.poll() or any(each.stat().st_size > 4000 for each in tmp_path.glob("run/events*")))
        process.send_signal(signal.SIGINT)
    finally:
        _, errors = finish(process, 130)
    [manifest] = (json.loads(each.read_text()) for each in sorted(tmp_path.glob("run/checkpoints/*/tfrl.json"))[-1:])
    assert manifest["replicas"] == 2 and f"Stopped at step {manifest['steps']:,}" in errors


def test_workers_end_with_their_launcher_and_leave_their_input_alone():
    worker = FOLLOWER + "print(os.getpid(), repr(os.read(0, 1)), flush=True); time.sleep(600)"
    imports = "import sys; from tfrl.cli.processes.local_cluster import *"
    launch = f"{imports}; run_local_cluster([sys.executable, '-c', {worker!r}], 1)"
    process = start("-c", launch)
    try:
        pid, read = process.stdout.readline().split()
        followed = psutil.Process(int(pid))
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)  # It returns once the worker has closed its output too.
    assert read == "b''"
    wait_until(lambda: not followed.is_running() or followed.status() == psutil.STATUS_ZOMBIE, seconds=30)


@pytest.mark.parametrize(("visible", "expected"), [("3,4,5,6,7", ["3,4", "5,6"]), ("1", ["1", "1"]), ("", ["", ""])])
def test_workers_divide_the_gpus_and_claim_only_the_memory_that_they_use(monkeypatch, capfd, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    report = (
        "import os; os.write(1, '{CUDA_VISIBLE_DEVICES}:{TF_FORCE_GPU_ALLOW_GROWTH} '.format(**os.environ).encode())"
    )
    assert run_local_cluster([sys.executable, "-c", report], 2) == 0
    assert sorted(capfd.readouterr().out.split()) == [f"{each}:true" for each in expected]


@pytest.mark.slow
def test_xla_keeps_its_cache_under_a_path_with_backslashes(tmp_path, monkeypatch):
    home = tmp_path / 'C:\\Users\\new "me"'
    monkeypatch.delenv("TF_XLA_FLAGS")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    program = "from tfrl.cli.processes.process import *; prepare_process(); import tensorflow as tf; "
    subprocess.run([sys.executable, "-c", program + "tf.function(tf.sin, jit_compile=True)(tf.ones(2))"], check=True)
    assert list(tmp_path.iterdir()) == [home] and any(each.is_file() for each in home.rglob("*"))


def test_what_tensorflow_is_spared_can_still_be_imported_and_used():
    program = """
import sys
from tfrl.cli.processes.process import load_tensorflow
load_tensorflow()
assert "tensorflow" in sys.modules and not {"jax", "matplotlib", "scipy.signal"} & sys.modules.keys()
import matplotlib.figure, scipy.signal
assert scipy.signal.convolve([1, 1], [1, 1]).tolist() == [1, 2, 1]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("words", "own", "expected"),
    [
        ("trpo CartPole-v1", None, "disable_new_fusion_emitters"),
        ("trpo CartPole-v1", "--mine", "^--mine$"),
        ("bdq CartPole-v1 --recurrent-size 4", None, "^$"),
        ("ppg pendulum", None, "^$"),
    ],
)
def test_only_a_feed_forward_agent_gets_plain_kernels(monkeypatch, tmp_path, words, own, expected):
    monkeypatch.setattr(os, "environ", {"XLA_FLAGS": own} if own else {})
    new_agent(make_plan(parse(["train", *words.split(), "--run-dir", str(tmp_path / "run")]))).close()
    assert re.search(expected, os.environ.get("XLA_FLAGS", ""))
