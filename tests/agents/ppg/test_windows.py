"""Short windows that end in a critic."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.linalg import solve_continuous_are
from support.agents import assert_identical, whole_state

import tfrl
from tfrl.ppg import Euler, Event, Quadrature
from tfrl.problems import LQR
from tfrl.problems.gradients.closed_loop import ClosedLoop, Window


@pytest.mark.slow
def test_each_row_has_its_own_window_and_ends_in_the_value_unless_its_trajectory_does():
    speed = tf.Variable(1.0)
    problem = tfrl.ControlProblem(
        lambda t, x, u: u * tf.where(t < 1.5, 1.0, 2.0)[:, None],
        lambda t, x, u: t,
        lambda count, seed: tf.zeros([count, 1]),
        3.0,
        1,
        terminal_cost=lambda x: 10 * x[:, 0],
        jump_times=[1.5],
        events=[Event(lambda t, x: 9 - x[:, 0])],
    )
    loop = ClosedLoop(problem, lambda t, x: speed + 0 * x, [speed])
    window = Window(tf.constant([1.0, 2, 0]), tf.constant([2.0, 3, 1]), 1.0, lambda t, x: t * x[:, 0])

    @tf.function(autograph=False)
    def solve():
        solved = loop.solve(tf.constant([[0.0], [0], [8.5]]), Quadrature(), 64, window)
        return solved.cost, loop.mean_gradient(solved, Quadrature(), 64, window).result

    cost, result = solve()
    np.testing.assert_allclose(cost, [1.5 + 2 * 1.5, 2.5 + 20, 0.125 + 90], rtol=1e-5)
    np.testing.assert_allclose(3 * result.x0_gradient[:, 0], [2, 10, -0.5], rtol=1e-4)
    np.testing.assert_allclose(3 * result.gradients[0], 3 + 20 - 0.25, rtol=1e-4)


@pytest.mark.slow
def test_windows_too_short_to_see_the_goal_reach_riccatis_cost_and_resume(tmp_path):
    problem = LQR(A=[[0, 1], [0, 0]], B=[[0], [1]], horizon=8)
    rates = {"learning_rate": 0.02, "learning_rate_half_life": 200}
    config = tfrl.PPGConfig(window=0.5, method=Euler(step=0.05), hidden_sizes=(8,), **rates)
    agent = tfrl.PPG(problem, config)
    agent.learn(590, run_dir=tmp_path)
    agent.learn(600)
    value = solve_continuous_are(problem.A, problem.B, problem.Q, problem.R)
    x = starts = np.random.default_rng(0).normal(size=(200, 2))
    spent = 0
    for _ in range(800):
        u = agent.policy.act(x)
        spent += 0.01 * (np.sum(x**2) + np.sum(u**2))
        x = x + 0.01 * np.column_stack([x[:, 1], u])
    assert 1 < spent / np.einsum("bi,ij,bj", starts, value, starts) < 1.1

    unbroken = whole_state(agent)
    agent.restore(tmp_path)
    agent.learn(600)
    assert_identical(whole_state(agent), unbroken)


def test_the_logged_cost_is_that_of_whole_trajectories(eager):
    # x = 1 + t whatever the policy does. Euler's four steps cost (1 + 1.25 + 1.5 + 1.75) / 4, and the end costs 20.
    problem = tfrl.ControlProblem(
        lambda t, x, u: 1 + 0 * u,
        lambda t, x, u: x[:, 0],
        lambda count, seed: tf.ones([count, 1]),
        1.0,
        1,
        terminal_cost=lambda x: 10 * x[:, 0],
    )
    config = tfrl.PPGConfig(window=0.5, method=Euler(step=0.25), hidden_sizes=(), batch_size=2, optimizer="adam")
    costs = tfrl.PPG(problem, config).learn(3)["cost"]
    np.testing.assert_allclose(costs, [np.nan, 21.375, 21.375], rtol=1e-6)


def test_a_window_must_fit_one_horizon():
    with pytest.raises(ValueError, match="window must be below the horizon"):
        tfrl.PPG(LQR(horizon=1), tfrl.PPGConfig(window=1))
    with pytest.raises(ValueError, match="knows one horizon"):
        tfrl.PPGConfig(window=1, hold_time=1)
