import math

import numpy as np
import pytest
from gymnasium import spaces
from support.decisions import chain_log, chain_table, tank_log, tank_table

import tfrl


def test_intervals_hold_the_truth_and_are_no_wider_than_chance_requires():
    estimates = [tfrl.estimate_value(lambda place: 1, chain_log(chain_table(150, seed))) for seed in range(20)]
    low, high = np.transpose([each.confidence_interval for each in estimates])
    assert np.count_nonzero((low < 2.8) & (high > 2.8)) >= 17
    # Four rewards, each known from 60 rows.
    standard_error = math.sqrt(4 * 0.7 * 0.3 / 60)
    assert np.median(high - low) == pytest.approx(4.2 * standard_error, rel=0.25)


def test_a_discount_and_a_horizon_apply_to_the_policy_and_the_log():
    table = chain_table(300, seed=0)
    table["reward"] = 1.0 + table["action"]
    estimate = tfrl.estimate_value(lambda place: 1, chain_log(table), discount=0.5, horizon=2)
    rewards = table["reward"].reshape(300, 4)
    assert estimate.mean == pytest.approx(2 + 0.5 * 2, abs=0.01)
    assert estimate.log_return == pytest.approx(np.mean(rewards[:, 0] + 0.5 * rewards[:, 1]))
    assert estimate.coverage == 1


def test_an_action_that_the_log_lacks_has_no_bound():
    with pytest.warns(UserWarning, match="coverage is 75%"):
        estimate = tfrl.estimate_value(lambda place: 2 if place < 6 else 0, chain_log(chain_table(200, seed=0)))
    assert estimate.confidence_interval == (-math.inf, math.inf)


def test_a_policy_that_never_ends_needs_a_horizon():
    table = {"episode": np.repeat(range(8), 3), "day": [0, 1, 2] * 8, "place": [0] * 24, "action": [0, 0, 1] * 8}
    log = chain_log(table | {"reward": np.ones(24)})
    with pytest.raises(ValueError, match="Pass horizon="):
        tfrl.estimate_value(lambda place: 0, log)
    assert tfrl.estimate_value(lambda place: 0, log, horizon=50).mean == pytest.approx(50)


@pytest.mark.slow
def test_measurements_are_estimated_over_the_length_of_the_logs_episodes():
    def rule(level):
        return np.clip(np.round(2 - level / 2), 0, 2)

    table = tank_table(200, seed=0)
    truth = tank_table(20_000, seed=1, policy=rule)["reward"].sum() / 20_000
    estimate = tfrl.estimate_value(lambda level: rule(level[0]), tank_log(table))
    low, high = estimate.confidence_interval
    assert estimate.log_return == pytest.approx(table["reward"].sum() / 200)
    assert estimate.horizon == 10
    assert estimate.log_return < low < truth < high


@pytest.mark.slow
def test_a_log_of_one_rule_cannot_value_another():
    table = tank_table(100, seed=0, policy=lambda level: 2.0 * (level < 2))
    log = tank_log(table, action_space=spaces.Discrete(3))
    with pytest.warns(UserWarning, match="interval is infinite"):
        assert tfrl.estimate_value(lambda level: 2 * (level[0] > 2), log).coverage < 0.5


def test_a_policy_that_draws_is_asked_at_every_row_of_a_long_log():
    table = chain_table(4_000, seed=0)
    table["place"] = 6 * table["day"]
    table["reward"] = 1.0 * table["action"]
    generator = np.random.default_rng(0)
    estimate = tfrl.estimate_value(lambda place: int(generator.random() < 0.1), chain_log(table))
    assert estimate.mean == pytest.approx(0.4, abs=0.04)


@pytest.mark.slow
def test_single_decisions_on_numbers_and_categories_under_masks():
    generator = np.random.default_rng(0)
    age = generator.normal(size=1_000)
    ward = generator.choice(["er", "icu"], 1_000)
    may_treat = age > -1
    treated = may_treat & (generator.random(1_000) < 0.5)
    gain = age + (ward == "icu")
    table = {
        "id": range(1_000),
        "day": [0] * 1_000,
        "age": age,
        "ward": ward,
        "treated": treated,
        "gain": treated * gain,
    }
    table |= {"may_wait": [True] * 1_000, "may_treat": may_treat}
    columns = {"episode": "id", "time": "day", "observation": ["age", "ward"], "action": "treated", "reward": "gain"}
    log = tfrl.from_table(table, **columns, terminated=True, action_mask=["may_wait", "may_treat"])
    estimate = tfrl.estimate_value(lambda patient, action_mask: int(action_mask[1]), log)
    low, high = estimate.confidence_interval
    assert low < np.mean(may_treat * gain) < high < low + 0.4
