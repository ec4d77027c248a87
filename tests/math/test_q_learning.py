import numpy as np
import pytest
import tensorflow as tf

from tfrl.extend import Schedule
from tfrl.math.q_learning import greedy_value, td_target


def test_a_terminal_state_is_worth_nothing_even_if_its_value_is_not_finite():
    targets = td_target(tf.ones(2), tf.constant([True, False]), tf.constant([np.nan, 3]), 0.5)
    assert targets.numpy().tolist() == [1, 2.5]


@pytest.mark.parametrize(("online", "expected"), [(None, 3), ([1, 50, 3], 3), ([0, 9, 4], 3), ([5, 9, 4], 1)])
def test_only_legal_choices_count_and_the_online_values_choose(online, expected):
    values, legal = tf.constant([[[1.0, 50, 3]]]), tf.constant([[[True, False, True]]])
    assert greedy_value(values, legal, online and tf.constant([[online]], tf.float32)) == [[expected]]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [("linear", [8, 2, 2]), ("exponential", [8, 4, 1]), ("inverse", [8, 4, 2]), ("inverse_sqrt", [8, 32**0.5, 4])],
)
def test_schedules(shape, expected):
    steps = tf.constant([0, 10, 30], tf.int64)
    np.testing.assert_allclose(Schedule(shape, 8, 10, end=2)(steps), expected, rtol=1e-6)
    assert Schedule(shape, 8, None)(steps).numpy().tolist() == [8] * 3
