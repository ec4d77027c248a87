"""A new kind of observation takes one class, and no change elsewhere."""

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import iterate, tiny_trpo
from support.tasks import Sampler

import tfrl
from tfrl.core.spaces import leaves
from tfrl.core.spaces.leaves.leaf import Admitted, Leaf

MOST = 3


class Word(Leaf):
    """Up to three letters, stored as their codes with zeros after them. An export takes the codes and their count."""

    space_types = (spaces.Text,)
    is_flat = False
    shape = (MOST,)
    dtype = "int32"
    feature_shape = (MOST, 1)
    statistics_size = 1

    @staticmethod
    def describe(space):
        return {"kind": "Text", "letters": space.characters}

    @staticmethod
    def build(description):
        return spaces.Text(MOST, charset=description["letters"])

    def batch_shape(self, value):
        return () if isinstance(value, str) else (len(value),)

    def array(self, value, batch_shape):
        def codes(word):
            return list(word.encode().ljust(MOST, b"\0")) if isinstance(word, str) else word

        return super().array([codes(word) for word in value] if batch_shape else codes(value), batch_shape)

    def measure(self, values):
        return tf.cast(values, tf.float32)[..., None]

    def counted(self, values, valid):
        return valid[:, None] & (values > 0)

    def encode(self, values, standardized):
        return standardized * tf.cast(values > 0, tf.float32)[..., None]

    def embed(self, features):
        return keras.layers.GlobalAveragePooling1D()(keras.layers.Dense(4, "tanh")(features))

    def export_inputs(self):
        return [*super().export_inputs(), tf.TensorSpec([None], tf.int32, f"{self.name}_count")]

    def as_export_inputs(self, array):
        return {self.name: array, f"{self.name}_count": (array > 0).sum(axis=1, dtype=np.int32)}

    def admit(self, inputs):
        count = inputs[f"{self.name}_count"]
        present = tf.range(MOST) < count[:, None]
        return Admitted(inputs[self.name] * tf.cast(present, tf.int32), [count <= MOST])

    def probes(self, rows, spread, generator):
        present = np.arange(MOST) <= generator.integers(MOST, size=(rows, 1))
        return generator.integers(97, 99, (rows, MOST), np.int32) * present


@pytest.mark.usefixtures("eager")
def test_one_class_lets_a_new_space_train_act_and_export(monkeypatch, tmp_path):
    monkeypatch.setattr(leaves, "LEAF_CLASSES", [*leaves.LEAF_CLASSES, Word])
    seen = spaces.Dict(a_word=spaces.Text(MOST, charset="ab"), level=spaces.Box(4, 5, (2,)))
    agent = tiny_trpo(Sampler(seen, spaces.Discrete(2)))
    iterate(agent, 1)
    encoder = agent.policy.model.get_layer("encoder")
    assert ord("a") < encoder.own_normalizers[0].mean.numpy()[0] < ord("b")  # The padding did not count.
    np.testing.assert_allclose(encoder.normalizer.mean, 4.5, atol=0.5)

    observation = {"a_word": "ab", "level": [4.5, 4.5]}
    expected = agent.policy.probabilities(observation)
    assert (agent.policy.probabilities(observation | {"a_word": "b"}) != expected).all()
    tf.config.run_functions_eagerly(False)
    agent.policy.export(tmp_path / "export")
    loaded = tfrl.load_policy(tmp_path / "export")
    assert loaded.observation_space == seen
    np.testing.assert_allclose(loaded.probabilities(observation), expected, rtol=1e-6)

    loaded.export(tmp_path / "policy.onnx")
    inputs = {
        "observation_a_word": np.int32([[97, 98, 55]] * 2),
        "observation_a_word_count": np.int32([2, MOST + 1]),
        "observation_level": np.full((2, 2), 4.5, np.float32),
    }
    probabilities, valid = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(
        ["probabilities", "valid"], inputs
    )
    np.testing.assert_allclose(probabilities[0], expected, rtol=1e-5)
    assert valid.tolist() == [True, False]
