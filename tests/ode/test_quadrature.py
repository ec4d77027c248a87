import numpy as np
import pytest
import tensorflow as tf

from tfrl.ode.methods import Accuracy
from tfrl.ode.quadrature import integrate
from tfrl.ode.solution import Status


def integral(function, tolerance, mesh=(0.0, 1.0), max_steps=500):
    def sums(times, rules):
        return [tf.reduce_sum(rule * function(times.numpy()))[None] for rule in rules]

    meshes = [tf.constant(mesh, tf.float64)]
    return integrate(sums, tf.zeros([1], tf.float64), 1.0, meshes, Accuracy(tolerance, tolerance, max_steps))


def test_one_panel_is_exact_up_to_degree_23_and_its_gauss_rule_up_to_13():
    high, low = integral(lambda t: 23 * (2 * t - 1) ** 22, 1), integral(lambda t: 14 * t**13, 1)
    assert int(high.evaluations) == 15
    assert float(high.value[0]) == pytest.approx(1, abs=1e-13)
    assert float(high.error) > 0.01
    assert float(low.error) < 1e-14


@pytest.mark.parametrize(
    ("function", "exact"),
    [(lambda t: np.cos(60 * t), np.sin(60) / 60), (lambda t: 1.0 * (t < 0.3), 0.3), (np.sqrt, 2 / 3)],
    ids=["wave", "jump", "root"],
)
def test_panels_shrink_until_the_estimate_is_small_and_it_covers_the_error(function, exact):
    result = integral(function, 1e-6)
    assert abs(float(result.value[0]) - exact) <= float(result.error) < 1e-5


def test_the_mesh_leads_it_to_a_transient_that_falls_between_the_nodes():
    def spike(t):
        return 1e5 * np.exp(-1e5 * t)

    assert float(integral(spike, 1e-8).value[0]) < 1e-100
    assert float(integral(spike, 1e-8, [0, 0, 0, *np.geomspace(1e-6, 1, 30)]).value[0]) == pytest.approx(1)


def test_failures_are_reported():
    assert int(integral(lambda t: np.nan * t, 1e-6).status) == Status.NON_FINITE
    assert int(integral(lambda t: np.cos(600 * t), 1e-9, max_steps=5).status) == Status.TOO_MANY_STEPS
