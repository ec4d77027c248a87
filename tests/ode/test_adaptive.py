import functools

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from scipy.integrate import solve_ivp

from tfrl.ode.adaptive import bdf, dormand_prince
from tfrl.ode.methods import Accuracy
from tfrl.ode.solution import Status

START = np.array([[2.0, 0.0], [0.5, 1.0], [-1.0, 0.3]])


def van_der_pol(mu):
    return lambda t, y: tf.stack([y[:, 1], mu * (1 - y[:, 0] ** 2) * y[:, 1] - y[:, 0] + tf.sin(t)], axis=1)


def reference(mu, times):
    def field(t, y):
        return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0] + np.sin(t)]

    rows = [solve_ivp(field, (0, times[-1]), y, "LSODA", times, rtol=1e-11, atol=1e-12).y.T for y in START]
    return np.stack(rows, axis=1)


def in_graph(function, *arguments):
    return tf.function(function, autograph=False).get_concrete_function(*arguments)


@functools.cache
def traced(capacity):
    def solve(tolerance):
        return dormand_prince(van_der_pol(1), tf.constant(START), 3.0, Accuracy(tolerance, tolerance, 2000), capacity)

    return in_graph(solve, tf.TensorSpec([], tf.float64))


def solved(tolerance, capacity=1000):
    return traced(capacity)(tf.constant(tolerance, tf.float64))


def test_dense_output_matches_scipy_between_the_steps():
    times = np.linspace(0, 3, 41)
    solution = solved(1e-9)
    assert int(solution.status) == Status.OK
    np.testing.assert_allclose(solution.dense.at(tf.constant(times)), reference(1, times), atol=1e-7)


def test_the_private_step_agrees_with_the_public_solve_of_tfp():
    solver = tfp.math.ode.DormandPrince(rtol=1e-9, atol=1e-9)
    public = in_graph(lambda: solver.solve(van_der_pol(1), 0.0, tf.constant(START), [1.0, 3.0]).states)()
    np.testing.assert_allclose(solved(1e-9).dense.at(tf.constant([1.0, 3.0], tf.float64)), public, atol=1e-7)


def test_the_error_falls_with_the_fifth_power_of_the_steps():
    def decay(tolerance):
        return dormand_prince(lambda t, y: -y, tf.ones([1], tf.float64), 10.0, Accuracy(tolerance, 1e-18, 2000))

    solve = in_graph(decay, tf.TensorSpec([], tf.float64))
    solutions = [solve(tf.constant(tolerance, tf.float64)) for tolerance in (1e-9, 1e-10, 1e-11, 1e-12)]
    errors = [abs(each.state[0] - np.exp(-10)) for each in solutions]
    order = -np.polyfit(np.log([int(each.steps) for each in solutions]), np.log(errors), 1)[0]
    assert order == pytest.approx(5, abs=0.15)


def test_few_steps_are_rejected():
    solution = solved(1e-6)
    assert int(solution.evaluations) < 1.25 * 6 * int(solution.steps)


def test_a_solve_without_enough_room_counts_on_to_the_end():
    cramped, roomy = solved(1e-6, capacity=3), solved(1e-6)
    assert int(cramped.status) == Status.FULL
    assert int(cramped.steps) == int(roomy.steps)


def test_bdf_dense_output_matches_scipy_on_a_stiff_problem():
    times = np.concatenate([[0], np.geomspace(1e-4, 3, 40)])
    solution = in_graph(lambda: bdf(van_der_pol(300), tf.constant(START), 3.0, Accuracy(1e-7, 1e-7, 5000)))()
    assert int(solution.status) == Status.OK
    np.testing.assert_allclose(solution.dense.at(tf.constant(times)), reference(300, times), rtol=2e-4, atol=2e-5)


def test_bdf_refuses_a_batch_whose_jacobian_is_too_large():
    with pytest.raises(ValueError, match="smaller batch"):
        bdf(van_der_pol(1), tf.zeros([300, 2]), 1.0, Accuracy(1e-3, 1e-3, 10))
