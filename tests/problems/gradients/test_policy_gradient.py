"""Gradients with known values. Most run as plain graphs, which trace in a fraction of the time that XLA compiles."""

import functools
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.problems import TIGHT, name

from tfrl.core.errors import SolverError
from tfrl.ppg import Backsolve, Euler, Interpolating, PolicyGradient, Quadrature
from tfrl.problems import ControlProblem
from tfrl.problems.ode.capacity import first_capacity

ADAPTIVE = [Interpolating(**TIGHT), Quadrature(**TIGHT), Backsolve(**TIGHT)]
ONE = [[1.0]]


def scalar_problem(horizon=1.0, dtype="float64", **changes):
    parts = {
        "dynamics": lambda t, x, u: u,
        "cost": lambda t, x, u: tf.reduce_sum(x**2 + u**2, axis=-1),
        "initial_states": lambda count, seed: tf.ones([count, 1]),
    }
    return ControlProblem(horizon=horizon, action_size=1, dtype=dtype, **parts | changes)


def with_gain(problem, method, gain=2.0, jit_compile=False):
    k = tf.Variable(gain, dtype=problem.dtype)
    return PolicyGradient(problem, lambda t, x: -k * x, [k], method, jit_compile=jit_compile), k


@functools.cache
def shared(method, horizon):
    return with_gain(scalar_problem(horizon), method)


def regulator(method, gain=2.0, horizon=1.0):
    """x' = u, u = -kx at the cost x² + u², traced once for all gains."""
    gradient, k = shared(method, horizon)
    k.assign(gain)
    return gradient


def summary(result):
    return [float(result.loss), float(result.gradients[0]), float(result.x0_gradient[0, 0])]


EXACT = [1.25 * (1 - np.exp(-4)), 0.375 + 2.125 * np.exp(-4), 2.5 * (1 - np.exp(-4))]


@pytest.mark.parametrize("method", ADAPTIVE, ids=name)
def test_every_adaptive_method_gives_the_known_gradient(method):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        result = regulator(method)(ONE)
    assert summary(result) == pytest.approx([1.227105451, 0.413920733, 2.454210903], abs=2e-9)
    assert float(result.final_state[0, 0]) == pytest.approx(np.exp(-2))


@pytest.mark.parametrize("method", ADAPTIVE[:2], ids=name)
@pytest.mark.parametrize(("gain", "expected"), [(5.0, [2.6, 0.48]), (20.0, [10.025, 0.49875])])
def test_a_well_controlled_system_keeps_its_gradient(method, gain, expected):
    assert summary(regulator(method, gain, horizon=5.0)(ONE))[:2] == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("gain", [5.0, 20.0])
def test_backsolve_reports_its_failure_on_a_well_controlled_system(gain):
    with pytest.warns(RuntimeWarning, match="missed the start state"):
        result = regulator(Backsolve(), gain, horizon=5.0)(ONE)
    assert float(result.error_estimate) > 1


def test_backsolve_that_overflows_points_to_the_other_methods():
    with pytest.raises(SolverError, match=r"backward solve.*use Interpolating"):
        regulator(Backsolve(), 100.0, horizon=5.0)(ONE)


@pytest.mark.parametrize("kind", [Interpolating, Quadrature])
def test_tighter_tolerances_give_smaller_errors(kind):
    methods = [kind(), kind(**TIGHT)]
    errors = [abs(summary(regulator(method)(ONE))[1] - EXACT[1]) for method in methods]
    assert errors[1] < min(1e-9, errors[0] / 100)


def test_euler_converges_at_first_order():
    errors = [np.abs(np.subtract(summary(regulator(Euler(step=step))(ONE)), EXACT)) for step in (0.01, 0.001)]
    np.testing.assert_allclose(np.log10(errors[0] / errors[1]), 1, atol=0.02)


@pytest.mark.parametrize(("horizon", "step", "pushed"), [(0.3, 0.1, 0.03), (1.0, 0.3, 0.36)])
def test_euler_ends_at_the_horizon_and_gives_the_policy_the_real_time(horizon, step, pushed):
    problem = scalar_problem(horizon, cost=lambda t, x, u: tf.ones_like(t))
    trajectory, pullback = PolicyGradient(problem, lambda t, x: t[:, None], [], Euler(step=step)).solve([[0.0]])
    assert float(trajectory.cost[0]) == pytest.approx(horizon, abs=1e-15)
    assert float(trajectory.times[-1]) == horizon
    assert float(trajectory(horizon)[0, 0]) == pytest.approx(pushed)
    assert pullback([0.0], ONE).gradients == []
    with pytest.raises(ValueError, match="its own steps"):
        pullback([0.0], ONE, method=Quadrature())


