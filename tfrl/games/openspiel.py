"""OpenSpiel's games. OpenSpiel is imported only when one is asked for by name."""

import functools
import importlib.util
import operator
import random
import sys
from typing import TYPE_CHECKING, Annotated, Any

import gymnasium
import numpy as np

from tfrl.core.errors import missing_extra, suggestion
from tfrl.core.settings import Range, checked
from tfrl.core.spaces.observations import MAX_FEATURES, Observations
from tfrl.games.openspiel_trial import require_harmless
from tfrl.games.sizes import require_room
from tfrl.games.trees.survey import NoTreeError
from tfrl.games.trees.tree_game import TreeGame

if TYPE_CHECKING:
    import pyspiel

_TensorSize = Annotated[int, Range(1, MAX_FEATURES)]


def is_openspiel_game(task: object) -> bool:
    """Whether it is a `pyspiel.Game`. Whoever has one has imported OpenSpiel."""
    module = sys.modules.get("pyspiel")
    return module is not None and isinstance(task, module.Game)


def is_simultaneous(game: "pyspiel.Game") -> bool:
    return game.get_type().dynamics.name == "SIMULTANEOUS"


def has_game(name: str) -> bool:
    """Whether OpenSpiel is installed, and has a game called `name`, which may carry parameters."""
    if importlib.util.find_spec("pyspiel") is None:
        return False
    import pyspiel

    short_name, _, _ = name.partition("(")
    return short_name in pyspiel.registered_names()


@functools.lru_cache(maxsize=8)
def load_game(name: str) -> "pyspiel.Game":
    """The game called `name`, which may carry parameters, as in "kuhn_poker(players=3)"."""
    try:
        import pyspiel
    except ImportError as error:
        raise missing_extra(f"The game {name!r} is not built in, so it", "games") from error
    known = pyspiel.registered_names()
    short_name = name.partition("(")[0]
    if short_name not in known:
        raise ValueError(f"OpenSpiel has no game {short_name!r}. {suggestion(short_name, known)}")
    require_harmless(name)
    try:
        return pyspiel.load_game(name)
    except (RuntimeError, LookupError, ValueError) as error:
        raise ValueError(f"OpenSpiel cannot load {name!r}: {' '.join(str(error).split())}") from error


def playable(game: "pyspiel.Game") -> "pyspiel.Game":
    """`game`, with any simultaneous moves made in turn and unseen. Raises, with the reason, if tfrl cannot play it."""
    kind = game.get_type()
    name = kind.short_name
    if kind.dynamics.name == "MEAN_FIELD":
        raise ValueError(f"{name} is a mean-field game, but tfrl needs players who take turns.")
    if game.num_players() < 2:
        raise ValueError(f"{name} has one player, but a game needs two or more. Train TRPO or BDQ on it instead.")
    if not (kind.provides_information_state_tensor or kind.provides_observation_tensor):
        raise ValueError(f"{name} has neither an information-state nor an observation tensor for a network to read.")
    require_harmless(str(game))
    if is_simultaneous(game):
        return _in_turns(_Identity(game))
    return game


def enumerated(game: "pyspiel.Game") -> TreeGame:
    """`game` as arrays. Raises `NoTreeError` if it has none. The last few answers are kept."""
    result = _enumerate(_Identity(game))
    if isinstance(result, str):
        raise NoTreeError(result)
    return result


