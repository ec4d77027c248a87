"""The masks of a log's next observations."""

import numpy as np
import pytest
from gymnasium import spaces
from support.agents import tiny_bdq
from support.logs import memory_of
from support.tasks import Sampler

from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.log import read_log

OBSERVATIONS = spaces.Box(0, 99, (1,))
ACTIONS = spaces.Discrete(3)


def masks_at(times):
    """The first action is always legal, and the others in turn."""
    return np.stack([times >= 0, times % 2 == 0, times % 2 == 1], axis=1)


def steps_at(times, **changes):
    times = np.array(times)
    never = np.zeros(len(times), bool)
    columns = {"observation": np.float32(times)[:, None], "next_observation": np.float32(times + 1)[:, None]}
    columns |= {"action": 0 * times, "reward": 1.0 * times, "action_mask": masks_at(times)}
    return columns | {"terminated": never, "truncated": never} | changes


def read(columns, needs_next_masks=True):
    return read_log(columns, Observations(OBSERVATIONS), actions_of(ACTIONS), True, needs_next_masks=needs_next_masks)


def test_a_next_mask_is_that_of_the_row_that_goes_on():
    log = read(steps_at([2, 0, 3, 1]))
    np.testing.assert_array_equal(log.next_action_mask, [*masks_at(np.arange(1, 4)), [True] * 3])


@pytest.mark.parametrize(
    "columns", [steps_at([0, 1, 2, 3, 10, 11, 12]), steps_at([0, 10, 20, 30], truncated=np.ones(4, bool))]
)
def test_a_log_with_gaps_must_have_next_masks_if_they_are_needed(columns):
    with pytest.raises(ValueError, match=r"no field 'next_action_mask'.*Add the field"):
        read(columns)
    read(columns, needs_next_masks=False)
    given = masks_at(columns["next_observation"][:, 0])
    np.testing.assert_array_equal(read(columns | {"next_action_mask": given}).next_action_mask, given)


def test_bdq_needs_them():
    agent = tiny_bdq(Sampler(OBSERVATIONS, ACTIONS, mask=[1, 1, 0]))
    with pytest.raises(ValueError, match="no field 'next_action_mask'"):
        agent.preload(memory_of(**steps_at([0, 10, 20])))


@pytest.mark.parametrize("name", ["next_mask", "action_mask_next", "next_action_msk", "next_legal_actions"])
def test_a_field_that_seems_meant_as_the_next_mask_is_not_ignored(name):
    times = np.arange(4)
    with pytest.raises(ValueError, match=f"{name!r} would be ignored"):
        read(steps_at(times, **{name: masks_at(times + 1)}))
    read(steps_at(times, **{name: times}))
