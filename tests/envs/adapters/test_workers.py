import os
import signal

import psutil
import pytest
from support.agents import assert_identical, iterate, tiny_trpo, whole_state
from support.processes import finish, start

SCRIPT = """
import threading, gymnasium, tensorflow as tf
from support.agents import tiny_trpo
from support.tasks import Counter

class Mine(Counter):
    pass

lock = threading.Lock()
gymnasium.register("Unused-v0", entry_point=lambda: lock)
gymnasium.register("ByClass-v0", entry_point=Mine, max_episode_steps=3)
gymnasium.register("ByName-v0", entry_point="__main__:Mine", max_episode_steps=2)
gymnasium.register("CartPole-v1", entry_point=Mine)
tf.config.run_functions_eagerly(True)
for task in [lambda: gymnasium.make("ByClass-v0"), "ByName-v0", lambda: gymnasium.make("CartPole-v1")]:
    with tiny_trpo(task, num_workers=1) as agent:
        print(agent.learn(1)["episode_length"].item())
"""


@pytest.mark.slow
def test_ids_that_a_script_registers_reach_the_workers():
    assert finish(start("-c", SCRIPT))[0].split() == ["3.0", "2.0", "4.0"]


@pytest.mark.parametrize("noticed", [True, False])
def test_restoring_works_after_a_worker_is_killed(tmp_path, noticed, eager):
    others = psutil.Process().children()
    with tiny_trpo("Pendulum-v1", num_workers=1) as agent:
        [worker] = [each for each in psutil.Process().children() if each not in others]
        iterate(agent, 1)
        agent.save(tmp_path / "saved")
        iterate(agent, 1)
        expected = whole_state(agent)
        os.kill(worker.pid, signal.SIGKILL)
        if noticed:
            with pytest.raises(RuntimeError, match="died"):
                iterate(agent, 1)
        agent.restore(tmp_path / "saved")
        iterate(agent, 1)
        assert_identical(whole_state(agent), expected)


def test_saving_works_after_a_worker_is_killed(tmp_path, eager):
    others = psutil.Process().children()
    with tiny_trpo("Pendulum-v1", num_workers=1) as agent:
        [worker] = [each for each in psutil.Process().children() if each not in others]
        iterate(agent, 1)
        worker.kill()
        agent.save(tmp_path)
        with pytest.warns(UserWarning, match="start new episodes"):
            agent.restore(tmp_path)
        assert iterate(agent, 1)["steps"] == 36
