import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tfrl.math import Categorical, Gaussian
from tfrl.math.distributions import Joint, MultiCategorical, clipped_log_prob
from tfrl.math.seeds import fold, integers, make_seed, normal, split, uniform

rng = np.random.default_rng(0)
MEAN, LOG_STD, OTHER_MEAN, OTHER_LOG_STD, VALUE = rng.normal(size=(5, 4, 3))
MASK = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1], [0, 0, 1]], bool)


def test_gaussian_agrees_with_scipy():
    reference, gaussian = stats.norm(MEAN, np.exp(LOG_STD)), Gaussian(MEAN, LOG_STD)
    np.testing.assert_allclose(gaussian.log_prob(VALUE), reference.logpdf(VALUE).sum(-1))
    np.testing.assert_allclose(gaussian.entropy(), reference.entropy().sum(-1))


def test_a_draw_beyond_a_bound_has_the_probability_of_its_tail():
    low, high = np.array([-0.5, -np.inf, 0.0]), np.array([0.5, np.inf, np.inf])
    assert (low > VALUE).any() and (high < VALUE).any()
    reference, gaussian = stats.norm(MEAN, np.exp(LOG_STD)), Gaussian(MEAN, LOG_STD)
    tails = [reference.logcdf(low), reference.logsf(high)]
    expected = np.select([low > VALUE, high < VALUE], tails, reference.logpdf(VALUE)).sum(-1)
    np.testing.assert_allclose(clipped_log_prob(gaussian, VALUE, low, high), expected)

    with_coin = Joint(gaussian, MultiCategorical(np.zeros((4, 1, 2))))
    value = np.concatenate([VALUE, np.ones((4, 1))], axis=1)
    np.testing.assert_allclose(clipped_log_prob(with_coin, value, low, high), expected + np.log(0.5))


def test_a_clipped_log_probability_and_its_gradient_are_finite_far_from_the_mean():
    mean = tf.constant([[0.0, 0.0]])
    with tf.GradientTape() as tape:
        tape.watch(mean)
        log_prob = clipped_log_prob(Gaussian(mean, tf.constant(-9.0)), [[2.0, 2.0]], [-1, -np.inf], [1, np.inf])
    assert np.isfinite(log_prob).all() and np.isfinite(tape.gradient(log_prob, mean)).all()


def test_gaussian_kl_is_the_integral():
    first, second = stats.norm(0.3, 0.5), stats.norm(-1, 2)
    kl = Gaussian(np.array([0.3]), np.log([0.5])).kl(Gaussian(np.array([-1.0]), np.log([2.0])))
    assert float(kl) == pytest.approx(first.expect(lambda x: first.logpdf(x) - second.logpdf(x)))


@pytest.mark.parametrize("batch", [1, 100])
def test_mean_kl_does_not_depend_on_the_batch_size(batch):
    zeros = tf.zeros([batch, 1])
    assert float(tf.reduce_mean(Gaussian(zeros, zeros).kl(Gaussian(zeros + 1, zeros)))) == 0.5


def test_a_very_narrow_gaussian_has_a_finite_log_probability():
    assert float(Gaussian(tf.zeros([1]), tf.fill([1], -60.0)).log_prob(tf.zeros([1]))) == pytest.approx(
        59.081, abs=1e-3
    )


def test_gaussian_samples_have_its_law():
    samples = Gaussian(tf.fill([5000, 1], 2.0), tf.math.log([3.0])).sample(make_seed(0))
    assert stats.kstest(samples[:, 0], stats.norm(2, 3).cdf).pvalue > 0.01


def test_masked_categorical_agrees_with_scipy():
    first, second = (special.softmax(np.where(MASK, each, -np.inf), axis=-1) for each in (MEAN, OTHER_MEAN))
    categorical, chosen = Categorical(MEAN, MASK), np.array([0, 2, 1, 2])
    np.testing.assert_allclose(categorical.probabilities(), first)
    np.testing.assert_allclose(categorical.log_prob(chosen), np.log(first[range(4), chosen]))
    np.testing.assert_allclose(categorical.entropy(), stats.entropy(first, axis=-1))
    np.testing.assert_allclose(categorical.kl(Categorical(OTHER_MEAN, MASK)), stats.entropy(first, second, axis=-1))


def test_a_huge_illegal_logit_counts_for_nothing():
    categorical = Categorical(tf.constant([300.0, 0, 0]), [False, True, True])
    np.testing.assert_allclose(categorical.probabilities(), [0, 0.5, 0.5])
    assert float(categorical.log_prob(0)) == -np.inf


def test_no_legal_action_is_an_error():
    with pytest.raises(ValueError, match="no legal action"):
        Categorical(tf.zeros([3]), [False] * 3).sample(make_seed(0))


def test_masked_gradients_are_finite_and_zero_where_illegal():
    logits = tf.constant(MEAN)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        new = Categorical(logits, MASK)
        total = new.entropy() + Categorical(OTHER_MEAN, MASK).kl(new) + new.log_prob([0, 2, 1, 2])
    gradient = tape.gradient(total, logits).numpy()
    assert np.isfinite(gradient).all() and not gradient[~MASK].any() and gradient[:3][MASK[:3]].all()


def test_categorical_samples_have_its_law():
    logits = tf.tile(tf.math.log([[1.0, 50, 2, 5]]), [8000, 1])
    counts = np.bincount(Categorical(logits, [True, False, True, True]).sample(make_seed(1)))
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]], [1000, 2000, 5000]).pvalue > 0.01


def test_noise_has_its_law_and_streams_are_unrelated():
    seeds = [make_seed(0), make_seed(1), *split(make_seed(0), 2), fold(fold(make_seed(0), 0), 0), [0, 1], [0, 2]]
    draws = np.array([uniform([20_000], seed) for seed in seeds])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.01
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(8)).max() < 0.03
    assert stats.kstest(normal([20_000], seeds[0]), "norm").pvalue > 0.01
    assert stats.chisquare(np.bincount(integers([7000], seeds[0], 7))).pvalue > 0.01


def test_noise_is_the_same_eagerly_and_compiled():
    def draw(seed):
        return uniform([3, 2], fold(seed, 5))

    np.testing.assert_array_equal(draw(make_seed(2**40)), tf.function(draw, jit_compile=True)(make_seed(2**40)))
