"""Several replicas and several workers. Each agent's own tests compare an update with that on one device."""

import json
import signal

import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, iterate, logged_steps, shared_state, tiny_agent, tiny_trpo, whole_state
from support.processes import finish, start
from support.tasks import Counter

import tfrl
from tfrl.cli.processes.local_cluster import local_configs
from tfrl.extend.runs.run_folder import open_checkpoint


@pytest.mark.slow
def test_replicas_collect_apart_stay_in_step_and_restore_anywhere(mirrored, tmp_path):
    agent = tiny_trpo("CartPole-v1", strategy=mirrored)
    assert iterate(agent, 2)["steps"].tolist() == [36, 72] and agent._encoder.normalizer.count.numpy() == 72
    state = whole_state(agent)
    assert (state["0/source/0"] != state["1/source/0"]).all()
    for variable in agent._engine.shared.values():
        np.testing.assert_array_equal(*mirrored.experimental_local_results(variable))

    agent.save(tmp_path / "saved")
    agent.policy.export(tmp_path / "export")
    single, observation = tiny_trpo("CartPole-v1"), np.ones(4)
    with pytest.warns(UserWarning, match="2 replica.*Environments and replay start afresh"):
        single.restore(tmp_path / "saved")
    assert_identical(shared_state(single), shared_state(agent))
    for policy in (single.policy, tfrl.load_policy(tmp_path / "export")):
        np.testing.assert_allclose(policy.probabilities(observation), agent.policy.probabilities(observation))

    iterate(agent, 2)
    later = whole_state(agent)
    agent.restore(tmp_path / "saved")
    iterate(agent, 2)
    assert_identical(whole_state(agent), later)


def test_one_device_trains_as_no_strategy_does():
    # Under a strategy the optimiser runs outside XLA. There SOAP picks other eigenvectors of its singular matrices.
    plain = tiny_agent("ppg", optimizer="adam")
    placed = tiny_agent("ppg", optimizer="adam", strategy=tf.distribute.OneDeviceStrategy("CPU:1"))
    np.testing.assert_allclose(placed.learn(3)["cost"], plain.learn(3)["cost"], rtol=1e-6)
    for name, expected in shared_state(plain).items():
        np.testing.assert_allclose(shared_state(placed)[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)
    assert all(each.device.endswith("CPU:1") for each in placed._engine.shared.values())


def test_mistakes_are_named(mirrored, monkeypatch):
    with pytest.raises(ValueError, match="each replica needs"):
        tiny_trpo(Counter(), strategy=mirrored)
    with mirrored.scope(), pytest.raises(ValueError, match="strategy="):
        tiny_trpo(Counter)
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {}}')
    with pytest.raises(ValueError, match="TF_CONFIG"):
        tfrl.multi_worker_strategy()


def start_workers(*arguments, **environment):
    return [
        start("-m", "support.train", *arguments, environment=environment | {"TF_CONFIG": each})
        for each in local_configs(2)
    ]


@pytest.mark.slow
def test_two_workers_survive_a_kill_and_end_with_identical_weights(tmp_path):
    run_dir = tmp_path / "run"
    survivor, victim = start_workers("trpo", run_dir)
    try:
        for _ in range(4):
            assert victim.stdout.readline(), victim.stderr.read()
    finally:
        victim.kill()
    finish(victim, -signal.SIGKILL)
    assert "Another worker of the cluster has died" in finish(survivor, 1)[1]

    saved = open_checkpoint(run_dir)[1]["steps"]
    outputs = [finish(each)[0].split() for each in start_workers("trpo", run_dir, saved + 300)]
    assert outputs[0] == outputs[1] and int(outputs[0][0]) > saved > 0
    first, second = (dict(np.load(tmp_path / f"run-state{number}.npz")) for number in range(2))
    shared = [key for key in first if not key.startswith("0/")]
    assert_identical({key: first[key] for key in shared}, {key: second[key] for key in shared})
    assert (first["0/source/0"] != second["0/source/0"]).all()
    assert len(set(np.diff([0, *logged_steps(run_dir)]))) == 1
    assert {"replica-0.index", "replica-1.index"} <= open_checkpoint(run_dir)[1]["files"].keys()
    assert [each.name for each in tmp_path.glob("run-export*")] == ["run-export0"]
    assert json.loads((run_dir / "settings.json").read_text())["replicas"] == 2


@pytest.mark.slow
def test_a_worker_that_never_starts_is_reported(tmp_path):
    lonely = start(
        "-m", "support.train", "trpo", tmp_path, environment={"TF_CONFIG": local_configs(2)[0], "PATIENCE": "2"}
    )
    assert "started within 2 s" in finish(lonely, 1)[1]
