"""Games: Kuhn and Leduc poker, the protocols for writing more, and ways into environments and OpenSpiel."""

from typing import TYPE_CHECKING

from tfrl.core.lazy import lazy_attributes
from tfrl.games.game import Game, Outcome, Turn
from tfrl.games.poker import KuhnPoker, LeducPoker
from tfrl.games.state import State
from tfrl.games.trees.tree_game import TreeGame

if TYPE_CHECKING:
    from tfrl.games.opponents.env import game_as_env
    from tfrl.games.opponents.openspiel import openspiel_bot, openspiel_policy

__all__ = [
    "Game",
    "KuhnPoker",
    "LeducPoker",
    "Outcome",
    "State",
    "TreeGame",
    "Turn",
    "game_as_env",
    "openspiel_bot",
    "openspiel_policy",
]

__getattr__ = lazy_attributes(
    __name__,
    {
        "tfrl.games.opponents.env": ["game_as_env"],
        "tfrl.games.opponents.openspiel": ["openspiel_bot", "openspiel_policy"],
    },
)
