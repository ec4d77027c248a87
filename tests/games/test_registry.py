import sys

import gymnasium
import pettingzoo
import pyspiel
import pytest
from support.games import ZooRelay

from tfrl.games import KuhnPoker, LeducPoker, openspiel
from tfrl.games.registry import named_game, open_games


def test_poker_needs_no_openspiel_and_other_names_say_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspiel", None)
    openspiel.load_game.cache_clear()
    assert isinstance(named_game("leduc_poker"), LeducPoker)
    assert open_games("kuhn_poker", 2).compiled
    with pytest.raises(ImportError, match=r'pip install "\.\[games\]"'):
        named_game("liars_dice")


@pytest.mark.parametrize(
    ("task", "compiled"),
    [
        (KuhnPoker, True),
        ("liars_dice(dice_sides=2)", True),
        (pyspiel.load_game("tiny_hanabi"), True),
        ("turn_based_simultaneous_game(game=matrix_rps())", True),
        ("matrix_rps", True),
        pytest.param(lambda: pettingzoo.make("parallel", "classic/rps-v2"), False, id="parallel"),
        ("connect_four", False),
        ("negotiation", False),
        (ZooRelay, False),
    ],
    ids=str,
)
def test_only_games_that_can_be_enumerated_compile(task, compiled):
    assert open_games(task, 2).compiled == compiled


def zoo(**changes):
    return type("Changed", (ZooRelay,), changes)


SHARED = ZooRelay()


@pytest.mark.parametrize(
    ("task", "error", "message"),
    [
        ("leduc_pokr", ValueError, "Did you mean 'leduc_poker'"),
        ("kuhn_poker(seats=3)", ValueError, "Unknown parameter 'seats'"),
        ("mfg_crowd_modelling", ValueError, "mean-field"),
        ("catch", ValueError, "one player"),
        ("tarok", ValueError, "neither an information-state nor an observation tensor"),
        (lambda: gymnasium.make("CartPole-v1"), TypeError, "must be a tfrl.games.Game"),
        (SHARED, TypeError, "Pass a function"),
        (lambda: SHARED, ValueError, "a new PettingZoo environment"),
        (zoo(action_space=lambda self, agent: gymnasium.spaces.Box(0, 1)), ValueError, "must be Discrete"),
        (zoo(action_space=lambda self, agent: gymnasium.spaces.Discrete(ord(agent))), ValueError, "share one action"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unsupported_game_is_refused_with_the_reason(task, error, message):
    with pytest.raises(error, match=message):
        open_games(task, 2)
