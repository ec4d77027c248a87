from .game import Game as Game, Outcome as Outcome, Turn as Turn
from .opponents.env import game_as_env as game_as_env
from .opponents.openspiel import openspiel_bot as openspiel_bot, openspiel_policy as openspiel_policy
from .poker import KuhnPoker as KuhnPoker, LeducPoker as LeducPoker
from .state import State as State
from .trees.tree_game import TreeGame as TreeGame
