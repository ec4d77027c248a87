"""Real processes, stopped in the ways that real runs are."""

import os
import random
import signal
import threading
import time
from pathlib import Path

import pytest
from support.agents import AGENTS, assert_identical, logged_steps, tiny_agent, whole_state
from support.processes import finish, start, wait_until

import tfrl
from tfrl.extend.runs.run_folder import open_checkpoint


def start_training(name, run_dir, **environment):
    """A run that has made three iterations."""
    process = start("-m", "support.train", name, run_dir, environment=environment)
    for _ in range(3):
        assert process.stdout.readline(), process.stderr.read()
    return process


#: The signal that an agent's run gets before it is killed, and the exit code that follows.
SIGNALS = {"trpo": (signal.SIGINT, -signal.SIGINT), "ppg": (signal.SIGTERM, 143)}


def interrupt(name, run_dir):
    """Returns the steps that were saved."""
    number, code = SIGNALS[name]
    process = start_training(name, run_dir, PERIOD="1000")
    process.send_signal(number)
    _, errors = finish(process, code)
    saved = open_checkpoint(run_dir)[1]["steps"]
    assert "Finishing this iteration" in errors and saved == logged_steps(run_dir)[-1]
    assert not list(run_dir.parent.glob("*.npz")), "the script must not go on"
    return saved


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.slow
def test_a_run_that_is_interrupted_killed_and_resumed_equals_the_unbroken_one(tmp_path, name):
    run_dir = tmp_path / "run"
    agent = tiny_agent(name)
    agent.save(tmp_path / "untrained")
    saved = interrupt(name, run_dir) if name in SIGNALS else 0

    process = start_training(name, run_dir)
    with pytest.raises(tfrl.CheckpointError, match="in use by another run"):
        agent.learn(1, run_dir=run_dir)
    time.sleep(random.Random(name).uniform(0, 0.1))
    process.kill()
    finish(process, -signal.SIGKILL)

    total = open_checkpoint(run_dir)[1]["steps"] + 300
    assert agent.learn(total, run_dir=run_dir)["steps"][0] > saved
    resumed = whole_state(agent)

    # A second agent would have to compile again.
    agent.restore(tmp_path / "untrained")
    assert agent.learn(total)["steps"].tolist() == logged_steps(run_dir)
    assert_identical(whole_state(agent), resumed)


STUCK = """
import sys, time, tfrl
from support.agents import tiny_trpo
from support.tasks import Counter

def stick(*_):
    import os
    print(os.getpid(), flush=True)
    time.sleep(600)

tiny_trpo(lambda: Counter(stick), num_workers=int(sys.argv[2])).learn(100, run_dir=sys.argv[1])
"""


@pytest.mark.slow
def test_a_second_ctrl_c_stops_at_once(tmp_path):
    process = start("-c", STUCK, tmp_path, 0)
    assert process.stdout.readline(), process.stderr.read()
    process.send_signal(signal.SIGINT)
    watchdog = threading.Timer(60, process.kill)
    watchdog.start()
    assert any("Finishing" in line for line in iter(process.stderr.readline, ""))
    watchdog.cancel()
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, -signal.SIGINT)[1]


@pytest.mark.skipif(not Path("/proc").is_dir(), reason="reads /proc")
@pytest.mark.slow
def test_a_stuck_worker_does_not_outlive_a_killed_parent(tmp_path):
    process = start("-c", STUCK, tmp_path, 1)
    worker = int(process.stdout.readline())
    assert worker != process.pid and os.getpgid(worker) == worker

    def gone():
        try:
            return ") Z " in Path(f"/proc/{worker}/stat").read_text()
        except OSError:
            return True

    assert not gone()
    process.kill()
    wait_until(gone, seconds=30)
    finish(process, -signal.SIGKILL)
