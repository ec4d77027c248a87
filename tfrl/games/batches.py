"""The one protocol through which hands are played, and its implementations for games in TensorFlow."""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.bridge import Bridge
from tfrl.core.settings import Count, checked
from tfrl.core.spaces.checks import TracedBatch
from tfrl.core.spaces.observations import Observations
from tfrl.games.game import Game, Outcome, PlayerCount, Turn
from tfrl.games.sizes import ActionCount, require_room
from tfrl.games.trees.tree_game import TreeGame

T = TypeVar("T")


class GameBatch(abc.ABC):
    """A batch of hands that are dealt together and played to the end. Observations are tuples of leaves.

    A *record* is what memories keep of a batch of turns: the turns themselves, unless less will do.

    Attributes:
        game: The `Game`, the OpenSpiel game, or one of the PettingZoo environments.
        compiled: Whether dealing and stepping compile with XLA.
        checked: Whether its turns are known to be finite and playable.
        num_views: How many distinct turns the game has, if that is known.
    """

    num_views: int | None = None
    game: Any
    name: str
    num_envs: int
    num_players: int
    num_actions: int
    max_turns: int
    observations: Observations
    compiled: bool
    checked: bool
    bridge: Bridge

    @abc.abstractmethod
    def deal(self, seed: Tensor) -> Any:
        """The state of new hands. Earlier hands are forgotten."""

    @abc.abstractmethod
    def step(self, state: Any, action: Tensor, seed: Tensor) -> Outcome:
        """One move in each hand. What it gives for a finished hand means nothing."""

    @abc.abstractmethod
    def record(self, state: Any) -> Any:
        """The record of the turns that are to be played."""

    def record_specs(self) -> Any:
        """The shapes and dtypes of the record of one turn."""
        leaves = tuple(tf.TensorSpec(leaf.shape, leaf.dtype) for leaf in self.observations.leaves)
        return Turn(tf.TensorSpec([], tf.int32), leaves, tf.TensorSpec([self.num_actions], tf.bool))

    def of_records(self, function: Callable[[Turn], T], rows: int) -> Callable[[Any], T]:
        """`function`, which treats each turn by itself, as a function of records. It will be given `rows` in all."""
        return function

    def turn(self, record: Any) -> Turn:
        """The turns that `record` stands for."""
        return record

    def close(self) -> None:  # noqa: B027
        """Releases the games."""


class CompiledGameBatch(GameBatch):
    """Hands of a `Game`. Shapes and dtypes are checked while tracing."""

    compiled = True
    checked = False

    def __init__(self, game: Game, num_envs: int) -> None:
        self.game = game
        self.bridge = Bridge()
        self.name = getattr(game, "registered_name", type(game).__name__)
        self.num_envs = num_envs
        for name in ("num_players", "num_actions", "observation_space"):
            if not hasattr(game, name):
                raise TypeError(f"{self.name} has no {name}. See tfrl.games.Game for the attributes to set.")
        self.num_players = checked("num_players", game.num_players, PlayerCount)
        self.num_actions = checked("num_actions", game.num_actions, ActionCount)
        self.max_turns = checked("max_turns", game.max_turns, Count)
        self.observations = Observations(game.observation_space)
        require_room(self, num_envs)
        self._batch = TracedBatch(self.name, num_envs)

    def deal(self, seed: Tensor) -> Any:
        return self._batch.first_state(self.game.reset(self.num_envs, seed))

    def step(self, state: Any, action: Tensor, seed: Tensor) -> Outcome:
        outcome = self.game.step(state, action, seed)
        if not isinstance(outcome, tuple) or len(outcome) != len(Outcome._fields):
            raise TypeError(f"step() of {self.name} must return tfrl.games.Outcome(state, rewards, terminated).")
        next_state, rewards, terminated = outcome
        return Outcome(
            self._batch.next_state(state, next_state),
            self._batch.shaped("rewards", rewards, [self.num_players], tf.float32),
            self._batch.shaped("terminated", terminated, [], tf.bool),
        )

    def record(self, state: Any) -> Any:
        turn = self.game.observe(state)
        if not isinstance(turn, tuple) or len(turn) != len(Turn._fields):
            raise TypeError(f"observe() of {self.name} must return tfrl.games.Turn(player, observation, action_mask).")
        player, observation, mask = turn
        values = self.observations.split(observation)
        player = self._batch.shaped("player", player, [], tf.int32)
        leaves = []
        for leaf, value in zip(self.observations.leaves, values, strict=True):
            leaves.append(self._batch.shaped(leaf.name, value, leaf.shape, tf.as_dtype(leaf.dtype)))
        mask = self._batch.shaped("action_mask", mask, [self.num_actions], tf.bool)
        return Turn(player, tuple(leaves), mask)


class TreeGameBatch(CompiledGameBatch):
    """Hands of an enumerated game. A record is the number of a view, so memories are small.

    When there are fewer views than rows, a network runs once on all views and its results are looked up.
    """

    game: TreeGame
    checked = True

    def __init__(self, game: TreeGame, num_envs: int) -> None:
        super().__init__(game, num_envs)
        self.num_views = len(game.tree.seats)

    def record(self, state: Tensor) -> Tensor:
        return tf.gather(self.game.tables.view, state)

    def record_specs(self) -> tf.TensorSpec:
        return tf.TensorSpec([], tf.int32)

    def of_records(self, function: Callable[[Turn], T], rows: int) -> Callable[[Tensor], T]:
        views = self._views()
        if len(self.game.tree.seats) > rows:
            return lambda record: function(_gather(views, record))
        results = function(views)
        return lambda record: _gather(results, record)

    def turn(self, record: Tensor) -> Turn:
        return _gather(self._views(), record)

    def _views(self) -> Turn:
        views = self.game.tables.turns
        return views._replace(observation=(views.observation,))


def _gather(tables: T, rows: Tensor) -> T:
    return tf.nest.map_structure(lambda table: tf.gather(table, rows), tables)
