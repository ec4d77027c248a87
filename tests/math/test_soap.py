import keras
import numpy as np
import tensorflow as tf

from tfrl.math.soap import SOAP


def test_it_is_adam_in_the_eigenbases_of_the_gradients():
    gradients = np.random.default_rng(0).normal(size=(35, 3, 3)) * [1, 5, 0.2]
    weight, scalar = keras.Variable(np.zeros((3, 3)), dtype="float64"), keras.Variable(0.0, dtype="float64")
    optimizer = SOAP(0.125)
    optimizer.build([weight, scalar])

    expected, momentum, variance, rows, columns = np.zeros((5, 3, 3))
    left = right = np.eye(3)
    for step, gradient in enumerate(gradients, 1):
        optimizer.apply([tf.constant(gradient), tf.constant(2.0, tf.float64)], [weight, scalar])
        momentum = 0.95 * momentum + 0.05 * gradient
        variance = 0.99 * variance + 0.01 * (left.T @ gradient @ right) ** 2
        adam = left.T @ momentum @ right / (1 - 0.95**step) / (np.sqrt(variance / (1 - 0.99**step)) + 1e-6)
        expected = expected - 0.125 * 3**0.5 * min(step / 30, 1) * left @ adam @ right.T
        rows, columns = 0.99 * rows + gradient @ gradient.T, 0.99 * columns + gradient.T @ gradient
        if step % 10 == 1:
            left, right = np.linalg.eigh(rows)[1], np.linalg.eigh(columns)[1]
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-5)
    np.testing.assert_allclose(scalar.numpy(), -0.125 * np.minimum(np.arange(1, 36) / 30, 1).sum(), rtol=1e-5)
