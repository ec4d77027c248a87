"""The price of an episode's end."""

import numpy as np
import pytest
import tensorflow as tf
from support.logs import memory_of

import tfrl
from tfrl.problems import LearnedProblem


def corridor(left, right):
    """A step costs 0.05. Leaving [-1, 1] ends the episode, and costs `left` or `right` more."""
    generator = np.random.default_rng(0)
    rows = []
    for drift in [-0.6, 0.6] * 20:
        x = generator.uniform(-0.2, 0.2)
        while abs(x) < 1:
            u = drift + generator.uniform(-0.8, 0.8)
            after = x + 0.05 * u
            rows.append(([x], [u], -0.05 - left * (after <= -1) - right * (after >= 1), [after], abs(after) >= 1, 0))
            x = after
    names = ["observation", "action", "reward", "next_observation", "terminated", "truncated"]
    return memory_of(**dict(zip(names, zip(*rows, strict=True), strict=True)))


@pytest.mark.parametrize(("left", "right"), [(10, 10), (-5, 10)])
@pytest.mark.slow
def test_each_ending_costs_what_it_did_in_the_log(left, right):
    problem = LearnedProblem(corridor(left, right), 0.05, horizon=2, hidden_sizes=(16,))
    before = problem.errors()
    errors = problem.fit()
    assert before.ending == 1 and errors.ending == 0
    assert errors.reward.max() < 0.1

    speed = tf.Variable(0.0)
    gradient = tfrl.ppg.PolicyGradient(problem, lambda t, x: speed + 0 * x, [speed])
    for value, cost in [(-1, 1 + left), (0, 2), (1, 1 + right)]:
        speed.assign(value)
        assert float(gradient([[0.0]]).loss) == pytest.approx(cost, abs=0.4)


def test_the_errors_cover_the_last_step_of_each_episode():
    log = corridor(10, 10)[:]
    held_out = LearnedProblem(memory_of(**log), 0.05)._held_out
    log["reward"][held_out & log["terminated"]] -= 100
    errors = LearnedProblem(memory_of(**log), 0.05).errors()
    assert errors.reward[0] == pytest.approx(100 * np.sqrt(log["terminated"][held_out].mean()), rel=0.01)
