"""From a first run to tuned settings, by commands alone."""

import csv
import importlib.util
import json
import re
import shutil
import signal
import sqlite3
import sys
import tomllib
from pathlib import Path

import numpy as np
import optuna
import pytest
from support.agents import assert_identical, shared_state
from support.processes import finish, start, wait_until

import tfrl
from tfrl.cli import main
from tfrl.cli.arguments import parse
from tfrl.cli.catalog import AGENTS, find_agent
from tfrl.cli.overrides import make_plan
from tfrl.cli.results.comparison import summary
from tfrl.cli.settings_files import as_toml
from tfrl.cli.studies.search_space import SearchSpace
from tfrl.core.settings import annotations, meanings

TINY = "--num-envs 2 --rollout-length 5 --hidden-sizes 4 --value-epochs 1 --cg-iterations 2 --episodes 2"
DIAL = """
import gymnasium, numpy as np

class Dial(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=0.0, label="plain"):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(-1, 1, 1).astype("f"), {}

    def step(self, action):
        return np.zeros(1, "f"), self.pay + float(action[0]), True, False, {}

def problem():
    import tfrl
    return tfrl.problems.LQR()
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    (tmp_path / "dials.py").write_text(DIAL)


@pytest.fixture
def run(capsys):
    def call(words, code=0):
        assert main(words.split()) == code, capsys.readouterr().err
        output, errors = capsys.readouterr()
        assert not code or errors.count("\n") == 1
        return errors if code else output

    return call


def score(output):
    return float(re.search(r"Score: +(\S+)", output)[1])


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.usefixtures("eager")
def test_stop_at_a_score_keep_the_best_and_fine_tune_it_on_another_argument(run):
    Path("dial.toml").write_text('eval_every = 10\n[task_args]\npay = 10\nlabel = "none"')
    output = run(f"train trpo dials:Dial --config dial.toml --stop-at 10.2 --steps 1000 --max-kl 0.05 {TINY}")
    first = "runs/trpo-dials_Dial-label=none-pay=10-seed0"
    assert f"Best:   {first}/best" in output and "1,000 steps)" not in output and "CPU:0" in output
    assert json.loads(Path(first, "settings.json").read_text())["task_args"] == {"pay": 10, "label": "none"}
    best = score(run(f"evaluate {first}/best dials:Dial --episodes 2"))
    assert best > 10.1
    assert score(run(f"evaluate {first} dials:Dial --episodes 2 --task-args pay=0")) == pytest.approx(best - 10, 0.01)

    before = contents(first)
    tune = f"train trpo dials:Dial --init-from {first}/best --task-args pay=20 --steps 10 --max-kl 1e-9 --episodes 2"
    output = run(tune)
    assert score(output) == pytest.approx(best + 10, abs=0.01) and "finetuned-seed0 (10 steps)" in output
    assert "has the arguments" in run(f"{tune} --run-dir {first}", 1)
    assert "hidden_sizes is [4]" in run(f"{tune} --run-dir other --hidden-sizes 5", 1)
    assert "Did you mean 'pay'" in run("train trpo dials:Dial --task-args pai=1", 1)
    assert contents(first) == before


def test_arguments_reach_gymnasium_and_openspiel():
    def task(words):
        return make_plan(parse(words.split())).scored_task()

    assert task("train trpo Pendulum-v1 --task-args g=.5")().unwrapped.g == 0.5
    assert task("train nfsp kuhn_poker --task-args players=3").num_players() == 3


def test_a_factory_is_named_in_python_too():
    with tfrl.TRPO("dials:Dial", tfrl.TRPOConfig(num_envs=2)) as agent:
        assert tfrl.evaluate(agent.policy, "dials:Dial", episodes=3).lengths.tolist() == [1, 1, 1]
    assert isinstance(tfrl.PPG("dials:problem").problem, tfrl.problems.LQR)
    assert tfrl.NFSP("tfrl.games:KuhnPoker").policy.interface.players == 2
    with pytest.raises(ValueError, match="Did you mean 'Dial'"):
        tfrl.TRPO("dials:Dail")


@pytest.mark.slow
def test_seeds_stop_and_resume_as_a_whole_and_each_is_as_if_alone(run):
    command = f"train trpo dials:Dial {TINY} --run-dir all --jobs 2"
    Path("all").mkdir()
    Path("all/seed7").write_text("in the way")
    process = start("-m", "tfrl", *command.split(), "--steps", "1e9", "--seeds", 1, 7, 2, 3)
    try:
        wait_until(lambda: process.poll() or sum(each.stat().st_size > 3000 for each in Path().glob("all/*/ev*")) == 2)
        process.send_signal(signal.SIGINT)
    finally:
        _, errors = finish(process, 130)
    assert "seed 7 failed" in errors and "resumes all seeds" in errors and not Path("all/seed3").exists()
    assert list(Path().glob("all/seed1/checkpoints/step-*"))
    shutil.rmtree("all/seed1")  # It is far ahead.
    steps = 20 + max(int(each.name[5:]) for each in Path().glob("all/seed2/checkpoints/step-*"))
    output, errors = finish(start("-m", "tfrl", *command.split(), "--steps", steps, "--seeds", 7, 2, 3), 1)
    assert "Seed 7 failed" in errors and re.search(rf"all +2 +{steps:,} +return", output)

    config = make_plan(parse(command.split())).config
    alone, among = (tfrl.TRPO("dials:Dial", config, seed=3) for _ in range(2))
    alone.learn(steps)
    among.restore("all/seed3")
    assert_identical(shared_state(alone), shared_state(among))

    alone.learn(steps + 10, run_dir="single")
    run("evaluate all single dials:Dial --episodes 2 --csv table.csv --plot table.png")
    rows = list(csv.DictReader(Path("table.csv").read_text().splitlines()))
    assert [(row["name"], row["seeds"]) for row in rows] == [("all", "2"), ("single", "1")]
    assert float(rows[0]["scores"].split()[1]) == tfrl.evaluate(among.policy, "dials:Dial", episodes=2).mean
    assert Path("table.png").read_bytes().startswith(b"\x89PNG")
    run("plot all --csv curves.csv")
    assert list(csv.DictReader(Path("curves.csv").read_text().splitlines()))[-1]["seeds"] == "2"
    Path("single").rename("all/single")
    assert "name each" in run("evaluate all dials:Dial", 1)


def test_the_summary_of_many_seeds_is_a_percentile_bootstrap_of_their_middle_half():
    generator = np.random.default_rng(1)
    scores = generator.exponential(size=14)
    resamples = np.sort(generator.choice(scores, (20_000, 14)))
    interval = np.quantile(resamples[:, 3:11].mean(axis=1), [0.025, 0.975])
    assert summary(scores)[0] == pytest.approx(np.sort(scores)[3:11].mean())
    np.testing.assert_allclose(summary(scores)[1:], interval, rtol=0.06)
    assert summary(scores[::-1]) == summary(scores)


@pytest.mark.parametrize("seeds", [2, 3, 5, 9])
def test_the_interval_of_few_seeds_holds_the_truth_as_often_as_it_says(seeds):
    _, low, high = np.transpose([summary(each) for each in np.random.default_rng(0).normal(size=(2000, seeds))])
    assert np.mean((low < 0) & (high > 0)) == pytest.approx(0.95, abs=0.02)


@pytest.mark.slow
def test_a_study_survives_a_kill_and_ends_in_settings_that_train(run):
    Path("space.toml").write_text("[search]\nMax-KL = { low = 0.02, high = 0.1, log = true }\nactivation = ['tanh']")
    command = f"tune trpo dials:Dial --config space.toml --trials 2 --steps 30 --check-seeds 1 --run-dir study {TINY}"
    process = start("-m", "tfrl", *command.split(), "--jobs", 1)
    try:
        assert any(line.startswith("Trial 0") for line in process.stdout)
        study = optuna.load_study(study_name="study", storage="sqlite:///study/study.db")
        wait_until(lambda: process.poll() or any(each.user_attrs for each in study.trials[1:]))
    finally:
        process.kill()
    finish(process, -signal.SIGKILL)
    with sqlite3.connect("study/study.db") as database:  # As if a minute had passed.
        database.execute("update trial_heartbeats set heartbeat = '2000-01-01 00:00:00'")
    database.close()
    output, _ = finish(start("-m", "tfrl", *command.split()))
    trials = optuna.load_study(study_name="study", storage="sqlite:///study/study.db").trials
    assert [each.state.name for each in trials] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert trials[1].params == trials[2].params and "untuned" in output

    best = max(trials[::2], key=lambda each: each.value)
    plan = make_plan(parse(["train", "trpo", "dials:Dial", "--config", "study/best.toml"]))
    assert plan.config.max_kl == pytest.approx(best.params["max_kl"], rel=0.01)
    assert (plan.steps, plan.config.hidden_sizes, plan.config.recurrent_size) == (30, (4,), None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_lk = [1]", "Did you mean 'max_kl'"),
        ("max_kl = 0.1", "a list of choices"),
        ("max_kl = []", "a list of choices"),
        ("max_kl = { low = 0.1, hi = 1 }", "a list of choices"),
        ("max_kl = { low = 1, high = 0.1 }", "low less than high"),
        ("discount = { low = 0, high = 1, log = true }", "above 0"),
        ("discount = [0.9, 2]", "at most 1"),
        ("activation = { low = 'elu', high = 'tanh' }", "no range"),
        ("num_envs = [1, 2]", "Leave out one"),
        ("", "nothing to tune"),
    ],
)
def test_a_bad_search_space_gets_one_line(run, text, message):
    Path("space.toml").write_text(f"[search]\n{text}")
    assert message in run("tune trpo dials:Dial --config space.toml --num-envs 2", 1)
    assert not Path("runs").exists()


def test_options_that_would_do_nothing_are_refused(run, monkeypatch):
    Path("space.toml").write_text("[search]\nmax_kl = [0.1]")
    assert "is for `tfrl tune`" in run("train trpo dials:Dial --config space.toml", 1)
    assert "Leave out --seed" in run("train trpo dials:Dial --seed 1 --seeds 1 2", 1)
    assert "Give those too" in run("train trpo dials:Dial --jobs 2", 1)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert '".[tune]"' in run("tune trpo dials:Dial", 1)


@pytest.mark.parametrize(
    "words", ["train --seeds 0 --jobs", "train --local-cluster", "tune --jobs", "tune --check-seeds"]
)
def test_an_absurd_count_is_refused_at_once(run, words):
    command, *flags = words.split()
    assert f"Lower {flags[-1]}" in run(f"{command} trpo dials:Dial {' '.join(flags)} 1e9", 1)
    assert not Path("runs").exists()


@pytest.mark.parametrize("name", AGENTS)
def test_each_agent_explains_its_settings_has_a_search_space_and_survives_toml(name):
    config = find_agent(name.lower()).config
    assert annotations(config).keys() <= meanings(config).keys()
    assert SearchSpace(config.search_space, config()).distributions.keys() == config.search_space.keys()
    Path("all.toml").write_text(as_toml(config().to_dict()))
    assert tomllib.loads(Path("all.toml").read_text()).keys() == annotations(config).keys()
    assert make_plan(parse(["train", name.lower(), "Pendulum-v1", "--config", "all.toml"])).config == config()
