"""Logs that are out of order, rounded otherwise, or that hold what is no number."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from support.logs import memory_of, stepped

import tfrl
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.log import read_log
from tfrl.problems import LearnedProblem

EPISODES, LENGTH = 6, 25
ROWS = np.arange(EPISODES * LENGTH)
ORDERS = {
    "newest first": ROWS[::-1],
    "shuffled": np.random.default_rng(0).permutation(ROWS),
    "environments in turn": ROWS.reshape(EPISODES, LENGTH).T.ravel(),
    "files out of order": np.roll(ROWS, 40),
}


def clean_log():
    generator = np.random.default_rng(0)
    actions = generator.uniform(-1, 1, (LENGTH, EPISODES, 1))
    return stepped(lambda x, u: (0.98 * x + 0.2 * u, x[:, 0]), generator.normal(size=(EPISODES, 2)), actions)[:]


def reordered(log, rows):
    return {name: each[rows] for name, each in log.items()}


def episodes(columns, space=None):
    space = space or spaces.Box(-9, 9, (2,))
    log = read_log(columns, Observations(space), actions_of(spaces.Box(-1, 1, (1,))), masked=False)
    return sorted(each.tolist() for each in np.split(log.reward, np.flatnonzero(log.truncated)[:-1] + 1))


@pytest.mark.parametrize("flags", [True, False])
@pytest.mark.parametrize("order", ORDERS)
def test_rows_are_put_back_into_their_episodes(order, flags):
    log = clean_log()
    expected = sorted(log["reward"].reshape(EPISODES, LENGTH).tolist())
    log["truncated"] &= flags
    assert episodes(reordered(log, ORDERS[order])) == expected


@pytest.mark.parametrize("rows", [ROWS, ROWS[::-1]])
@pytest.mark.parametrize("name", ["observation", "next_observation"])
@pytest.mark.parametrize("rounded", [np.float32, np.float16, lambda values: values.round(2)])
def test_rounding_ends_no_episode_but_a_jump_does(rounded, name, rows):
    log = clean_log()
    expected = episodes(log)
    log |= {name: rounded(log[name]), "truncated": np.zeros(len(ROWS), bool)}
    assert episodes(reordered(log, rows)) == expected


def test_a_newest_first_log_of_few_states_is_turned_round():
    states = np.cumsum(np.random.default_rng(0).integers(0, 2, len(ROWS) + 1)) % 3
    log = clean_log() | {"observation": states[:-1], "next_observation": states[1:]}
    assert episodes(reordered(log, ROWS[::-1]), spaces.Discrete(3)) == episodes(log, spaces.Discrete(3))


def test_a_learned_problem_has_the_clean_logs_horizon_and_starts_or_is_refused():
    log = clean_log()
    shuffled = reordered(log, ORDERS["shuffled"])
    problem = LearnedProblem(memory_of(**shuffled), 0.5)
    assert problem.horizon == LENGTH * 0.5
    assert sorted(problem._starts.tolist()) == sorted(np.float32(log["observation"][::LENGTH]).tolist())

    with pytest.raises(ValueError, match="Sort the rows by episode and time, and round both fields alike"):
        LearnedProblem(memory_of(**shuffled | {"next_observation": shuffled["next_observation"].round(3)}), 0.5)
    saturated = {name: shuffled[name].clip(-0.3, 0.3) for name in ("observation", "next_observation")}
    with pytest.raises(ValueError, match="begin at the same observation"):
        LearnedProblem(memory_of(**shuffled | saturated), 0.5)


@pytest.mark.parametrize("name", ["reward", "observation"])
def test_a_log_whose_values_float32_would_merge_is_refused(name):
    log = clean_log()
    log[name] = np.where(log[name] > 1, 0, 1e9 + 20 * (log[name] > 0))
    with pytest.raises(ValueError, match=f"The log's {name}.* Subtract an offset"):
        episodes(log)
    narrow = tfrl.Memory(len(ROWS), {name: np.float32(log[name][0])})
    with pytest.raises(ValueError, match=f"{name}.* Subtract an offset"):
        narrow.add({name: log[name]})


def test_masked_cells_dates_and_ragged_rows_are_refused_by_field():
    memory = tfrl.Memory(9, {"level": tf.TensorSpec([2])})
    cells = np.ma.masked_equal([[1.0, 2], [3, -999], [5, 6]], -999)
    dates = np.arange(6).astype("datetime64[D]").reshape(3, 2)
    for value, message in [
        (cells, "'level' has a masked cell in row 1"),
        (list(cells), "'level' has a masked cell in row 1"),
        ([1.0, np.ma.masked], "'level' has a masked cell in row 0"),
        (dates, "'level' .* Give times as numbers"),
        ([[1, 2], [3]], "'level' must be an array"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            memory.add({"level": value})
    memory.add({"level": cells}, where=[True, False, True])
    assert memory["level"].tolist() == [[1, 2], [5, 6]]
    with pytest.raises(TypeError, match=r"'when' .* Give times as numbers"):
        tfrl.Memory(3, {"when": dates[0]})