@pytest.mark.parametrize("method", [Interpolating(), Quadrature(), Backsolve(), Euler(step=0.001)], ids=name)
@pytest.mark.slow
def test_the_whole_gradient_compiles_in_float32_inside_a_function_of_the_users(method):
    gradient, k = with_gain(scalar_problem(dtype="float32"), method)
    compiled = tf.function(gradient, jit_compile=True, autograph=False).get_concrete_function(tf.constant(ONE))
    result = compiled(tf.constant(ONE))
    assert result.loss.dtype == tf.float32
    assert summary(result) == pytest.approx(EXACT, rel=5e-3 if isinstance(method, Euler) else 1e-4)
    k.assign(np.nan)
    assert np.isnan(summary(compiled(tf.constant(ONE)))).all()


@pytest.mark.parametrize(
    "method",
    [*(kind(rtol=1e-3, max_step=0.3) for kind in (Interpolating, Quadrature, Backsolve)), Euler(step=0.07)],
    ids=name,
)
def test_the_counts_are_the_calls_made_and_no_call_is_outside_the_horizon(method):
    times, state_gradients, parameter_rows = [], [], []

    def spy(value, log):
        """`value`, noting the number of rows whenever a gradient flows back through it."""
        return tf.custom_gradient(lambda v: (tf.identity(v), lambda g: (log.append(len(g)), g)[1]))(value)

    def policy(t, x):
        if tf.executing_eagerly():  # The search for switches traces it.
            times.append(t.numpy())
        return -spy(k * tf.ones([x.shape[0], 1]), parameter_rows) * spy(x, state_gradients)

    k = tf.Variable(2.0)
    tf.config.run_functions_eagerly(True)
    try:
        gradient = PolicyGradient(scalar_problem(0.3, "float32"), policy, [k], method)
        counts = gradient(ONE).evaluations
    finally:
        tf.config.run_functions_eagerly(False)
    assert counts.state_gradient == len(state_gradients)
    times = np.concatenate(times)
    if isinstance(method, Euler):
        assert counts.parameter_gradient == len(parameter_rows) == len(times) - counts.f
    else:  # Each node is weighted twice, for the error estimate.
        assert counts.parameter_gradient == sum(parameter_rows) / 2
        shared_with_f = 0 if isinstance(method, Backsolve) else counts.state_gradient
        assert counts.f == len(times) - counts.parameter_gradient - shared_with_f
    assert times.min() >= 0
    assert times.max() <= np.float32(0.3)


@functools.cache
def squaring(method):
    problem = scalar_problem(2.0, "float32", dynamics=lambda t, x, u: x**2 + u)
    return with_gain(problem, method, 0.0, jit_compile=isinstance(method, Interpolating))


@pytest.mark.parametrize("method", [Interpolating(), Quadrature(solver="bdf", rtol=1e-3), Euler(step=0.001)], ids=name)
def test_a_blow_up_and_a_nan_raise_with_the_time_reached(method):
    gradient, k = squaring(method)
    k.assign(0.0)
    with pytest.raises(SolverError, match=r"forward solve stopped at t = (0\.9[89]|1\.0|1 )"):
        gradient(ONE)
    k.assign(np.nan)
    with pytest.raises(SolverError, match=r"t = 0 of \[0, 2\]: it met a NaN"):
        gradient(ONE)


def test_too_many_steps_raise_with_a_remedy():
    with pytest.raises(SolverError, match=r"t = 0\.\d+ .*max_steps=3\. Raise max_steps"):
        regulator(Interpolating(max_steps=3, **TIGHT))(ONE)


@pytest.mark.parametrize("method", [Quadrature(), Euler(step=0.1)], ids=name)
def test_a_gradient_that_is_not_finite_raises(method):
    gradient, _ = with_gain(scalar_problem(cost=lambda t, x, u: tf.sqrt(x[:, 0] ** 2)), method)
    with pytest.raises(SolverError, match="backward solve"):
        gradient([[0.0]])


def test_a_trial_step_that_meets_a_nan_shrinks():
    met_nan = tf.Variable(False)

    def dynamics(t, x, u):
        met_nan.assign(met_nan | tf.reduce_any(x < 0))
        return -(tf.sqrt(x) ** 2)

    problem = scalar_problem(200.0, dynamics=dynamics)  # Which makes the first trial step far too long.
    trajectory, _ = with_gain(problem, Interpolating(atol=1e-18))[0].solve(ONE)
    assert float(trajectory(10.0)[0, 0]) == pytest.approx(4.540e-5, rel=1e-3)
    assert met_nan


def test_one_solve_serves_any_cotangent_and_any_adjoint():
    x0, weight, cotangent = np.array([[1.0], [-3.0]]), np.array([2.0, 0.5]), np.array([[1.0], [4.0]])
    trajectory, pullback = regulator(ADAPTIVE[0]).solve(x0)
    np.testing.assert_allclose(trajectory([0, 0.37, 1]), np.exp(-2 * np.array([0, 0.37, 1]))[:, None, None] * x0)
    np.testing.assert_allclose(trajectory.cost, EXACT[0] * x0[:, 0] ** 2)
    by_gain = EXACT[1] * weight @ x0**2 - np.exp(-2) * np.sum(cotangent * x0)
    by_start = EXACT[2] * weight[:, None] * x0 + np.exp(-2) * cotangent
    for method, scale in [(None, 1), (None, 1e-20), (None, 0), (ADAPTIVE[1], 1), (ADAPTIVE[2], 1)]:
        result = pullback(scale * weight, scale * cotangent, method=method)
        np.testing.assert_allclose(result.gradients[0], scale * by_gain)
        np.testing.assert_allclose(result.x0_gradient, scale * by_start)
        assert result.evaluations.f == 0 or isinstance(method, Backsolve)

    with pytest.raises(ValueError, match=r"covers \[0, 1\], not t = 1.5"):
        trajectory(1.5)
    with pytest.raises(ValueError, match="cost_cotangent must have shape"):
        pullback(cotangent, cotangent)
    regulator(ADAPTIVE[0], gain=3.0)
    with pytest.raises(ValueError, match="Call solve again"):
        pullback(weight, cotangent)


