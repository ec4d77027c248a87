"""Each logged row enters a run once, however often its script is run."""

import json
import shutil
import warnings

import numpy as np
import pytest
from support.agents import assert_identical, iterate, tiny_bdq, tiny_model_based, tiny_trpo, whole_state
from support.logs import memory_of
from support.processes import TESTS
from support.stored_agents import agent_for

import tfrl


def log_of(numbers):
    """Steps whose rewards are 1,000 and these numbers."""
    numbers = np.asarray(numbers, float)
    before, after = (np.cos(each[:, None] * [1, 2, 3]) for each in (numbers, numbers + 1))
    flags = np.zeros(len(numbers), bool)
    return memory_of(
        observation=before,
        action=np.sin(numbers)[:, None],
        reward=1000 + numbers,
        next_observation=after,
        terminated=flags,
        truncated=flags,
    )


def rewards(agent):
    memories = [local.memory for local in agent.local_states]
    return np.concatenate([each["reward"] if "reward" in each.fields else each["change"][:, -1] for each in memories])


def logged(agent):
    return sorted(int(each) - 1000 for each in rewards(agent) if each >= 1000)


def bdq(**settings):
    return tiny_bdq("Pendulum-v1", num_envs=8, rollout_length=9, **settings)


def model_based():
    return tiny_model_based("Pendulum-v1", rollout_length=2, model_updates_per_step=0.5)


@pytest.mark.parametrize("make", [bdq, model_based])
def test_a_changed_log_adds_its_new_rows_and_the_same_log_adds_none(make, tmp_path, eager):
    def script(*logs):
        agent = make()
        for each in logs:
            agent.preload(log_of(each))
        return agent

    first = script(range(10))
    iterate(first, 1, run_dir=tmp_path)
    again = script(range(10))
    again.restore(tmp_path)
    assert_identical(whole_state(again), whole_state(first))

    longer = script(range(15))
    longer.learn(first.steps + 1, run_dir=tmp_path)
    assert logged(longer) == list(range(15))

    shifted = script(range(17, 4, -1), [30, 31])
    with pytest.warns(UserWarning, match="lacks 5 row"):
        shifted.restore(tmp_path)
    assert logged(shifted) == [*range(18), 30, 31]

    late = make()
    late.restore(tmp_path)
    late.preload(log_of(range(16)))
    assert logged(late) == list(range(16))


@pytest.mark.parametrize("make", [bdq, model_based])
def test_a_live_agent_takes_each_row_once(make, eager):
    agent = make()
    for size in (10, 10, 12):
        agent.preload(log_of(range(size)))
        assert logged(agent) == list(range(size))


@pytest.mark.parametrize("resumes", [False, True])
def test_a_corrected_log_tells_that_the_old_row_stays_and_how_to_be_rid_of_it(resumes, tmp_path, eager):
    columns = log_of(range(10))[:]
    columns["reward"][4] = 1044
    corrected = memory_of(**columns)
    agent = bdq()
    agent.preload(log_of(range(10)))
    agent.save(tmp_path / "saved")
    if resumes:
        agent = bdq()
        agent.restore(tmp_path / "saved")
    with pytest.warns(UserWarning, match=r"lacks 1 row.*replay=False"):
        agent.preload(corrected)
    assert logged(agent) == [*range(10), 44]

    fresh = bdq()
    fresh.preload(corrected)
    fresh.restore(tmp_path / "saved", replay=False)
    assert logged(fresh) == [0, 1, 2, 3, 5, 6, 7, 8, 9, 44]


def test_two_logs_of_a_small_task_are_both_taken_whole_though_their_rows_repeat(eager):
    first, second = (tfrl.collect("FrozenLake-v1", steps=200, seed=seed) for seed in (0, 1))
    agent = tiny_bdq("FrozenLake-v1", memory_capacity=1_000)
    for log, total in [(memory_of(**first[:150]), 150), (second, 350), (first, 400), (second, 400)]:
        agent.preload(log)
        assert len(rewards(agent)) == total


def test_rows_that_the_replay_has_dropped_come_back_only_if_given_after_the_restore(tmp_path, eager):
    first, again, late = (bdq(memory_capacity=50) for _ in range(3))
    for agent in (first, again):
        agent.preload(log_of(range(10)))
    iterate(first, 1, run_dir=tmp_path)
    for agent in (again, late):
        agent.restore(tmp_path)
    late.preload(log_of(range(10)))
    assert (logged(again), logged(late)) == ([], list(range(10)))


def test_the_new_rows_of_an_imitated_log_are_copied(tmp_path, eager):
    first, longer = bdq(), bdq()
    first.imitate(log_of(range(10)), updates=1)
    iterate(first, 1, run_dir=tmp_path)
    longer.imitate(log_of(range(15)), updates=1)
    longer.restore(tmp_path)
    assert logged(longer) == list(range(15))
    assert longer.local_states[0].memory["demonstrated"].sum() == 15


def test_trpo_warns_if_a_restore_discards_its_copy_of_another_log(tmp_path, eager, monkeypatch):
    monkeypatch.setattr("tfrl.agents.trpo.agent._LOG_SWEEPS", 1)
    monkeypatch.setattr("tfrl.agents.trpo.agent._LOG_SWEEP_UPDATES", 1)

    def script(rows):
        agent = tiny_trpo("Pendulum-v1")
        agent.imitate(log_of(range(rows)), updates=1)
        return agent

    script(10).save(tmp_path / "saved")
    same = script(10)
    with warnings.catch_warnings(action="error"):
        same.restore(tmp_path / "saved")
    longer = script(15)
    with pytest.warns(UserWarning, match="no record of having imitated the log"):
        longer.restore(tmp_path / "saved")


@pytest.mark.slow
def test_devices_share_a_longer_log_without_doubling_it(mirrored, tmp_path):
    first, longer = (bdq(strategy=mirrored) for _ in range(2))
    first.preload(log_of(range(10)))
    first.save(tmp_path / "saved")
    longer.preload(log_of(range(15)))
    longer.restore(tmp_path / "saved")
    assert logged(longer) == list(range(15))


def test_a_run_without_a_record_tells_its_rows_by_their_observations(tmp_path, eager):
    run_dir = shutil.copytree(TESTS / "fixtures/more_runs_v1/preloaded_bdq", tmp_path / "run")
    settings = json.loads((run_dir / "settings.json").read_text())["config"]
    stored = agent_for("preloaded_bdq", settings)
    stored.restore(run_dir)
    rows = stored.local_states[0].memory[:20]
    old = log_of(range(20))[:] | {name: rows[name] for name in ("observation", "reward", "next_observation")}
    new = log_of(range(5))[:]
    log = memory_of(**{name: np.concatenate([new[name], old[name]]) for name in new})

    for _ in range(2):
        agent = agent_for("preloaded_bdq", settings)
        agent.preload(log)
        agent.restore(run_dir)
        assert logged(agent) == list(range(5))
        assert len(rewards(agent)) == len(rewards(stored)) + 5
        run_dir = tmp_path / "saved"
        agent.save(run_dir)


def test_logs_of_like_sizes_share_one_program():
    agent = tiny_bdq(tfrl.envs.Pendulum())
    for start, size in [(0, 50), (100, 50), (200, 37)]:
        agent.preload(log_of(range(start, start + size)))
    ((program, _),) = agent._engine._offline_programs.values()
    assert program.experimental_get_tracing_count() == 1
    assert len(rewards(agent)) == 137
