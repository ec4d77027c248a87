import dataclasses
from operator import itemgetter

import keras
import numpy as np
import pettingzoo
import pytest
import tensorflow as tf
from support.agents import shared_state, update_once
from support.games import CompiledRelay, ZooRelay

import tfrl
from tfrl import NFSP, NFSPConfig
from tfrl.agents.nfsp.memories import Choice
from tfrl.core.reports import Report
from tfrl.extend import GameTransition
from tfrl.extend.config import presets
from tfrl.extend.runs.events import read_curves
from tfrl.games import KuhnPoker
from tfrl.math.seeds import make_seed

SMALL = NFSPConfig(
    num_envs=16,
    hidden_sizes=(8,),
    memory_capacity=500,
    reservoir_capacity=200,
    learning_starts=8,
    average_learning_starts=4,
    batch_size=8,
    average_batch_size=8,
    updates_per_step=1 / 16,
    average_updates_per_step=1 / 16,
)


def small(**changes):
    return dataclasses.replace(SMALL, **changes)


def same_weights(first, second):
    return all(map(np.array_equal, first, second))


@pytest.mark.optimized_xla
@pytest.mark.slow
def test_it_nears_an_equilibrium_of_kuhn_poker_logs_the_way_there_and_exports_it(tmp_path):
    agent = NFSP(KuhnPoker(), NFSPConfig.preset("kuhn_poker"), seed=0)
    history = agent.learn(400_000, run_dir=tmp_path / "run")
    assert tfrl.exploitability(agent.policy, "kuhn_poker") < 0.1
    assert tfrl.evaluate(agent.policy, "kuhn_poker", episodes=8_000, seed=0).confidence_interval[0] > 0.05

    curve = read_curves(tmp_path / "run")["exploitability"]
    hands = history["new_steps"][0]
    assert list(curve) == [hands, *(hands * np.ceil(np.arange(50_000, 400_001, 50_000) / hands))]
    assert curve[agent.steps] == pytest.approx(tfrl.exploitability(agent.policy, "kuhn_poker"))
    assert np.isfinite(history["exploitability"]).sum() == len(curve)

    policy = agent.policy
    policy.export(tmp_path / "export")
    loaded = tfrl.load_policy(tmp_path / "export")
    assert tfrl.exploitability(loaded, "kuhn_poker") == pytest.approx(tfrl.exploitability(policy, "kuhn_poker"))
    king_facing_a_bet = [0, 1, 0, 0, 1, 0, 1, 0, 0, 0, 0]
    served = tf.saved_model.load(tmp_path / "export").signatures["serving_default"](
        observation=tf.constant([king_facing_a_bet] * 2, tf.float32),
        action_mask=tf.constant([[True, True], [True, False]]),
        player=tf.constant([1, 1]),
    )
    np.testing.assert_allclose(served["probabilities"], [[0, 1], [1, 0]], atol=0.02)


def test_each_half_has_its_own_pace_and_each_seat_can_have_its_own_networks(eager):
    made = []

    def network():
        made.append(keras.layers.Dense(5, "tanh"))
        return made[-1]

    config = small(
        share_networks=False,
        anticipation=1.0,
        epsilon=0.5,
        epsilon_decay_steps=16,
        learning_starts=40,
        average_learning_starts=16,
        updates_per_step=2 / 16,
        average_updates_per_step=0.5 / 16,
    )
    agent = NFSP(CompiledRelay(), config, network=network)
    history = agent.learn(64)
    # In an iteration, two seats make 32 decisions each and the third makes 16.
    assert history["memory_size"].tolist() == history["reservoir_size"].tolist() == [80, 160, 240, 320]
    assert history["updates"].tolist() == [0, 4, 6, 6]
    assert history["average_updates"].tolist() == [0, 3, 0, 3]
    assert np.isnan(history["average_loss"]).tolist() == [True, False, True, False]
    np.testing.assert_allclose(history["epsilon"], 0.5 / np.sqrt([2, 3, 4, 5]), rtol=1e-5)
    assert set(history["episode_length"]) == {5} and "exploitability" not in history
    assert len(made) == 9
    by_seat = agent.policy.probabilities(np.ones((3, 1)), player=[0, 1, 2])
    assert len(set(by_seat[:, 0])) == 3


@pytest.mark.slow
def test_it_trains_on_pettingzoo_and_acts_on_its_raw_observations():
    def make():
        return pettingzoo.make("aec", "classic/tictactoe-v3")

    with NFSP(make, SMALL) as agent:
        history = agent.learn(48)
    assert np.isfinite(history["loss"]).all() and 5 <= history["episode_length"].mean() <= 9
    env = make()
    env.reset(seed=0)
    env.step(4)
    probabilities = agent.policy.probabilities(env.observe("player_2"), player=1)
    assert (probabilities > 0).tolist() == [cell != 4 for cell in range(9)]
    assert set(tfrl.evaluate(agent.policy, make, episodes=6, seed=0).returns) <= {-1, 0, 1}


