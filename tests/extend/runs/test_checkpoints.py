import errno
import resource
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
from support.agents import (
    AGENTS,
    assert_identical,
    flip_bit,
    iterate,
    shared_state,
    tiny_agent,
    tiny_trpo,
    truncate,
    whole_state,
)
from support.tasks import Counter

import tfrl
from tfrl.core.storage.folders import FolderFormat

pytestmark = pytest.mark.usefixtures("eager")


def trained(task="CartPole-v1", **options):
    agent = tiny_trpo(task, **options)
    iterate(agent, 1)
    return agent


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (tfrl.envs.CartPole(), {}),
        ("Hopper-v5", {"num_workers": 2}),
        (
            "Pendulum-v1",
            {"network": lambda: keras.Sequential([keras.layers.Dense(3), keras.layers.Dropout(0.5, trainable=False)])},
        ),
    ],
)
def test_a_restored_agent_goes_on_as_the_saved_one_does(tmp_path, task, options):
    with trained(task, seed=3, **options) as saved, tiny_trpo(task, **options) as restored:
        saved.save(str(tmp_path))
        restored.restore(tmp_path)
        for agent in (saved, restored):
            iterate(agent, 2)
        assert_identical(whole_state(saved), whole_state(restored))


def test_environments_that_cannot_be_saved_start_anew_and_the_user_is_told_once(tmp_path):
    saved, restored = trained(Counter), tiny_trpo(Counter)
    saved.save(tmp_path)
    with pytest.warns(UserWarning, match="Counter.*start new episodes") as told:
        restored.restore(tmp_path)
        assert_identical(shared_state(saved), shared_state(restored))
        assert iterate(restored, 2)["episode_length"].tolist() == [4, 4]
    assert len([each for each in told if "episodes" in str(each.message)]) == 1


def test_weights_move_from_a_compiled_task_to_its_twin(tmp_path):
    saved, restored = trained(tfrl.envs.CartPole()), tiny_trpo("CartPole-v1")
    saved.save(tmp_path)
    with pytest.warns(UserWarning, match="start afresh"):
        restored.restore(tmp_path)
    assert_identical(shared_state(saved), shared_state(restored))


def test_changed_settings_are_applied_and_named(tmp_path):
    trained().save(tmp_path)
    agent = tiny_trpo("CartPole-v1", value_learning_rate=1e-30, max_kl=0.5)
    with pytest.warns(UserWarning, match=r"max_kl=0.5 \(it was None\)"):
        agent.restore(tmp_path)
    critic = agent._critic.get_weights()[0]
    assert iterate(agent, 1)["max_kl"] == [0.5]
    np.testing.assert_array_equal(agent._critic.get_weights()[0], critic)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tiny_agent("bdq"), "agent is TRPO, but the agent's is BDQ"),
        (lambda: tiny_trpo("Acrobot-v1"), "observation space"),
        (lambda: tiny_trpo("CartPole-v1", hidden_sizes=(6,)), r"hidden_sizes is \[5\], but the agent's is \[6\]"),
        (lambda: tiny_trpo("CartPole-v1", activation="relu"), "activation"),
        (lambda: tiny_trpo("CartPole-v1", network=lambda: keras.layers.ReLU()), "network"),
        (lambda: tiny_trpo("CartPole-v1", num_envs=2), "num_envs"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(tmp_path, make, message):
    trained().save(tmp_path)
    agent = make()
    before = whole_state(agent)
    with pytest.raises(tfrl.CheckpointError, match=message):
        agent.restore(tmp_path)
    assert_identical(before, whole_state(agent))


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.parametrize("damage", [flip_bit, truncate])
def test_damage_to_any_file_is_detected(tmp_path, name, damage):
    tiny_agent(name, seed=1).save(tmp_path)
    agent = tiny_agent(name)
    before = whole_state(agent)
    for path in filter(Path.is_file, tmp_path.rglob("*")):
        whole = path.read_bytes()
        damage(path)
        with pytest.raises(tfrl.CheckpointError, match=f"{path.name}.*damaged"):
            agent.restore(tmp_path)
        path.write_bytes(whole)
    assert_identical(before, whole_state(agent))


def test_resuming_falls_back_to_the_previous_checkpoint(tmp_path):
    unbroken, resumed = tiny_trpo("CartPole-v1"), tiny_trpo("CartPole-v1")
    unbroken.learn(36, run_dir=tmp_path, checkpoint_seconds=0)
    truncate(tmp_path / "checkpoints/step-000000000036/tfrl.json")
    with pytest.warns(UserWarning, match="Falling back to the previous checkpoint"):
        assert resumed.learn(36, run_dir=tmp_path)["steps"].tolist() == [36]
    assert_identical(whole_state(unbroken), whole_state(resumed))
    for path in tmp_path.glob("checkpoints/step-*/shared.data*"):
        flip_bit(path)
    with pytest.raises(tfrl.CheckpointError, match="damaged"):
        tiny_trpo("CartPole-v1").learn(36, run_dir=tmp_path)


def test_a_newer_format_is_refused(tmp_path):
    with FolderFormat("checkpoint", 99).writing(tmp_path, {}):
        pass
    with pytest.raises(tfrl.CheckpointError, match=r"version 99.*Upgrade"):
        tiny_trpo(Counter).restore(tmp_path)


def test_another_runs_folder_is_refused(tmp_path):
    tiny_trpo("CartPole-v1").learn(1, run_dir=tmp_path / "run")
    with pytest.raises(tfrl.CheckpointError, match="seed is 0, but this agent's is 1"):
        tiny_trpo("CartPole-v1", seed=1).learn(1, run_dir=tmp_path / "run")
    (tmp_path / "settings.json").write_text('{"editor": "mine"}')
    with pytest.raises(tfrl.CheckpointError, match="not tfrl's"):
        tiny_trpo(Counter).learn(1, run_dir=tmp_path)
    for path in (tmp_path, tmp_path / "run"):
        with pytest.raises(tfrl.CheckpointError, match="left alone"):
            tiny_trpo(Counter).save(path)
    with pytest.raises(tfrl.CheckpointError, match="Cannot write"):
        tiny_trpo(Counter).learn(1, run_dir=tmp_path / "settings.json/run")
    assert (tmp_path / "settings.json").read_text() == '{"editor": "mine"}'


def test_a_full_disk_leaves_the_earlier_checkpoint_whole(tmp_path):
    agent = trained()
    agent.save(tmp_path / "saved")
    earlier = whole_state(agent)
    iterate(agent, 1)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, limits[1]))
    try:
        with pytest.raises(tfrl.CheckpointError, match="disk space"):
            agent.save(tmp_path / "saved")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    agent.restore(tmp_path / "saved")
    assert_identical(earlier, whole_state(agent))
    assert [each.name for each in tmp_path.iterdir()] == ["saved"]


def test_a_crash_while_files_are_replaced_loses_nothing(tmp_path, monkeypatch):
    agent = trained()
    agent.save(tmp_path / "saved")
    replace = Path.replace

    def fail_midway(path, target):
        if target.name.startswith("shared"):
            raise OSError(errno.EIO, "the power is gone")
        return replace(path, target)

    iterate(agent, 1)
    steps = agent.steps
    monkeypatch.setattr(Path, "replace", fail_midway)
    with pytest.raises(tfrl.CheckpointError):
        agent.save(tmp_path / "saved")
    iterate(agent, 1)
    agent.restore(tmp_path / "saved")
    assert agent.steps == steps
