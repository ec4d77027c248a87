"""Declared jump times."""

import numpy as np
import pytest
import tensorflow as tf
from support.problems import gradient_of, name, number, uncontrolled

from tfrl.ppg import Backsolve, Euler, Interpolating, Quadrature


@pytest.mark.parametrize("method", [Interpolating(), Quadrature(), Backsolve()], ids=name)
def test_a_declared_pulse_is_exact_counts_once_and_is_never_asked_at_its_edges(method, eager):
    k, s, times = number(2.0), number(0.8), []

    def pulse(t, x):
        times.extend(t.numpy() if tf.executing_eagerly() else [])
        return [tf.where((t >= s) & (t < s + 0.001), 1000 * k * t, 0)]

    problem = uncontrolled(pulse, 1, 2.0, jump_times=[lambda: s + 0.001, -1, s, 0.0])
    result = gradient_of(problem, [k, s], type(method)(max_step=2))([[0.0]])
    np.testing.assert_allclose([result.loss, *result.gradients], [1.601, 0.8005, 2], rtol=1e-9)
    assert times, "A debugger can stop in the function."
    assert not {0, 0.8, 0.8 + 0.001} & set(times)


def test_a_jump_that_is_hidden_in_python_has_its_gradient_if_declared():
    s, unused = number(0.8), number(0.0)

    def switch(t, x):
        sign = tf.numpy_function(lambda t, s: np.where(t <= s, 1.0, -1.0), [t, s], t.dtype)
        return [tf.reshape(sign, t.shape)]

    result = gradient_of(uncontrolled(switch, 1, 2.0, jump_times=[0.8, s]), [unused, s])([[0.0]])
    np.testing.assert_allclose([result.loss, *result.gradients], [-0.4, 0, 2])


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
