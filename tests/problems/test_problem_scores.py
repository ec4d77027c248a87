"""Plain functions and constraints in the scores of control problems."""

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.problems.scoring import problem_returns


def integrator(**more):
    def starts(count, seed):
        return tf.range(1.0, count + 1)[:, None]

    return tfrl.ControlProblem(lambda t, x, u: u, lambda t, x, u: x[:, 0] ** 2, starts, 1.0, 1, **more)


def test_a_plain_function_is_scored_in_continuous_time_with_each_episodes_violation():
    problem = integrator(constraints=lambda t, x, u: 0.5 - x)
    returns, _, violation = problem_returns(lambda x: -x, problem, 2, 0)
    starts = np.array([1, 2])
    np.testing.assert_allclose(returns, -(starts**2) * (1 - np.exp(-2)) / 2, rtol=1e-5)
    np.testing.assert_allclose(violation, 0.5 - starts / np.e, atol=1e-5)


def test_a_function_that_returns_no_action_is_named():
    with pytest.raises(ValueError, match="must return one action"):
        problem_returns(lambda x: [1, 2], integrator(), 2, 0)
