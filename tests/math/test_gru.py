"""The GRU against Keras's, and its derivatives against autodiff through the unrolled steps."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import math
from tfrl.math.gru import gru_sequence, gru_step
from tfrl.math.sequences import RecurrentFeatures, as_sequences, count_and_length, gather_sequences

TIME, BATCH, SIZE = 5, 2, 3
RESTART = tf.constant([[0, 1], [0, 0], [1, 0], [0, 0], [0, 0]]) == 1
SHAPES = [tf.TensorSpec(each) for each in ([TIME, BATCH, 3 * SIZE], [BATCH, SIZE], [SIZE, 3 * SIZE])]
PARAMETERS, VECTOR = (math.flatten([tf.random.stateless_normal(s.shape, [i, 0]) for s in SHAPES]) for i in (1, 2))


def unrolled(inputs, state, restart, kernel):
    states = []
    for time in range(TIME):
        states.append(state := gru_step(inputs[time], tf.where(restart[time, :, None], 0.0, state), kernel))
    return tf.stack(states)


def test_a_step_is_that_of_keras():
    inputs, state, kernel = math.unflatten(PARAMETERS, SHAPES)
    order = np.r_[SIZE : 2 * SIZE, :SIZE, 2 * SIZE : 3 * SIZE]  # Keras has the update gate first.
    cell = keras.layers.GRUCell(SIZE, use_bias=False)
    cell.build([None, 3 * SIZE])
    cell.set_weights([np.eye(3 * SIZE)[:, order], kernel.numpy()[:, order]])
    np.testing.assert_allclose(gru_step(inputs[0], state, kernel), cell(inputs[0], [state])[0], atol=1e-6)


@pytest.mark.parametrize("xla", [False, True])
def test_values_gradients_and_fisher_products_are_those_of_the_unrolled_steps(xla):
    def results(run):
        def distribution(parameters, _):
            inputs, start, kernel = math.unflatten(parameters, SHAPES)
            return math.Categorical(tf.reshape(run(inputs, start, RESTART, kernel), [-1, SIZE]))

        with tf.GradientTape() as tape:
            tape.watch(PARAMETERS)
            entropy = distribution(PARAMETERS, None).entropy()
        product = math.fisher_vector_product(distribution, PARAMETERS, VECTOR, None)
        return entropy, tape.gradient(entropy, PARAMETERS), product

    found = tf.function(lambda: results(gru_sequence), jit_compile=True)() if xla else results(gru_sequence)
    for actual, expected in zip(found, results(unrolled), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_sequences_are_one_environments_steps_in_order_with_their_first_state():
    number = tf.range(7 * 2)  # twice the time, plus the environment
    first = tf.reshape(number % 4 == 0, [7, 2])
    rows = as_sequences({"step": number, "features": RecurrentFeatures(number, number < 0, 10 * number)}, first, 3)
    np.testing.assert_array_equal(rows["features"].restart, rows["step"] % 4 == 0)
    assert count_and_length(rows) == (6, 3)
    chosen = gather_sequences(rows, np.array([5, 0, 2]))
    assert chosen["step"].numpy().reshape(3, 3).T.tolist() == [[9, 11, 13], [0, 2, 4], [6, 8, 10]]
    assert chosen["features"].state.numpy().tolist() == [90, 0, 60]
