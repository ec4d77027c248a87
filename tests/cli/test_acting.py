"""How a stored policy acts, and what its score reports."""

import csv
import sys
from pathlib import Path

import pytest
from support.agents import tiny_trpo
from support.tasks import Lever

import tfrl
from tfrl.cli import main

pytestmark = pytest.mark.usefixtures("eager")
TINY = "--num-envs 2 --rollout-length 5 --hidden-sizes 4 --value-epochs 1 --cg-iterations 2 --episodes 1"
LIMITED = """
import tensorflow as tf, tfrl

def problem():
    starts = lambda count, _: tf.ones([count, 1])
    cost = lambda t, x, u: x[:, 0]
    return tfrl.ControlProblem(lambda t, x, u: u, cost, starts, 1.0, 1, constraints=lambda t, x, u: x)
"""
TOLLS = """
from support.tasks import Lever

class Tolls(Lever):
    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"cost": 0 if self.count == 4 else 5}
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])


def test_an_export_acts_as_a_flag_says(capsys):
    tiny_trpo(Lever).learn(1, run_dir="run")
    assert main(["export", "run", "drawn", "--stochastic"]) == 0
    assert main(["export", "drawn", "greedy", "--deterministic"]) == 0
    assert [tfrl.load_policy(each).deterministic for each in ("drawn", "greedy")] == [False, True]
    assert main(["export", "run", "policy.pt"]) == 1 and "not a .pt file" in capsys.readouterr().err


def test_a_policy_is_scored_as_a_flag_says(capsys):
    policy = tiny_trpo(Lever).policy
    policy.export("exported")
    expected = {way: tfrl.evaluate(policy, Lever, episodes=9, deterministic=way).mean for way in (True, False)}
    assert expected[True] != expected[False]
    for flag, way in [("--deterministic", True), ("--stochastic", False)]:
        words = ["evaluate", "exported", "support.tasks:Lever", "--episodes", "9", flag]
        assert main(words) == 0
        output = capsys.readouterr().out
        assert f"Score:  {expected[way]:.5g} " in output and ("drawn actions" in output) != way
        assert main([*words, "--csv", "table.csv"]) == 0 and f" {expected[way]:.5g} " in capsys.readouterr().out


def test_an_info_key_is_reported_by_its_last_value_and_its_total(capsys):
    Path("tolls.py").write_text(TOLLS)
    tiny_trpo(Lever).policy.export("exported")
    assert main(["evaluate", "exported", "tolls:Tolls", "--episodes", "2", "--info-keys", "cost"]) == 0
    output = capsys.readouterr().out
    assert "info/cost: 0 " in output and "total/cost: 15 " in output
    assert main(["evaluate", "exported", "tolls:Tolls", "--info-keys", "cost", "--csv", "table.csv"]) == 0
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert [(row["metric"], row["iqm"]) for row in rows][1:] == [("info/cost", "0.0"), ("total/cost", "15.0")]


def test_a_problems_violation_is_reported(capsys):
    Path("limited.py").write_text(LIMITED)
    policy = tfrl.PPG("limited:problem", tfrl.PPGConfig(method=tfrl.ppg.Euler(step=0.5), batch_size=2)).policy
    policy.export("exported")
    violation = tfrl.evaluate(policy, "limited:problem", episodes=2).violation.max()
    assert violation > 0
    assert main(["evaluate", "exported", "limited:problem", "--episodes", "2"]) == 0
    assert f"Violation: {violation:.5g} " in capsys.readouterr().out


def test_training_sets_aside_exports_that_are_not_the_runs(capsys):
    mine = tiny_trpo(Lever, seed=5).policy
    mine.export("run/export")
    mine.export("run/best")
    command = f"train trpo support.tasks:Lever --run-dir run {TINY}"
    assert main(f"{command} --steps 10 --eval-every 20".split()) == 0
    assert "Best:" not in capsys.readouterr().out
    assert main(f"{command} --steps 20".split()) == 0
    assert "Best:   run/best (return" in capsys.readouterr().out
    aside = sorted(Path("run").glob("*earlier*"))
    assert [each.name for each in aside] == ["best-earlier-1", "export-earlier-1"]
    assert all(
        tfrl.load_policy(each).probabilities([1.0]) == pytest.approx(mine.probabilities([1.0])) for each in aside
    )
