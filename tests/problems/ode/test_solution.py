import numpy as np
import pytest
import tensorflow as tf

from tfrl.problems.ode.solution import count_below


@pytest.mark.parametrize("size", [1, 15, 16, 255, 256, 1000, 20_000])
@pytest.mark.parametrize("side", ["left", "right"])
def test_count_below_matches_numpy_at_every_depth_of_the_search(size, side):
    rng = np.random.default_rng(size)
    rising = np.sort(rng.integers(1, size + 1, [2, size])).astype(np.float64)
    values = [np.concatenate([[0, row[-1], 1e9], rng.choice(row, 50), rng.uniform(0, size, 50)]) for row in rising]
    found = count_below(tf.constant(rising.T), tf.constant(np.transpose(values)), inclusive=side == "right")
    expected = [row.searchsorted(own, side) for row, own in zip(rising, values, strict=True)]
    np.testing.assert_array_equal(np.transpose(found), expected)
