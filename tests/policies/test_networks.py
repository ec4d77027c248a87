"""Networks that are refused: for their size, or for layers that need a training mode."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import tiny_bdq, tiny_trpo
from support.tasks import Sampler

from tfrl.policies.training_mode import layer_with_training_mode

BOX = spaces.Box(-1, 1, (3, 2))
layers = keras.layers


class Jitter(layers.Layer):
    def call(self, values, training=False):
        return values + tf.random.normal(tf.shape(values)) if training else values


class Attention(layers.Layer):
    def __init__(self, dropout):
        super().__init__()
        self.inner = layers.MultiHeadAttention(1, 2, dropout=dropout)

    def call(self, values):
        return self.inner(values, values)


@pytest.mark.parametrize(
    ("make", "found"),
    [
        (lambda: layers.Dropout(0.5), "Dropout"),
        (layers.BatchNormalization, "BatchNormalization"),
        (lambda: layers.GaussianNoise(0.1), "GaussianNoise"),
        (lambda: layers.GRU(2, dropout=0.5), "GRU"),
        (lambda: Attention(0.5), "Dropout|MultiHeadAttention"),
        (Jitter, "Jitter"),
        (lambda: layers.Dropout(0.0), "NoneType"),
        (lambda: layers.Dropout(0.5, trainable=False), "NoneType"),
        (lambda: layers.BatchNormalization(trainable=False), "NoneType"),
        (lambda: layers.BatchNormalization(momentum=1.0), "NoneType"),
        (layers.LayerNormalization, "NoneType"),
        (lambda: layers.LSTM(2), "NoneType"),
        (lambda: Attention(0.0), "NoneType"),
    ],
)
def test_a_training_mode_is_found_at_any_depth_without_changing_the_layer(make, found):
    network = keras.Sequential([layers.Dense(4), keras.Sequential([make()])])
    inputs = keras.Input(BOX.shape)
    model = keras.Model(inputs, network(inputs, training=False))
    batch = np.ones([2, *BOX.shape], "f")
    before = model(batch)
    assert type(layer_with_training_mode(model, [network])).__name__.removesuffix("Cell") in found.split("|")
    np.testing.assert_array_equal(model(batch), before)


@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (tiny_trpo, {"hidden_sizes": (16_384,) * 8}),
        (tiny_trpo, {"hidden_sizes": (2,) * 2000}),
        (tiny_trpo, {"recurrent_size": 16_384}),
        (tiny_bdq, {"head_sizes": (16_384,) * 8}),
    ],
)
def test_an_absurd_network_is_refused_before_it_is_built(make, settings):
    with pytest.raises(ValueError, match="limit"):
        make(Sampler(BOX, spaces.Discrete(2)), **settings)


@pytest.mark.filterwarnings("ignore:.*start new episodes")
@pytest.mark.parametrize("make", [tiny_trpo, tiny_bdq])
def test_such_a_layer_is_refused_before_any_work_but_its_stored_agent_opens(make, tmp_path, eager):
    def agent(**options):
        network = lambda: keras.Sequential([layers.Dense(3), layers.BatchNormalization(**options)])  # noqa: E731
        return make(Sampler(BOX, spaces.Discrete(2)), network=network)

    idle = agent()
    with pytest.raises(ValueError, match=r"BatchNormalization.*LayerNormalization.*momentum=1\.0"):
        idle.learn(10, run_dir=tmp_path / "run")
    assert not list(tmp_path.iterdir())

    idle.save(tmp_path / "saved")
    agent().restore(tmp_path / "saved")
    frozen = agent(momentum=1.0)
    frozen.restore(tmp_path / "saved")
    frozen.learn(1)
    assert frozen.steps
