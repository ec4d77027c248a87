"""What was released stays: the public interface, and the files that users have stored. Add here, and change nothing."""

import inspect
import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from support.agents import BUILT_IN, assert_identical, iterate, logged_steps, whole_state

import tfrl

FIXTURES = Path(__file__).parent / "fixtures"


def public_names(name, value):
    """A name, and those of all its public members and settings."""
    yield name
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from public_names(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        own_classes = [owner for owner in value.__mro__ if owner.__module__.startswith("tfrl")]
        members = {member for owner in own_classes for member in vars(owner)}
        yield from (f"{name}.{member}" for member in members if not member.startswith("_"))


def test_no_public_name_is_lost():
    pinned = (FIXTURES / "interface.txt").read_text().split()
    assert sorted(set(pinned) - set(public_names("tfrl", tfrl))) == []


def test_the_api_page_lists_every_public_name():
    page = (FIXTURES.parents[1] / "docs/api.md").read_text()
    packages = [tfrl, *(each for name in tfrl.__all__ if inspect.ismodule(each := getattr(tfrl, name)))]
    assert [name for package in packages for name in package.__all__ if f"`{name}" not in page] == []


def stored_agent(name, **changes):
    tasks = {
        "trpo": "CartPole-v1",
        "bdq": tfrl.envs.Pendulum(),
        "nfsp": tfrl.games.KuhnPoker(),
        "ppg": tfrl.problems.DifferentialDrive(),
    }
    stored = json.loads((FIXTURES / f"run_v1/{name}/settings.json").read_text())
    config = getattr(tfrl, f"{name.upper()}Config").from_dict(stored["config"] | changes)
    return getattr(tfrl, name.upper())(tasks[name], config, seed=stored["seed"])


def response(policy):
    observation = np.ones(policy.observation_space.shape)
    if policy.action_space.shape:
        return policy.act(observation)
    return policy.probabilities(observation, player=1 if policy.interface.players else None)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_version_1_run_opens_whole_and_goes_on(tmp_path, name, eager):
    expected = json.loads((FIXTURES / "expected_v1.json").read_text())[name]
    run_dir, agent = shutil.copytree(FIXTURES / "run_v1" / name, tmp_path / "run"), stored_agent(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Restored")
        agent.restore(run_dir)
    np.testing.assert_allclose(response(agent.policy), expected["response"], atol=1e-5)
    assert agent.steps == expected["steps"][-1]
    history = iterate(agent, 1, run_dir=run_dir)
    assert logged_steps(run_dir) == [*expected["steps"], *history["steps"]]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("trpo", {"initial_log_std": -1, "max_kl_half_life": 100, "rollout_length": 2, "fisher_subsample": 2}),
        ("bdq", {"return_steps": 3, "reward_clip": 5}),
    ],
)
def test_a_version_1_run_opens_whole_with_the_settings_that_presets_have_gained(name, changes):
    before, after = stored_agent(name), stored_agent(name, **changes)
    before.restore(FIXTURES / "run_v1" / name)
    with pytest.warns(UserWarning, match="changed settings"):
        after.restore(FIXTURES / "run_v1" / name)
    before, after = whole_state(before), whole_state(after)
    assert not any(after.pop(each).any() for each in after.keys() - before.keys())
    assert_identical(before, after)


def test_a_version_1_export_opens():
    expected = json.loads((FIXTURES / "expected_v1.json").read_text())["trpo"]
    np.testing.assert_allclose(response(tfrl.load_policy(FIXTURES / "export_v1")), expected["response"], atol=1e-5)


def test_a_method_that_was_stored_without_a_newer_setting_is_the_same_method():
    stored = tfrl.PPGConfig().to_dict()
    del stored["method"]["max_step"]
    assert tfrl.PPGConfig.completed(stored) == tfrl.PPGConfig().to_dict()
