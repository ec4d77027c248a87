"""From whatever a user gives as a game to a batch of hands, or to a tree."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from tfrl.games import openspiel
from tfrl.games.batches import CompiledGameBatch, GameBatch, TreeGameBatch
from tfrl.games.game import Game
from tfrl.games.hands import PythonGameBatch
from tfrl.games.pettingzoo import PettingZooGame, is_pettingzoo
from tfrl.games.poker import KuhnPoker, LeducPoker
from tfrl.games.tree import NoTreeError
from tfrl.games.tree_game import TreeGame
from tfrl.references import named_task

#: A name, a `Game`, an OpenSpiel game, or a function that returns one of those or a PettingZoo environment.
GameTask = Any

BUILT_IN: dict[str, Callable[[], Game]] = {"kuhn_poker": KuhnPoker, "leduc_poker": LeducPoker}


def named_game(name: str) -> GameTask:
    """The built-in game called `name`, or else OpenSpiel's."""
    return _built_in(name) if name in BUILT_IN else openspiel.load_game(name)


def is_game(task: Any) -> bool:
    """Whether `task` is a game object. A name or a function is not looked into."""
    return isinstance(task, Game) or openspiel.is_openspiel_game(task) or is_pettingzoo(task)


def open_games(task: GameTask, num_envs: int, *, python_limit: int | None = None) -> GameBatch:
    """`num_envs` hands of a game, compiled if it is written in TensorFlow or can be enumerated.

    A game that must be stepped in Python gets no more than `python_limit`.
    """
    task = named_task(task)
    game = _open(task)
    count = min(num_envs, python_limit or num_envs)
    if is_pettingzoo(game):
        if game is task:
            raise TypeError("Pass a function that returns the PettingZoo environment: each hand of a batch needs one.")
        games = [PettingZooGame(game), *(PettingZooGame(task()) for _ in range(count - 1))]
        if len({id(each.env.unwrapped) for each in games}) < count:
            raise ValueError("The task must return a new PettingZoo environment each time that it is called.")
        return PythonGameBatch(game, games)
    if openspiel.is_openspiel_game(game):
        with contextlib.suppress(NoTreeError):
            return TreeGameBatch(openspiel.enumerated(game), num_envs)
        return PythonGameBatch(game, [openspiel.OpenSpielGame(game) for _ in range(count)])
    return TreeGameBatch(game, num_envs) if isinstance(game, TreeGame) else CompiledGameBatch(game, num_envs)


def open_states(task: GameTask, num_envs: int) -> PythonGameBatch:
    """Hands whose states are OpenSpiel's own, as its policies and bots need them."""
    game = _open(task)
    if isinstance(game, KuhnPoker | LeducPoker):
        game = openspiel.load_game(game.registered_name)
    if not openspiel.is_openspiel_game(game):
        raise TypeError(f"OpenSpiel's policies and bots play only OpenSpiel's games, not a {type(game).__name__}.")
    return PythonGameBatch(game, [openspiel.OpenSpielGame(game) for _ in range(num_envs)])


def open_tree(task: GameTask) -> TreeGame:
    """The enumerated form of a game. Raises `NoTreeError` if it has none."""
    game = _open(task)
    if openspiel.is_openspiel_game(game):
        return openspiel.enumerated(game)
    if not isinstance(game, TreeGame):
        if not isinstance(game, Game) and game is not task:
            game.close()
        raise NoTreeError("only a tfrl.games.TreeGame or an OpenSpiel game lists its moves and chances")
    return game


@functools.cache
def _built_in(name: str) -> Game:
    return BUILT_IN[name]()


def _open(task: GameTask) -> Any:
    task = named_task(task)
    game = task() if callable(task) and not is_game(task) else task
    game = named_game(game) if isinstance(game, str) else game
    if not is_game(game):
        raise TypeError(
            "The task must be a tfrl.games.Game, an OpenSpiel game or its name, or a function that returns a "
            f"PettingZoo environment, not a {type(game).__name__}."
        )
    return openspiel.playable(game) if openspiel.is_openspiel_game(game) else game
