"""Turn-based games: Kuhn and Leduc poker, and the protocols for writing more."""

from tfrl.games.game import Game, Outcome, Turn
from tfrl.games.poker import KuhnPoker, LeducPoker
from tfrl.games.tree import State
from tfrl.games.tree_game import TreeGame

__all__ = ["Game", "KuhnPoker", "LeducPoker", "Outcome", "State", "TreeGame", "Turn"]
