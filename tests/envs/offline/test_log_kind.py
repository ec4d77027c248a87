import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import assert_identical, whole_state
from support.decisions import chain_log, chain_table, tank_log, tank_table

import tfrl
from tfrl.cli import main

CONFIG = tfrl.BDQConfig(trunk_sizes=(16,), head_sizes=(), batch_size=64, learning_rate=0.01, target_period=10)


@pytest.mark.slow
def test_bdq_takes_the_best_action_that_the_log_shows_and_its_export_knows_its_episodes(tmp_path):
    # All rewards are costs, so the untried action looks best to a learner without caution.
    table = chain_table(1_000, seed=0)
    table["reward"] -= 2
    log = chain_log(table)
    agent = tfrl.BDQ(log, CONFIG)
    agent.learn(600)
    assert agent.steps == 600
    assert agent.policy.act(np.arange(24)).tolist() == [1] * 24
    assert agent.policy.act(0, action_mask=np.array([True, False, True])) == 0

    agent.policy.export(tmp_path / "export")
    estimate = tfrl.estimate_value(tfrl.load_policy(tmp_path / "export"), log)
    low, high = estimate.confidence_interval
    assert estimate.episodes == 200
    assert low < 4 * (0.7 - 2) < high < low + 1.5

    heir = tfrl.BDQ(chain_log(chain_table(10, seed=1)), CONFIG)
    heir.start_from(tmp_path / "export")
    assert tfrl.estimate_value(heir.policy, log).episodes <= 200


@pytest.mark.slow
def test_a_run_on_a_log_resumes_exactly_and_remembers_an_earlier_log(tmp_path):
    log = tank_log(tank_table(50, seed=0))
    whole = tfrl.BDQ(log, CONFIG)
    whole.learn(100, run_dir=tmp_path)
    whole.learn(200)
    resumed = tfrl.BDQ(log, CONFIG)
    resumed.restore(tmp_path)
    resumed.learn(200)
    assert_identical(whole_state(whole), whole_state(resumed))

    other = tfrl.BDQ(tank_log(tank_table(50, seed=1)), CONFIG)
    other.restore(tmp_path)
    assert np.isin(whole.policy.log_record.fingerprints, other.policy.log_record.fingerprints).all()


@pytest.mark.slow
def test_replicas_take_each_update_together(mirrored):
    agent = tfrl.BDQ(chain_log(chain_table(100, seed=0)), CONFIG, strategy=mirrored)
    assert agent.learn(100)["updates"].tolist() == [100]
    assert agent.steps == 100


@pytest.mark.slow
def test_model_based_ppg_learns_on_a_log():
    columns = {"episode": "episode", "time": "day", "observation": "level", "action": "action", "reward": "reward"}
    log = tfrl.from_table(tank_table(50, seed=0), **columns, action_space=spaces.Box(0, 2, ()))
    config = tfrl.ModelBasedPPGConfig(window=3, hidden_sizes=(8,), model_sizes=(16,), batch_size=16, learning_rate=0.01)
    agent = tfrl.ModelBasedPPG(log, config)
    agent.learn(300)
    low, high = agent.policy.act(np.array([0.0, 3.5]))
    assert low > 1.5
    assert high < 0.8


@pytest.mark.slow
def test_the_command_line_trains_on_a_table_and_estimates(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = chain_table(200, seed=0)
    np.savetxt("past.csv", np.column_stack(list(table.values())), "%d", ",", header=",".join(table), comments="")
    columns = "episode=episode time=day observation=place action=action reward=reward terminated=true"
    main(f"train bdq past.csv --steps 100 --trunk-sizes 8 --run-dir run --task-args {columns}".split())
    assert "from 40 episodes" in capsys.readouterr().out
    main(["evaluate", "run", "past.csv"])
    assert "from 40 episodes" in capsys.readouterr().out


def test_what_does_not_apply_to_a_log_is_not_ignored(eager):
    log = tfrl.collect("CartPole-v1", steps=150)
    with pytest.warns(UserWarning, match="no effect: learning_starts"):
        agent = tfrl.BDQ(log, tfrl.BDQConfig(trunk_sizes=(4,), learning_starts=7))
    with pytest.raises(ValueError, match="takes no other"):
        agent.preload(log)
    with pytest.raises(TypeError, match="estimate_value"):
        tfrl.evaluate(agent.policy, log)
    with pytest.raises(ValueError, match="held_out has no effect"):
        tfrl.BDQ("CartPole-v1", tfrl.BDQConfig(held_out=0.5))
    log.action_space = None
    with pytest.raises(ValueError, match="does not know its spaces"):
        tfrl.BDQ(log)


def test_a_policy_is_not_scored_on_a_preloaded_log(eager):
    log = tfrl.collect("CartPole-v1", steps=300)
    agent = tfrl.BDQ("CartPole-v1", tfrl.BDQConfig(trunk_sizes=(4,), num_envs=1))
    agent.preload(log)
    with pytest.raises(ValueError, match="has learned from"):
        tfrl.estimate_value(agent.policy, log)


def test_categories_that_are_numbered_otherwise_are_refused():
    def log_with(*wards):
        table = chain_table(10, seed=0)
        table["place"] = np.resize(wards, 40)
        return chain_log(table, observation_space=None)

    agent = tfrl.BDQ(log_with("er", "icu"), CONFIG)
    assert agent.policy.categories == {"place": ["er", "icu"]}
    with pytest.raises(ValueError, match="mean different things"):
        tfrl.estimate_value(agent.policy, log_with("icu", "ward"))


@pytest.mark.slow
def test_a_function_that_is_asked_whether_it_makes_logs_still_serves_workers():
    config = tfrl.BDQConfig(trunk_sizes=(4,), num_envs=2, num_workers=1)
    with tfrl.BDQ(lambda: gymnasium.make("CartPole-v1"), config) as agent:
        assert agent.policy.action_space == spaces.Discrete(2)
