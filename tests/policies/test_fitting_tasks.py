"""Which tasks a policy may play, and where it finds their masks."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_trpo
from support.tasks import Sampler

import tfrl
from tfrl.policies.policy import require_spaces

SEEN = spaces.Box(-1, 1, (2,))


def pump(low, high, dtype=np.float32):
    return spaces.Dict(flow=spaces.Box(low, high, (1,), dtype), valve=spaces.Discrete(2))


@pytest.fixture(scope="module")
def policy():
    return tiny_trpo(Sampler(SEEN, pump(0.1, 10.1))).policy


@pytest.mark.parametrize("space", [pump(0, 2), pump(1, 11), pump(0, 10.09), pump(0, 11, np.int64)])
def test_a_task_that_does_not_take_all_of_its_actions_is_refused(policy, space):
    with pytest.raises(ValueError, match=r"takes only.*ClipAction"):
        tfrl.evaluate(policy, Sampler(SEEN, space), episodes=1)


@pytest.mark.parametrize("space", [pump(0.1, 10.1, np.float64), pump(0, 20), pump(-np.inf, np.inf)])
def test_wider_bounds_and_float64_are_allowed(policy, space):
    require_spaces(policy, SEEN, space)


def test_the_advised_wrapper_works():
    policy = tiny_trpo(Sampler(SEEN, spaces.Box(0, 10, (1,)))).policy
    task = gymnasium.wrappers.ClipAction(Sampler(SEEN, spaces.Box(0, 2, (1,))))
    require_spaces(policy, task.observation_space, task.action_space)


def test_categories_must_stand_for_the_same():
    policy = tiny_trpo(Sampler(spaces.MultiDiscrete([2, 3]), SEEN)).policy
    for other in (spaces.MultiDiscrete([3, 2]), spaces.MultiDiscrete([2, 3], start=[0, 1])):
        with pytest.raises(ValueError, match="observes"):
            require_spaces(policy, other, SEEN)


def test_a_mask_in_the_observation_is_obeyed_under_a_peers_name():
    seen = spaces.Dict(state=SEEN, legal_action_mask=spaces.Box(0, 1, (3,), np.int8))
    task = gymnasium.wrappers.TransformObservation(
        Sampler(SEEN, spaces.Discrete(3)),
        lambda state: {"state": state, "legal_action_mask": np.ones(3, np.int8)},
        seen,
    )
    batch = {"state": np.zeros([3, 2]), "legal_action_mask": np.eye(3, dtype=np.int8)}
    assert tiny_trpo(task).policy.act(batch).tolist() == [0, 1, 2]
