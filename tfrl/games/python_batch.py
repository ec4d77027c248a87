"""Hands of games that run in Python, stepped one after the other and reached from the graph."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.errors import Flaw
from tfrl.games.batches import GameBatch
from tfrl.games.game import Outcome, Turn
from tfrl.graph.bridge import Bridge
from tfrl.math.seeds import python_seeds
from tfrl.spaces.checks import require_finite
from tfrl.spaces.masks import check_mask_width
from tfrl.spaces.observations import Observations


class PythonGame(Protocol):
    """One game that plays one hand at a time."""

    name: str
    max_turns: int
    num_players: int
    num_actions: int
    observations: Observations

    def deal(self, seed: int) -> None:
        """Begins a hand, whose chance follows from `seed`."""

    def turn(self) -> tuple[int, Any, np.ndarray] | None:
        """The player to move, its observation and its mask, or None if the hand is over."""

    def play(self, action: int) -> np.ndarray:
        """Makes a move, and gives each player's reward."""

    def close(self) -> None:
        """Releases the game."""


class PythonGameBatch(GameBatch):
    """One hand in each of several games. The state is the batch of turns. Bad values raise before they are used."""

    compiled = False
    checked = True

    def __init__(self, game: Any, games: Sequence[PythonGame]) -> None:
        self._games = games
        self.num_envs = len(games)
        first = games[0]
        self.game = game
        self.bridge = Bridge()
        self.name = first.name
        self.max_turns = first.max_turns
        self.num_players = first.num_players
        self.num_actions = first.num_actions
        self.observations = first.observations
        self._specs = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([self.num_envs, *spec.shape], spec.dtype), self.record_specs()
        )
        self._live = np.zeros(self.num_envs, bool)
        self._moves = 0

    def deal(self, seed: Tensor) -> Turn:
        return self.bridge.call(self._deal, [seed], self._specs)

    def step(self, state: Turn, action: Tensor, seed: Tensor) -> Outcome:
        rewards = tf.TensorSpec([self.num_envs, self.num_players])
        flags = tf.TensorSpec([self.num_envs], tf.bool)
        return self.bridge.call(self._step, [action], Outcome(self._specs, rewards, flags))

    def record(self, state: Turn) -> Turn:
        return state

    def close(self) -> None:
        for game in self._games:
            game.close()

    def _deal(self, seed: np.ndarray) -> Turn:
        for game, own_seed in zip(self._games, python_seeds(seed, self.num_envs), strict=True):
            game.deal(own_seed)
        self._live[:] = True
        self._moves = 0
        turns = self._turns()
        if not self._live.all():
            raise ValueError("The game can end before any player has moved. Give every hand a decision.")
        return turns

    def _step(self, actions: np.ndarray) -> Outcome:
        rewards = np.zeros((self.num_envs, self.num_players), np.float32)
        for index in np.flatnonzero(self._live).tolist():
            rewards[index] = self._games[index].play(int(actions[index]))
        self._moves += 1
        require_finite(Flaw.REWARD, rewards, self._moves)
        return Outcome(self._turns(), rewards, ~self._live)

    def _turns(self) -> Turn:
        """The turns of the hands that go on, and zeros for the others."""
        turns = tf.nest.map_structure(lambda spec: np.zeros(spec.shape, spec.dtype.as_numpy_dtype), self._specs)
        for index in np.flatnonzero(self._live).tolist():
            turn = self._games[index].turn()
            if turn is None:
                self._live[index] = False
                continue
            player, observation, mask = turn
            check_mask_width(mask.shape, [self.num_actions])
            turns.player[index] = player
            turns.action_mask[index] = mask
            leaves = self.observations.arrays(self.observations.split(observation), ())
            for rows, row in zip(turns.observation, leaves, strict=True):
                rows[index] = row
        for leaf, rows in zip(self.observations.leaves, turns.observation, strict=True):
            require_finite(Flaw.OBSERVATION, rows, self._moves, leaf.name)
        if (stuck := self._live & ~turns.action_mask.any(axis=-1)).any():
            raise Flaw.MASK.error(int(stuck.argmax()), self._moves)
        return turns
