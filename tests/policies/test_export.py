import json

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from support.agents import flip_bit, tiny_ppo, tiny_trpo, truncate
from support.tasks import Sampler

import tfrl
from tfrl.core.storage.folders import FolderFormat


def trained(env, make):
    tf.config.run_functions_eagerly(True)
    try:
        agent = make(env)
        agent.learn(12)
    finally:
        tf.config.run_functions_eagerly(False)
    return agent.policy


@pytest.fixture(scope="module", params=["trpo", "ppo"])
def make(request):
    if request.param == "ppo":
        return lambda env: tiny_ppo(env, num_envs=1, learning_rate=0.1)
    return lambda env: tiny_trpo(env, max_kl=1.0)


@pytest.fixture(scope="module")
def gaussian(make):
    return trained(Sampler(spaces.Box(50, 60, (3,), np.float64), spaces.Box(-0.1, 0.1, (2,)), reward=np.sum), make)


def in_tf2(folder, inputs):
    return tf.saved_model.load(str(folder)).signatures["serving_default"](
        **{k: tf.constant(v) for k, v in inputs.items()}
    )


def in_session(folder, inputs):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        feeds = {signature.inputs[name].name: value for name, value in inputs.items()}
        return session.run({name: each.name for name, each in signature.outputs.items()}, feeds)


def in_tflite(folder, inputs):
    tfrl.load_policy(folder).export(folder / "policy.tflite")
    return Interpreter(str(folder / "policy.tflite")).get_signature_runner()(**inputs)


@pytest.mark.parametrize("serve", [in_tf2, in_session, in_tflite])
def test_a_normalised_gaussian_acts_alike_everywhere(gaussian, tmp_path, serve):
    batch = np.random.default_rng(0).uniform(50, 60, (7, 3)).astype("f")
    gaussian.export(tmp_path)
    outputs = serve(tmp_path, {"observation": batch})
    assert gaussian.model.get_layer("encoder").normalizer.mean.numpy().min() > 50
    assert outputs.keys() == {"action", "mean", "std", "valid"} and outputs["std"].shape == (7, 2)
    np.testing.assert_allclose(outputs["action"], gaussian.act(batch), atol=1e-5)
    np.testing.assert_allclose(outputs["action"], np.clip(outputs["mean"], -0.1, 0.1), atol=1e-5)


@pytest.fixture(scope="module")
def categorical(make):
    parts = spaces.Tuple([spaces.Discrete(3, start=5), spaces.Box(0, 255, (8, 9, 3), np.uint8)])
    space = spaces.Dict(Goal=spaces.Box(-1, 1, (2,)), parts=parts)
    return trained(
        Sampler(space, spaces.MultiDiscrete([2, 3], start=[-2, 1]), mask=[1, 1, 0, 1, 1], reward=np.sum), make
    )


@pytest.mark.parametrize("serve", [in_tf2, in_session, in_tflite])
def test_a_masked_policy_of_nested_observations_acts_alike_everywhere(categorical, tmp_path, serve):
    rng = np.random.default_rng(0)
    goal, kind, image = rng.random((2, 2), "f"), np.int32([5, 7]), rng.integers(0, 255, (2, 8, 9, 3), np.uint8)
    mask, batch = np.array([[0, 1, 1, 0, 0], [1, 1, 0, 1, 1]], bool), {"parts": (kind, image), "Goal": goal}
    categorical.export(tmp_path)
    inputs = {"observation_Goal": goal, "observation_parts_0": kind, "observation_parts_1": image, "action_mask": mask}
    outputs = serve(tmp_path, inputs)
    assert np.asarray(outputs["action"])[0].tolist() == [-1, 1]
    np.testing.assert_array_equal(outputs["action"], categorical.act(batch, action_mask=mask))
    np.testing.assert_allclose(outputs["probabilities"], categorical.probabilities(batch, action_mask=mask), atol=1e-5)


def test_exporting_replaces_only_its_own_files(gaussian, tmp_path):
    (tmp_path / "thesis.txt").write_text("years of work")
    for path in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(tfrl.CheckpointError, match="left alone"):
            gaussian.export(path)
    gaussian.export(tmp_path / "export")
    (tmp_path / "export/notes.txt").write_text("mine")
    gaussian.export(str(tmp_path / "export"))
    assert sorted(each.name for each in tmp_path.iterdir()) == ["export", "thesis.txt"]
    assert [(tmp_path / name).read_text() for name in ("thesis.txt", "export/notes.txt")] == ["years of work", "mine"]


@pytest.mark.parametrize("damage", [flip_bit, truncate, lambda path: path.unlink()])
def test_damage_to_any_file_is_detected(gaussian, tmp_path, damage):
    gaussian.export(tmp_path)
    for path in [each for each in tmp_path.rglob("*") if each.is_file()]:
        whole = path.read_bytes()
        damage(path)
        if not path.exists() or path.name != "tfrl.json" or json_differs(path.read_bytes(), whole):
            with pytest.raises(tfrl.CheckpointError, match=r"damaged|no tfrl\.json"):
                tfrl.load_policy(tmp_path)
        path.write_bytes(whole)


def json_differs(first, second):
    try:
        return json.loads(first) != json.loads(second)
    except ValueError:
        return True


def test_a_manifest_that_git_gave_crlf_still_opens(gaussian, tmp_path):
    gaussian.export(tmp_path)
    (tmp_path / "tfrl.json").write_bytes(
        b"\xef\xbb\xbf" + (tmp_path / "tfrl.json").read_bytes().replace(b"\n", b"\r\n")
    )
    np.testing.assert_array_equal(tfrl.load_policy(tmp_path).act([55, 55, 55]), gaussian.act([55, 55, 55]))


def test_a_newer_format_or_another_one_is_refused(tmp_path):
    for stored, message in [
        (FolderFormat("export", 2), "Upgrade tfrl"),
        (FolderFormat("checkpoint", 1), "training state, not an export"),
    ]:
        with stored.writing(tmp_path / stored.name, {}):
            pass
        with pytest.raises(tfrl.CheckpointError, match=message):
            tfrl.load_policy(tmp_path / stored.name)
