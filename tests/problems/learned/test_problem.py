import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf
from support.logs import memory_of, stepped

import tfrl
from tfrl.problems import LearnedProblem

A, B = np.array([[0, 1], [-4, -0.4]]), np.array([[0], [1.5]])


def oscillator(step, units=(1, 1), offset=0, **changes):
    """Exact steps of x' = Ax + Bu, in other units."""
    exact = scipy.linalg.expm(step * np.block([[A, B], [np.zeros([1, 3])]]))[:2]

    def advance(shown, u):
        x = (shown - offset) / units
        return np.hstack([x, u]) @ exact.T * units + offset, -step * (3 + u[:, 0] ** 2)

    generator = np.random.default_rng(0)
    starts = generator.normal(size=(40, 2)) * units + offset
    return stepped(advance, starts, generator.uniform(-1, 1, (25, 40, 1)), **changes)


@pytest.mark.parametrize(("step", "units", "offset"), [(0.01, (1, 1), 0), (0.2, (1e4, 1e-6), (3e5, 0))])
@pytest.mark.slow
def test_the_field_has_the_jacobians_of_an_oscillator_and_its_cost_rate_in_any_units(step, units, offset, tmp_path):
    problem = LearnedProblem(oscillator(step, units, offset), step)
    x = tf.constant(np.array([[0, 0], [0.5, -0.5]]) * units + offset, tf.float32)
    t, u = tf.zeros(2), tf.constant([[0.0], [0.5]])
    with pytest.warns(RuntimeWarning, match="until you call its fit"):
        problem.dynamics(t, x, u)
    errors = problem.fit()
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, u])
        slope = problem.dynamics(t, x, u) / units
    by_x, by_u = (tape.batch_jacobian(slope, each, experimental_use_pfor=False) for each in (x, u))
    assert np.linalg.norm(by_x * units - A, axis=(1, 2)).max() < 0.02 * np.linalg.norm(A)
    assert np.linalg.norm(by_u - B, axis=(1, 2)).max() < 0.02 * np.linalg.norm(B)
    np.testing.assert_allclose(problem.cost(t, x, u), [3, 3.25], rtol=0.01)
    assert problem.horizon == pytest.approx(25 * step) and not problem.events
    assert errors.state.shape == (20, 2) and 0 < errors.relative[0] < errors.relative[-1] < 0.03
    errors.plot(tmp_path / "errors.png")
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_it_ends_where_the_log_does_charges_for_doubt_and_measures_on_rows_that_it_never_saw():
    generator = np.random.default_rng(0)
    rows = []
    for x in generator.uniform(-0.1, 0.1, 30):
        while x < 1:
            u = generator.uniform(0.5, 1.5)
            rows.append(([x], [u], 0.05, [x := x + 0.05 * u], x >= 1, False))
    names = ["observation", "action", "reward", "next_observation", "terminated", "truncated"]
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    held_out = LearnedProblem(memory_of(**columns), 0.05)._held_out
    columns["reward"][held_out] += 1
    problem = LearnedProblem(memory_of(**columns), 0.05, horizon=3)
    np.testing.assert_allclose(problem.fit().reward, 1, atol=1e-3)

    speed = tf.Variable(0.8)
    result = tfrl.ppg.PolicyGradient(problem, lambda t, x: speed + 0 * x, [speed])([[0.0]])
    assert [float(result.loss), float(result.gradients[0])] == pytest.approx([-1 / 0.8, 1 / 0.8**2], rel=0.05)
    near, far = problem.cost(tf.zeros(2), tf.constant([[0.5], [-2.0]]), tf.ones([2, 1])) + 1
    assert far > 10 * near > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action": np.zeros(1000, int)}, "floating-point 'action'"),
        ({"action": np.ones([1000, 1])}, "never changes"),
        ({"reward": np.zeros([1000, 2])}, "'reward' has shape"),
    ],
)
def test_a_log_that_cannot_give_an_ode_is_refused(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LearnedProblem(oscillator(0.1, **changes), 0.1)
