"""Functions that jump in time, declared or not."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
from support.problems import gradient_of, name, number, uncontrolled

from tfrl.ppg import Backsolve, Euler, Interpolating, Quadrature


@pytest.mark.parametrize("method", [Interpolating(), Quadrature()], ids=name)
def test_an_undeclared_pulse_of_a_tenth_of_the_horizon_is_never_missed(method):
    k, s = tf.Variable(2.0), tf.Variable(0.0)
    problem = uncontrolled(lambda t, x: [tf.where((t > s) & (t < s + 1), k, 0)], 1, 10.0, dtype="float32")
    gradient = gradient_of(problem, [k], method)
    for start in [*np.arange(0.5, 9), 3.0, 4.321]:
        s.assign(start)
        result = gradient([[0.0]])
        np.testing.assert_allclose([result.loss, result.gradients[0]], [2, 1], rtol=3e-4)


@pytest.mark.parametrize("method", [Interpolating(), Quadrature(), Backsolve()], ids=name)
def test_a_declared_pulse_is_exact_has_gradients_and_is_never_asked_at_its_edges(method, eager):
    k, s, times = number(2.0), number(0.8), []

    def pulse(t, x):
        times.extend(t.numpy())
        return [tf.where((t >= s) & (t < s + 0.001), 1000 * k * t, 0)]

    problem = uncontrolled(pulse, 1, 2.0, jump_times=[lambda: s + 0.001, -1, s, 0.0])
    with warnings.catch_warnings(action="error"):
        gradient = gradient_of(problem, [k, s], type(method)(max_step=2))
        gradient._paths_checked = True
        result = gradient([[0.0]])
    np.testing.assert_allclose([result.loss, *result.gradients], [1.601, 0.8005, 2], rtol=1e-9)
    assert not {0, 0.8, 0.8 + 0.001} & set(times)


def test_a_switching_time_has_its_gradient_if_declared_and_a_warning_if_not():
    s, unused = number(0.8), number(0.0)

    def switch(t, x):
        return [2 * tf.cast(t <= s, t.dtype) - 1]

    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        result = gradient_of(uncontrolled(switch, 1, 2.0, jump_times=[0.8, s]), [unused, s])([[0.0]])
    np.testing.assert_allclose([result.loss, *result.gradients], [-0.4, 0, 2])
    priced = uncontrolled(switch, 1, 2.0, terminal_cost=lambda x: x[:, 0] + s)
    with pytest.warns(RuntimeWarning, match=r"variables\[1\].*add it to jump_times"):
        gradient_of(priced, [unused, s], Euler(step=1))([[0.0]])


@pytest.mark.parametrize("times", [2.0, [np.nan], ["2"], [[1.0]], [tf.Variable(1.0)], [number([1.0])]])
def test_bad_jump_times_are_refused(times):
    with pytest.raises((TypeError, ValueError), match="jump_times must"):
        uncontrolled(lambda t, x: [t], 1, 1.0, jump_times=times)


def test_euler_refuses_jump_times_and_a_frozen_tensor_warns():
    s = number(0.5)
    with pytest.warns(UserWarning, match="keeps the value that it has now"):
        problem = uncontrolled(lambda t, x: [t], 1, 1.0, jump_times=[s, s + 0.1])
    with pytest.raises(ValueError, match="Euler does not support jump_times"):
        gradient_of(problem, [s], Euler())
