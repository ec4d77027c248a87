"""Hands that are played from Python, each of which can be dealt anew by itself."""

import abc
import itertools
from collections.abc import Collection, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.graph.bridge import Bridge
from tfrl.core.graph.functions import graph_function
from tfrl.core.spaces.checks import require_finite
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.resolution import ResolutionWatch
from tfrl.games.batches import GameBatch
from tfrl.games.game import Outcome, Turn
from tfrl.math.seeds import python_seeds
from tfrl.math.tensors import select


class PythonGame(Protocol):
    """One game that plays one hand at a time."""

    name: str
    max_turns: int
    num_players: int
    num_actions: int
    observations: Observations

    def deal(self, seed: int) -> None:
        """Begins a hand, whose chance follows from `seed`."""

    def turn(self) -> tuple[int, Sequence[Any], Collection[int]] | None:
        """The player to move, the leaves of its observation and its legal actions, or None if the hand is over."""

    def play(self, action: int) -> Collection[float]:
        """Makes a move, and gives each player's return so far."""

    def close(self) -> None:
        """Releases the game."""


class Hands(abc.ABC):
    """A batch of hands as arrays, which `deal` and `play` change in place. Bad values raise before they are used.

    Attributes:
        turn: The decisions that wait. Those of finished hands mean nothing.
        live: [batch], false where a hand is over.
        returns: [batch, player], so far.
        moves: [batch], by all players.
    """

    def __init__(self, games: GameBatch) -> None:
        self.games = games
        count = games.num_envs
        leaves = tuple(np.zeros([count, *leaf.shape], leaf.dtype) for leaf in games.observations.leaves)
        self.turn = Turn(np.zeros(count, np.int32), leaves, np.zeros([count, games.num_actions], bool))
        self.live = np.zeros(count, bool)
        self.returns = np.zeros([count, games.num_players])
        self.moves = np.zeros(count, int)

    def deal(self, rows: np.ndarray, seed: np.ndarray) -> None:
        """Begins new hands in the rows with these numbers. `seed` is a stateless one."""
        self.live[rows] = True
        self.returns[rows] = 0
        self.moves[rows] = 0
        self._deal(rows, seed)
        if not self.live[rows].all():
            raise ValueError("The game can end before any player has moved. Give every hand a decision.")
        self._check()

    def play(self, rows: np.ndarray, actions: np.ndarray, seed: np.ndarray) -> None:
        """Makes a legal move in each of these rows."""
        self._play(rows, actions, seed)
        self.moves[rows] += 1
        self.live &= self.moves < self.games.max_turns
        self._check()

    @abc.abstractmethod
    def _deal(self, rows: np.ndarray, seed: np.ndarray) -> None: ...

    @abc.abstractmethod
    def _play(self, rows: np.ndarray, actions: np.ndarray, seed: np.ndarray) -> None: ...

    def _check(self) -> None:
        time = int(self.moves.max())
        require_finite(Flaw.REWARD, self.returns, time)
        for leaf, values in zip(self.games.observations.leaves, self.turn.observation, strict=True):
            require_finite(Flaw.OBSERVATION, values, time, leaf.name)
            if leaf.limits is not None:
                least, greatest = leaf.limits
                outside = ((values < least) | (values > greatest)).reshape(len(values), -1).any(axis=1) & self.live
                if outside.any():
                    raise Flaw.OUTSIDE.error(int(outside.argmax()), time, leaf.name)
        players = self.games.num_players
        if (absent := (self.turn.player < 0) | (self.turn.player >= players)).any():
            raise Flaw.PLAYER.error(int(absent.argmax()), time, players=players)
        if (stuck := self.live & ~self.turn.action_mask.any(axis=-1)).any():
            raise Flaw.MASK.error(int(stuck.argmax()), time)


class PythonHands(Hands):
    """One hand in each of the `tables`."""

    def __init__(self, games: GameBatch, tables: Sequence[PythonGame]) -> None:
        super().__init__(games)
        self.tables = tables

    def _deal(self, rows: np.ndarray, seed: np.ndarray) -> None:
        for row, own_seed in zip(rows.tolist(), python_seeds(seed, len(rows)), strict=True):
            self.tables[row].deal(own_seed)
        self._read(rows)

    def _play(self, rows: np.ndarray, actions: np.ndarray, seed: np.ndarray) -> None:
        moves = zip(rows.tolist(), actions.tolist(), strict=True)
        self.returns[rows] = [self.tables[row].play(action) for row, action in moves]
        self._read(rows)

    def _read(self, rows: np.ndarray) -> None:
        """A NumPy call costs more than a move, so all but the observations are written for all rows at once."""
        players, observation, masks = self.turn
        found = []
        for row in rows.tolist():
            if turn := self.tables[row].turn():
                for values, value in zip(observation, turn[1], strict=True):
                    values[row] = value
                found.append((row, turn[0], turn[2]))
        self.live[rows] = False
        masks[rows] = False
        if found:
            going, seats, legal = map(list, zip(*found, strict=True))
            self.live[going] = True
            players[going] = seats
            masks[np.repeat(going, list(map(len, legal))), np.fromiter(itertools.chain(*legal), int)] = True


