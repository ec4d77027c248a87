"""The commands on run folders that were written before, by a script or by themselves."""

import json
import sys

import gymnasium
import keras
import matplotlib.figure
import numpy as np
import pytest
import tensorflow as tf
from support.agents import iterate, tiny_agent, tiny_bdq, tiny_trpo
from support.processes import TESTS
from support.tasks import Lever

import tfrl
from tfrl.cli import main

pytestmark = pytest.mark.usefixtures("eager")
TINY = "--num-envs 2 --rollout-length 5 --hidden-sizes 4 --value-epochs 1 --episodes 1"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def own_problem():
    starts = lambda count, _: tf.ones([count, 2])  # noqa: E731
    problem = tfrl.ControlProblem(lambda t, x, u: u, lambda t, x, u: x[:, 0], starts, 1.0, 2, angles=[0])
    return tfrl.PPG(problem, tfrl.PPGConfig(method=tfrl.ppg.Euler(step=0.5), batch_size=2))


AGENTS = {
    "one env": lambda: tiny_trpo(gymnasium.make("Pendulum-v1")),
    "vector": lambda: tiny_bdq(gymnasium.make_vec("Pendulum-v1", 4)),
    "network": lambda: tiny_trpo("Pendulum-v1", network=lambda: keras.layers.Dense(3, "gelu")),
    "outsider": lambda: tiny_agent("ppo"),
    "game": lambda: tiny_agent("nfsp", share_networks=False),
    "problem": own_problem,
}


@pytest.mark.parametrize("name", AGENTS)
def test_any_run_is_exported_without_its_environments_or_its_memory(name, monkeypatch, capsys):
    agent = AGENTS[name]()
    iterate(agent, 1, run_dir="run")
    with monkeypatch.context() as patch:
        patch.setattr(gymnasium, "make", None)
        patch.setattr(tfrl.Memory, "__init__", None)
        assert main(["export", "run", "exported"]) == 0
    observation, options = np.ones(agent.policy.observation_space.shape), {"player": 1} if name == "game" else {}
    respond = "probabilities" if name == "game" else "act"
    expected, found = (
        getattr(each, respond)(observation, **options) for each in (agent.policy, tfrl.load_policy("exported"))
    )
    np.testing.assert_array_equal(found, expected)
    if name not in ("game", "problem"):
        assert main(["evaluate", "run", "Pendulum-v1", "--episodes", "1"]) == 0
        assert f"{tfrl.evaluate(agent.policy, 'Pendulum-v1', episodes=1).mean:.5g}" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["trpo", "bdq", "nfsp", "ppg"])
def test_a_version_1_run_is_exported(name):
    assert main(["export", str(TESTS / "fixtures/run_v1" / name), "exported"]) == 0
    policy = tfrl.load_policy("exported")
    observation = np.ones(policy.observation_space.shape)
    options = {"player": 1} if name == "nfsp" else {}
    found = policy.act(observation) if policy.action_space.shape else policy.probabilities(observation, **options)
    expected = json.loads((TESTS / "fixtures/expected_v1.json").read_text())[name]["response"]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_version_1_run_with_a_network_asks_for_it(capsys):
    words = ["export", str(TESTS / "fixtures/frames_run_v1"), "exported"]
    assert main(words) == 1 and "--network module:function" in capsys.readouterr().err
    assert main([*words, "--network", "support.tasks:small_convolution"]) == 0
    frames = np.arange(2400).reshape(12, 20, 10) % 251
    np.testing.assert_allclose(tfrl.load_policy("exported").probabilities(frames), [0.804708, 0.195292], atol=1e-6)


def test_loading_a_run_as_a_policy_points_to_its_export():
    agent = tiny_trpo(Lever)
    agent.learn(1, run_dir="run")
    with pytest.raises(tfrl.CheckpointError, match="tfrl export"):
        tfrl.load_policy("run")
    agent.policy.export("run/export")
    with pytest.raises(tfrl.CheckpointError, match=r"its export, run.export"):
        tfrl.load_policy("run")


def test_a_run_keeps_its_own_settings_and_says_when_it_is_done(tmp_path, capsys):
    def train(flags):
        assert main(f"train trpo Pendulum-v1 --run-dir run {flags}".split()) == 0
        return json.loads((tmp_path / "run/settings.json").read_text()), *capsys.readouterr()

    first, _, _ = train(f"--steps 10 --discount 0.95 --seed 3 {TINY}")
    second, output, errors = train("--steps 20 --episodes 1")
    assert second == first and "the run's own settings" in output and "(20 steps)" in output
    assert "settings" not in errors
    (tmp_path / "mine.toml").write_text("max_kl = 0.5\ngae_lambda = 0.5")
    third, _, errors = train("--steps 30 --episodes 1 --config mine.toml --max-kl 0.25 --preset none")
    assert third["config"] == first["config"] | {"max_kl": 0.25, "gae_lambda": 0.5} and "keeps its own" in errors
    _, output, errors = train("--steps 10 --episodes 1")
    assert "Training" not in output and "already at 30 steps" in errors


def test_a_plot_joins_only_the_seeds_of_one_experiment_and_cuts_none(monkeypatch):
    runs = {"a": (0, 1, 18), "b": (0, 1, 54), "c": (0, 2, 36), "d": (1, 1, 72), "e": (2, 3, 18)}
    for name, (seed, gain, steps) in runs.items():
        tiny_trpo(lambda gain=gain: Lever(gain), seed=seed).learn(steps, run_dir=f"runs/{name}")
    figures = []
    monkeypatch.setattr(matplotlib.figure.Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    assert main(["plot", "runs"]) == 0
    assert {line.get_label(): line.get_xdata()[-1] for line in figures[0].axes[0].lines} == {
        "TRPO in a (2 seeds)": 72,
        "TRPO in b (1 seed)": 54,
        "TRPO in c (1 seed)": 36,
        "TRPO in e (1 seed)": 18,
    }
