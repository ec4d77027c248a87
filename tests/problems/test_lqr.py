import numpy as np
import pytest
import tensorflow as tf
from scipy.linalg import solve_continuous_are

from tfrl.ppg import PolicyGradient, Quadrature
from tfrl.problems import LQR


def test_the_riccati_gain_has_the_riccati_cost_and_no_gradient():
    rng = np.random.default_rng(0)
    a, b, x0 = rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), rng.normal(size=(4, 3))
    q, r = np.diag([1.0, 2, 3]), np.array([[1, 0.3], [0.3, 0.5]])
    value = solve_continuous_are(a, b, q, r)
    gain = tf.Variable(np.linalg.solve(r, b.T @ value).T)
    problem, method = LQR(a, b, q, r, horizon=30, dtype="float64"), Quadrature(rtol=1e-8, atol=1e-9)
    result = PolicyGradient(problem, lambda t, x: -x @ gain, [gain], method, jit_compile=False)(x0)
    assert float(result.loss) == pytest.approx(np.mean(np.sum(x0 @ value * x0, axis=1)))
    np.testing.assert_allclose(result.x0_gradient, 2 * x0 @ value / 4, atol=1e-6)
    np.testing.assert_allclose(result.gradients[0], 0, atol=1e-6)


@pytest.mark.parametrize(
    ("matrices", "message"),
    [
        ({"A": np.ones((2, 3))}, "A must have shape"),
        ({"A": np.eye(2), "B": np.ones((3, 1))}, "B must have shape"),
        ({"B": np.ones((3, 1)), "R": np.eye(3)}, "R must have shape"),
        ({"B": [0, 1]}, "B must be a matrix"),
        ({"A": [[np.nan]]}, "A must be a matrix"),
        ({"Q": -np.eye(2)}, "Q must be positive"),
        ({"R": 0}, "R must be positive"),
    ],
)
def test_a_bad_matrix_is_named(matrices, message):
    with pytest.raises(ValueError, match=message):
        LQR(**matrices)
