"""Games that contradict themselves, or whose size is absurd."""

import random

import gymnasium
import pyspiel
import pytest
import tensorflow as tf
from support.games import CompiledRelay, RandomPolicy, RelayState

import tfrl
from tfrl.games import TreeGame, openspiel
from tfrl.games.matches import match_returns
from tfrl.games.opponents.players import player_of
from tfrl.games.registry import open_games

CHANCE = random.Random(0)


def relay(num_actions=2, **changes):
    return TreeGame(type("Changed", (RelayState,), changes)(), num_players=3, num_actions=num_actions)


def time_alone(self):
    return len(self.moves)


def child_in_place(self, action):
    object.__setattr__(self, "moves", (*self.moves, action))
    return self


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"information_state_string": time_alone, "information_state_tensor": lambda s: [sum(s.moves)]}, "contradicts"),
        ({"information_state_string": time_alone, "legal_actions": lambda s: s.moves[-1:] or [0, 1]}, "contradicts"),
        ({"child": child_in_place}, "must return a new state"),
        ({"child": lambda s, action: None}, "must return a new state"),
        ({"child": lambda s, action: RelayState.child(s, CHANCE.randrange(2))}, "belongs in chance nodes"),
        ({"returns": lambda s: [CHANCE.random() * s.is_terminal(), 0, 0]}, "belongs in chance nodes"),
        ({"legal_actions": lambda s: [0, 0.5]}, "distinct integers"),
        ({"current_player": lambda s: 0.5}, "current_player"),
        ({"returns": lambda s: [1e39, 0, 0]}, "finite"),
        ({"information_state_tensor": lambda s: [1.7e9 + len(s.moves)]}, "observation.*float32"),
        ({"returns": lambda s: [(1e9 + sum(s.moves)) * s.is_terminal(), 0, 0]}, "returns.*float32"),
        ({"legal_actions": lambda s: range(10**12)}, "too large"),
        ({"num_actions": 10**9}, "num_actions"),
        (
            {"is_terminal": lambda s: 0 in s.moves, "current_player": lambda s: 0, "returns": lambda s: [0] * 3},
            "endless",
        ),
    ],
)
def test_a_game_in_python_is_refused_with_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        relay(**changes)


def test_an_openspiel_game_with_such_keys_can_be_played_but_has_no_exploitability(monkeypatch):
    monkeypatch.setattr(openspiel._OpenSpielTree, "_identify", staticmethod(lambda state: len(state.history())))
    game = pyspiel.load_game("kuhn_poker")
    assert open_games(game, 1).compiled
    with pytest.raises(ValueError, match="no exact exploitability: it contradicts itself"):
        tfrl.nash_conv(RandomPolicy(), game)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("hanabi(players=6)", "OpenSpiel crashes"),
        ("universal_poker(numRanks=0)", "OpenSpiel crashes"),
        ("gomoku(size=100000)", "too large"),
        ("pig(players=100)", "players"),
    ],
)
def test_parameters_that_openspiel_does_not_check_are_refused(name, message):
    with pytest.raises(ValueError, match=message):
        open_games(name, 1)


def test_so_is_a_loaded_game_that_would_crash_in_play():
    with pytest.raises(ValueError, match="OpenSpiel crashes"):
        open_games(pyspiel.load_game("go_fish(initial_cards=0)"), 1)


def test_a_batch_that_cannot_fit_is_refused_unless_fewer_hands_will_do():
    wide = type("Wide", (CompiledRelay,), {"num_actions": 2**24})
    with pytest.raises(ValueError, match="Lower num_envs to 7 or less"):
        open_games(wide, 256)
    assert open_games(wide, 256, at_most=True).num_envs == 7
    with pytest.raises(ValueError, match="Lower num_envs"):
        open_games("go", 2**20)
    with pytest.raises(ValueError, match="number of hands"):
        tfrl.approximate_exploitability(RandomPolicy(), "kuhn_poker", hands=2 * 10**9)


class Overflowing(CompiledRelay):
    """It shows the time, up to 4, in a space that ends at 2."""

    observation_space = gymnasium.spaces.Discrete(3)

    def observe(self, state):
        return super().observe(state)._replace(observation=tf.identity(state))


def test_an_observation_outside_its_discrete_space_is_refused(eager):
    with pytest.raises(ValueError, match="at step 3 is outside"):
        match_returns(player_of(None), Overflowing(), 2, 0, player_of(None))
    config = tfrl.NFSPConfig(num_envs=2, hidden_sizes=(4,), memory_capacity=1000, reservoir_capacity=1000)
    with pytest.raises(ValueError, match="at step 3 is outside"):
        tfrl.NFSP(Overflowing(), config).learn(2, progress=False)
