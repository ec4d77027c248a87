"""Neither the units of a problem nor a trajectory's neighbours change a result."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given, strategies as st
from scipy.integrate import solve_ivp
from support.problems import gradient_of, uncontrolled

import tfrl
from tfrl.ppg import Interpolating, PolicyGradient, Quadrature
from tfrl.problems.scales import problem_scales

GAINS = np.array([3.0, 1.0])
FACTORS = st.tuples(*[st.floats(-9, 9).map(lambda power: 10.0**power)] * 4)


def pendulum(units, time, **more):
    """A pendulum from rest, with its angle, rate, torque and cost times `units`, and its time times `time`."""
    return tfrl.ControlProblem(
        lambda t, x, u: (
            tf.stack([x[:, 1] / units[1], u[:, 0] / units[2] - tf.sin(x[:, 0] / units[0])], 1) * units[:2] / time
        ),
        lambda t, x, u: ((x[:, 0] / units[0] - 1) ** 2 + 0.1 * (u[:, 0] / units[2]) ** 2) * units[3] / time,
        lambda count, seed: tf.random.stateless_uniform([count, 2], seed, [-1, 0], [0, 0.0]) * units[:2],
        4 * time,
        1,
        **more,
    )


@functools.cache
def by_scipy():
    def cost(gains):
        def field(t, y):
            u = gains @ [1 - y[0], -y[1]]
            return [y[1], u - np.sin(y[0]), (y[0] - 1) ** 2 + 0.1 * u**2]

        return solve_ivp(field, (0, 4), [-0.5, 0, 0], "DOP853", rtol=1e-12, atol=1e-12).y[2, -1]

    return [cost(GAINS), *((cost(GAINS + step) - cost(GAINS - step)) / 2e-5 for step in 1e-5 * np.eye(2))]


@functools.cache
def rescalable(method, time):
    units, gains = tf.Variable(tf.ones([4])), [tf.Variable(1.0), tf.Variable(1.0)]

    def policy(t, x):
        return gains[0] * (units[0] - x[:, :1]) - gains[1] * x[:, 1:]

    return PolicyGradient(pendulum(units, time), policy, gains, method, jit_compile=False), units, gains


@pytest.mark.parametrize(("method", "time"), [(Interpolating(), 1e-9), (Quadrature(), 1e9)], ids=["nano", "giga"])
@given(factors=FACTORS)
@example(factors=(1e-9, 1e9, 1e-9, 1e-9))
@example(factors=(1e9, 1e-9, 1e9, 1e9))
@pytest.mark.slow
def test_the_gradient_is_the_same_in_any_units(method, time, factors):
    gradient, units, gains = rescalable(method, time)
    units.assign(factors)
    per_gain = factors[2] / np.array(factors[:2])
    for variable, value in zip(gains, GAINS * per_gain, strict=True):
        variable.assign(value)
    result = gradient([[-0.5 * factors[0], 0]])
    found = np.array([result.loss, *(np.array(result.gradients, float) * per_gain)]) / factors[3]
    np.testing.assert_allclose(found, by_scipy(), rtol=3e-4)


@given(factors=FACTORS, power=st.floats(-9, 9))
def test_the_scales_of_a_problem_change_as_its_units_do(factors, power):
    def scales(units, time):
        units = tf.constant(units, tf.float32)
        found = problem_scales(pendulum(units, time, constraints=lambda t, x, u: x[:, 1:] - units[1]))
        return np.hstack([found.state, found.action, found.cost, found.constraints, found.state_center[0]])

    expected = scales([1, 1, 1, 1], 1.0) * [*factors, factors[1], factors[0]]
    np.testing.assert_allclose(scales(factors, 10**power), expected, rtol=1e-3)


@pytest.mark.slow
def test_the_agent_learns_the_same_in_any_units():
    def costs(units, time):
        config = tfrl.PPGConfig(method=tfrl.ppg.Euler(step=0.1 * time), hidden_sizes=(16,), learning_rate=0.01)
        return tfrl.PPG(pendulum(tf.constant(units), time), config).learn(100)["cost"] / units[3]

    plain = costs([1.0, 1, 1, 1], 1.0)
    assert plain[-1] < 0.6 * plain[0]
    np.testing.assert_allclose(costs([1e-9, 1e5, 1e9, 1e-9], 1e4), plain, rtol=0.02)


@pytest.mark.slow
def test_a_trajectory_is_the_same_alone_and_among_others():
    problem = uncontrolled(lambda t, x: [x[:, 1], -25 * x[:, 0] * (1 + x[:, 2]), 0], 3, 10.0)
    gradient = gradient_of(problem, [], Interpolating(rtol=1e-4, atol=1e-4))
    crowd = np.zeros([64, 3])
    crowd[5] = [1, 0, 0]
    alone = gradient(np.tile(crowd[5], [64, 1]))
    crowd[9] = [1000, 0, 3]
    among = gradient(crowd)
    assert abs(alone.final_state[5, 0] - np.cos(50)) < 0.01
    np.testing.assert_array_equal(among.final_state[5], alone.final_state[5])
    np.testing.assert_array_equal(among.x0_gradient[5], alone.x0_gradient[5])


def test_a_set_point_far_from_zero_costs_little_accuracy_and_few_steps_in_float32():
    k, goal = tf.Variable(5.0), tf.Variable(0.0)
    problem = uncontrolled(
        lambda t, x: [x[:, 1], k * (goal - x[:, 0]) - 4 * x[:, 1]],
        2,
        20.0,
        cost=lambda t, x, u: (x[:, 0] - goal) ** 2,
        terminal_cost=None,
        dtype="float32",
    )
    gradient = gradient_of(problem, [k])
    near = gradient([[1.0, 0.0]])
    work = []
    for set_point in (340.0, 345.0, 360.0, 355.0, 350.0):
        goal.assign(set_point)
        far = gradient([[set_point + 1, 0.0]])
        np.testing.assert_allclose([far.loss, far.gradients[0]], [1 / 8 + 2 / 5, -2 / 25], rtol=3e-4)
        assert far.evaluations.f < 1.5 * near.evaluations.f
        work.append(sum(far.evaluations) / sum(near.evaluations))
    # Rounding decides which backward steps are rejected, so one set point alone takes 1.6 to 2.3 times the work.
    assert np.median(work) < 2.2
    assert sum(gradient([[350.001, 0.0]]).evaluations) < 10 * sum(near.evaluations), "Its motion is mostly rounding."


def test_tf32_is_off_inside_a_solve_and_as_it_was_outside(eager):
    enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, set()
    problem = uncontrolled(lambda t, x: [seen.add(enabled()) or 1], 1, 1.0)
    gradient_of(problem, [], tfrl.ppg.Euler(step=1))([[0.0]])
    assert seen == {False}
    assert enabled()
