"""Steep stretches that are no switches."""

import numpy as np
import pytest
import tensorflow as tf
from support.problems import gradient_of, uncontrolled

from tfrl import SolverError
from tfrl.ppg import Interpolating


@pytest.mark.slow
def test_the_gradient_follows_narrow_friction_or_is_refused():
    """A block is thrown uphill and slides back: v' = -5 - 2 sign(v). Its final speed is 3/7 of the first, less 9."""
    width = tf.Variable(1.0)
    problem = uncontrolled(
        lambda t, x: [-5 - 2 * tf.tanh(x[:, 0] / width)], 1, 3.0, dtype="float32", terminal_cost=lambda x: x[:, 0]
    )
    gradient = gradient_of(problem, [], Interpolating())
    starts = np.linspace(4, 12, 32, dtype=np.float32)[:, None]
    for narrow in (3e-2, 1e-2, 1e-3):
        width.assign(narrow)
        np.testing.assert_allclose(32 * gradient(starts).x0_gradient, 3 / 7, rtol=1e-2)

    width.assign(1e-9)
    with pytest.raises(SolverError, match=r"too abruptly.*tf.sign"):
        gradient(starts)
    trajectory, _ = gradient.solve(starts)
    np.testing.assert_allclose(trajectory.cost, 3 / 7 * starts[:, 0] - 9, rtol=1e-4)
