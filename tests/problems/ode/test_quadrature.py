import numpy as np
import pytest
import tensorflow as tf

from tfrl.problems.ode.methods import Accuracy
from tfrl.problems.ode.quadrature import PANEL_RULE, STEP_RULE, Integral, Integrator
from tfrl.problems.ode.solution import Dense, Status


def integral(function, tolerance, mesh=(0.0, 1.0), max_steps=500):
    def sums(_, times, rules):
        return [tf.reduce_sum(rule * function(times.numpy()))[None] for rule in rules]

    def bounds(time):
        steps = Dense(knots, None, knots[1:] - knots[:-1], len(mesh) - 1)
        return one, steps.reach(time, 16, forwards=True)

    knots, one = tf.constant(mesh, tf.float64)[:, None], tf.ones([1], tf.float64)
    integrator = Integrator(PANEL_RULE, Accuracy(tolerance, tolerance, max_steps), one, one[0], 1.0)
    total, _, status = integrator.add(Integral.starting_at(0 * one), sums, 0 * one, one, bounds)
    return float(total.value[0]), float(total.error), int(status[0])


@pytest.mark.parametrize(("rule", "degree", "lower"), [(PANEL_RULE, 21, 13), (STEP_RULE, 7, 3)])
def test_a_rule_is_exact_up_to_its_degree_and_its_error_is_zero_up_to_a_lower_one(rule, degree, lower):
    moments = np.polynomial.legendre.legvander(2 * rule.nodes - 1, degree + 1).T
    np.testing.assert_allclose(moments[:-1] @ rule.weights, np.eye(degree + 1)[0], atol=1e-13)
    np.testing.assert_allclose(moments[: lower + 1] @ rule.errors, 0, atol=1e-13)
    assert abs(moments[lower + 1] @ rule.errors) > 1e-3


@pytest.mark.parametrize(
    ("function", "exact"),
    [(lambda t: np.cos(60 * t), np.sin(60) / 60), (lambda t: 1.0 * (t < 0.999), 0.999), (np.sqrt, 2 / 3)],
    ids=["wave", "jump near the end", "root"],
)
def test_panels_shrink_until_the_estimate_is_small_and_it_covers_the_error(function, exact):
    value, error, _ = integral(function, 1e-6)
    assert abs(value - exact) <= error < 1e-5


def test_the_mesh_leads_it_to_a_transient_that_falls_between_the_nodes():
    def spike(t):
        return 1e10 * t * np.exp(-1e5 * t)

    assert integral(spike, 1e-8)[0] < 1e-100
    assert integral(spike, 1e-8, [0, *np.geomspace(1e-6, 1, 30)])[0] == pytest.approx(1)


def test_failures_are_reported():
    assert integral(lambda t: np.nan * t, 1e-6)[2] == Status.NON_FINITE
    assert integral(lambda t: np.cos(600 * t), 1e-9, max_steps=5)[2] == Status.TOO_MANY_STEPS