class OpenSpielGame:
    """Plays one hand of an OpenSpiel game at a time, and draws its chance. Its `game` and `state` have turns."""

    def __init__(self, game: "pyspiel.Game") -> None:
        from open_spiel.python import observation

        game = playable(game)
        self.game = game
        self.num_players = game.num_players()
        self.num_actions = game.num_distinct_actions()
        self.name = _name(game)
        self.max_turns = 2**31 - 1
        features = _features(game)
        self._tensor = f"{features}_tensor"
        size = checked(f"The size of an observation of {self.name}", tensor_size(game), _TensorSize)
        self.observations = Observations(gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float32))
        require_room(self, 1)
        # An observer fills an array, several times faster than a state makes its list. That of a game written in Python
        # may lay it out otherwise.
        if hasattr(game, "make_py_observer"):
            self._observer = None
        elif features == "information_state":
            self._observer = observation.make_observation(game, observation.INFO_STATE_OBS_TYPE)
        else:
            self._observer = observation.make_observation(game)

    def deal(self, seed: int) -> None:
        self._seed = seed
        self._random: random.Random | None = None
        self._begin()
        self._play_chance()

    def turn(self) -> tuple[int, list[Any], list[int]] | None:
        player = self.state.current_player()
        if player < 0:  # Chance has been played, so the hand is over.
            return None
        observation = self.read(self.state, player)
        return player, [observation], self.state.legal_actions()

    def read(self, state: "pyspiel.State", player: int) -> Any:
        """A player's observation, which the next call may overwrite."""
        if self._observer is None:
            return getattr(state, self._tensor)(player)
        self._observer.set_from(state, player)
        return self._observer.tensor

    def play(self, action: int) -> list[float]:
        self._apply(action)
        self._play_chance()
        return self.state.returns()

    def close(self) -> None:
        pass

    def _begin(self) -> None:
        self.state = self.game.new_initial_state()

    def _play_chance(self) -> None:
        while self.state.is_chance_node():
            if self._random is None:  # Not before it is needed: seeding takes as long as several moves.
                self._random = random.Random(self._seed)
            outcomes, probabilities = zip(*self.state.chance_outcomes(), strict=True)
            [outcome] = self._random.choices(outcomes, probabilities)
            self._apply(outcome)

    def _apply(self, action: int) -> None:
        self.state.apply_action(action)


class _Identity:
    """A cache key. OpenSpiel's games have no hash, and different ones from .efg text compare as equal."""

    def __init__(self, game: "pyspiel.Game") -> None:
        self.game = game

    def __hash__(self) -> int:
        return id(self.game)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.game is self.game


@functools.lru_cache(maxsize=8)
def _in_turns(key: _Identity) -> "pyspiel.Game":
    return sys.modules["pyspiel"].convert_to_turn_based(key.game)


@functools.lru_cache(maxsize=4)
def _enumerate(key: _Identity) -> TreeGame | str:
    """The enumerated game, or the reason why there is none."""
    game = OpenSpielGame(key.game).game  # In turns, and of a size that can be played.
    if game.get_type().chance_mode.name == "SAMPLED_STOCHASTIC":
        return "it samples chance itself and hides the probabilities"
    try:
        return _OpenSpielTree(game)
    except NoTreeError as error:
        return error.reason


class _OpenSpielTree(TreeGame):
    # Users cannot mend OpenSpiel's keys, and training does not read them. Only exploitability is refused.
    _refuses_contradictions = False

    def __init__(self, game: "pyspiel.Game") -> None:
        kind = game.get_type()
        self.registered_name = _name(game)
        self._observe = operator.methodcaller(f"{_features(game)}_tensor")
        if not kind.provides_information_state_string:
            self._identify = None
            if kind.information.name == "PERFECT_INFORMATION":
                # The players know all that has happened.
                self._identify = operator.methodcaller("history_str")
        super().__init__(
            game.new_initial_state(), num_players=game.num_players(), num_actions=game.num_distinct_actions()
        )


def tensor_size(game: "pyspiel.Game") -> int:
    """The length of an observation."""
    return getattr(game, f"{_features(game)}_tensor_size")()


def _name(game: "pyspiel.Game") -> str:
    return str(game).removesuffix("()")


def _features(game: "pyspiel.Game") -> str:
    """OpenSpiel's word for the tensor that a network reads."""
    if game.get_type().provides_information_state_tensor:
        return "information_state"
    return "observation"
