"""Mistakes that would otherwise pass in silence, or end in an error that names no remedy."""

import numpy as np
import pytest
from gymnasium import spaces
from support.agents import iterate, tiny_trpo
from support.tasks import Counter, Sampler, at_step

import tfrl

pytestmark = pytest.mark.usefixtures("eager")

SEEN = spaces.Dict(level=spaces.Box(0, 1, (1,)))
CHOICES = spaces.Discrete(3)
HIDDEN = np.ma.array([3.0], mask=[True], dtype=np.float32)


class Undeclared(Sampler):
    """Its observations allow only the last action, under a key that its space lacks."""

    def reset(self, **options):
        observation, info = super().reset(**options)
        return observation | {"action_mask": [0, 0, 1]}, info

    def step(self, action):
        observation, *rest = super().step(action)
        return observation | {"action_mask": [0, 0, 1]}, *rest


@pytest.fixture(scope="module")
def masked():
    return tiny_trpo(Sampler(SEEN, CHOICES, mask=[1, 1, 0])).policy


def test_a_policy_that_trained_with_masks_acts_only_with_one(masked):
    observation = {"level": [0.5]}
    with pytest.raises(TypeError, match=r"trained with action masks.*np.ones\(3, bool\)"):
        masked.act(observation)
    with pytest.raises(TypeError, match="trained with action masks"):
        masked.step(observation, masked.initial_state())
    assert (masked.probabilities(observation) > 0).all()


def test_a_task_without_masks_forbids_nothing_to_such_a_policy(masked):
    task = Sampler(SEEN, CHOICES)
    tfrl.evaluate(masked, task, episodes=6, deterministic=False)
    assert set(task.actions) == {0, 1, 2}
    assert len(tfrl.collect(task, masked, steps=3)) == 3


def test_a_mask_in_the_observation_holds_though_the_space_lacks_its_key(masked):
    assert [masked.act({"level": [0.5], "action_mask": mask}) for mask in np.eye(3)] == [0, 1, 2]
    assert masked.act({"level": np.zeros((3, 1)), "action_mask": np.eye(3)}).tolist() == [0, 1, 2]
    task = Undeclared(SEEN, CHOICES)
    tfrl.evaluate(masked, task, episodes=2, deterministic=False)
    iterate(tiny_trpo(task), 1)
    assert set(task.actions) == {2}


def test_act_refuses_masked_cells(masked):
    legal = np.ones(3, bool)
    for level in (HIDDEN, [HIDDEN, HIDDEN]):
        with pytest.raises(ValueError, match="observation_level has masked cells"):
            masked.act({"level": level}, action_mask=legal)
    with pytest.raises(ValueError, match="action mask has masked cells"):
        masked.act({"level": [0.5]}, action_mask=np.ma.array(legal, mask=[0, 1, 0]))
    assert masked.act({"level": np.ma.array([0.5], mask=[False])}, action_mask=[0, 1, 0]) == 1


@pytest.mark.parametrize(("index", "value", "name"), [(0, HIDDEN, "observation"), (1, np.ma.masked, "reward")])
def test_masked_cells_from_a_task_are_refused(index, value, name):
    def task():
        return Counter(at_step(2, index, value))

    agent = tiny_trpo(task)
    with pytest.raises(ValueError, match=f"{name} has masked cells"):
        tfrl.evaluate(agent.policy, task)
    with pytest.raises(ValueError, match=f"{name} has masked cells"):
        tfrl.collect(task, steps=4)
    with pytest.raises(ValueError, match=f"{name} has masked cells"):
        iterate(agent, 1)


def test_a_masked_action_of_a_function_is_refused():
    with pytest.raises(ValueError, match="action has masked cells"):
        tfrl.evaluate(lambda observation: np.ma.masked, Counter)


@pytest.mark.parametrize("name", ["p.onnx", "p.tflite"])
def test_load_policy_says_what_runs_a_portable_file(tmp_path, name):
    (tmp_path / name).write_bytes(b"")
    with pytest.raises(tfrl.CheckpointError, match=r"only a SavedModel folder.*onnxruntime"):
        tfrl.load_policy(tmp_path / name)


def test_a_function_with_other_arguments_is_told_their_names():
    with pytest.raises(TypeError, match=r"takes \(o, mask\).*lambda observation, action_mask"):
        tfrl.evaluate(lambda o, mask: 0, Counter)
    with pytest.raises(TypeError, match=r"takes \(o, mask\)"):
        tfrl.collect(Counter, lambda o, mask: 0)
    with pytest.raises(TypeError, match=r"^object of type 'int' has no len"):
        tfrl.evaluate(lambda observation: len(1), Counter)
