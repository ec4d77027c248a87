"""`act`, `step` and every export follow the policy's own way, unless they are told otherwise."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from support.agents import tiny_trpo
from support.tasks import Sampler

import tfrl

ROWS = 2000
OBSERVATION = np.ones([ROWS, 2], "f")
MASK = np.tile([True, False, True, True, True], [ROWS, 1])
ACTIONS = spaces.Dict(amount=spaces.Box(10, 30, (2,)), kind=spaces.MultiDiscrete([3, 2], start=[5, 0]))


@pytest.fixture(scope="module")
def policy():
    """One that is best played by its draws."""
    policy = tiny_trpo(Sampler(spaces.Box(-1, 1, (2,)), ACTIONS, mask=MASK[0]), initial_log_std=-2.0).policy
    (bias,) = (each for each in policy.model.trainable_variables if each.shape == (7,))
    bias.assign([0.1, -0.2, 0, 3, 1, 0.5, -0.5])
    policy.own_way = lambda: False
    return policy


def served(path):
    inputs = {"observation": OBSERVATION, "action_mask": MASK}
    if path.suffix == ".onnx":
        return onnxruntime.InferenceSession(path).run(["action_amount", "action_kind"], inputs)
    if path.suffix == ".tflite":
        outputs = Interpreter(str(path)).get_signature_runner()(**inputs)
    else:
        model = tf.saved_model.load(str(path))
        outputs = model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))
    return np.asarray(outputs["action_amount"]), np.asarray(outputs["action_kind"])


def assert_drawn(policy, amount, kind):
    """Each bound is over six standard errors, since exports take no seed."""
    likeliest = policy.act(OBSERVATION[0], action_mask=MASK[0], deterministic=True)
    np.testing.assert_allclose(amount.mean(axis=0), likeliest["amount"], atol=0.2)
    np.testing.assert_allclose(amount.std(axis=0), 10 * np.exp(-2), rtol=0.1)
    shares = np.concatenate([np.bincount(kind[:, 0] - 5), np.bincount(kind[:, 1])]) / ROWS
    np.testing.assert_allclose(shares, policy.probabilities(OBSERVATION[0], action_mask=MASK[0]), atol=0.07)
    assert shares[1] == 0


def assert_likeliest(policy, amount, kind):
    likeliest = policy.act(OBSERVATION, action_mask=MASK, deterministic=True)
    np.testing.assert_allclose(amount, likeliest["amount"], rtol=1e-5)
    np.testing.assert_array_equal(kind, likeliest["kind"])


@pytest.mark.parametrize("name", ["folder", "policy.onnx", "policy.tflite"])
def test_an_export_draws_if_its_policy_does_and_anew_each_time_it_is_opened(policy, name, tmp_path):
    policy.export(tmp_path / name)
    onnxruntime.set_seed(1)  # It takes one for each process.
    first = served(tmp_path / name)
    onnxruntime.set_seed(2)
    second = served(tmp_path / name)
    assert_drawn(policy, *first)
    assert (first[0] != second[0]).any() and (first[1] != second[1]).any()


def test_a_loaded_policy_keeps_its_way_and_can_be_exported_in_the_other(policy, tmp_path):
    assert_drawn(policy, *policy.act(OBSERVATION, action_mask=MASK, seed=0).values())
    policy.export(tmp_path / "drawing")
    drawing = tfrl.load_policy(tmp_path / "drawing")
    assert not drawing.deterministic
    assert_drawn(policy, *drawing.act(OBSERVATION, action_mask=MASK, seed=0).values())

    drawing.export(tmp_path / "greedy", deterministic=True)
    assert_likeliest(policy, *served(tmp_path / "greedy"))
    greedy = tfrl.load_policy(tmp_path / "greedy")
    assert greedy.deterministic and greedy.trained_by == drawing.trained_by
    assert_likeliest(policy, *greedy.act(OBSERVATION, action_mask=MASK).values())

    greedy.export(tmp_path / "drawing.onnx", deterministic=False)
    assert_drawn(policy, *served(tmp_path / "drawing.onnx"))
    drawing.export(tmp_path / "greedy.tflite", deterministic=True)
    assert_likeliest(policy, *served(tmp_path / "greedy.tflite"))


@pytest.mark.parametrize("name", ["policy.pt", "policy.H5", "policy.tar.gz", "policy.onxx", "policy.tflight"])
def test_a_folder_is_not_given_the_name_of_another_format(policy, name, tmp_path):
    with pytest.raises(ValueError, match=r"SavedModel folder.*\.onnx, \.tflite or \.c"):
        policy.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["policy.v2", "lr-0.01", "policy.best", "policy.one", "policy.tf", "policy.final"])
def test_a_folder_may_have_a_dot_in_its_name(name):
    tfrl.policies.export.require_folder_name(name)
