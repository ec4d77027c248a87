"""The user's own measures. Each kind of environment is tried in tests/core/spaces/test_mixed_actions.py."""

import numpy as np
import pytest
from support.agents import iterate, logged_steps, tiny_trpo
from support.tasks import Counter, at_step

import tfrl
from tfrl.cli import main


def scored():
    """Every step has a score, but the second episode's last."""
    return Counter(lambda taken, result: [*result[:4], {} if taken == 8 else {"score": taken}])


def test_the_metric_is_the_mean_over_the_episodes_that_ended_with_a_value(eager, tmp_path):
    history = iterate(tiny_trpo(scored(), rollout_length=3, info_keys=["score"]), 2)
    np.testing.assert_array_equal(history["info/score"], [np.nan, 4])
    agent = tiny_trpo(scored(), rollout_length=13, info_keys=["score"])
    assert iterate(agent, 1, run_dir=tmp_path)["info/score"] == (4 + 12) / 2
    assert logged_steps(tmp_path, "info/score") == [13]
    result = tfrl.evaluate(agent.policy, scored(), episodes=3, info_keys=["score"])
    np.testing.assert_array_equal(result.info["score"], [4, np.nan, 12])


def test_the_command_line_takes_keys_and_prints_and_plots_them(eager, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shop.toml").write_text('recurrent_size = 2\ninfo_keys = ["count"]\nnum_envs = 1\nvalue_epochs = 1')
    run = ["--steps", "3", "--rollout-length", "3", "--cg-iterations", "1", "--episodes", "1", "--run-dir", "run"]
    assert not main(["train", "trpo", "support.tasks:Shop", "--config", "shop.toml", *run])
    assert not main(["evaluate", "run/export", "support.tasks:Shop", "--episodes", "2", "--info-keys", "is_success"])
    assert not main(["plot", "run", "--metric", "info/count"])
    output = capsys.readouterr().out
    assert "info/count: 3 (mean over 1 " in output and "info/is_success: 1 (mean over 2 " in output


def test_mistakes_are_named(eager):
    agent = tiny_trpo(Counter(), info_keys=["scor"])
    with pytest.warns(UserWarning, match="'scor' in its info"):
        assert np.isnan(iterate(agent, 1)["info/scor"])
    with pytest.warns(UserWarning, match="'scor' in its info"):
        tfrl.evaluate(agent.policy, Counter, episodes=1, info_keys=["scor"])
    for value in ("won", [1, 2], np.inf):
        with pytest.raises((TypeError, ValueError), match=r"info\['score'\]"):
            tfrl.evaluate(agent.policy, Counter(at_step(4, 4, {"score": value})), episodes=1, info_keys=["score"])
    with pytest.raises(TypeError, match="sequence"):
        tfrl.TRPOConfig(info_keys="score")
    with pytest.raises(ValueError, match="different names"):
        tfrl.BDQConfig(info_keys=["score", "score"])
    with pytest.raises(ValueError, match=r"Define info\(state\)"):
        tiny_trpo(tfrl.envs.CartPole(), info_keys=["score"]).learn(1)
