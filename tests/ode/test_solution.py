import numpy as np
import pytest
import tensorflow as tf

from tfrl.ode.solution import count_below


@pytest.mark.parametrize("size", [1, 256, 257, 20_000])
def test_count_below_matches_numpy_at_every_depth_of_the_search(size):
    rng = np.random.default_rng(size)
    rising = np.sort(rng.integers(1, size + 1, size)).astype(np.float64)
    values = np.concatenate([[0, rising[-1]], rng.choice(rising, 50), rng.uniform(0, rising[-1], 50)])
    np.testing.assert_array_equal(count_below(tf.constant(rising), tf.constant(values)), rising.searchsorted(values))
    assert int(count_below(tf.constant(rising), tf.constant(values[5]))) == rising.searchsorted(values[5])
