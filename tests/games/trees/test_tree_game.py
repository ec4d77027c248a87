import dataclasses

import numpy as np
import pyspiel
import pytest
import tensorflow as tf
from support.games import RELAY_REWARDS, RelayState

from tfrl.games import LeducPoker, TreeGame
from tfrl.games.registry import open_tree
from tfrl.games.trees import tree
from tfrl.math.seeds import fold, make_seed


def test_compiled_leduc_plays_hands_that_openspiel_agrees_with():
    game, count, generator = LeducPoker(), 200, np.random.default_rng(0)
    step = tf.function(game.step, jit_compile=True)
    state, live = game.reset(count, make_seed(0)), np.ones(count, bool)
    histories, returns = [[] for _ in range(count)], np.zeros((count, 2))
    for time in range(game.max_turns):
        player, observation, mask = map(np.asarray, game.observe(state))
        # Nobody folds at once, so that both private cards are seen.
        action = np.argmax(mask * generator.uniform([0, 0.2, 0.2], 1, mask.shape), axis=1).astype(np.int32)
        if time == 1:
            action[action == 0] = 1
        state, rewards, terminated = step(state, action, fold(make_seed(1), time))
        for hand in np.flatnonzero(live):
            histories[hand].append((player[hand], observation[hand], mask[hand], action[hand]))
        returns[live] += rewards.numpy()[live]
        live &= ~terminated.numpy()
    assert not live.any()

    for history, result in zip(histories, returns, strict=True):
        theirs = pyspiel.load_game("leduc_poker").new_initial_state()
        for _, observation, _, _ in history[:2]:
            theirs.apply_action(observation[2:8].argmax())
        for player, observation, mask, action in history:
            if theirs.is_chance_node():
                theirs.apply_action(observation[8:14].argmax())
            assert (player, mask.tolist()) == (theirs.current_player(), theirs.legal_actions_mask())
            assert observation.tolist() == theirs.information_state_tensor()
            theirs.apply_action(action)
        assert theirs.is_terminal() and theirs.returns() == result.tolist()


@dataclasses.dataclass(frozen=True)
class Lottery(RelayState):
    """Chance moves twice, unevenly, before a single decision."""

    odds: tuple = (0.7, 0.0, 0.2, 0.1)

    def is_terminal(self):
        return len(self.moves) == 3

    def is_chance_node(self):
        return len(self.moves) < 2

    def chance_outcomes(self):
        return list(enumerate(self.odds))

    def information_state_tensor(self):
        return [4 * self.moves[0] + self.moves[1]]


def test_chance_is_drawn_with_its_probabilities():
    game = TreeGame(Lottery(), num_players=3, num_actions=2)
    drawn = game.observe(game.reset(200_000, make_seed(3))).observation.numpy().astype(int).ravel()
    shares, expected = np.bincount(drawn, minlength=16) / len(drawn), np.outer(Lottery.odds, Lottery.odds).ravel()
    np.testing.assert_allclose(shares, expected, atol=0.004)
    assert not shares[expected == 0].any()


def test_rewards_during_play_come_with_their_moves():
    game, seed = TreeGame(RelayState(), num_players=3, num_actions=2), make_seed(0)
    state = game.reset(2, seed)
    for time, expected in enumerate(RELAY_REWARDS):
        state, rewards, terminated = game.step(state, tf.constant([0, 1]), seed)
        np.testing.assert_array_equal(rewards, [expected, 2 * expected])
        assert terminated.numpy().tolist() == [time == 4] * 2


def test_positions_that_look_alike_share_a_view_but_not_an_information_set():
    nim = open_tree("nim(pile_sizes=1;2;2)").tree
    assert len(nim.seats) < len(set(nim.information_set)) == np.sum(nim.player >= 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"legal_actions": lambda self: []}, "no legal action"),
        ({"legal_actions": lambda self: [0, 2]}, "from 0 to 1"),
        ({"current_player": lambda self: 3}, "current_player"),
        ({"returns": lambda self: [0, 0]}, "each of the 3 players"),
        ({"returns": lambda self: [0, 0, np.nan]}, "finite"),
        ({"information_state_tensor": lambda self: [0, *self.moves]}, "same length"),
        ({"information_state_tensor": lambda self: [np.inf]}, "finite"),
        ({"is_terminal": lambda self: True}, "before any player has moved"),
        ({"is_terminal": lambda self: False, "child": lambda self, action: self}, "too large"),
    ],
)
def test_a_broken_state_is_refused_with_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        TreeGame(type("Broken", (RelayState,), changes)(), num_players=3, num_actions=2)


def test_chances_must_sum_to_one():
    with pytest.raises(ValueError, match="sum to 1"):
        TreeGame(Lottery(odds=(0.5, 0.4)), num_players=3, num_actions=2)


def test_the_size_limit_is_exact(monkeypatch):
    root = pyspiel.load_game("kuhn_poker").new_initial_state()
    monkeypatch.setattr(tree, "MAX_STATES", 58)
    assert TreeGame(root, num_players=2, num_actions=2).max_turns == 3
    monkeypatch.setattr(tree, "MAX_STATES", 57)
    with pytest.raises(ValueError, match="more than 57 states"):
        TreeGame(root, num_players=2, num_actions=2)


def test_a_huge_game_is_refused_after_a_few_moves():
    calls = []

    class Wide(RelayState):
        def legal_actions(self):
            return range(1000)

        def child(self, action):
            calls.append(action)
            return super().child(action)

    with pytest.raises(ValueError, match="too large"):
        TreeGame(Wide(), num_players=3, num_actions=1000)
    assert len(calls) < 10


def test_large_tables_are_refused(monkeypatch):
    monkeypatch.setattr(tree, "MAX_TABLE_ENTRIES", 8)
    with pytest.raises(ValueError, match="observations and masks"):
        TreeGame(RelayState(), num_players=3, num_actions=2)
