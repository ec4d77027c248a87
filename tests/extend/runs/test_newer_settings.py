"""Runs that are older than one of their agent's settings."""

import dataclasses
import warnings

import pytest
from support.agents import assert_identical, whole_state

import tfrl

pytestmark = pytest.mark.usefixtures("eager")
TINY = {"trunk_sizes": (4,), "head_sizes": (), "batch_size": 4, "learning_starts": 0, "updates_per_step": 1 / 128}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LaterConfig(tfrl.BDQConfig):
    depth: int = dataclasses.field(default=2, metadata={"before": 1})

    fixed_settings = ("depth",)


def released():
    return tfrl.BDQ(tfrl.envs.Pendulum(), tfrl.BDQConfig(**TINY, num_envs=64, rollout_length=2))


def later(**settings):
    class BDQ(tfrl.BDQ):
        config_class = LaterConfig

        def build(self, spec):
            self.built_with = self.config.depth
            return super().build(spec)

        def build_local(self, num_envs, rollout_length):
            self.local_built_with = self.config.depth
            return super().build_local(num_envs, rollout_length)

    return BDQ(tfrl.envs.Pendulum(), LaterConfig(**TINY, num_envs=64, rollout_length=2, **settings))


def test_a_run_keeps_the_earlier_value_under_an_unchanged_script(tmp_path):
    unbroken = released()
    unbroken.learn(128, run_dir=tmp_path / "run")
    unbroken.learn(384)
    for steps in (256, 384):
        agent = later()
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Restored")
            agent.learn(steps, run_dir=tmp_path / "run")
        assert agent.config.depth == agent.built_with == agent.local_built_with == 1
    assert_identical(whole_state(unbroken), whole_state(agent))

    later().save(tmp_path / "new")
    agent.restore(tmp_path / "new")
    assert agent.config.depth == agent.built_with == 2


def test_a_value_that_was_chosen_is_never_replaced(tmp_path):
    released().save(tmp_path / "old")
    later(depth=1).save(tmp_path / "chosen")
    for agent, folder in [(later(depth=3), "old"), (later(), "chosen")]:
        with pytest.raises(tfrl.CheckpointError, match="its depth is 1"):
            agent.restore(tmp_path / folder)