class CompiledHands(Hands):
    """Hands of a game in TensorFlow. All are stepped, and the results kept for the rows that were asked for."""

    def __init__(self, games: GameBatch) -> None:
        super().__init__(games)
        self._state = None
        self._dealt = graph_function(self._new_hands, xla=False)
        self._stepped = graph_function(self._next_hands, xla=False)

    def _deal(self, rows: np.ndarray, seed: np.ndarray) -> None:
        self._state, turn = self._dealt(self._state, self._spread(rows, True), seed)
        self._keep(turn, rows)

    def _play(self, rows: np.ndarray, actions: np.ndarray, seed: np.ndarray) -> None:
        actions = self._spread(rows, actions.astype(np.int32))
        (self._state, rewards, terminated), turn = self._stepped(self._state, self._spread(rows, True), actions, seed)
        self.returns[rows] += rewards.numpy()[rows]
        self.live[rows] = ~terminated.numpy()[rows]
        self._keep(turn, rows[self.live[rows] & (self.moves[rows] + 1 < self.games.max_turns)])

    def _new_hands(self, state: Any, chosen: Tensor, seed: Tensor) -> tuple[Any, Turn]:
        fresh = self.games.deal(seed)
        state = fresh if state is None else select(chosen, fresh, state)
        return state, self.games.turn(self.games.record(state))

    def _next_hands(self, state: Any, chosen: Tensor, actions: Tensor, seed: Tensor) -> tuple[Outcome, Turn]:
        outcome = self.games.step(state, actions, seed)
        state = select(chosen, outcome.state, state)
        return outcome._replace(state=state), self.games.turn(self.games.record(state))

    def _spread(self, rows: np.ndarray, values: ArrayLike) -> Tensor:
        whole = np.zeros(self.games.num_envs, np.asarray(values).dtype)
        whole[rows] = values
        return tf.constant(whole)

    def _keep(self, turn: Turn, rows: np.ndarray) -> None:
        for kept, values in zip(tf.nest.flatten(self.turn), tf.nest.flatten(turn), strict=True):
            kept[rows] = values.numpy()[rows]


class PythonGameBatch(GameBatch):
    """Games that run in Python, reached from the graph. The state is the batch of turns."""

    compiled = False
    checked = True

    def __init__(self, game: Any, tables: Sequence[PythonGame]) -> None:
        self.num_envs = len(tables)
        first = tables[0]
        self.game = game
        self.bridge = Bridge()
        self.name = first.name
        self.max_turns = first.max_turns
        self.num_players = first.num_players
        self.num_actions = first.num_actions
        self.observations = first.observations
        self.hands = PythonHands(self, tables)
        self._watch = ResolutionWatch(["reward"])
        self._specs = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([self.num_envs, *spec.shape], spec.dtype), self.record_specs()
        )

    def deal(self, seed: Tensor) -> Turn:
        return self.bridge.call(self._deal, [seed], self._specs)

    def step(self, state: Turn, action: Tensor, seed: Tensor) -> Outcome:
        rewards = tf.TensorSpec([self.num_envs, self.num_players])
        flags = tf.TensorSpec([self.num_envs], tf.bool)
        return self.bridge.call(self._step, [action, seed], Outcome(self._specs, rewards, flags))

    def record(self, state: Turn) -> Turn:
        return state

    def close(self) -> None:
        for table in self.hands.tables:
            table.close()

    def _deal(self, seed: np.ndarray) -> Turn:
        self.hands.deal(np.arange(self.num_envs), seed)
        return self.hands.turn

    def _step(self, actions: np.ndarray, seed: np.ndarray) -> Outcome:
        hands = self.hands
        before = hands.returns.copy()
        hands.play(np.flatnonzero(hands.live), actions[hands.live], seed)
        rewards = hands.returns - before
        self._watch.add([rewards])
        return Outcome(hands.turn, rewards, ~hands.live)


def hands_of(games: GameBatch) -> Hands:
    """A batch's hands, to be played from Python."""
    return games.hands if isinstance(games, PythonGameBatch) else CompiledHands(games)
