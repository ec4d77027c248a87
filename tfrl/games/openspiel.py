"""OpenSpiel's games. OpenSpiel is imported only when one is asked for by name."""

import functools
import operator
import random
import sys
from typing import Any

import gymnasium
import numpy as np

from tfrl.errors import missing_extra, suggestion
from tfrl.games.tree import NoTreeError
from tfrl.games.tree_game import TreeGame
from tfrl.spaces.observations import Observations


def is_openspiel_game(task: Any) -> bool:
    return isinstance(task, getattr(sys.modules.get("pyspiel"), "Game", ()))


@functools.lru_cache(maxsize=8)
def load_game(name: str) -> Any:
    """The game called `name`, which may carry parameters, as in "kuhn_poker(players=3)"."""
    try:
        import pyspiel
    except ImportError as error:
        raise missing_extra(f"The game {name!r} is not built in, so it", "games") from error
    known = pyspiel.registered_names()
    short_name = name.partition("(")[0]
    if short_name not in known:
        raise ValueError(f"OpenSpiel has no game {short_name!r}. {suggestion(short_name, known)}")
    try:
        return pyspiel.load_game(name)
    except (pyspiel.SpielError, IndexError) as error:
        raise ValueError(f"OpenSpiel cannot load {name!r}: {' '.join(str(error).split())}") from error


def check_supported(game: Any) -> None:
    """Raises, with the reason, unless `game` has turns, several players and a tensor to observe."""
    kind = game.get_type()
    name = kind.short_name
    if kind.dynamics.name == "SIMULTANEOUS":
        raise ValueError(
            f"The players of {name} move simultaneously, but tfrl needs turns. "
            f'Play "turn_based_simultaneous_game(game={game})", or pass the game to pyspiel.convert_to_turn_based.'
        )
    if kind.dynamics.name != "SEQUENTIAL":
        raise ValueError(f"{name} is a mean-field game, but tfrl needs players who take turns.")
    if game.num_players() < 2:
        raise ValueError(f"{name} has one player, but a game needs two or more. Train TRPO or BDQ on it instead.")
    if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
        raise ValueError(f"{name} has neither an information-state nor an observation tensor for a network to read.")


def enumerated(game: Any) -> TreeGame:
    """`game` as arrays. Raises `NoTreeError` if it has none. The last few answers are kept."""
    result = _enumerate(_Identity(game))
    if isinstance(result, str):
        raise NoTreeError(result)
    return result


class OpenSpielGame:
    """Plays one hand of an OpenSpiel game at a time, and draws its chance."""

    def __init__(self, game: Any) -> None:
        self._game = game
        self.num_players = game.num_players()
        self.num_actions = game.num_distinct_actions()
        self.name = _name(game)
        self.max_turns = 2**31 - 1
        features = _features(game)
        self._tensor = f"{features}_tensor"
        size = getattr(game, f"{features}_tensor_size")()
        self.observations = Observations(gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32))

    def deal(self, seed: int) -> None:
        self._state = self._game.new_initial_state()
        self._random = random.Random(seed)
        self._returns = np.zeros(self.num_players)
        self._play_chance()

    def turn(self) -> tuple[int, np.ndarray, np.ndarray] | None:
        if self._state.is_terminal():
            return None
        player = self._state.current_player()
        mask = np.zeros(self.num_actions, bool)
        mask[self._state.legal_actions()] = True
        return player, np.array(getattr(self._state, self._tensor)(player), np.float32), mask

    def play(self, action: int) -> np.ndarray:
        self._state.apply_action(action)
        self._play_chance()
        before = self._returns
        self._returns = np.array(self._state.returns())
        return self._returns - before

    def close(self) -> None:
        pass

    def _play_chance(self) -> None:
        while self._state.is_chance_node():
            self._state.apply_action(self._random.choices(*zip(*self._state.chance_outcomes(), strict=True))[0])


class _Identity:
    """A cache key. OpenSpiel's games have no hash, and different ones from .efg text compare as equal."""

    def __init__(self, game: Any) -> None:
        self.game = game

    def __hash__(self) -> int:
        return id(self.game)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.game is self.game


@functools.lru_cache(maxsize=4)
def _enumerate(key: _Identity) -> TreeGame | str:
    """The enumerated game, or the reason why there is none."""
    if key.game.get_type().chance_mode.name == "SAMPLED_STOCHASTIC":
        return "it samples chance itself and hides the probabilities"
    try:
        return _OpenSpielTree(key.game)
    except NoTreeError as error:
        return error.reason


class _OpenSpielTree(TreeGame):
    def __init__(self, game: Any) -> None:
        kind = game.get_type()
        self.registered_name = _name(game)
        self._observe = operator.methodcaller(f"{_features(game)}_tensor")
        if not kind.provides_information_state_string:
            perfect = kind.information.name == "PERFECT_INFORMATION"
            self._identify = operator.methodcaller("history_str") if perfect else None
        super().__init__(
            game.new_initial_state(), num_players=game.num_players(), num_actions=game.num_distinct_actions()
        )


def _name(game: Any) -> str:
    return str(game).removesuffix("()")


def _features(game: Any) -> str:
    return "information_state" if game.get_type().provides_information_state_tensor else "observation"
