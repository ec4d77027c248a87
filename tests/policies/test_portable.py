"""ONNX and TFLite files, against the live policy."""

import importlib.util

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from support.agents import tiny_trpo
from support.exported import AGENTS, BOX, ROWS, case, opinionated
from support.processes import TESTS, finish, start
from support.tasks import ORDER, Sampler

import tfrl


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    cases = {}
    for name in AGENTS:
        policy = opinionated(name)
        policy.export(folder / f"{name}.onnx")
        inputs, expected = case(policy)
        np.savez(folder / name, **inputs, **({"uniform": np.zeros(ROWS, "f")} if name == "game" else {}))
        cases[name] = policy, inputs, expected
    finish(start(TESTS / "support/play_onnx.py", folder))
    return folder, cases


@pytest.mark.slow
def test_onnxruntime_alone_acts_as_each_live_policy(played):
    folder, cases = played
    for name, (_, _, expected) in cases.items():
        outputs = np.load(folder / f"{name}.out.npz")
        for key, value in expected.items():
            found = outputs["next_state" if key == "state" else key]
            np.testing.assert_allclose(found, value, rtol=1e-4, atol=1e-5, err_msg=f"{name}: {key}")

    _, inputs, _ = cases["recurrent mixed"]
    session = onnxruntime.InferenceSession(folder / "recurrent mixed.onnx")
    assert {each.shape[0] for each in session.get_inputs() + session.get_outputs()} == {"batch"}
    inputs["observation"][:2, 0] = np.nan, np.inf
    inputs["action_mask"][2] = False
    valid, amount = session.run(["valid", "action_amount"], inputs)
    assert valid.tolist() == [False] * 3 + [True] * 4 and all(map(ORDER["amount"].contains, amount))


def test_a_mixed_strategy_follows_the_callers_numbers(tmp_path):
    tfrl.NFSP("leduc_poker", tfrl.NFSPConfig(reservoir_capacity=1000)).policy.export(tmp_path / "export")
    policy = tfrl.load_policy(tmp_path / "export")
    policy.export(tmp_path / "policy.ONNX")
    session = onnxruntime.InferenceSession(tmp_path / "policy.ONNX")
    uniform = np.append(np.arange(1000, dtype="f") / 1000, np.float32([1 - 2**-24, 1, np.nan]))
    rows = np.ones([len(uniform), 1], "f")
    observation = np.ones(policy.observation_space.shape, "f")
    for mask in np.array([[1, 1, 1], [0, 1, 1], [1, 1, 0]], bool):
        inputs = {"observation": rows * observation, "action_mask": (rows * mask) > 0, "uniform": uniform}
        action, valid = session.run(["action", "valid"], inputs | {"player": np.ones(len(rows), np.int32)})
        expected = policy.probabilities(observation, action_mask=mask, player=1)
        np.testing.assert_allclose(np.bincount(action[:1000], minlength=3) / 1000, expected, atol=0.0015)
        assert mask[action].all() and (np.diff(action[:1001]) >= 0).all() and valid[-3:].tolist() == [1, 0, 0]


@pytest.mark.parametrize("name", ["float64", "game", "recurrent mixed"])
def test_litert_acts_as_the_live_policy(name, tmp_path):
    policy = opinionated(name)
    policy.export(tmp_path / "policy.tflite")
    inputs, expected = case(policy)
    outputs = Interpreter(str(tmp_path / "policy.tflite")).get_signature_runner()(**inputs)
    for key, value in expected.items():
        np.testing.assert_allclose(outputs[key], value, rtol=1e-4, atol=1e-5, err_msg=key)


def test_statistics_beyond_float32_are_folded_before_they_are_narrowed(tmp_path, eager):
    size = np.float32([1e-25, 1, 1e25])
    agent = tiny_trpo(Sampler(spaces.Box(-size, size), BOX, reward=np.sum), max_kl=1.0)
    agent.learn(12)
    tf.config.run_functions_eagerly(False)
    agent.policy.export(tmp_path / "policy.onnx")
    inputs, expected = case(agent.policy)
    (action,) = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run(["action"], inputs)
    np.testing.assert_allclose(action, expected["action"], atol=1e-5)


def test_what_cannot_be_written_is_named(tmp_path, monkeypatch):
    policy = tiny_trpo(Sampler(BOX, BOX), network=lambda: keras.layers.Lambda(tf.math.digamma)).policy
    with pytest.raises(ValueError, match="ONNX has no Digamma"):
        policy.export(tmp_path / "policy.onnx")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[onnx\]"):
        policy.export(tmp_path / "policy.onnx")
    assert not list(tmp_path.iterdir())
