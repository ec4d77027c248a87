import keras
import numpy as np
import tensorflow as tf

from tfrl.math.soap import SOAP


def test_it_descends_a_narrow_tilted_valley_that_holds_adam_back():
    rng = np.random.default_rng(0)
    mixing = np.linalg.qr(rng.normal(size=(6, 6)))[0] * np.geomspace(1, 300, 6)

    def remaining(optimizer):
        weights = [keras.Variable(np.ones(shape), dtype="float64") for shape in [(6, 2), (6,), ()]]
        optimizer.build(weights)

        @tf.function(autograph=False)
        def step():
            gradients = [tf.tensordot(mixing @ mixing.T, each.value, 1) / 1e4 for each in weights[:2]]
            optimizer.apply([*gradients, weights[2].value + 0], weights)

        for _ in range(500):
            step()
        return np.array([np.linalg.norm(each) for each in weights])

    soap, adam = remaining(SOAP(0.01)), remaining(keras.optimizers.Adam(0.01))
    assert soap.max() < 0.05
    assert adam[:2].min() > 0.5
