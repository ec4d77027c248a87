"""Machines that wear, and end with a chance of 0.3 each week, in tables that are cut and read in several ways."""

import numpy as np
import pytest

import tfrl
from tfrl.core.spaces.actions import actions_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.log import read_log
from tfrl.policies.log_record import LogRecord


def machines(count, seed=0, ending=0.3, noise=1.0):
    generator = np.random.default_rng(seed)
    lengths = generator.geometric(ending, count) if ending else np.full(count, 4)
    week = np.concatenate([np.arange(length) for length in lengths])
    state = np.where(week == 0, 0, generator.integers(3, size=len(week)))
    return {
        "id": np.repeat(np.arange(count), lengths),
        "week": week,
        "state": state,
        "act": generator.integers(2, size=len(week)),
        "profit": 10 - state + noise * generator.normal(size=len(week)),
        "done": week + 1 == np.repeat(lengths, lengths),
    }


def where(table, is_kept):
    return {name: column[is_kept] for name, column in table.items()}


def log_of(table, **arguments):
    named = {"observation": "state", "action": "act", "terminated": "done", **arguments}
    return tfrl.from_table(table, episode="id", time="week", reward="profit", **named)


def episodes_of(table, **arguments):
    log = log_of(table, **arguments)
    return Episodes(read_log(log[:], Observations(log.observation_space), actions_of(log.action_space), masked=False))


@pytest.mark.parametrize("observation", ["state", ["state", "week"]])
def test_a_record_that_stops_does_not_make_endings_commoner(observation):
    table = machines(6_000)
    estimate = tfrl.estimate_value(lambda state: 0, log_of(where(table, table["week"] < 3), observation=observation))
    assert estimate.mean == pytest.approx(10 + 9 * (0.7 + 0.7**2), abs=0.35)
    assert "horizon of 3" in str(estimate)


def test_records_may_stop_at_any_time():
    table = machines(6_000)
    log = log_of(where(table, table["week"] < 2 + table["id"] % 3))
    assert tfrl.estimate_value(lambda state: 0, log, horizon=50).mean == pytest.approx(10 + 9 * 0.7 / 0.3, abs=1.2)
    with pytest.warns(UserWarning, match="just stop after one row"):
        log_of(where(table, table["week"] < 1 + table["id"] % 3))


def test_last_rewards_that_depend_on_the_ending_are_refused():
    table = machines(300)
    table["profit"] += 20 * table["done"]
    with pytest.raises(ValueError, match="rewards would be missed"):
        tfrl.estimate_value(lambda state: 0, log_of(where(table, table["week"] < 3), observation=["state", "week"]))


def test_a_time_limit_that_passes_for_endings_is_refused():
    fixed = machines(200, ending=0)
    table = machines(500)
    for rows in (fixed, fixed | {"state": fixed["profit"]}, where(table, table["week"] < 3)):
        with pytest.raises(ValueError, match="does not tell the time"):
            tfrl.estimate_value(lambda state: 0, log_of(rows, terminated=True))
    log = log_of(fixed, terminated=True, observation=["state", "week"])
    assert tfrl.estimate_value(lambda state: 0, log).mean == pytest.approx(37, abs=0.7)


@pytest.mark.parametrize("noise", [0, 1])
def test_episodes_are_known_when_cut_or_read_otherwise_and_fresh_ones_are_not(noise):
    table = machines(1_000, noise=noise)
    episodes = episodes_of(table)
    is_learned = ~episodes.set_aside(200)
    fingerprints = episodes.fingerprints(is_learned)
    for same in (table, where(table, table["week"] < 3), table | {"profit": 2 * table["profit"]}):
        assert np.array_equal(episodes_of(same).seen_by(fingerprints), is_learned)
    assert np.array_equal(episodes_of(table, terminated=None).seen_by(fingerprints), is_learned[episodes.lengths > 1])
    assert np.count_nonzero(episodes_of(table | {"id": 5_000 - table["id"]}).seen_by(fingerprints)) == 800
    fresh = machines(1_000, seed=1, noise=noise)
    for rows in (fresh, where(fresh, fresh["week"] < 3)):
        assert not episodes_of(rows).seen_by(fingerprints).any()


def test_an_overlap_that_cannot_be_sorted_out_is_refused():
    table = machines(1_000)
    fingerprints = episodes_of(table).fingerprints(np.ones(1_000, bool))
    cut = where(table | {"id": 5_000 - table["id"]}, table["week"] < 4)
    with pytest.raises(ValueError, match="cannot be told from new ones"):
        episodes_of(cut).seen_by(fingerprints)


def test_the_path_of_a_table_is_sent_to_from_table():
    with pytest.raises(ValueError, match="from_table"):
        tfrl.BDQ("log.csv")
    with pytest.raises(TypeError, match="from_table"):
        tfrl.estimate_value(lambda state: 0, "log.csv")


def test_a_renamed_column_must_keep_its_categories():
    record = LogRecord(categories={"act": ["fix", "run"]})
    record.require_categories({"do": ["fix", "run"]})
    with pytest.raises(ValueError, match="new name"):
        record.require_categories({"do": ["run", "fix"]})


def test_a_missing_value_is_a_category_only_if_listed():
    table = machines(20)
    table["state"] = np.array(["EU", "NA", "none"])[table["state"]]
    with pytest.raises(ValueError, match="'NA' seems to stand for a missing value"):
        log_of(table)
    assert log_of(table, categories={"state": ["EU", "NA", "none"]}).observation_space.n == 3
