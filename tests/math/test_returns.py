import numpy as np
import pytest
from hypothesis import given, strategies as st

from tfrl.math import discounted_returns, generalized_advantages


@pytest.mark.parametrize(("terminated", "expected"), [(False, 1), (True, -1)])
def test_a_time_limit_bootstraps_and_a_termination_does_not(terminated, expected):
    advantage = generalized_advantages(
        [1.0, 0], [2.0, 100], [4.0, 7], [terminated, False], [not terminated, False], discount=0.5, gae_lambda=0.9
    )
    assert float(advantage[0]) == expected


def test_the_value_of_a_terminal_state_may_be_nan():
    returns = discounted_returns([1, 2], [np.nan, np.nan], [False, True], [False, False], discount=0.5)
    assert returns.numpy().tolist() == [2, 2]


@given(st.integers(0, 10_000), st.floats(0, 1), st.floats(0, 1))
def test_against_the_sums_written_out(seed, discount, gae_lambda):
    rng = np.random.default_rng(seed)
    reward, value, next_value = rng.normal(size=(3, 7, 2))
    terminated, truncated = rng.random((2, 7, 2)) < 0.2
    returns, advantages = np.zeros((2, 7, 2))
    for start, env in np.ndindex(7, 2):
        for delay, time in enumerate(range(start, 7)):
            future = 0 if terminated[time, env] else discount * next_value[time, env]
            advantages[start, env] += (discount * gae_lambda) ** delay * (reward[time, env] + future - value[time, env])
            returns[start, env] += discount**delay * reward[time, env]
            if terminated[time, env] or truncated[time, env] or time == 6:
                returns[start, env] += discount**delay * future
                break
    ends = terminated, truncated
    np.testing.assert_allclose(discounted_returns(reward, next_value, *ends, discount=discount), returns, atol=1e-9)
    actual = generalized_advantages(reward, value, next_value, *ends, discount=discount, gae_lambda=gae_lambda)
    np.testing.assert_allclose(actual, advantages, atol=1e-9)


def test_shapes_that_would_broadcast_are_refused():
    with pytest.raises(ValueError, match="one shape"):
        discounted_returns(np.ones((3, 1)), np.ones((3, 1)), np.zeros(3), np.zeros(3), discount=0.9)
