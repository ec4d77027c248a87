import numpy as np
import pytest
import tensorflow as tf

from tfrl.bdq import values


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("maxima", [[2.0, 6.0], [4.0]])
def test_the_target_bootstraps_from_the_mean_over_branches(batch, maxima):
    target = values.branching_target(tf.ones(batch), tf.zeros(batch, tf.bool), tf.constant([maxima] * batch), 0.5)
    assert target.numpy().tolist() == [3] * batch


def test_a_terminal_state_is_worth_nothing_even_if_its_value_is_not_finite():
    assert values.branching_target(tf.ones(1), tf.constant([True]), tf.constant([[np.nan, 6]]), 0.5) == 1


@pytest.mark.parametrize(("chooser", "expected"), [([1, 50, 3], 2.5), ([0, 9, 4], 2.5), ([5, 9, 4], 1.5)])
def test_the_target_takes_only_legal_choices(chooser, expected):
    judge, legal = tf.constant([[[1.0, 50, 3]]]), tf.constant([[[True, False, True]]])
    following = values.next_values(judge, tf.constant([[chooser]], tf.float32), legal)
    assert values.branching_target(tf.ones(1), tf.constant([False]), following, 0.5) == expected


def test_padding_enters_no_mean_and_no_maximum():
    real = tf.constant([[True, True, False], [True, True, True]])
    q = values.dueling_values(tf.constant([10.0]), tf.constant([[[1.0, 3, 99], [6, 0, 3]]]), real)
    assert tf.boolean_mask(q[0], real).numpy().tolist() == [9, 11, 13, 7, 10]
    assert values.best_choice(q, real).numpy().tolist() == [[1, 0]]


def test_opposite_errors_add_up_in_the_priority_and_weights_touch_only_the_loss():
    errors = tf.constant([[2.0, -2.0], [1.0, 3.0], [0.0, 0.0]])
    assert values.priorities(errors).numpy().tolist() == [4, 4, 0]
    assert values.td_loss(errors, tf.constant([0.25, 1.0, 1.0])) == (0.25 * 4 + 5) / 3


def test_scaling_changes_the_gradient_and_not_the_value():
    features = tf.Variable([0.1, -3.0])
    with tf.GradientTape() as tape:
        scaled = values.scale_gradient(features, 0.25)
    np.testing.assert_array_equal(scaled, features)
    assert tape.gradient(scaled, features).numpy().tolist() == [0.25, 0.25]
