import numpy as np
import tensorflow as tf

from tfrl.ode.lagrange import through_points


def test_a_quartic_is_recovered_from_uneven_and_repeated_points():
    quartic = np.polynomial.Polynomial([1, -2, 0.5, 3, -1])
    times = np.array([0, 0.001, 0.002, 0.002, 0.003, 0.013, 0.023, 0.123, 0.5, 1.2, 2 - 2e-16, 2])
    dense = through_points(tf.constant(times), tf.constant(quartic(times)[:, None, None]), 2.0)
    between = np.linspace(0, 2, 301)
    np.testing.assert_allclose(dense.at(tf.constant(between))[:, 0, 0], quartic(between), atol=1e-9)


def test_noise_in_short_steps_is_not_magnified_in_the_long_step_after_them():
    times = np.array([0, 0.1, 0.2, 0.3, 0.4, 1.4, 2.4, 3.4, 4.4])
    noise = (-1.0) ** np.arange(len(times))
    dense = through_points(tf.constant(times), tf.constant(noise[:, None, None]), 4.4)
    assert np.abs(dense.at(tf.constant(np.linspace(0, 4.4, 200)))).max() < 3
