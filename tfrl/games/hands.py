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
        masks = np.zeros([count, games.num_actions], bool)
        self.turn = Turn(np.zeros(count, np.int32), leaves, masks)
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
        self._check_observations(time)
        num_players = self.games.num_players
        absent = (self.turn.player < 0) | (self.turn.player >= num_players)
        if absent.any():
            raise Flaw.PLAYER.error(int(absent.argmax()), time, players=num_players)
        stuck = self.live & ~self.turn.action_mask.any(axis=-1)
        if stuck.any():
            raise Flaw.MASK.error(int(stuck.argmax()), time)

    def _check_observations(self, time: int) -> None:
        for leaf, values in zip(self.games.observations.leaves, self.turn.observation, strict=True):
            require_finite(Flaw.OBSERVATION, values, time, leaf.name)
            if leaf.limits is None:
                continue
            least, greatest = leaf.limits
            beyond = (values < least) | (values > greatest)
            outside = self.live & beyond.reshape(len(values), -1).any(axis=1)
            if outside.any():
                raise Flaw.OUTSIDE.error(int(outside.argmax()), time, leaf.name)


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
        """Copies the turns at these tables into the arrays."""
        players, observation, masks = self.turn
        live_rows = []
        seats = []
        legal_actions = []
        for row in rows.tolist():
            turn = self.tables[row].turn()
            if turn is None:
                continue
            seat, leaves, legal = turn
            # At once, since a game may reuse the array of its observation.
            for batch, leaf in zip(observation, leaves, strict=True):
                batch[row] = leaf
            live_rows.append(row)
            seats.append(seat)
            legal_actions.append(legal)

        # A NumPy call costs more than a move, so the rest is written for all rows together.
        self.live[rows] = False
        masks[rows] = False
        if live_rows:
            self.live[live_rows] = True
            players[live_rows] = seats
            counts = list(map(len, legal_actions))
            mask_rows = np.repeat(live_rows, counts)
            mask_columns = np.fromiter(itertools.chain(*legal_actions), int)
            masks[mask_rows, mask_columns] = True


class CompiledHands(Hands):
    """Hands of a game in TensorFlow. All are stepped, and the results kept for the rows that were asked for."""

    def __init__(self, games: GameBatch) -> None:
        super().__init__(games)
        self._state = None
        self._dealt = graph_function(self._new_hands, xla=False)
        self._stepped = graph_function(self._next_hands, xla=False)

    def _deal(self, rows: np.ndarray, seed: np.ndarray) -> None:
        chosen = self._spread(rows, True)
        self._state, turn = self._dealt(self._state, chosen, seed)
        self._keep(turn, rows)

    def _play(self, rows: np.ndarray, actions: np.ndarray, seed: np.ndarray) -> None:
        chosen = self._spread(rows, True)
        all_actions = self._spread(rows, actions.astype(np.int32))
        outcome, turn = self._stepped(self._state, chosen, all_actions, seed)
        self._state = outcome.state
        self.returns[rows] += outcome.rewards.numpy()[rows]
        terminated = outcome.terminated.numpy()[rows]
        self.live[rows] = ~terminated
        # The turn of a finished hand may hold anything, and would fail the checks.
        has_turns_left = self.moves[rows] + 1 < self.games.max_turns
        self._keep(turn, rows[~terminated & has_turns_left])

    def _new_hands(self, state: Any, chosen: Tensor, seed: Tensor) -> tuple[Any, Turn]:
        fresh = self.games.deal(seed)
        state = fresh if state is None else select(chosen, fresh, state)
        return state, self.games.turn(self.games.record(state))

    def _next_hands(self, state: Any, chosen: Tensor, actions: Tensor, seed: Tensor) -> tuple[Outcome, Turn]:
        outcome = self.games.step(state, actions, seed)
        state = select(chosen, outcome.state, state)
        return outcome._replace(state=state), self.games.turn(self.games.record(state))

    def _spread(self, rows: np.ndarray, values: ArrayLike) -> Tensor:
        """A batch with the values in these rows, and zeros in the others."""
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

    def __init__(self, game: object, tables: Sequence[PythonGame]) -> None:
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
    if isinstance(games, PythonGameBatch):
        return games.hands
    return CompiledHands(games)
