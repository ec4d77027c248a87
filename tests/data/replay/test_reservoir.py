import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfrl.data.replay import Reservoir

FIELDS = {"number": tf.TensorSpec([], tf.int64)}


@pytest.mark.parametrize("batch_size", [1, 5, 10])
def test_each_item_of_a_stream_survives_equally_often(batch_size):
    reservoir = Reservoir(2, FIELDS)
    trials = 5000

    @tf.function(jit_compile=True)
    def survivals():
        counts = tf.zeros(10)
        for _ in tf.range(trials):
            reservoir.variables["seen"].assign(0)
            reservoir.variables["arrivals"].assign(tf.zeros(3, tf.int64))
            for batch in tf.reshape(tf.range(10), [-1, batch_size]):
                reservoir.add({"number": batch})
            counts += tf.reduce_sum(tf.one_hot(reservoir.variables["rows/number"][:2], 10), axis=0)
        return counts

    np.testing.assert_allclose(survivals() / trials, 0.2, atol=0.02)


@pytest.mark.parametrize("seen", [2**24, 2**31, 2**33])
def test_a_long_stream_is_still_counted_exactly_and_sampled_uniformly(seen):
    capacity = 2**20
    offered = 1000 * seen // capacity + 1
    reservoir = Reservoir(capacity, {"new": tf.TensorSpec([], tf.bool)})
    reservoir.variables["seen"].assign(seen)
    for part in np.array_split(np.ones(offered, bool), 8):
        reservoir.add({"new": part})
    slots = np.flatnonzero(reservoir["new"])
    assert reservoir.seen == seen + offered
    assert len(slots) == pytest.approx(1000, abs=100)
    assert stats.kstest(slots / capacity, "uniform").pvalue > 0.001


def test_masked_rows_are_neither_kept_nor_counted():
    reservoir = Reservoir(4, FIELDS)
    reservoir.add({"number": [1, 2, 3]}, where=[True, False, True])
    assert reservoir["number"].tolist() == [1, 3]
    reservoir.add({"number": np.arange(1000)}, where=np.arange(1000) % 2 == 1)
    assert reservoir.seen == 502
    assert (reservoir["number"] % 2).tolist() == [1] * 4


def test_a_seed_fixes_what_is_kept():
    def kept(seed):
        reservoir = Reservoir(4, FIELDS)
        reservoir.add({"number": np.arange(100)}, seed=seed)
        return reservoir["number"].tolist()

    assert kept(1) == kept(1) != kept(2)
