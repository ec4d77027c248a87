"""A run folder that meets another task, or has nothing left to do."""

import functools
import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.wrappers import TimeLimit
from support.agents import iterate, tiny_bdq, tiny_trpo
from support.tasks import Counter, Lever

import tfrl
from tfrl.problems import LQR

pytestmark = pytest.mark.usefixtures("eager")


def said(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = action()
    return result, " ".join(str(each.message) for each in caught if each.category is UserWarning)


def tiny_ppg(problem):
    return tfrl.PPG(problem, tfrl.PPGConfig(method=tfrl.ppg.Euler(step=5.0), batch_size=2, hidden_sizes=(2,)))


def written(sign):
    dynamics = (lambda t, x, u: u - x) if sign < 0 else (lambda t, x, u: u + x)
    return tfrl.ControlProblem(dynamics, lambda t, x, u: x[:, 0], lambda count, _: tf.ones([count, 1]), 1.0, 1)


def changed(name, **attributes):
    env = gymnasium.make(name)
    vars(env.unwrapped).update(attributes)
    return env


@pytest.mark.parametrize(
    ("make", "values", "named"),
    [
        (lambda a: tiny_ppg(LQR(A=a)), ([[0, 1], [-1, 0]], [[0, 1], [3, 0.5]]), "A="),
        (lambda sign: tiny_ppg(written(sign)), (-1, 1), "other dynamics"),
        (lambda g: tiny_trpo(lambda: gymnasium.make("Pendulum-v1", g=g)), (10, 1.6), "g=1.6 (it was 10)"),
        (lambda g: tiny_trpo(gymnasium.make_vec("Pendulum-v1", 2, g=g)), (10, 1.6), "g=1.6"),
        (lambda mass: tiny_trpo(changed("Pendulum-v1", m=mass)), (1.0, 2.0), "m=2 (it was 1)"),
        (
            lambda steps: tiny_trpo(gymnasium.make("Pendulum-v1", max_episode_steps=steps)),
            (9, 8),
            "max_episode_steps=8",
        ),
        (lambda gain: tiny_trpo(functools.partial(Lever, gain), num_workers=0), (1, 2), "gain=2"),
    ],
)
def test_another_task_of_the_same_name_is_noticed_and_the_same_one_is_not(tmp_path, make, values, named):
    first = make(values[0])
    iterate(first, 1, run_dir=tmp_path)
    assert "differs" not in said(lambda: make(values[0]).learn(first.steps, run_dir=tmp_path))[1]
    _, warning = said(lambda: make(values[1]).learn(first.steps, run_dir=tmp_path))
    assert "task differs" in warning and named in warning


def test_a_label_or_a_log_file_costs_no_replay(tmp_path):
    class Logged(Lever):
        def __init__(self, options, log_path):
            super().__init__()
            self.options = options
            self.log_path = log_path

    tiny_bdq(lambda: Logged({"label": "monday"}, "1.csv")).learn(128, run_dir=tmp_path)
    history, warning = said(
        lambda: tiny_bdq(lambda: Logged({"label": "tuesday"}, "2.csv")).learn(256, run_dir=tmp_path)
    )
    assert history["memory_size"] == 256 and "differs" not in warning


def test_state_is_not_taken_for_a_parameter(tmp_path):
    env = Counter()
    iterate(tiny_trpo(env), 1, run_dir=tmp_path)
    assert "differs" not in said(lambda: iterate(tiny_trpo(env), 1, run_dir=tmp_path))[1]


@pytest.mark.parametrize(
    ("task", "rows"),
    [(lambda: Lever(1), 384), (functools.partial(Lever, gain=2), 384), (Counter, 128)],
    ids=["same", "other arguments", "other name"],
)
def test_replay_starts_afresh_exactly_when_that_is_said(tmp_path, task, rows):
    saved, agent = tiny_bdq(Lever, prioritized=True), tiny_bdq(task, prioritized=True)
    saved.learn(256)
    saved.save(tmp_path)
    agent.learn(128)
    _, warning = said(lambda: agent.restore(tmp_path))
    assert agent.learn(384)["memory_size"] == rows and ("replay start afresh" in warning) == (rows == 128)


def test_a_run_that_is_already_past_its_total_says_so_and_is_left_as_it_is(tmp_path):
    tiny_trpo("CartPole-v1").learn(36, run_dir=tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.glob("[se]*")}
    history, warning = said(lambda: tiny_trpo("CartPole-v1", discount=0.5).learn(10, run_dir=tmp_path))
    assert not len(history["steps"]) and "already at 36 steps" in warning
    assert {path: path.read_bytes() for path in tmp_path.glob("[se]*")} == files


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_run_stays_ended_while_its_score_holds(tmp_path, seconds):
    def run(score, task=Counter):
        callbacks = [tfrl.PeriodicEvaluation(Counter, every=36, episodes=1), tfrl.StopAtScore(score)]
        return said(
            lambda: tiny_trpo(task).learn(72, run_dir=tmp_path, callbacks=callbacks, checkpoint_seconds=seconds)
        )

    assert run(4)[0]["steps"].tolist() == [18, 36]
    history, warning = run(4)
    assert not len(history["steps"]) and "stopped at 36 steps with evaluation_return 4" in warning
    assert run(5)[0]["steps"].tolist() == [54, 72]


@pytest.mark.slow
def test_a_changed_task_takes_a_stopped_run_further(tmp_path):
    env = Counter()
    agent = tiny_trpo(env)
    agent.learn(99, run_dir=tmp_path, callbacks=[tfrl.StopAtScore(4)])
    env.truncates = True
    assert agent.learn(999, run_dir=tmp_path, callbacks=[tfrl.StopAtScore(4)])["steps"][[0, -1]].tolist() == [66, 120]


@pytest.mark.parametrize("other", ["task", "arguments", "time limit", "seed", "new run", None])
def test_only_this_runs_best_on_this_task_is_the_one_to_beat(tmp_path, other):
    class Paid(Lever):
        def step(self, action):
            return super().step(1)

    def evaluation(task):
        return tfrl.PeriodicEvaluation(task, every=1, episodes=1, best_path=tmp_path / "best")

    agent = tiny_trpo(Counter)
    agent.learn(1, callbacks=[evaluation(lambda: Paid(9))])
    if other in ("seed", "new run"):
        agent = tiny_trpo(Counter, seed=int(other == "seed"), discount=0.5)
        iterate(agent, 1)
    tasks = {"task": Counter, "arguments": lambda: Paid(1), "time limit": lambda: TimeLimit(Paid(9), 2)}
    again = evaluation(tasks.get(other, lambda: Paid(9)))
    _, warning = said(lambda: agent.learn(agent.steps + 1, callbacks=[again]))
    assert again.best_score == {"task": 4, "arguments": 4, "time limit": 18}.get(other, 36)
    assert ("another run or task" in warning) == (again.best_weights is not None) == bool(other)
    assert not other or np.isfinite(tfrl.load_policy(tmp_path / "best-earlier-1").probabilities([0])).all()
