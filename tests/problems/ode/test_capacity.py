import pytest
import tensorflow as tf

from tfrl.core.errors import SolverError
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.methods import Euler, Interpolating

X0 = tf.TensorSpec([32, 2])


def test_room_follows_the_steps_taken_and_not_the_steps_allowed():
    few, many = Interpolating(max_steps=10_000), Interpolating(max_steps=1_000_000)
    assert first_capacity(X0, few, 1.0) == first_capacity(X0, many, 1.0) < 200
    assert capacity_for(2000, X0, many) == 10 * capacity_for(200, X0, many)
    assert capacity_for(9000, X0, few) == 10_000


def test_a_trajectory_beyond_the_limit_is_refused_before_it_is_allocated():
    with pytest.raises(SolverError, match="limit is 4 GiB"):
        first_capacity(tf.TensorSpec([10_000, 12]), Euler(step=1e-5), 5.0)