def test_backward_and_quadrature_tolerances_act_on_their_own_pass():
    _, pullback = regulator(Quadrature(), 5.0, horizon=5.0).solve(ONE)
    plain, backward, nodes = (
        pullback([1.0], [[0.0]], Quadrature(**setting))
        for setting in [{}, {"backward_atol": 1e-9}, {"quadrature_rtol": 1e-8, "quadrature_atol": 1e-8}]
    )
    assert backward.evaluations.state_gradient > plain.evaluations.state_gradient == nodes.evaluations.state_gradient
    assert nodes.evaluations.parameter_gradient > plain.evaluations.parameter_gradient
    assert 0 < nodes.error_estimate < plain.error_estimate


def test_a_long_solve_gets_more_room():
    result = regulator(Quadrature(), 50.0, horizon=5.0)(np.ones([100, 1]))
    assert result.evaluations.f > 6 * first_capacity(tf.TensorSpec([100, 1], tf.float64), Quadrature(), 5.0)
    assert summary(result)[:2] == pytest.approx([25.01, 0.4998], rel=1e-4)


def test_it_works_under_a_users_tape():
    with tf.GradientTape():
        result = PolicyGradient(scalar_problem(), keras.layers.Dense(1, dtype="float64"), method=Euler(step=1))(ONE)
    assert result.evaluations == (1, 1, 1)


def test_bounds_clip_the_policy():
    gradient, _ = with_gain(scalar_problem(action_bounds=(-0.5, 0.5)), Euler(step=0.25), gain=10.0)
    result = gradient(ONE)
    assert float(result.final_state[0, 0]) == 0.5
    assert float(result.gradients[0]) == 0


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        (
            {"dynamics": lambda t, x, u: u[:, 0]},
            ValueError,
            r"dynamics must .* \[batch, n\].* \[(\d+), 1\], not \[\1\]",
        ),
        ({"dynamics": lambda t, x, u: tf.cast(u, tf.float32)}, TypeError, "dynamics must return the problem's dtype"),
        ({"cost": lambda t, x, u: x**2}, ValueError, r"^cost must return shape \[batch\]"),
        ({"cost": lambda t, x, u: None}, TypeError, "^cost must return one tensor"),
        ({"terminal_cost": tf.reduce_sum}, ValueError, "terminal_cost must return shape"),
        ({"initial_states": lambda count, seed: tf.ones([count])}, ValueError, "initial_states must return shape"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        with_gain(scalar_problem(**changes), Euler())[0](np.ones([3, 1]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (lambda: [keras.layers.Dense(1)], TypeError, "is float32, but the problem is float64"),
        (lambda: [keras.layers.Dense(2, dtype="float64")], ValueError, "policy must return shape"),
        (lambda: [lambda t, x: x], ValueError, "needs variables="),
        (lambda: [lambda t, x: x, [tf.constant(1.0)]], TypeError, "must hold tf.Variable"),
        (lambda: [lambda t, x: x, [], Interpolating], TypeError, "method must be"),
        (lambda: ["policy"], TypeError, "policy must be"),
    ],
)
def test_a_bad_policy_or_method_is_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        PolicyGradient(scalar_problem(), *arguments())(ONE)


@pytest.mark.parametrize("x0", [[1.0], [[1.0, 2.0]], np.ones([0, 1]), "far"])
def test_bad_start_states_are_refused(x0):
    with pytest.raises((ValueError, TypeError), match="x0 must"):
        regulator(Euler())(x0)


def test_simulate_works_in_a_function_of_the_users_and_checks_its_times():
    k = tf.Variable(2.0)
    gradient = PolicyGradient(scalar_problem(dtype="float32"), lambda t, x: -k * x, [k, k], jit_compile=False)

    @tf.function(autograph=False)
    def fit(times):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(gradient.simulate(ONE, times)[1])
        return tape.gradient(loss, k)

    assert float(fit(tf.constant([1.0, 0.5]))) == pytest.approx(-np.exp(-2) - 0.5 * np.exp(-1), rel=1e-4)
    with pytest.raises(ValueError, match=r"covers \[0, 1\], not t = 1.5"):
        gradient.simulate(ONE, [0.5, 1.5])
    with pytest.raises(ValueError, match="times must be a vector"):
        gradient.simulate(ONE, 0.5)
