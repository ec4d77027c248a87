"""An export cannot raise, and a machine may be acting on it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from support.agents import tiny_agent, tiny_bdq, tiny_trpo
from support.processes import finish, start
from support.tasks import Sampler

import tfrl

SEEN = spaces.Box(-1, 1, (2,))
ROWS = np.float32([[0, 0], [np.nan, 0], [0, np.inf], [-np.inf, np.nan], [3e38, -3e38]])


def servers(policy, folder):
    policy.export(folder)
    model = tf.saved_model.load(str(folder))
    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(folder)).convert()
    yield lambda **inputs: model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))
    yield Interpreter(model_content=flatbuffer).get_signature_runner()


def overflowing():
    return keras.layers.Dense(4, kernel_initializer=keras.initializers.Constant([[9, 9, -9, 9], [-9, 9, 9, -9]]))


@pytest.mark.parametrize(
    ("make", "space"),
    [
        (tiny_trpo, spaces.MultiDiscrete([3, 5])),
        (tiny_trpo, spaces.Box(np.float32([15, -np.inf]), np.float32([25, np.inf]))),
        (tiny_trpo, spaces.Box(2, 9, (1,), np.int32)),
        (tiny_bdq, spaces.MultiDiscrete([2, 5], start=[7, -9])),
        (tiny_bdq, spaces.Box(15, 25, (2,))),
    ],
)
def test_no_observation_gives_an_action_outside_the_space(tmp_path, make, space):
    agent = make(Sampler(SEEN, space), network=overflowing, normalize_observations=False, activation="relu")
    for serve in servers(agent.policy, tmp_path):
        outputs = {name: np.asarray(each) for name, each in serve(observation=ROWS).items()}
        assert all(space.contains(action.astype(space.dtype)) for action in outputs["action"])
        assert outputs["valid"].tolist() == [True, False, False, False, False]
        assert all(np.isfinite(each).all() for each in outputs.values())
    for policy in (agent.policy, tfrl.load_policy(tmp_path)):
        with pytest.raises(tfrl.NonFiniteError, match="network's output"):
            policy.act(ROWS[-1])


def test_a_control_policy_stays_within_its_bounds(tmp_path):
    policy = tfrl.PPG(tfrl.problems.CartPoleSwingUp()).policy
    for serve in servers(policy, tmp_path):
        outputs = serve(observation=np.tile(ROWS[:4], 2))
        assert np.all(np.abs(outputs["action"]) <= 1) and list(outputs["valid"]) == [True, False, False, False]


def test_masks_hold_for_bad_rows_and_bad_masks_and_categories_are_marked(tmp_path):
    seen = spaces.Tuple([SEEN, spaces.Discrete(2, start=4)])
    policy = tiny_trpo(Sampler(seen, spaces.MultiDiscrete([2, 3]), mask=[1] * 5)).policy
    mask = np.array([[0, 1, 0, 0, 1], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1], [0, 1, 0, 0, 1]], bool)
    for serve in servers(policy, tmp_path):
        outputs = serve(observation_0=ROWS[[0, 1, 0, 0]], observation_1=np.int32([4, 5, 5, 6]), action_mask=mask)
        assert np.asarray(outputs["action"]).tolist() == [[1, 2], [1, 1], [0, 2], [1, 2]]
        assert list(outputs["valid"]) == [True, False, False, False]


def test_a_game_policy_marks_a_seat_that_is_not_there(tmp_path):
    for serve in servers(tiny_agent("nfsp").policy, tmp_path):
        observation = np.zeros((3, 11), np.float32)
        observation[2, 0] = np.nan
        outputs = serve(observation=observation, player=np.int32([1, 2, 0]), action_mask=np.array([[False, True]] * 3))
        assert list(outputs["action"]) == [1, 1, 1] and list(outputs["valid"]) == [True, False, False]


SEEDED = """
import sys, keras, tensorflow as tf
from support.agents import assert_identical, iterate, shared_state, tiny_agent

tf.config.run_functions_eagerly(True)
names = ("trpo", "bdq", "nfsp", "ppg")

def trained():
    agents = [tiny_agent(name) for name in names]
    for agent in agents:
        iterate(agent, 1)
    return agents

before = trained()
tf.config.experimental.enable_op_determinism()
before[2].policy.export(sys.argv[1])
keras.utils.set_random_seed(0)
before[2].policy.export(sys.argv[2])
for first, second in zip(before, trained()):
    assert_identical(shared_state(first), shared_state(second))
"""


@pytest.mark.slow
def test_global_seeds_and_op_determinism_change_neither_training_nor_an_exports_draws(tmp_path):
    def draws(folder):
        model = tf.saved_model.load(str(folder))
        inputs = {"observation": tf.zeros([99, 11]), "action_mask": tf.ones([99, 2], bool)}
        return model.signatures["serving_default"](**inputs, player=tf.zeros(99, tf.int32))["action"].numpy().tolist()

    folders = [tmp_path / "deterministic", tmp_path / "seeded"]
    finish(start("-c", SEEDED, *folders))
    assert all(draws(each) != draws(each) for each in folders)
