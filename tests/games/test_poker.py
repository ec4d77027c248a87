import numpy as np
import pyspiel
import pytest

from tfrl.games import KuhnPoker, LeducPoker
from tfrl.games.poker import KuhnState, LeducState
from tfrl.games.registry import open_tree


@pytest.mark.parametrize(
    ("root", "name", "size"),
    [
        (KuhnState(2), "kuhn_poker", 58),
        (KuhnState(3), "kuhn_poker(players=3)", 617),
        (LeducState(), "leduc_poker", 9457),
    ],
)
def test_rules_match_openspiel_at_every_node(root, name, size):
    stack, count, information_sets = [(root, pyspiel.load_game(name).new_initial_state())], 0, set()
    while stack:
        (ours, theirs), count = stack.pop(), count + 1
        assert ours.is_terminal() == theirs.is_terminal()
        assert ours.returns() == theirs.returns()
        if ours.is_terminal():
            continue
        assert ours.is_chance_node() == theirs.is_chance_node()
        if ours.is_chance_node():
            np.testing.assert_allclose(ours.chance_outcomes(), theirs.chance_outcomes())
        else:
            assert (ours.current_player(), ours.legal_actions()) == (theirs.current_player(), theirs.legal_actions())
            assert ours.information_state_tensor().tolist() == theirs.information_state_tensor()
            information_sets.add((ours.information_state_string(), theirs.information_state_string()))
        stack += [(ours.child(action), theirs.child(action)) for action in theirs.legal_actions()]
    assert count == size
    assert {len(set(keys)) for keys in zip(*information_sets, strict=True)} == {len(information_sets)}


@pytest.mark.parametrize(("game", "name"), [(KuhnPoker, "kuhn_poker"), (LeducPoker, "leduc_poker")])
def test_arrays_equal_those_of_the_enumerated_openspiel_game(game, name):
    theirs = vars(open_tree(pyspiel.load_game(name)).tree)
    for field, array in vars(game().tree).items():
        np.testing.assert_allclose(array, theirs[field], err_msg=field)


@pytest.mark.parametrize("count", [1, 6, 2.0])
def test_kuhn_refuses_other_numbers_of_players(count):
    with pytest.raises((ValueError, TypeError), match="num_players"):
        KuhnPoker(count)
