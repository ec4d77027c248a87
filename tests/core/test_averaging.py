import keras
import numpy as np
import tensorflow as tf

from tfrl.extend import WeightAverage


def test_the_mean_lags_a_drifting_weight_by_a_share_of_the_run_and_then_by_its_window():
    online, copy = (keras.Sequential([keras.Input([1]), keras.layers.Dense(1, use_bias=False)]) for _ in range(2))
    average = WeightAverage(online, copy, updates=20)
    np.testing.assert_array_equal(copy.get_weights(), online.get_weights())
    lags = {}
    for updates in range(1, 401):
        online.set_weights([np.float32([[updates]])])
        average.follow(tf.constant(updates))
        lags[updates] = updates - copy.get_weights()[0].item()
    assert abs(lags[1]) + abs(lags[10]) < 1e-5
    assert 7 < lags[100] < 10
    np.testing.assert_allclose(lags[400], 19, atol=0.01)
