import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy.integrate import solve_ivp
from support.problems import number, uncontrolled

from tfrl.problems.ode import forward
from tfrl.problems.ode.methods import Accuracy, Quadrature
from tfrl.problems.ode.solution import Status
from tfrl.problems.system import closed_system

START = np.array([[2.0, 0.0], [0.5, 1.0], [-1.0, 0.3]])


def van_der_pol(mu):
    return lambda t, y: [y[:, 1], mu * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0] + tf.sin(t)]


def reference(mu, times):
    def field(t, y):
        return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)]

    rows = [solve_ivp(field, (0, times[-1]), y, "LSODA", times, rtol=1e-13, atol=1e-13).y.T for y in START]
    return np.stack(rows, axis=1)


@functools.cache
def traced(solver, mu):
    tolerance = number(0.0)
    system = closed_system(uncontrolled(van_der_pol(mu), 2, 3.0), lambda t, x: x[:, :1])
    solve = tf.function(
        lambda: forward.solve(system, tf.constant(START), Quadrature(solver=solver), 400).solution,
        autograph=False,
        jit_compile=solver == "bdf",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forward, "forward_accuracy", lambda _: Accuracy(tolerance, tolerance, 2000))
        return solve.get_concrete_function(), tolerance


def solved(tolerance, solver="dormand_prince", mu=1):
    solve, variable = traced(solver, mu)
    variable.assign(tolerance)
    return solve()


def states(solution, times):
    times = tf.constant(np.tile(np.reshape(times, [-1, 1]), len(START)), tf.float64)
    return solution.dense.at(times, solution.dense.piece_after(times))[..., :2]


def test_dense_output_matches_scipy_between_the_steps():
    times = np.linspace(0, 3, 41)
    solution = solved(1e-9)
    assert not solution.status.numpy().any()
    np.testing.assert_allclose(states(solution, times), reference(1, times), atol=1e-7)


def test_the_private_step_agrees_with_the_public_solve_of_tfp():
    def field(t, y):
        return tf.stack(van_der_pol(1)(t, y), axis=1)

    solver = tfp.math.ode.DormandPrince(rtol=1e-10, atol=1e-10)
    public = tf.function(lambda: solver.solve(field, 0.0, tf.constant(START), [1.0, 3.0]).states, autograph=False)()
    np.testing.assert_allclose(states(solved(1e-10), [1, 3]), public, atol=1e-7)


def test_the_error_falls_with_the_fifth_power_of_the_steps():
    solutions = [solved(tolerance) for tolerance in (1e-8, 1e-9, 1e-10, 1e-11)]
    errors = [np.abs(each.state[:, :2] - reference(1, [0, 3])[-1]).max() for each in solutions]
    order = -np.polyfit(np.log([np.max(each.steps) for each in solutions]), np.log(errors), 1)[0]
    assert 4.8 < order < 6


def test_each_row_takes_its_own_steps_and_few_are_rejected():
    solution = solved(1e-6)
    assert len(set(solution.steps.numpy())) > 1
    assert int(solution.evaluations) < 1.25 * 6 * np.max(solution.steps)


def test_a_solve_without_enough_room_counts_on_to_the_end():
    solution = solved(1e-14)
    assert solution.status.numpy().tolist() == [Status.FULL] * 3
    assert solution.time.numpy().tolist() == [3] * 3


def test_bdf_dense_output_matches_scipy_on_a_stiff_problem():
    times = np.concatenate([[0], np.geomspace(1e-4, 3, 40)])
    solution = solved(1e-7, "bdf", 300)
    assert not solution.status.numpy().any()
    np.testing.assert_allclose(states(solution, times), reference(300, times), rtol=2e-4, atol=2e-5)


def test_bdf_refuses_a_state_whose_jacobian_is_too_large():
    system = closed_system(uncontrolled(lambda t, x: tf.unstack(x, axis=1), 512, 1.0), lambda t, x: x[:, :1])
    with pytest.raises(ValueError, match="at most 512 numbers"):
        forward.solve(system, tf.zeros([1, 512], tf.float64), Quadrature(solver="bdf"), 0)


def test_bdf_runs_functions_that_xla_cannot_compile():
    def system(function):
        return closed_system(uncontrolled(lambda t, x: [x[:, 0] + function(t)], 1, 1.0), lambda t, x: x)

    assert forward.compiles(system(tf.sin), 1, Quadrature(solver="bdf"))
    assert not forward.compiles(system(lambda t: tf.numpy_function(np.sin, [t], t.dtype)), 1, Quadrature(solver="bdf"))
