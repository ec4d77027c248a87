import gymnasium
import keras
import numpy as np
import pyspiel
import pytest
from open_spiel.python import policy as openspiel_policy
from open_spiel.python.algorithms import expected_game_score
from support.games import RELAY_REWARDS, RELAY_SEATS, CompiledRelay, RelayState, ZooRelay

import tfrl
from tfrl.core.spaces.actions import DiscreteActions
from tfrl.core.spaces.observations import Observations
from tfrl.games import TreeGame
from tfrl.games.matches import match_returns
from tfrl.games.opponents.players import player_of
from tfrl.games.trees import tree
from tfrl.policies.interface import Interface


def constant_policy(logits, *, features, players=2):
    inputs = [keras.Input([features]), keras.Input([], dtype="int32")]
    head = keras.layers.Dense(len(logits), kernel_initializer="zeros")
    model = keras.Model(inputs, head(inputs[0]) + 0 * keras.ops.cast(inputs[1], "float32")[:, None])
    head.bias.assign(logits)
    observations = Observations(gymnasium.spaces.Box(-np.inf, np.inf, (features,)))
    actions = DiscreteActions(gymnasium.spaces.Discrete(len(logits)))
    return tfrl.Policy(Interface(observations, actions, stochastic=True, masked=True, players=players), model)


@pytest.mark.parametrize(
    "task", [lambda: TreeGame(RelayState(), num_players=3, num_actions=2), CompiledRelay, ZooRelay]
)
def test_seats_rotate_and_the_opponent_fills_the_others(task):
    ones, zeros = (constant_policy(logits, features=1, players=3) for logits in ([0, 99], [99, 0]))
    result = tfrl.evaluate(ones, task, episodes=131, seed=0, opponent=zeros)
    by_seat = [(1 + np.equal(RELAY_SEATS, seat)) @ RELAY_REWARDS[:, seat] for seat in range(3)]
    np.testing.assert_array_equal(result.returns, np.resize(by_seat, 131))
    np.testing.assert_array_equal(result.lengths, [5] * 131)


@pytest.mark.parametrize(("max_states", "episodes"), [(tree.MAX_STATES, 20_000), (10, 2_000)], ids=["arrays", "python"])
def test_the_interval_holds_the_exact_value_against_random_play(monkeypatch, max_states, episodes):
    monkeypatch.setattr(tree, "MAX_STATES", max_states)
    game = pyspiel.load_game("leduc_poker")
    raiser, uniform = openspiel_policy.TabularPolicy(game), openspiel_policy.TabularPolicy(game)
    raiser.action_probability_array[:] = np.eye(3)[1 + raiser.legal_actions_mask[:, 2]]
    first, second = (
        expected_game_score.policy_value(game.new_initial_state(), seats)
        for seats in ([raiser, uniform], [uniform, raiser])
    )
    result = tfrl.evaluate(constant_policy([0, 50, 100], features=30), game, episodes=episodes, seed=0)
    low, high = result.confidence_interval
    assert 1 < low < (first[0] + second[1]) / 2 < high


def test_the_seed_decides_the_hands():
    policy = constant_policy([0, 0], features=11)
    first, again, other = (tfrl.evaluate(policy, "kuhn_poker", episodes=50, seed=seed).returns for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_policy_for_another_game_is_refused():
    kuhn, leduc = constant_policy([0, 0], features=11), constant_policy([0, 0, 0], features=30)
    with pytest.raises(ValueError, match=r"opponent plays a game with .*\(11,\) and 2 actions, but .*\(30,\) and 3"):
        tfrl.evaluate(leduc, "leduc_poker", opponent=kuhn)
    with pytest.raises(ValueError, match="policy plays a game with"):
        tfrl.exploitability(kuhn, "leduc_poker")
    with pytest.raises(TypeError, match="opponent must be a policy"):
        tfrl.evaluate(kuhn, "kuhn_poker", opponent="random")


def test_a_policy_is_played_and_scored_in_its_own_way_unless_it_is_told_another():
    def lengths(deterministic):
        player = player_of(policy, "policy", deterministic)
        return set(match_returns(player, "kuhn_poker", 40, 0, player)[1])

    policy = constant_policy([0, 0.1], features=11)
    assert (lengths(None), lengths(True)) == ({2, 3}, {2})
    policy.own_way = lambda: True
    assert (lengths(None), lengths(False)) == ({2}, {2, 3})
    assert tfrl.exploitability(policy, "kuhn_poker") == pytest.approx(1 / 3)  # That of always betting.
    state = pyspiel.load_game("kuhn_poker").new_initial_state().child(0).child(1)
    assert tfrl.games.openspiel_policy(policy, "kuhn_poker").action_probabilities(state) == {0: 0, 1: 1}
    env = tfrl.games.game_as_env("kuhn_poker", policy, seat=1)
    assert set(tfrl.collect(env, lambda observation: 0, 20)["reward"]) == {-1}
    with pytest.raises(ValueError, match="deterministic= is for tfrl's policies"):
        player_of(lambda observation: 0, "policy", True)


@pytest.mark.parametrize("task", ["kuhn_poker", "kuhn_poker(players=2)", tfrl.games.KuhnPoker], ids=str)
def test_a_function_plays_the_same_hands_as_a_policy(task):
    bettor = tfrl.evaluate(constant_policy([0, 0.1], features=11), task, deterministic=True)
    np.testing.assert_array_equal(tfrl.evaluate(lambda observation: 1, task).returns, bettor.returns)
