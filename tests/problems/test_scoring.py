import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.problems import LQR, Pendulum, scoring as problem_evaluation


def decay(rate=0.0, **more):
    """From 1, 2, 3 and so on."""
    return tfrl.ControlProblem(
        lambda t, x, u: u - rate * x,
        lambda t, x, u: tf.reduce_sum(x**2 + u**2, axis=1),
        lambda count, seed: tf.range(1.0, count + 1)[:, None],
        1.0,
        1,
        **more,
    )


@pytest.fixture(scope="module")
def policy():
    """u = -2x."""
    policy = tfrl.PPG(decay(), tfrl.PPGConfig(hidden_sizes=(), normalize=False)).policy
    policy.model.set_weights([np.array([[-2.0]]), np.zeros(1)])
    return policy


def test_a_return_is_minus_the_cost_in_every_batch(policy, monkeypatch):
    monkeypatch.setattr(problem_evaluation, "_LARGEST_BATCH", 2)
    result = tfrl.evaluate(policy, decay(terminal_cost=lambda x: x[:, 0], dtype="float64"), episodes=3)
    x0 = np.arange(1, 4)
    np.testing.assert_allclose(result.returns, -1.227105451 * x0**2 - np.exp(-2) * x0, rtol=1e-5)
    assert result.lengths.min() > 0


@pytest.mark.slow
def test_a_stiff_problem_falls_back_to_bdf(policy, monkeypatch):
    monkeypatch.setattr(problem_evaluation, "_EXPLICIT", tfrl.ppg.Quadrature(max_steps=50))
    assert tfrl.evaluate(policy, decay(rate=998.0), episodes=1).mean == pytest.approx(-5 / 2000, rel=0.01)


def test_a_blow_up_raises(policy):
    with pytest.raises(tfrl.SolverError, match="forward solve stopped"):
        tfrl.evaluate(policy, decay(rate=-200.0), episodes=1)


def test_a_policy_trained_on_the_environment_costs_about_the_same_on_the_problem():
    problem = LQR(horizon=1, initial_states=lambda count, seed: tf.ones([count, 2]))
    policy = tfrl.TRPO(problem.as_env(0.05), tfrl.TRPOConfig(hidden_sizes=())).policy
    stepped = tfrl.evaluate(policy, problem.as_env(0.05), episodes=2).mean
    assert tfrl.evaluate(policy, problem, episodes=2).mean == pytest.approx(stepped, rel=1e-3)


def test_a_policy_that_does_not_fit_is_refused(policy):
    with pytest.raises(ValueError, match="2 states and 1 actions"):
        tfrl.evaluate(policy, Pendulum(), episodes=1)
    binned = tfrl.BDQ(Pendulum().as_env(0.1, action_bounds=(-1, 1)), tfrl.BDQConfig(memory_capacity=10_000)).policy
    with pytest.raises(ValueError, match="as_env"):
        tfrl.evaluate(binned, Pendulum(), episodes=1)
