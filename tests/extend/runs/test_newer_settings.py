"""A script whose defaults or preset have changed since it began its run."""

import dataclasses
import warnings

import numpy as np
import pytest
import tensorflow as tf
from support.agents import assert_identical, whole_state
from support.tasks import Lever

import tfrl
from tfrl.extend.config import chosen_settings

pytestmark = pytest.mark.usefixtures("eager")
TINY = {"head_sizes": (), "batch_size": 4, "learning_starts": 0, "updates_per_step": 1 / 128, "rollout_length": 2}


def release(**defaults):
    """BDQ, as a release with these defaults would have it."""
    hints = tfrl.core.settings.annotations(tfrl.BDQConfig)
    defaults = {"trunk_sizes": (4,), "num_envs": 64, "memory_capacity": 512, **TINY, **defaults}
    fields = [(name, hints.get(name, int), dataclasses.field(default=value)) for name, value in defaults.items()]
    config = dataclasses.make_dataclass("BDQConfig", fields, bases=(tfrl.BDQConfig,), frozen=True, kw_only=True)
    return type("BDQ", (tfrl.BDQ,), {"config_class": config})


def test_a_config_knows_what_the_program_chose():
    assert chosen_settings(tfrl.BDQConfig(discount=0.99)) == {"discount"}
    preset = tfrl.BDQConfig.preset("Pendulum-v1")
    assert chosen_settings(preset) == set()
    assert chosen_settings(dataclasses.replace(preset, bins=3)) == {"bins"}
    assert tfrl.BDQConfig(discount=0.99) == tfrl.BDQConfig()


def test_a_run_goes_on_as_if_no_default_had_changed(tmp_path):
    unbroken = release()(tfrl.envs.Pendulum())
    unbroken.learn(128, run_dir=tmp_path)
    unbroken.learn(384)

    later = release(trunk_sizes=(6, 6), num_envs=3, memory_capacity=99, learning_rate=0.1, bins=3, burn_in=2)
    for steps in (256, 384):
        agent = later(tfrl.envs.Pendulum())
        policy = agent.policy
        with pytest.warns(UserWarning, match=r"keeps .*learning_rate=0\.002") as caught:
            agent.learn(steps, run_dir=tmp_path)
        assert not any("Restored" in str(each.message) for each in caught)
    assert_identical(whole_state(unbroken), whole_state(agent))
    assert agent.config.to_dict() == unbroken.config.to_dict()
    np.testing.assert_equal(policy.model.get_weights(), unbroken.policy.model.get_weights())


def test_a_run_keeps_its_preset_and_takes_the_programs_changes(tmp_path):
    agent_class = release()
    agent_class.config_class.presets_path = path = tmp_path / "presets.toml"

    def script(**changes):
        config = dataclasses.replace(agent_class.config_class.preset("task"), **changes)
        return agent_class(tfrl.envs.Pendulum(), config)

    path.write_text("[task]\ndiscount = 0.5\ntrunk_sizes = [3]")
    script().learn(128, run_dir=tmp_path / "run")
    path.write_text("[task]\ndiscount = 0.6\nprioritized = true")
    agent = script(learning_rate=0.1)
    with pytest.warns(UserWarning, match=r"keeps|changed settings: learning_rate=0\.1 \(it was 0\.002\)\.$"):
        history = agent.learn(256, run_dir=tmp_path / "run")
    assert history["memory_size"] == 256
    kept = agent.config
    assert (kept.discount, kept.trunk_sizes, kept.prioritized, kept.learning_rate) == (0.5, (3,), False, 0.1)


def test_a_run_keeps_its_number_of_environments_when_the_agents_own_changes(tmp_path, monkeypatch):
    config = tfrl.BDQConfig(**TINY, trunk_sizes=(4,))
    saved = tfrl.BDQ(tfrl.envs.Pendulum(), config)
    saved.save(tmp_path)
    monkeypatch.setattr(tfrl.BDQ, "default_num_envs", 5)
    agent = tfrl.BDQ(tfrl.envs.Pendulum(), config)
    agent.restore(tmp_path)
    assert_identical(whole_state(saved), whole_state(agent))


def test_a_value_that_was_chosen_is_never_replaced(tmp_path):
    release(trunk_sizes=(3,))(tfrl.envs.Pendulum()).save(tmp_path)
    later = release()
    agent = later(tfrl.envs.Pendulum(), later.config_class(trunk_sizes=(4,)))
    with pytest.raises(tfrl.CheckpointError, match=r"its trunk_sizes is \[3\]"):
        agent.restore(tmp_path)


@pytest.mark.slow
def test_a_restore_that_fails_after_a_new_set_up_leaves_the_agent_as_it_was(tmp_path):
    release(trunk_sizes=(3,), num_envs=3)(tfrl.envs.Pendulum()).save(tmp_path)
    later = release(rollout_length=64)
    agent, twin = (later(tfrl.envs.Pendulum(), later.config_class(num_envs=2)) for _ in range(2))
    agent.learn(128)
    with pytest.raises(tfrl.CheckpointError, match="same network, num_envs"):
        agent.restore(tmp_path)
    assert agent.config == twin.config
    agent.learn(256)
    twin.learn(256)
    assert_identical(whole_state(twin), whole_state(agent))


def test_weights_alone_bring_only_the_settings_that_they_need(tmp_path):
    release(trunk_sizes=(3,), discount=0.5)(Lever).save(tmp_path)
    later = release(num_envs=None)
    tuned = later(Lever())
    tuned.start_from(tmp_path)
    assert (tuned.config.trunk_sizes, tuned.config.discount) == ((3,), 0.99)
    # One object could not be the stored run's 64 environments.
    restored = later(Lever())
    restored.restore(tmp_path, replay=False)
    assert (restored.config.num_envs, restored.config.discount) == (None, 0.5)


def test_a_log_outlasts_a_start_from_other_settings(tmp_path):
    release(trunk_sizes=(3,))(Lever).save(tmp_path)
    agent = release()(Lever)
    agent.preload(tfrl.collect(Lever, agent.policy, 5))
    agent.start_from(tmp_path)
    assert len(agent.local_states[0].memory) == 5


def test_an_agent_of_the_users_says_what_its_older_runs_lack(tmp_path):
    release()(tfrl.envs.Pendulum()).save(tmp_path)
    base = release(depth=2)

    class Config(base.config_class):
        @classmethod
        def completed(cls, stored):
            return super().completed({"depth": 1, **stored})

    class BDQ(base):
        config_class = Config

        def build(self, spec):
            parts = super().build(spec)
            self.count = tf.Variable(7)
            return tfrl.extend.Parts(parts.policy, {**parts.state, "count": self.count})

        def migrate(self, stored):
            stored.zero_if_absent("count")

    agent = BDQ(tfrl.envs.Pendulum())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Restored")
        agent.restore(tmp_path)
    assert (agent.config.depth, agent.count.numpy()) == (1, 0)
