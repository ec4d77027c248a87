import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import math


def solve(matrix, target, **options):
    return math.conjugate_gradient(
        lambda x: tf.linalg.matvec(np.float32(matrix), x), np.float32(target), **options
    ).numpy()


@pytest.mark.parametrize("scale", [1, 1e-6, 1e-30, 1e30])
def test_conjugate_gradient_has_a_relative_tolerance(scale):
    np.testing.assert_allclose(solve([[4, 1], [1, 3]], [scale, 2 * scale]), [scale / 11, scale * 7 / 11], rtol=1e-5)


def test_conjugate_gradient_survives_degenerate_problems():
    assert solve([[4, 1], [1, 3]], [0, 0]).tolist() == [0, 0]
    for target in ([1, 1], [2, 1], [0, 1], [2**0.5, 1]):
        assert np.isfinite(solve([[1, 0], [0, -2]], target)).all()


def test_conjugate_gradient_agrees_with_numpy_and_heeds_its_limit():
    root, target = np.random.default_rng(0).normal(size=(6, 6)), np.arange(6.0)
    matrix = root @ root.T + np.eye(6)
    np.testing.assert_allclose(solve(matrix, target, iterations=20), np.linalg.solve(matrix, target), atol=1e-3)
    np.testing.assert_allclose(
        solve(matrix, target, iterations=1), target * (target @ target) / (target @ matrix @ target), rtol=1e-5
    )


def test_the_line_search_checks_the_real_kl():
    tried, zero = [], tf.zeros([1])

    def score(log_std):
        tried.append(float(kl := math.Gaussian(zero, zero).kl(math.Gaussian(zero, log_std))))
        return 1.0, kl

    found = math.line_search(score, zero, tf.constant([-0.5]), max_kl=0.25, shrink=0.5)
    assert tried == pytest.approx([0.35914, 0.07436], abs=1e-5)
    assert [float(found.parameters[0]), float(found.fraction), float(found.kl)] == [-0.25, 0.5, tried[1]]


@pytest.mark.parametrize(
    ("gain", "kl", "step"), [(-1, 0, 1), (0, 0, 1), (np.nan, 0, 1), (np.inf, 0, 1), (1, np.nan, 1), (1, 0, np.nan)]
)
def test_a_failed_line_search_changes_nothing(gain, kl, step):
    start = tf.constant([0.1, -0.0])
    found = math.line_search(lambda _: (float(gain), float(kl)), start, tf.fill([2], float(step)), max_kl=1.0)
    assert found.parameters.numpy().tobytes() == start.numpy().tobytes()
    assert [float(each) for each in found[1:]] == [0, 0, 0]


def gaussians(parameters, data):
    return math.Gaussian(tf.tanh(data @ tf.reshape(parameters[:6], [3, 2])), parameters[6:8])


def categoricals(parameters, data):
    logits = tf.reshape(tf.sin(data @ tf.reshape(parameters[:18], [3, 6])), [-1, 2, 3])
    return math.Categorical(logits, [[True, True, False], [True, True, True]])


@pytest.mark.parametrize("distribution", [gaussians, categoricals])
@pytest.mark.parametrize("subsample", [1, 2])
def test_the_fisher_product_is_the_hessian_of_the_kl_times_the_vector(distribution, subsample):
    rng = np.random.default_rng(0)
    parameters, vector, data, weights = (tf.constant(rng.normal(size=each)) for each in (19, 19, (5, 3), 5))
    old = distribution(parameters, data[::subsample])
    with tf.GradientTape() as outer:
        outer.watch(parameters)
        with tf.GradientTape() as inner:
            inner.watch(parameters)
            kl = old.kl(distribution(parameters, data[::subsample]))
            mean = tf.reduce_mean(weights[::subsample] * tf.reduce_sum(tf.reshape(kl, [len(kl), -1]), axis=1))
        slope = tf.reduce_sum(inner.gradient(mean, parameters) * vector)
    product = math.fisher_vector_product(distribution, parameters, vector, data, weights=weights, subsample=subsample)
    np.testing.assert_allclose(product, outer.gradient(slope, parameters), atol=1e-10)


def test_flat_parameters_make_a_round_trip():
    variables = [tf.Variable(tf.zeros([2, 3])), keras.Variable(np.zeros(3, "f")), tf.Variable(0.0)]
    math.assign_flat(variables, tf.range(10.0))
    assert [each.numpy().tolist() for each in variables] == [[[0, 1, 2], [3, 4, 5]], [6, 7, 8], 9]
    assert math.flatten(variables).numpy().tolist() == list(range(10))
    with pytest.raises(ValueError, match="10 entries"):
        math.unflatten(tf.zeros([11]), variables)


def test_an_unconnected_variable_gets_a_zero_gradient():
    used, unused = keras.Variable(np.float32([1, 2])), tf.Variable([[5.0]])
    value, gradient = math.flat_gradient(lambda: tf.reduce_sum(used**2), [used, unused])
    assert (float(value), gradient.numpy().tolist()) == (5, [2, 4, 0])
