import numpy as np
import pytest
import tensorflow as tf

from tfrl.data.noise import OrnsteinUhlenbeck


def test_it_decays_across_calls_and_resets_one_environment():
    noise = OrnsteinUhlenbeck([2, 3], theta=0.5, sigma=0, start=8)
    assert [noise.sample()[0, 0] for _ in range(3)] == [4, 2, 1]
    noise.reset([False, True])
    assert noise.sample().numpy().tolist() == [[0.5] * 3, [4] * 3]
    noise.reset()
    assert noise.sample().numpy().tolist() == [[4] * 3] * 2


def test_it_starts_at_its_mean_by_default():
    assert OrnsteinUhlenbeck(2, sigma=0, mean=[1, -3]).sample().numpy().tolist() == [1, -3]


@pytest.mark.parametrize(
    ("options", "mean", "deviation"),
    [
        ({"theta": 0.15, "sigma": 0.2}, 0, 0.3797),
        # The variance settles at sigma² dt / (1 - (1 - theta dt)²).
        ({"theta": 2.0, "sigma": [0.1, 0.3], "mean": [1, -2], "dt": 0.25}, [1, -2], [0.05774, 0.17321]),
    ],
)
def test_its_stationary_distribution_in_compiled_code(options, mean, deviation):
    sample = tf.function(OrnsteinUhlenbeck([20_000, 2], start=5, **options).sample, jit_compile=True)
    for _ in range(60):
        values = sample().numpy()
    np.testing.assert_allclose(values.mean(axis=0), mean, atol=0.01)
    np.testing.assert_allclose(values.std(axis=0), deviation, rtol=0.02)


def test_seeds_and_variables_fix_the_future():
    first, second = OrnsteinUhlenbeck(3, seed=1), OrnsteinUhlenbeck(3, seed=1)
    assert np.all(first.sample() != OrnsteinUhlenbeck(3, seed=2).sample())
    for name, variable in second.variables.items():
        variable.assign(first.variables[name])
    np.testing.assert_array_equal(first.sample(), second.sample())
    np.testing.assert_array_equal(OrnsteinUhlenbeck(3, seed=1).sample(5), OrnsteinUhlenbeck(3, seed=2).sample(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": [0.1, 0.2]}, "broadcast"),
        ({"sigma": -1}, "negative"),
        ({"mean": np.nan}, "finite"),
        ({"dt": 0}, "dt"),
        ({"theta": 1, "dt": 2}, "without bound"),
        ({"shape": [10**6, 10**6]}, "elements"),
    ],
)
def test_bad_parameters_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        OrnsteinUhlenbeck(**{"shape": 3} | options)


def test_a_reset_needs_a_boolean_for_each_environment():
    noise = OrnsteinUhlenbeck([2, 3])
    with pytest.raises(ValueError, match="shape"):
        noise.reset([True, False, True])
    with pytest.raises(TypeError, match="boolean"):
        noise.reset([0, 1])
