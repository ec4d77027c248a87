import dataclasses
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.linalg import solve_continuous_are

import tfrl
from tfrl.extend.config import presets
from tfrl.math.seeds import fold, make_seed
from tfrl.ppg import Backsolve, Euler, Interpolating, PolicyGradient, Quadrature
from tfrl.problems import LQR, CartPoleSwingUp
from tfrl.problems.registry import PROBLEMS

QUICK = tfrl.PPGConfig(method=Euler(step=0.25), batch_size=4, hidden_sizes=(3,))


def quick(problem=None, strategy=None, **changes):
    return tfrl.PPG(problem or LQR(horizon=1), dataclasses.replace(QUICK, **changes), strategy=strategy)


def from_ones(**arguments):
    return LQR(initial_states=lambda count, seed: tf.ones([count, 2]), **arguments)


def weights(agent):
    return np.concatenate([each.ravel() for each in agent.policy.model.get_weights()])


@pytest.mark.optimized_xla
@pytest.mark.slow
def test_it_comes_within_a_hundredth_of_riccati_and_exports(tmp_path):
    problem = LQR([[0, 1], [-1, 0]], [[0], [1]], np.diag([2, 1]), 0.5)
    config = tfrl.PPGConfig(hidden_sizes=(), learning_rate=0.1, learning_rate_half_life=60)
    agent = tfrl.PPG(problem, config)
    history = agent.learn(200)
    assert agent.steps == len(history["cost"]) == 200
    assert history["learning_rate"][[0, 60]] == pytest.approx([0.1, 0.05])

    agent.policy.export(tmp_path / "export")
    x0, value = (
        problem.initial_states(50, make_seed(1)).numpy(),
        solve_continuous_are(problem.A, problem.B, problem.Q, problem.R),
    )
    cost = -tfrl.evaluate(tfrl.load_policy(tmp_path / "export"), problem, episodes=50, seed=1).mean
    assert cost == pytest.approx(np.mean(np.sum(x0 @ value * x0, axis=1)), rel=0.01)


def test_a_run_resumes_bit_for_bit_across_changes_of_the_horizon(tmp_path, eager):
    clock = tfrl.ControlProblem(lambda t, x, u: u, lambda t, x, u: 100 + x[:, 0] ** 2, LQR().initial_states, 1.0, 2)
    settings = {"hold_time": 1.0, "hold_after": 3, "hold_weight": 2.0, "short_horizon": 0.25, "short_until": 1}
    unbroken, resumed = quick(clock, **settings), quick(clock, **settings)
    first = unbroken.learn(2, run_dir=tmp_path)["cost"]
    costs = np.append(first, unbroken.learn(5)["cost"])
    assert np.round(costs / 25).tolist() == [1, 4, 4, 12, 12]
    np.testing.assert_array_equal(resumed.learn(5, run_dir=tmp_path)["cost"], costs[2:])
    np.testing.assert_array_equal(weights(resumed), weights(unbroken))


@pytest.mark.parametrize(("optimizer", "rounding"), [("adam", 1e-6), ("soap", 1e-4)])
@pytest.mark.slow
def test_two_replicas_update_as_one_does_on_the_same_start_states(mirrored, optimizer, rounding):
    one, two = (quick(from_ones(horizon=1), each, optimizer=optimizer) for each in (None, mirrored))
    alone, shared = one.learn(3), two.learn(3)
    np.testing.assert_allclose(shared["gradient_norm"], alone["gradient_norm"], rtol=1e-5)
    np.testing.assert_allclose(weights(two), weights(one), atol=rounding)
    with pytest.raises(ValueError, match="shared among 2 replicas"):
        quick(strategy=mirrored, batch_size=5)


@pytest.mark.slow
def test_a_solve_that_outgrows_its_capacity_is_repeated_and_counted_once(eager, monkeypatch):
    method = Interpolating(rtol=1e-2, atol=1e-2)
    roomy = quick(method=method)
    roomy.learn(1)
    monkeypatch.setattr("tfrl.problems.kind.first_capacity", lambda *_: 2)
    cramped = quick(method=method)
    assert cramped.learn(1)["steps"].tolist() == [1]
    assert cramped.task_kind._solver.capacity > 2
    np.testing.assert_array_equal(weights(cramped), weights(roomy))


