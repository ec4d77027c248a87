"""A folder of seeds is one experiment."""

import csv
import sys
from pathlib import Path

import pytest
from support.agents import tiny_trpo
from support.tasks import Lever

from tfrl.cli import main
from tfrl.cli.arguments import parse
from tfrl.cli.overrides import make_plan
from tfrl.cli.training import new_agent, train

pytestmark = pytest.mark.usefixtures("eager")
COMMAND = "train trpo support.tasks:Lever --run-dir all"
TINY = "--num-envs 2 --rollout-length 5 --hidden-sizes 4 --value-epochs 1 --cg-iterations 2 --episodes 1"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def plan(seed, flags="", command=COMMAND):
    return make_plan(parse(f"{command} {flags} --seeds {seed}".split()), seed)


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_a_new_seed_is_trained_as_those_in_its_folder():
    first = plan(0, f"{TINY} --steps 10 --discount 0.5 --task-args gain=2 --eval-every 50")
    with new_agent(first) as agent:
        train(agent, first)
    joining = plan(1)
    assert (joining.config, joining.task_args, joining.eval_every) == (first.config, {"gain": 2}, 50)
    assert joining.seed == 1 and not joining.resumes
    assert plan(1, "--discount 0.5").config == first.config
    with pytest.raises(ValueError, match=r"seed0 has the discount 0\.5, so seed 1 cannot join it with 0\.9"):
        plan(1, "--discount 0.9")
    with pytest.raises(ValueError, match="has the arguments"):
        plan(1, "--task-args gain=3")
    with pytest.raises(ValueError, match="has the task"):
        plan(1, command="train trpo Pendulum-v1 --run-dir all")


def test_runs_are_pooled_only_at_like_steps_unless_they_were_stopped(capsys):
    tiny_trpo(Lever, seed=0).learn(36, run_dir="all/seed0")
    tiny_trpo(Lever, seed=1).learn(36, run_dir="all/seed1", callbacks=[lambda *_: True])
    tiny_trpo(Lever, seed=2).learn(18, run_dir="all/seed2")
    assert main(["evaluate", "all", "support.tasks:Lever", "--episodes", "1", "--csv", "table.csv"]) == 0
    found = [(row["name"], row["seeds"]) for row in rows("table.csv")]
    assert found == [("all/seed0 and its like", "2"), ("all/seed2", "1")]
    assert "listed apart" in capsys.readouterr().err


def test_a_plots_table_compares_seeds_at_one_step(capsys):
    for seed, steps in enumerate([18, 54]):
        tiny_trpo(Lever, seed=seed).learn(steps, run_dir=f"all/seed{seed}")
    assert main(["plot", "all", "--metric", "entropy", "--csv", "curves.csv"]) == 0
    shared = rows("curves.csv")[0]
    assert shared["seeds"] == "2" and f" {float(shared['iqm']):.5g} " in capsys.readouterr().out


def test_a_plots_table_prefers_the_sample_that_does_not_favour_short_episodes(monkeypatch, capsys):
    tiny_trpo(Lever).learn(1, run_dir="run")
    curves = {"episode_return": {10: 1.0, 20: 1.0}, "unbiased/episode_return": {20: 0.25}}
    monkeypatch.setattr("tfrl.cli.results.curves.read_curves", lambda folder: curves)
    assert main(["plot", "run"]) == 0
    assert "unbiased/episode_return  0.25 " in capsys.readouterr().out
