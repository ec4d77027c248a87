"""A converted file is kept only if it acts as its policy does."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from support.agents import tiny_agent, tiny_bdq, tiny_trpo
from support.processes import finish, start
from support.tasks import Sampler

import tfrl
from tfrl.policies.portable import converters
from tfrl.policies.portable.probes import probes

BOX = spaces.Box(-1, 1, (3,))
UNBOUNDED = spaces.Box(-np.inf, np.inf, (3, 2))


def halving():
    """tf2onnx divides integers towards zero, so it is wrong only for negative ones."""
    return keras.layers.Lambda(lambda x: tf.cast(tf.cast(3 * x, tf.int32) // 2, tf.float32))


def played(path, **inputs):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        return dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))
    return Interpreter(str(path)).get_signature_runner()(**inputs)


@pytest.mark.parametrize(
    ("make", "actions", "deterministic"),
    [(tiny_trpo, BOX, True), (tiny_trpo, spaces.Discrete(3), False), (tiny_bdq, BOX, True)],
)
def test_a_mistranslation_is_named_and_the_earlier_file_stays(make, actions, deterministic, tmp_path):
    path = tmp_path / "policy.onnx"
    path.write_bytes(b"earlier")
    policy = make(Sampler(BOX, actions), network=halving).policy
    with pytest.raises(ValueError, match=r"does not act as the policy does.*FloorDiv"):
        policy.export(path, deterministic=deterministic)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"earlier"


def test_the_signs_tried_are_those_that_the_network_sees_also_in_a_loaded_policy(tmp_path):
    positive = Sampler(spaces.Box(0, 1e6, (3,)), BOX)
    raw = tiny_trpo(positive, network=halving, normalize_observations=False).policy
    raw.export(tmp_path / "raw.onnx")

    centered = tiny_trpo(positive, network=halving).policy
    centered.model.get_layer("encoder").normalizer.update([[4.0] * 3, [6.0] * 3])
    centered.export(tmp_path / "centered")
    loaded = tfrl.load_policy(tmp_path / "centered")
    tried = probes(loaded.interface, loaded.saved.variables)["observation"]
    assert abs(np.median(tried) - 5) < 0.1 and -45 < tried.min() < -5 and 15 < tried.max() < 55
    with pytest.raises(ValueError, match="FloorDiv"):
        loaded.export(tmp_path / "centered.onnx")


def test_a_litert_file_is_compared_too(tmp_path, monkeypatch):
    policy = tiny_trpo(
        Sampler(UNBOUNDED, BOX), network=lambda: keras.layers.Dense(4, "softplus"), normalize_observations=False
    ).policy
    monkeypatch.setattr(converters.LiteRT, "substitutes", {})  # LiteRT's own softplus overflows.
    with pytest.raises(ValueError, match=r"LiteRT file does not act.*Softplus"):
        policy.export(tmp_path / "policy.tflite")


@pytest.mark.parametrize("name", ["policy.onnx", "policy.tflite"])
def test_common_activations_and_an_unrolled_lstm_convert(name, tmp_path):
    def network():
        inputs = keras.Input(UNBOUNDED.shape)
        parts = [keras.layers.Activation(each)(inputs) for each in ("gelu", "softplus", "mish", "celu", "selu")]
        return keras.Model(inputs, keras.layers.LSTM(4, unroll=True)(keras.layers.Concatenate()(parts)))

    policy = tiny_trpo(Sampler(UNBOUNDED, BOX), network=network, normalize_observations=False).policy
    policy.export(tmp_path / name)
    batch = np.random.default_rng(0).normal(0, 2, (7, 3, 2)).astype("f")
    np.testing.assert_allclose(played(tmp_path / name, observation=batch)["action"], policy.act(batch), atol=1e-6)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (lambda: keras.layers.GRU(2), "LSTM, GRU.*unroll=True"),
        (lambda: keras.layers.Lambda(tf.math.digamma), "LiteRT has no Digamma"),
    ],
)
def test_what_litert_lacks_is_named(network, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tiny_trpo(Sampler(UNBOUNDED, BOX), network=network).policy.export(tmp_path / "policy.tflite")


@pytest.mark.parametrize("name", ["policy.onnx", "policy.tflite"])
def test_a_bit_that_is_neither_0_nor_1_is_not_valid(name, tmp_path):
    tiny_trpo(Sampler(spaces.MultiBinary(2), BOX)).policy.export(tmp_path / name)
    outputs = played(tmp_path / name, observation=np.int32([[0, 1], [255, 0], [1, -1]]))
    assert outputs["valid"].tolist() == [True, False, False]


def test_a_game_played_without_draws_takes_no_random_numbers(tmp_path):
    policy = tiny_agent("nfsp").policy
    policy.export(tmp_path / "policy.onnx", deterministic=True)
    inputs = probes(policy.interface, [])
    outputs = played(tmp_path / "policy.onnx", **inputs)
    np.testing.assert_array_equal(outputs["action"], outputs["probabilities"].argmax(axis=1))


WITHOUT_LITE = """
import sys, tensorflow
sys.modules.update({name: None for name in sys.modules if name.startswith("tensorflow.lite")})
tensorflow.config.run_functions_eagerly(True)
from support.agents import tiny_trpo
tiny_trpo("CartPole-v1").learn(1, run_dir=sys.argv[1])
"""


@pytest.mark.slow
def test_training_needs_nothing_of_tensorflow_lite(tmp_path):
    finish(start("-c", WITHOUT_LITE, tmp_path))