def test_a_failed_solve_raises_and_leaves_the_weights(eager):
    agent = quick(from_ones(A=1e30 * np.eye(2)))
    before = weights(agent)
    with pytest.raises(tfrl.SolverError, match=r"forward solve stopped at t = 0\.25"):
        agent.learn(1)
    assert agent.steps == 0
    np.testing.assert_array_equal(weights(agent), before)


def test_backsolve_warns_and_logs_its_miss(eager):
    problem = from_ones(A=-8 * np.eye(2), horizon=2)
    method = Backsolve(rtol=0.1, atol=0.1)
    agent = quick(problem, method=method, normalize=False)
    # The size of the miss follows from the solver's every step, so it is compared with that of the same solve alone.
    model = agent.policy.model
    alone = PolicyGradient(problem, lambda t, x: model(x), model.trainable_variables, method)
    with pytest.warns(RuntimeWarning, match="cannot be trusted"):
        miss = float(alone(np.ones([4, 2])).error_estimate)
    with pytest.warns(RuntimeWarning, match="cannot be trusted"):
        history = agent.learn(1)
    assert history["trusted"] == 0
    assert history["error_estimate"] == pytest.approx(miss, rel=1e-3)


@pytest.mark.slow
def test_it_trains_on_a_stiff_float64_problem():
    problem = from_ones(A=np.diag([-1e5, 0]), horizon=1, dtype="float64")
    agent = quick(problem, method=Quadrature(solver="bdf", rtol=1e-2, atol=1e-2), batch_size=1, learning_rate=0.03)
    costs = agent.learn(2)["cost"]
    assert costs[1] < costs[0] == pytest.approx(1, abs=0.05)
    assert agent.policy.act([1.0, 1.0]).dtype == np.float32


def test_the_gradient_is_clipped_before_the_optimiser(eager):
    clipped, free = quick(max_gradient_norm=1e-12), quick(max_gradient_norm=None)
    before = weights(free)
    assert clipped.learn(1)["gradient_norm"] == free.learn(1)["gradient_norm"]
    assert np.abs(weights(clipped) - before).max() < 1e-3 * np.abs(weights(free) - before).max()


def test_the_policy_repeats_with_each_turn_and_goes_through_the_users_network():
    config = dataclasses.replace(QUICK, activation="relu")
    policy = tfrl.PPG(CartPoleSwingUp(), config, network=lambda: keras.layers.Dense(7)).policy
    assert [each.shape for each in policy.model.trainable_weights[:-1:2]] == [(5, 7), (7, 3), (3, 1)]
    assert policy.model.layers[-3].activation is keras.activations.relu
    actions = policy.act(np.array([[1, 2, 3, 4], [1, 2 + 2 * np.pi, 3, 4], [1, 3, 3, 4]]))[:, 0]
    assert actions[0] == pytest.approx(actions[1], rel=1e-4)
    assert actions[0] != pytest.approx(actions[2], rel=1e-3)


def test_the_policy_keeps_to_every_kind_of_bound_without_losing_its_gradient():
    bounds = [2, 5, -np.inf, -np.inf], [4, np.inf, -5, np.inf]
    problem = tfrl.ControlProblem(
        lambda t, x, u: x, lambda t, x, u: t, LQR().initial_states, 1, 4, action_bounds=bounds
    )
    actions = quick(problem).policy.act(np.array([[0.0, 0.0], [1e6, 0], [-1e6, 0]]))
    assert (actions > bounds[0]).all() and (actions < bounds[1]).all()
    policy = quick(problem, normalize=False).policy
    np.testing.assert_allclose(policy.act([0.0, 0.0]), [3, 5 + np.log(2), -5 - np.log(2), 0], rtol=1e-6)


@pytest.mark.parametrize("bounds", [(-1e6, 1e6), (-3.4e38, 3.4e38), (-1e308, 1e6)])
def test_huge_bounds_stand_for_none(bounds, eager):
    def costs(bounds):
        functions = lambda t, x, u: u, lambda t, x, u: (x**2 + u**2)[:, 0], lambda count, seed: tf.ones([count, 1])
        return quick(tfrl.ControlProblem(*functions, 1.0, 1, action_bounds=bounds), learning_rate=0.3).learn(3)["cost"]

    free = costs(None)
    assert free[2] < 0.999 * free[0]
    np.testing.assert_allclose(costs(bounds), free, rtol=1e-6)


