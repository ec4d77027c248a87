import keras
import pytest
import tensorflow as tf

from tfrl.problems import LQR
from tfrl.problems.gradients.policy_function import policy_function


def identity():
    return keras.layers.Dense(1, dtype="float64", kernel_initializer="ones")


def test_a_sequential_of_float64_layers_keeps_every_digit():
    act, variables = policy_function(LQR(A=0, dtype="float64"), keras.Sequential([identity()]))
    assert float(act(None, tf.constant([[1 + 1e-12]], tf.float64))[0, 0]) == 1 + 1e-12
    assert [each.shape for each in variables] == [(1, 1), (1,)]


def test_a_model_that_rounds_to_float32_on_the_way_is_refused():
    state = keras.Input([1])
    with pytest.raises(TypeError, match="rounds to float32"):
        policy_function(LQR(A=0, dtype="float64"), keras.Model(state, identity()(state)))
