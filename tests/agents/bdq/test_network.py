import numpy as np
import tensorflow as tf

from tfrl.agents.bdq import network
from tfrl.math.q_learning import greedy_choice


def test_padding_enters_no_mean_and_no_maximum():
    real = tf.constant([[True, True, False], [True, True, True]])
    q = network.dueling_values(tf.constant([10.0]), tf.constant([[[1.0, 3, 99], [6, 0, 3]]]), real)
    assert tf.boolean_mask(q[0], real).numpy().tolist() == [9, 11, 13, 7, 10]
    assert greedy_choice(q, real).numpy().tolist() == [[1, 0]]


def test_scaling_changes_the_gradient_and_not_the_value():
    features = tf.Variable([0.1, -3.0])
    with tf.GradientTape() as tape:
        scaled = network.scale_gradient(features, 0.25)
    np.testing.assert_array_equal(scaled, features)
    assert tape.gradient(scaled, features).numpy().tolist() == [0.25, 0.25]