def test_a_game_too_large_to_enumerate_trains_and_resumes_exactly(tmp_path):
    agent = NFSP("pig(winscore=8)", SMALL)
    agent.learn(32)
    agent.save(tmp_path / "checkpoint")
    first, weights = agent.learn(64), agent.policy.model.get_weights()
    agent.restore(tmp_path / "checkpoint")
    np.testing.assert_array_equal(agent.learn(64)["loss"], first["loss"])
    assert np.isfinite(first["average_loss"]).all() and same_weights(weights, agent.policy.model.get_weights())
    with pytest.raises(ValueError, match=r"too large.*tfrl.evaluate"):
        tfrl.exploitability(agent.policy, "pig(winscore=8)")


def test_a_nan_reward_raises_and_reaches_neither_weights_nor_memory(eager):
    class Spoiled(CompiledRelay):
        def step(self, state, action, seed):
            outcome = super().step(state, action, seed)
            bad = (state == 2) & (tf.range(16) == 7)
            return outcome._replace(rewards=tf.where(bad[:, None], np.nan, outcome.rewards))

    agent = NFSP(Spoiled(), SMALL)
    weights = agent.policy.model.get_weights()
    with pytest.raises(tfrl.NonFiniteError, match="reward of environment 7 at step 3"):
        agent.learn(16)
    assert agent.steps == 0 and same_weights(weights, agent.policy.model.get_weights())
    assert np.isfinite(agent._engine.local.values[0].state.memories[0].memory["reward"]).all()


@pytest.mark.slow
def test_an_update_on_two_devices_equals_the_update_on_one(mirrored):
    one = NFSP("kuhn_poker", small(num_envs=32, batch_size=16, average_batch_size=16))
    two = NFSP("kuhn_poker", small(updates_per_step=2 / 16, average_updates_per_step=2 / 16), strategy=mirrored)
    start, seed, report = shared_state(one), make_seed(0), Report.of(32, episodes=32)
    views, actions = tf.range(16) % 12, tf.range(16) // 3 % 2
    batches = GameTransition(views, actions, tf.range(16.0), views[::-1], views % 3 == 0), Choice(views, actions)
    for agent, parts in [(one, [slice(16)]), (two, [slice(8), slice(8, 16)])]:
        for local, part in zip(agent._engine.local.values, parts, strict=True):
            [own], (transitions, choices) = local.state.memories, tf.nest.map_structure(itemgetter(part), batches)
            own.add_transitions(transitions, tf.ones_like(transitions.terminated))
            own.add_choices(choices, tf.ones_like(transitions.terminated), seed)
            own.transitions, own.choices = (lambda *_, rows=rows: rows for rows in (transitions, choices))
    expected, actual = update_once(one, [()], report), update_once(two, [()] * 2, report)
    assert expected["updates"] == expected["average_updates"] == 2
    assert (shared_state(one)["average_policy/0/network/0"] != start["average_policy/0/network/0"]).any()
    for name in ("memory_size", "reservoir_size"):
        assert expected.pop(name) == 2 * actual.pop(name)
    for name, value in (shared_state(one) | expected).items():
        np.testing.assert_allclose((shared_state(two) | actual)[name], value, rtol=1e-3, atol=2e-5, err_msg=name)


def test_closing_the_agent_closes_its_environments():
    envs = []
    NFSP(lambda: envs.append(ZooRelay()) or envs[-1], SMALL).close()
    assert [env.closed for env in envs] == [True] * 16


def test_default_capacities_shrink_for_large_observations(monkeypatch):
    monkeypatch.setattr("tfrl.agents.nfsp.memories.DEFAULT_BYTES", 2**20)
    [experience] = NFSP("chess", NFSPConfig(num_envs=1))._engine.local.values[0].state.memories
    assert experience.reservoir.capacity == 2**20 // (4 + 4 * 1280 + 4674 + 4)


@pytest.mark.parametrize(
    ("task", "changes", "message"),
    [
        ("kuhn_poker", {"reservoir_capacity": 10**13}, "GB"),
        ("kuhn_poker", {"batch_size": 2**20, "hidden_sizes": (512,)}, "batch_size takes about"),
        ("kuhn_poker", {"learning_starts": 501}, "learning would never start"),
        ("kuhn_poker", {"anticipation": 0}, "anticipation must be"),
        ("chess", {"exploitability_period": 100}, "Leave exploitability_period at None.*too large"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, changes, message):
    with pytest.raises(ValueError, match=message):
        NFSP(task, small(**changes))


def test_the_presets_are_valid():
    assert {name for name in presets(NFSPConfig) if NFSPConfig.preset(name) != NFSPConfig()} == {
        "phantom_ttt",
        "paper",
    }
