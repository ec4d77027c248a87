"""Exports take a set padded, with its count."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.agents import tiny_bdq, tiny_trpo
from support.sets import MOST, Depot, some_jobs
from support.tasks import Sampler

import tfrl

COUNTS = [0, 2, MOST]


def padded(observations):
    """The inputs for some observations of a `Depot`, with rubbish for padding."""
    rows = len(observations)
    inputs = {
        "observation_jobs_size": np.full((rows, MOST, 2), np.nan, np.float32),
        "observation_jobs_kind": np.full((rows, MOST), -7, np.int32),
        "observation_jobs_late": np.full((rows, MOST, 1), 9, np.int32),
    }
    for row, observation in enumerate(observations):
        for place, job in enumerate(observation["jobs"]):
            for key, value in job.items():
                inputs[f"observation_jobs_{key}"][row, place] = value
    inputs["observation_jobs_count"] = np.int32([len(each["jobs"]) for each in observations])
    inputs["observation_level"] = np.stack([each["level"] for each in observations])
    return inputs


def runner(path):
    if path.suffix == ".onnx":
        session = onnxruntime.InferenceSession(path)
        names = [each.name for each in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(names, inputs), strict=True))
    if path.suffix == ".tflite":
        return tf.lite.Interpreter(str(path)).get_signature_runner()
    saved = tf.saved_model.load(str(path))
    return lambda **inputs: saved.signatures["serving_default"](**inputs)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*Interpreter is deprecated")
@pytest.mark.parametrize("name", ["folder", "policy.onnx", "policy.tflite"])
def test_an_export_ignores_the_padding_and_marks_a_bad_set(name, tmp_path):
    policy = tiny_trpo(lambda: Depot(mixed=True)).policy
    for weight in policy.model.trainable_variables:
        weight.assign(np.random.default_rng(0).normal(0, 0.2, weight.shape))
    policy.export(tmp_path / name, deterministic=True)
    observations = [some_jobs(count) for count in [*COUNTS, MOST, 1, 1]]
    inputs = padded(observations)
    inputs["observation_jobs_count"][3:] = [MOST + 1, -1, 2]  # The last takes in rubbish.
    outputs = runner(tmp_path / name)(**inputs)
    assert list(outputs["valid"]) == [True] * 3 + [False] * 3
    for row, count in enumerate(COUNTS):
        expected = policy.probabilities(observations[row])
        assert not expected[2 + max(count, 1) : 2 + MOST].any()
        np.testing.assert_allclose(outputs["probabilities"][row], expected, atol=1e-5)
        assert outputs["action_job"][row] == policy.act(observations[row], deterministic=True)["job"]
    if name == "folder":
        loaded = tfrl.load_policy(tmp_path / name)
        assert (loaded.observation_space, loaded.action_space) == (Depot().observation_space, policy.action_space)
        np.testing.assert_allclose(loaded.probabilities(observations[1]), outputs["probabilities"][1], atol=1e-6)


@pytest.mark.slow
def test_a_c_file_holds_a_masked_set_of_boxes(tmp_path):
    """Exporting itself compiles the file, and compares it with the policy."""
    seen = spaces.Dict(jobs=spaces.Sequence(spaces.Box(0, 1, (2,))))
    agent = tiny_bdq(Sampler(seen, tfrl.envs.Pick("jobs", most=30), mask=np.ones(30, bool)))
    agent.policy.export(tmp_path / "policy.c")
    header = (tmp_path / "policy.h").read_text()
    assert "float observation_jobs[30][2];" in header and "int32_t observation_jobs_count;" in header
