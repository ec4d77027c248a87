"""Gradients of neural policies against finite differences over SciPy's solvers."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.integrate import solve_ivp

from tfrl.core.errors import SolverError
from tfrl.ppg import Backsolve, Euler, Interpolating, PolicyGradient, Quadrature
from tfrl.problems import ControlProblem

X0 = np.array([[1.0, -0.5], [0.3, 0.8], [-1.2, 0.1]])
HORIZON, BOUND = 1.5, 0.6


def forced_pendulum(xp, t, x, u):
    return [x[..., 1], u[..., 0] - xp.sin(x[..., 0]) + 0.5 * xp.cos(3 * t)]


def fast_actuator(xp, t, x, u):
    return [x[..., 1] - xp.sin(x[..., 0]), 1e5 * (u[..., 0] - x[..., 1] - x[..., 1] ** 3)]


def running_cost(t, x, u):
    return (1 + t) * x[..., 0] ** 2 + 0.3 * u[..., 0] ** 2


def terminal_cost(x):
    return 2 * x[..., 0] ** 2 + x[..., 1]


def problem(field, bound):
    return ControlProblem(
        lambda t, x, u: tf.stack(field(tf, t, x, u), axis=1),
        running_cost,
        lambda count, seed: tf.zeros([count, 2]),
        HORIZON,
        1,
        terminal_cost=terminal_cost,
        action_bounds=(-bound, bound),
        dtype="float64",
    )


def weights():
    rng = np.random.default_rng(0)
    return [0.7 * rng.normal(size=shape) for shape in [(2, 5), (5,), (5, 1), (1,)]]


def model():
    layers = [keras.layers.Dense(5, "tanh", dtype="float64"), keras.layers.Dense(1, dtype="float64")]
    network = keras.Sequential([keras.Input([2], dtype="float64"), *layers])
    network.set_weights(weights())
    return network


def scipy_loss(field, bound, w0, b0, w1, b1, x0):
    def augmented(t, y):
        u = np.clip(np.tanh(y[:2] @ w0 + b0) @ w1 + b1, -bound, bound)
        return [*field(np, t, y[:2], u), running_cost(t, y[:2], u)]

    ends = [solve_ivp(augmented, (0, HORIZON), [*x, 0], "LSODA", rtol=1e-12, atol=1e-12).y[:, -1] for x in x0]
    return np.mean([end[2] + terminal_cost(end[:2]) for end in ends])


@functools.cache
def reference(field, bound):
    """The loss, a random direction for each weight and the start states, and the derivative along each."""
    rng, point = np.random.default_rng(1), [*weights(), X0]
    directions = [rng.normal(size=each.shape) for each in point]

    def moved(index, step):
        return scipy_loss(field, bound, *(x + step * directions[i] * (i == index) for i, x in enumerate(point)))

    return moved(0, 0), directions, [(moved(index, 1e-4) - moved(index, -1e-4)) / 2e-4 for index in range(len(point))]


def assert_matches(result, field, bound, rtol):
    loss, directions, derivatives = reference(field, bound)
    along = [np.sum(each * way) for each, way in zip([*result.gradients, result.x0_gradient], directions, strict=True)]
    assert float(result.loss) == pytest.approx(loss, rel=rtol)
    np.testing.assert_allclose(along, derivatives, rtol=rtol, atol=rtol)


@pytest.mark.parametrize("kind", [Interpolating, Quadrature, Backsolve])
def test_a_nonlinear_time_dependent_problem_with_bounds_and_a_terminal_cost(kind):
    method = kind(rtol=1e-8, atol=1e-8)
    result = PolicyGradient(problem(forced_pendulum, BOUND), model(), method=method, jit_compile=False)(X0)
    assert_matches(result, forced_pendulum, BOUND, rtol=1e-5)
    assert reference(forced_pendulum, BOUND)[0] != pytest.approx(scipy_loss(forced_pendulum, np.inf, *weights(), X0))


def test_euler_comes_close_on_the_same_problem():
    result = PolicyGradient(problem(forced_pendulum, BOUND), model(), method=Euler(step=1e-4))(X0)
    assert_matches(result, forced_pendulum, BOUND, rtol=2e-3)


@pytest.mark.slow
def test_a_stiff_problem_needs_bdf_and_is_right_with_it():
    stiff = problem(fast_actuator, np.inf)
    with pytest.raises(SolverError, match="solver='bdf'"):
        PolicyGradient(stiff, model(), method=Quadrature(max_steps=300), jit_compile=False).solve(X0)
    trajectory, pullback = PolicyGradient(stiff, model(), method=Quadrature(solver="bdf", rtol=1e-6, atol=1e-6)).solve(
        X0
    )
    assert len(trajectory.times) < 300
    assert_matches(pullback(np.full(3, 1 / 3), np.zeros_like(X0)), fast_actuator, np.inf, rtol=3e-4)


@pytest.mark.parametrize("method", [Interpolating(rtol=1e-8, atol=1e-9), Quadrature(rtol=1e-8, atol=1e-9)], ids=type)
def test_an_open_loop_table_and_variables_of_the_costs_are_differentiated_too(method):
    """The table starts at zero, so only the gradient's own integral can see where it switches."""
    table, price, unused = (tf.Variable(value, dtype=tf.float64) for value in ([0.0, 0.0], 3.0, [1.0]))
    task = ControlProblem(
        lambda t, x, u: u,
        lambda t, x, u: price * t,
        lambda count, seed: tf.zeros([count, 1]),
        1.0,
        1,
        terminal_cost=lambda x: price * x[:, 0],
        dtype="float64",
    )

    def policy(t, x):
        return tf.gather(table, tf.cast(t > 0.3, tf.int32))[:, None]

    result = PolicyGradient(task, policy, [table, price, unused], method, jit_compile=False)([[1.0], [3.0]])
    np.testing.assert_allclose(np.hstack(result.gradients), [0.9, 2.1, 2.5, 0], rtol=1e-5)
