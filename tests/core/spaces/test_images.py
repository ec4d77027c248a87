import shutil
import warnings

import gymnasium
import keras
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import assert_identical, iterate, tiny_trpo, whole_state
from support.processes import TESTS
from support.tasks import Sampler, small_convolution, stacked_frames

import tfrl

OLD_RUN = TESTS / "fixtures/frames_run_v1"
FRAMES = np.arange(2400).reshape(12, 20, 10) % 251


def grid(*shape):
    return lambda: Sampler(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))


def reading(task, **settings):
    """The shape that a user's layer gets, and what was said about it."""
    layers = []
    with warnings.catch_warnings(record=True, action="always") as said:
        tiny_trpo(task, network=lambda: layers.append(keras.layers.ReLU()) or layers[-1], **settings)
    return layers[0].input.shape[1:], " ".join(str(each.message) for each in said if "image_channels" in str(each))


@pytest.mark.parametrize(
    ("task", "expected", "stated"),
    [
        (stacked_frames, (20, 10, 12), False),
        (gymnasium.vector.SyncVectorEnv([stacked_frames]), (20, 10, 12), False),
        (grid(10, 10, 12), (10, 10, 12), True),
        (grid(2, 10, 10, 12), (10, 10, 24), True),
        (grid(12, 10, 10), (10, 10, 12), True),
        (grid(12, 20, 10), (12, 20, 10), True),
        (grid(12, 30, 40), (30, 40, 12), False),
        (grid(9, 8, 3), (9, 8, 3), False),
    ],
)
def test_channels_are_found_and_a_guess_is_stated(task, expected, stated):
    shape, said = reading(task)
    assert shape == expected and (f"{expected[0]} by {expected[1]} pixels" in said) == stated


def test_the_reading_can_be_set():
    assert reading(grid(12, 20, 10), image_channels="first") == ((20, 10, 12), "")
    assert reading(stacked_frames, image_channels="last") == ((12, 20, 10), "")
    for task in (grid(9, 8, 3), "CartPole-v1"):
        with pytest.raises(ValueError, match="image_channels='first'"):
            reading(task, image_channels="first")


def test_a_run_that_read_frames_the_old_way_goes_on_so(tmp_path, eager):
    def agent(**settings):
        return tiny_trpo(stacked_frames, network=small_convolution, **{"num_envs": 1, "max_kl": 1.0} | settings)

    run_dir, resumed = shutil.copytree(OLD_RUN, tmp_path / "run"), agent()
    policy = resumed.policy
    policy.act(FRAMES)
    with pytest.warns(UserWarning, match="start new episodes"):
        resumed.restore(run_dir)
    np.testing.assert_allclose(policy.probabilities(FRAMES), [0.804708, 0.195292], atol=1e-6)
    assert iterate(resumed, 1, run_dir=run_dir)["steps"] == 18 and resumed.policy is policy
    again = agent()
    with pytest.warns(UserWarning, match="start new episodes"):
        again.restore(run_dir)
    np.testing.assert_array_equal(again.policy.probabilities(FRAMES), policy.probabilities(FRAMES))

    for unfit in (agent(num_envs=2), agent(image_channels="first")):
        before = whole_state(unfit)
        with pytest.raises(tfrl.CheckpointError, match=r"num_envs|image_channels"):
            unfit.restore(OLD_RUN)
        assert_identical(before, whole_state(unfit))
        assert iterate(unfit, 1)["steps"] > 0


def convolves(agent):
    return any(len(weight.shape) == 4 for weight in agent.policy.model.weights)


def test_a_small_image_is_a_grid_unless_the_user_says_otherwise():
    assert not convolves(tiny_trpo(grid(9, 9, 3)))
    assert convolves(tiny_trpo(grid(9, 9, 3), image_encoder="cnn"))
    assert convolves(tiny_trpo(grid(32, 9, 3)))
    assert not convolves(tiny_trpo(grid(32, 9, 3), image_encoder="dense"))
    with pytest.raises(ValueError, match="image_encoder has no effect"):
        tiny_trpo(grid(7, 7, 3), image_encoder="cnn")


def test_a_grid_is_standardised_cell_by_cell_and_exported(tmp_path, eager):
    agent = tiny_trpo(grid(3, 9, 10))
    iterate(agent, 1)
    (normalizer,) = agent._encoder.own_normalizers
    cells = np.random.default_rng(0).integers(256, size=(2, 3, 9, 10), dtype=np.uint8)
    expected = normalizer(cells.reshape(2, -1)).numpy().reshape(cells.shape).transpose(0, 2, 3, 1)
    assert normalizer.count.numpy() == agent.steps
    np.testing.assert_array_equal(agent._encoder([cells]), expected)

    agent.policy.export(tmp_path)
    np.testing.assert_allclose(tfrl.load_policy(tmp_path).probabilities(cells), agent.policy.probabilities(cells), 1e-6)


BOARD = spaces.Box(-1, 1, (2, 2), np.int8)


def test_a_board_of_codes_is_one_hot_too_and_keeps_a_value_beyond_its_bounds():
    encoder = tiny_trpo(lambda: Sampler(BOARD, spaces.Discrete(2)), normalize_observations=False)._encoder
    features = encoder([np.int32([[[-1, 0], [1, 5]]])])
    assert features.numpy().tolist() == [[[[-1, 1, 0, 0], [0, 0, 1, 0]], [[1, 0, 0, 1], [5, 0, 0, 0]]]]


@pytest.mark.parametrize(
    ("space", "settings"),
    [
        (BOARD, {"one_hot_codes": False}),
        (spaces.Box(-1, 1, (2, 2)), {}),
        (spaces.Box(0, 16, (2, 2), np.int8), {}),
        (spaces.Box(0, 3, (4,), np.int8), {}),
    ],
)
def test_other_boxes_are_only_numbers(space, settings):
    assert (
        tiny_trpo(lambda: Sampler(space, spaces.Discrete(2)), **settings)._encoder.feature_inputs().shape[1:]
        == space.shape
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folder", "policy.onnx", "policy.tflite", "policy.c"])
def test_a_board_of_codes_is_exported(name, tmp_path, eager):
    """A file is kept only if it acts as the policy does."""
    space = spaces.Dict(board=BOARD, level=spaces.Box(0, 9, (2,)))
    agent = tiny_trpo(lambda: Sampler(space, spaces.Discrete(2)))
    iterate(agent, 1)
    agent.policy.export(tmp_path / name)
    assert (tmp_path / name).exists()
    if name == "folder":
        loaded = tfrl.load_policy(tmp_path / name)
        scores = [
            tfrl.evaluate(each, Sampler(space, spaces.Discrete(2)), episodes=3).mean for each in (agent.policy, loaded)
        ]
        assert scores[0] == scores[1]
        seen = space.sample()
        np.testing.assert_allclose(loaded.probabilities(seen), agent.policy.probabilities(seen), 1e-6)
