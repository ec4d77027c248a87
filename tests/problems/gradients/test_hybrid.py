"""Generated problems with switches that nobody declared, against SciPy."""

import numpy as np
import pytest
import tensorflow as tf
from support.hybrid import Hybrid
from support.problems import TIGHT, gradient_of

from tfrl.ppg import Backsolve, Interpolating, Quadrature


def errors(hybrid, gradient, variables, p):
    """Of the cost and the gradient. Where switches coincide, the cost may have a kink in some of the parameters."""
    for variable, value in zip(variables, p, strict=False):
        variable.assign(value)
    result = gradient([p[4:]])
    found = np.array([*result.gradients, *result.x0_gradient[0]])
    cost, left, right = hybrid.derivatives(p)
    smooth = np.abs(left - right) < 1e-6
    assert smooth.sum() >= 2
    miss = np.linalg.norm((found - left)[smooth]) / np.linalg.norm(left[smooth])
    return abs(float(result.loss) - cost) / max(abs(cost), 1), miss


@pytest.mark.parametrize(
    ("names", "dtype", "method", "bound"),
    [
        (["<", "floor", ">="], tf.float64, Interpolating(**TIGHT), 1e-5),
        (["sign", "<=", "%"], tf.float64, Quadrature(**TIGHT), 1e-5),
        (["table", "ceil", "cast"], tf.float64, Backsolve(**TIGHT), 1e-5),
        (["round", ">", "//"], tf.float32, Interpolating(), 1e-2),
    ],
    ids=lambda each: " ".join(each) if isinstance(each, list) else "",
)
@pytest.mark.slow
def test_costs_and_gradients_match_scipys(names, dtype, method, bound):
    hybrid = Hybrid(names, seed=len("".join(names)))
    variables = [tf.Variable(0, dtype=dtype) for _ in range(4)]
    gradient = gradient_of(hybrid.problem(variables), variables, method)
    for seed in range(4):
        assert max(errors(hybrid, gradient, variables, hybrid.parameters(seed, round_numbers=seed % 2))) < bound
