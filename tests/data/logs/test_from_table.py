import numpy as np
import pytest
from gymnasium import spaces
from support.processes import ROOT

import tfrl

COLUMNS = {"episode": "stay", "time": "hour", "reward": "reward", "terminated": "ended"}


def table(**changes):
    """Stay a ends after three rows, and stay b just stops after three. The rows are in no order."""
    return {
        "stay": ["b", "a", "a", "b", "a", "b"],
        "hour": [8, 10, 2, 0, 9, 4],
        "rate": [6.0, 3.0, 1.0, 4.0, 2.0, 5.0],
        "ward": ["icu", "er", "er", "icu", "icu", "er"],
        "dose": [1, 3, 1, 2, 2, 3],
        "drug": ["x", "y", "x", "y", "y", "x"],
        "reward": [60.0, 30.0, 10.0, 40.0, 20.0, 50.0],
        "ended": [False, True, False, False, False, False],
    } | changes


def log_of(rows=None, **arguments):
    return tfrl.from_table(rows or table(), **{"observation": "rate", "action": "dose", **COLUMNS, **arguments})


def test_rows_become_steps_in_the_order_of_time():
    log = log_of()
    assert log["observation"].tolist() == [1, 2, 3, 4, 5]
    assert log["next_observation"][[0, 1, 3, 4]].tolist() == [2, 3, 5, 6]
    assert log["action"].tolist() == [1, 2, 3, 2, 3]
    assert log["reward"].tolist() == [10, 20, 30, 40, 50]
    assert log["terminated"].tolist() == [False, False, True, False, False]
    assert log["truncated"].tolist() == [False, False, False, False, True]
    assert log["closing_reward"].tolist() == [0, 0, 0, 0, 60]
    assert log.observation_space.shape == ()
    assert log.action_space == spaces.Discrete(3, start=1)
    assert log_of(terminated=True)["terminated"].tolist() == [False, False, True] * 2


def test_a_saved_log_keeps_its_spaces_and_categories(tmp_path):
    log_of(observation=["rate", "ward"], action=["dose", "drug"]).save(tmp_path / "log.npz")
    log = tfrl.Memory.load(tmp_path / "log.npz")
    assert log.categories == {"ward": ["er", "icu"], "drug": ["x", "y"]}
    assert log.observation_space["ward"] == spaces.Discrete(2)
    assert log.action_space == spaces.MultiDiscrete([3, 2], start=[1, 0])
    assert log["observation_ward"].tolist() == [0, 1, 0, 1, 0]
    assert log["action"].tolist() == [[1, 0], [2, 1], [3, 1], [2, 1], [3, 0]]


def test_given_spaces_and_categories_hold():
    log = log_of(observation="ward", categories={"ward": ["icu", "home", "er"]}, action_space=spaces.Box(0, 5, (1,)))
    assert log.observation_space == spaces.Discrete(3)
    assert log["observation"].tolist() == [2, 0, 2, 0, 2]
    assert log["action"].tolist() == [[1], [2], [3], [2], [3]]


def test_masks_follow_their_rows():
    rows = table(may_x=[1, 0, 1, 0, 1, 1], may_y=[0, 1, 1, 1, 1, 0])
    log = log_of(rows, action="drug", action_mask=["may_x", "may_y"])
    assert log["action_mask"].tolist() == [[1, 1], [1, 1], [0, 1], [0, 1], [1, 0]]
    assert log["next_action_mask"][[0, 1, 3, 4]].tolist() == [[1, 1], [0, 1], [1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"rate": [6, 3, np.nan, 4, 2, 5]}, {}, "'rate', row 2 .* has no value"),
        ({"hour": [8, 10, 2, 0, 2, 4]}, {}, "'hour', row 4 .* also the time of row 2"),
        ({"ended": [0, 1, 1, 0, 0, 0]}, {}, "'ended', row 2 .* later rows"),
        ({}, {"action_space": spaces.Discrete(3)}, "'dose', row 1 .* outside"),
        ({}, {"observation": "ward", "categories": {"ward": ["icu"]}}, "'ward', row 1 .* not among"),
        ({}, {"observation_space": spaces.Box(0, 9, (2,))}, "a column for each"),
        ({"x": [1] * 6, "y": [0] * 6}, {"action": "drug", "action_mask": ["x", "y"]}, "'y', row 1 .* forbids"),
        ({"reward": [1, 1, 0, 0, 0, 0]}, {"terminated": None}, "terminated=True"),
    ],
)
def test_a_flaw_is_refused_by_column_and_row(changes, arguments, message):
    with pytest.raises(ValueError, match=message):
        log_of(table(**changes), **arguments)


def test_a_stored_log_opens_with_its_spaces_and_categories():
    log = tfrl.Memory.load(ROOT / "tests/fixtures/table_log_v1.npz")
    assert log.action_space == spaces.Discrete(3, start=1)
    assert log.categories == {"ward": ["er", "icu"]}
    assert log["closing_reward"].tolist() == [0, 0, 0, 0, 60]
