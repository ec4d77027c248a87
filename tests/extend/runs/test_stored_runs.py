"""Runs that releases wrote, of each kind that stores state of its own."""

import json
import shutil
import warnings

import numpy as np
import pytest
from support.agents import iterate, logged_steps
from support.processes import TESTS
from support.stored_agents import STORED, agent_for, memory_of_agent, responses

import tfrl

RUNS = TESTS / "fixtures/more_runs_v1"


def stored_agent(name):
    return agent_for(name, json.loads((RUNS / name / "settings.json").read_text())["config"])


def rows_of(agent):
    memory = memory_of_agent(agent)
    return None if memory is None else len(memory)


@pytest.mark.parametrize("name", STORED)
def test_it_opens_whole_acts_as_it_did_and_trains_on(tmp_path, name, eager):
    expected = json.loads((RUNS / "expected.json").read_text())[name]
    run_dir = shutil.copytree(RUNS / name, tmp_path / "run")
    agent = stored_agent(name)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Restored")
        agent.restore(run_dir)

    assert agent.steps == expected["steps"][-1]
    assert rows_of(agent) == expected["rows"]
    for kind, found in responses(agent.policy).items():
        np.testing.assert_allclose(found, expected[kind], atol=1e-5, err_msg=kind)

    before = agent.policy.model.get_weights()
    history = iterate(agent, 1, run_dir=run_dir)
    assert logged_steps(run_dir) == [*expected["steps"], *history["steps"]]
    assert not all(map(np.array_equal, before, agent.policy.model.get_weights()))
    assert expected["rows"] is None or rows_of(agent) > expected["rows"]


def test_preloaded_rows_keep_their_values():
    agent = stored_agent("preloaded_bdq")
    agent.restore(RUNS / "preloaded_bdq")
    np.testing.assert_array_equal(memory_of_agent(agent)["reward"][:20], -np.arange(20))


@pytest.mark.parametrize("name", ["trpo", "bdq"])
def test_a_version_2_run_goes_on_under_a_script_that_names_no_setting(tmp_path, name, eager):
    expected = json.loads((TESTS / "fixtures/run_v2/expected.json").read_text())[name]
    run_dir = shutil.copytree(TESTS / "fixtures/run_v2" / name, tmp_path / "run")
    agent = getattr(tfrl, name.upper())(tfrl.envs.Pendulum(), seed=3)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Restored")
        agent.restore(run_dir)

    assert rows_of(agent) == expected["rows"]
    np.testing.assert_allclose(responses(agent.policy)["actions"], expected["actions"], atol=1e-5)
    history = iterate(agent, 1, run_dir=run_dir)
    assert logged_steps(run_dir) == [*expected["steps"], *history["steps"]]
