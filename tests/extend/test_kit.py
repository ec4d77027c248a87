"""Agents as outsiders write them. tests/extend/runs puts the example's through checkpoints and interruptions too."""

import dataclasses
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.agents import collect_once, halves, shared_state, tiny_ppo, update_once
from support.processes import ROOT
from support.tasks import Counter

import tfrl
from tfrl import extend
from tfrl.cli import main


def reporting(metrics, state=None, choices=None, **options):
    """An agent that learns nothing, and reports `metrics(round)`."""

    class Reporter(extend.EnvAgent):
        config_class = extend.EnvConfig
        iteration_steps = 8

        def build(self, spec):
            encoder = spec.encoder()
            model = keras.layers.Identity() if state else spec.actor(encoder, [], "tanh")
            own = {"model": model} if state is None else state
            return extend.Parts(spec.policy(model, encoder, stochastic=True), {"encoder": encoder, **own})

        def act(self, *arguments):
            return super().act(*arguments) if choices is None else choices

        def update(self, data, round):
            return metrics(round)

    return Reporter(Counter, extend.EnvConfig(num_envs=1, rollout_length=2), **options)


@pytest.mark.parametrize("count", [0, 100])
def test_any_number_of_metrics_are_means_over_an_iterations_rounds(count):
    history = reporting(lambda round: {f"m{i}": i * round.steps for i in range(count)}).learn(8)
    assert [history[f"m{i}"].item() for i in range(count)] == [i * (2 + 4 + 6 + 8) / 4 for i in range(count)]
    assert history["episode_return"] == 4


def test_a_mean_of_nothing_is_nan_and_fractions_of_updates_carry_over(eager):
    def metrics(round):
        due = round.updates_due(0.25, after=10)
        return {"due": extend.Mean(due * round.steps, due)}

    np.testing.assert_array_equal(reporting(metrics).learn(24)["due"], [np.nan, 14, (18 + 22) / 2])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: reporting(lambda _: None), "must return a dict"),
        (lambda: reporting(lambda _: {"pair": tf.ones(2)}), r"pair.*shape \(2,\)"),
        (lambda: reporting(lambda _: dict.fromkeys(map(str, range(600)), 1.0)), "too many metrics"),
        (lambda: reporting(dict, {}), "would lack variables of the policy's model"),
        (lambda: reporting(dict, choices=tf.constant([0])), r"must return int32 \[1, 1\], not int32 \(1,\)"),
        (lambda: reporting(dict, {"rate": 0.1}), "rate is a float"),
        (lambda: reporting(dict, {"steps": tf.Variable(0)}), "another name"),
        (lambda: reporting(dict, {"unused": None}, network=keras.layers.ReLU), "no use of network="),
    ],
)
def test_an_outsiders_mistakes_are_named(make, message, eager):
    with pytest.raises((TypeError, ValueError), match=message):
        make().learn(1)


def test_a_config_anywhere_has_its_own_presets_or_none(tmp_path):
    (tmp_path / "mine.toml").write_text("[grid]\nsteps = 5\nnum_envs = 3")

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Mine(extend.EnvConfig):
        presets_path = tmp_path / "mine.toml"

    assert Mine.preset("grid") == Mine(num_envs=3)
    with pytest.raises(ValueError, match="no preset"):
        extend.EnvConfig.preset("grid")


@pytest.mark.slow
def test_ppo_learns_cartpole():
    agent = tiny_ppo(tfrl.envs.CartPole(), num_envs=16, rollout_length=128, hidden_sizes=(32,), epochs=10)

    def score_after(steps):
        agent.learn(steps)
        return tfrl.evaluate(agent.policy, "CartPole-v1", episodes=3).mean

    # At 50,000 steps, one seed in five balances the pole but still drifts off the track.
    assert any(score_after(steps) > 300 for steps in range(50_000, 150_001, 25_000))


@pytest.mark.slow
def test_an_update_of_ppo_on_two_devices_equals_the_update_on_one(mirrored):
    one = tiny_ppo(tfrl.envs.CartPole(), num_envs=4, rollout_length=30)
    two = tiny_ppo(tfrl.envs.CartPole(), num_envs=2, rollout_length=30, strategy=mirrored)
    start = shared_state(one)
    steps, report = collect_once(one)
    expected, actual = update_once(one, [steps], report, xla=True), update_once(two, halves(steps), report)
    assert (shared_state(one)["actor/0"] != start["actor/0"]).any()
    for name, value in (shared_state(one) | expected).items():
        np.testing.assert_allclose((shared_state(two) | actual)[name], value, rtol=1e-3, atol=2e-5, err_msg=name)


def test_the_command_line_trains_an_agent_that_is_typed(tmp_path, monkeypatch, capsys, eager):
    shutil.copy(ROOT / "examples/ppo.py", tmp_path / "my_agents.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = "--steps 8 --num-envs 2 --rollout-length 4 --epochs 1 --episodes 1"
    assert main(f"train my_agents:PPO CartPole-v1 {flags}".split()) == 0
    assert "Export: runs/ppo-CartPole-v1-seed0/export" in capsys.readouterr().out
    assert main(["train", "my_agents:PPO", "CartPole-v1", "--clip-range", "2"]) == 1
    assert main(["train", "my_agents:Samples", "CartPole-v1"]) == 1
    errors = capsys.readouterr().err
    assert "clip_range must be" in errors and "is not an agent" in errors
