"""From whatever a user gives as a game to a batch of hands, or to a tree."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tfrl.core.errors import closed_on_error
from tfrl.core.references import named_task
from tfrl.envs.teams.members import is_pettingzoo
from tfrl.games import openspiel
from tfrl.games.batches import CompiledGameBatch, GameBatch, TreeGameBatch
from tfrl.games.game import Game
from tfrl.games.hands import PythonGame, PythonGameBatch
from tfrl.games.openspiel_states import ShownGame
from tfrl.games.pettingzoo import pettingzoo_game
from tfrl.games.poker import KuhnPoker, LeducPoker
from tfrl.games.sizes import most_hands, require_room
from tfrl.games.trees.survey import NoTreeError
from tfrl.games.trees.tree_game import TreeGame

#: A name, a `Game`, an OpenSpiel game, or a function that returns one of those or a PettingZoo environment.
GameTask = Any
TableT = TypeVar("TableT", bound=PythonGame)

BUILT_IN: dict[str, Callable[[], Game]] = {"kuhn_poker": KuhnPoker, "leduc_poker": LeducPoker}

#: More hands side by side make a game in Python no quicker.
_ENOUGH_PYTHON_HANDS = 128


def named_game(name: str) -> GameTask:
    """The built-in game called `name`, or else OpenSpiel's."""
    if name in BUILT_IN:
        return _built_in(name)
    return openspiel.load_game(name)


def names_game(name: str) -> bool:
    """Whether `named_game` knows `name`."""
    return name in BUILT_IN or openspiel.has_game(name)


def is_game(task: object) -> bool:
    """Whether `task` is a game object. A name or a function is not looked into."""
    return isinstance(task, Game) or openspiel.is_openspiel_game(task) or is_pettingzoo(task)


def open_games(task: GameTask, num_envs: int, *, at_most: bool = False) -> GameBatch:
    """`num_envs` hands of a game, compiled if it is written in TensorFlow or can be enumerated.

    With `at_most` there are fewer, if so many would not fit or would gain nothing.
    """
    task = named_task(task)
    game = _open(task)
    if is_pettingzoo(game):
        return _pettingzoo_batch(task, game, num_envs, at_most)
    if openspiel.is_openspiel_game(game):
        try:
            game = openspiel.enumerated(game)
        except NoTreeError:
            return _openspiel_batch(openspiel.OpenSpielGame, game, num_envs, at_most)
    if at_most:
        one_hand = _compiled_batch(game, 1)
        num_envs = min(num_envs, most_hands(one_hand))
    return _compiled_batch(game, num_envs)


def open_states(task: GameTask, num_envs: int, *, at_most: bool = False) -> PythonGameBatch:
    """Hands whose states are OpenSpiel's own, as its policies and bots need them."""
    game = _open(task)
    if isinstance(game, KuhnPoker | LeducPoker):
        game = openspiel.load_game(game.registered_name)
    if not openspiel.is_openspiel_game(game):
        raise TypeError(f"OpenSpiel's policies and bots play only OpenSpiel's games, not a {type(game).__name__}.")
    return _openspiel_batch(ShownGame, game, num_envs, at_most)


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


def _compiled_batch(game: Game, num_envs: int) -> CompiledGameBatch:
    if isinstance(game, TreeGame):
        return TreeGameBatch(game, num_envs)
    return CompiledGameBatch(game, num_envs)


def _pettingzoo_batch(task: GameTask, env: object, num_envs: int, at_most: bool) -> PythonGameBatch:
    if env is task:
        raise TypeError("Pass a function that returns the PettingZoo environment: each hand of a batch needs one.")
    first = pettingzoo_game(env, watched=True)
    tables = _tables(first, lambda: pettingzoo_game(task()), num_envs, at_most)
    distinct = {id(table.env.unwrapped) for table in tables}
    if len(distinct) < len(tables):
        raise ValueError("The task must return a new PettingZoo environment each time that it is called.")
    return PythonGameBatch(env, tables)


def _openspiel_batch(kind: type[openspiel.OpenSpielGame], game: Any, num_envs: int, at_most: bool) -> PythonGameBatch:
    first = kind(game)
    return PythonGameBatch(first.game, _tables(first, lambda: kind(game), num_envs, at_most))


def _tables(first: TableT, make: Callable[[], TableT], num_envs: int, at_most: bool) -> list[TableT]:
    """`first` and the others of its batch, which are made only once they are known to fit."""
    with closed_on_error(first):
        if at_most:
            num_envs = min(num_envs, most_hands(first), _ENOUGH_PYTHON_HANDS)
        require_room(first, num_envs)
        return [first, *(make() for _ in range(num_envs - 1))]


@functools.cache
def _built_in(name: str) -> Game:
    return BUILT_IN[name]()


def _open(task: GameTask) -> Any:
    game = named_task(task)
    if callable(game) and not is_game(game):
        game = game()
    if isinstance(game, str):
        game = named_game(game)
    if not is_game(game):
        raise TypeError(
            "The task must be a tfrl.games.Game, an OpenSpiel game or its name, or a function that returns a "
            f"PettingZoo environment, not a {type(game).__name__}."
        )
    return game