@pytest.mark.slow
def test_a_policy_that_sees_the_time_keeps_a_limit_at_the_cost_that_bryson_and_denham_found(tmp_path):
    problem = tfrl.ControlProblem(
        lambda t, x, u: tf.concat([x[:, 1:], u], axis=1),
        lambda t, x, u: u[:, 0] ** 2 / 2,
        lambda count, seed: tf.tile([[0.0, 1.0]], [count, 1]),
        1.0,
        1,
        terminal_cost=lambda x: 1000 * (x[:, 0] ** 2 + (x[:, 1] + 1) ** 2),
        constraints=lambda t, x, u: tf.concat([x[:, :1] - 1 / 9, u - 50], axis=1),
    )
    config = tfrl.PPGConfig(observe_time=True, batch_size=1, learning_rate_half_life=300, method=Quadrature())
    agent = tfrl.PPG(problem, config)
    history = agent.learn(900)
    assert history["violation"][0] > 0.5 and abs(history["violation"][-1]) < 0.01 / 9
    agent.policy.export(tmp_path / "export")
    loaded = tfrl.load_policy(tmp_path / "export")
    assert -tfrl.evaluate(loaded, problem, episodes=1).mean == pytest.approx(4, rel=0.03)
    assert loaded.act([1 / 9, 0, 0.5]) == pytest.approx(0, abs=0.5)


@pytest.mark.slow
def test_the_violation_is_the_worst_of_all_replicas_and_a_hopeless_limit_warns(mirrored):
    problem = tfrl.ControlProblem(
        lambda t, x, u: 0 * x, lambda t, x, u: t, LQR().initial_states, 1.0, 2, constraints=lambda t, x, u: x + 9
    )
    agent = quick(problem, mirrored, batch_size=2)
    agent._estimator.penalty.exponents.assign([0, 24.99])
    seeds = [fold(agent._engine._round_seed(0), replica) for replica in (0, 1)]
    worst = max(problem.initial_states(1, seed).numpy().max() for seed in seeds) + 9
    with pytest.warns(RuntimeWarning, match=r"entries \[1\] of constraints are still broken"):
        assert agent.learn(1)["violation"] == pytest.approx(worst)


def test_a_regulariser_weighs_against_the_cost_in_the_costs_own_units(eager):
    def norm(normalize):
        def network():
            return keras.layers.Dense(
                1, use_bias=False, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(500)
            )

        config = dataclasses.replace(QUICK, normalize=normalize)
        return tfrl.PPG(from_ones(horizon=1), config, network=network).learn(1)["gradient_norm"]

    assert [norm(True), norm(False)] == pytest.approx([1000 * 2**0.5] * 2, rel=1e-3)


def test_a_wrong_task_function_or_dtype_is_refused_when_the_agent_is_made():
    with pytest.raises(TypeError, match="differentiate the dynamics"):
        tfrl.PPG("Pendulum-v1")
    with pytest.raises(ValueError, match="cost must return shape"):
        tfrl.PPG(tfrl.ControlProblem(lambda t, x, u: u, lambda t, x, u: x, LQR().initial_states, 1.0, 2))
    with pytest.raises(TypeError, match="is float32, but the problem is float64"):
        tfrl.PPG(LQR(dtype="float64"), network=lambda: keras.layers.Dense(2))


def test_each_problem_has_a_preset_that_survives_json():
    assert presets(tfrl.PPGConfig).keys() == PROBLEMS.keys()
    for config in map(tfrl.PPGConfig.preset, PROBLEMS):
        assert tfrl.PPGConfig.from_dict(config.to_dict()) == config


def test_a_start_of_holding_needs_a_time_to_hold():
    with pytest.raises(ValueError, match="without a hold_time"):
        tfrl.PPGConfig(hold_after=5)
    with pytest.raises(ValueError, match="without each other"):
        tfrl.PPGConfig(short_until=5)
    with pytest.raises(ValueError, match="below the horizon"):
        quick(short_horizon=2.0, short_until=5)


@pytest.mark.slow
def test_the_settings_load_without_tensorflow_and_no_module_loads_tfp():
    code = (
        "import sys, tfrl; tfrl.PPGConfig(method=tfrl.ppg.Quadrature()); assert 'tensorflow' not in sys.modules;"
        "tfrl.PPG, tfrl.ppg.PolicyGradient; assert 'tensorflow_probability' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
