import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from support.agents import update_once
from support.games import CompiledRelay

from tfrl import NFSP, NFSPConfig
from tfrl.agents.nfsp.memories import Choice
from tfrl.agents.nfsp.networks import outputs
from tfrl.agents.nfsp.pace import pace_of
from tfrl.core.reports import Report
from tfrl.extend import GameTransition
from tfrl.games import Turn
from tfrl.math.seeds import make_seed

SMALL = {"hidden_sizes": (16,), "memory_capacity": 1000, "reservoir_capacity": 1000}


def turns(times):
    return Turn(
        tf.zeros(len(times), tf.int32), (tf.constant(times, tf.float32)[:, None],), tf.ones([len(times), 2], bool)
    )


def made(task=CompiledRelay, **settings):
    agent = NFSP(task, NFSPConfig(**SMALL | settings))
    return agent, agent._engine.local.values[0].state.memories[0]


def fit(agent, steps):
    return update_once(agent, [()], Report.of(steps), xla=True)


def test_the_average_policy_tends_to_the_shares_in_the_reservoir():
    settings = {"average_learning_starts": 3, "average_updates_per_step": 1, "average_batch_size": 4096}
    agent, experience = made(average_learning_rate_decay_steps=500, **settings)
    experience.add_choices(Choice(turns([1, 1, 1]), tf.constant([0, 1, 0])), tf.ones(3, bool), make_seed(0))
    assert fit(agent, 1000)["average_updates"] == 1000
    np.testing.assert_allclose(agent.policy.probabilities([[1]], player=0), [[2 / 3, 1 / 3]], atol=0.01)


@pytest.mark.parametrize("settings", [{}, {"optimizer": "adam", "double_q": True}], ids=["sgd", "double-adam"])
def test_q_learning_finds_the_values_of_a_chain(settings):
    settings |= {"learning_starts": 4, "updates_per_step": 1, "discount": 0.5, "learning_rate": 0.005}
    settings |= {"normalize_rewards": False}
    agent, experience = made(**settings)
    rows = turns([0, 0, 1, 1]), [0, 1, 0, 1], [1.0, -1, 4, 2], turns([1] * 4), [False, True, True, True]
    experience.add_transitions(
        GameTransition(rows[0], *map(tf.constant, rows[1:3]), rows[3], tf.constant(rows[4])), [True] * 4
    )
    fit(agent, 1500)
    np.testing.assert_allclose(
        outputs(agent._best_responses[0].network, turns([0, 1])), [[1 + 0.5 * 4, -1], [4, 2]], atol=0.05
    )


def test_looking_results_up_gives_the_gradient_of_running_each_row(eager):
    def gradients(looked_up):
        settings = {"learning_starts": 1, "average_learning_starts": 1, "average_updates_per_step": 1 / 64}
        settings |= {"updates_per_step": 1 / 64, "normalize_rewards": False}
        agent, experience = made("kuhn_poker", batch_size=50, average_batch_size=50, optimizer="adam", **settings)
        views, actions, flags = tf.range(24) % 12, tf.range(24) // 5 % 2, tf.range(24) % 3 == 0
        experience.add_transitions(
            GameTransition(views, actions, tf.range(24.0), views[::-1], flags), tf.ones(24, bool)
        )
        experience.add_choices(Choice(views, actions), tf.ones(24, bool), make_seed(0))
        games = agent._engine.local.values[0].state.games
        if not looked_up:
            games.of_records = lambda function, rows: lambda record: function(games.turn(record))
        fit(agent, 64)
        # After one step, Adam's momentum is a tenth of the gradient.
        learners = (*agent._best_responses, *agent._averages)
        return [10 * np.concatenate([np.ravel(m) for m in each.optimizer.optimizer._momentums]) for each in learners]

    for looked_up, run in zip(gradients(True), gradients(False), strict=True):
        assert np.abs(looked_up).max() > 0.01
        np.testing.assert_allclose(looked_up, run, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        {"discount": 0.5},
        {"optimizer": "adam"},
        {"learning_rate": 0.01},
        {"learning_rate_decay_steps": 2},
        {"max_gradient_norm": 0.01},
        {"batch_size": 7},
        {"updates_per_step": 0.5},
        {"target_period": 100},
        {"double_q": True},
        {"learning_starts": 25},
    ],
    ids=lambda change: next(iter(change)),
)
def test_each_setting_of_the_best_response_changes_what_it_learns(change, eager):
    def learned(**settings):
        usual = {"learning_starts": 24, "updates_per_step": 1, "target_period": 2}
        agent, experience = made("kuhn_poker", **usual | settings)
        views, generator = tf.range(24) % 12, np.random.default_rng(0)
        rows = GameTransition(views, tf.range(24) // 12, generator.normal(size=24), views[::-1], views % 3 == 0)
        experience.add_transitions(rows, tf.ones(24, bool))
        fit(agent, 4)
        return agent._best_responses[0].network.get_weights()[-1].tolist()

    assert learned() != learned(**change)


def test_replay_fades_with_age_and_ever_more_slowly(eager):
    agent, experience = made("kuhn_poker", memory_capacity=100, learning_starts=1, replay_growth=2)
    games, rows = agent._engine.local.values[0].state.games, tf.range(130)
    experience.add_transitions(GameTransition(rows, rows, tf.zeros(130), rows, rows < 0), rows >= 0)
    for hands, mean_age in [(3, 12), (75, 60), (3 * 10**16, 12 * 10**8)]:  # Kuhn has 12 distinct observations.
        sample = experience.transitions(50_000, agent._age(games, tf.constant(hands, tf.int64)), make_seed(0))
        chances = np.exp(-np.arange(100) / mean_age)
        found = np.bincount(129 - sample.action.numpy(), minlength=100) / 50_000
        np.testing.assert_allclose(found.cumsum(), chances.cumsum() / chances.sum(), atol=0.01)


def test_the_unit_of_rewards_does_not_reach_the_best_response(eager):
    def values(unit):
        agent, experience = made(learning_starts=1, updates_per_step=1, batch_size=8)
        rewards = tf.constant([0, -unit, 4 * unit], tf.float32)
        rows = GameTransition(turns([0, 1, 2]), tf.constant([0, 1, 0]), rewards, turns([1] * 3), rewards != 0)
        experience.add_transitions(rows, [True] * 3)
        update_once(agent, [()], Report.of(3))
        return outputs(agent._best_responses[0].network, turns([1, 2])).numpy()

    assert values(1e-5).max() > 0.5
    np.testing.assert_allclose(values(1e-5), values(1e4), rtol=1e-4)


def test_large_batches_are_for_games_with_few_views_and_a_number_overrides_them():
    def batches(config, views):
        pace = pace_of(config, SimpleNamespace(num_views=views))
        return pace.batch_size, pace.average_batch_size

    assert batches(NFSPConfig(), 936) == (8192, 8192)
    assert batches(NFSPConfig(), 24_576) == batches(NFSPConfig(), None) == (512, 1024)
    assert batches(NFSPConfig(batch_size=7), 936) == (7, 8192)


def test_the_papers_preset_trains_each_seat_by_itself_twice_in_32_hands(eager):
    capacities = {"memory_capacity": 1000, "reservoir_capacity": 1000}
    config = dataclasses.replace(NFSPConfig.preset("paper"), num_envs=32, learning_starts=1, **capacities)
    assert NFSP("kuhn_poker", config).learn(32)["updates"].tolist() == [2 * 2]
