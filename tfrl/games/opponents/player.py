"""The protocol of whatever fills a seat, and checks of what it plays."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.games.batches import GameBatch
from tfrl.games.hands import Hands
from tfrl.games.registry import GameTask, open_games, open_states

#: From the records of a batch of compiled turns to weights, [batch, action], by which to draw the actions.
Odds = Callable[[Any], Tensor]


class Player(abc.ABC):
    """A fixed way to play.

    Attributes:
        role: What errors call it.
        reads_states: Whether it needs OpenSpiel's states.
        one_hand_at_a_time: Whether it remembers its hand.
    """

    role = "opponent"
    reads_states = False
    one_hand_at_a_time = False

    def take_seats(self, games: GameBatch, seats: Sequence[int]) -> None:  # noqa: B027
        """Prepares to play any of these seats. Raises if it is made for another game, or for other seats."""

    def in_graph(self, games: GameBatch) -> Odds | None:
        """How it plays inside a compiled game, or None if only Python can tell."""
        return None

    def move(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Its actions in the rows with these numbers."""
        actions = self._choose(hands, rows, generator)
        return legal_actions(actions, hands, rows, f"The {self.role}")

    @abc.abstractmethod
    def _choose(self, hands: Hands, rows: np.ndarray, generator: np.random.Generator) -> ArrayLike: ...


def open_for(players: Sequence[Player], task: GameTask, count: int, *, at_most: bool = False) -> GameBatch:
    """Hands in a form that all these players can read, as `open_games` counts them, or just one if they must."""
    if any(each.one_hand_at_a_time for each in players):
        count = 1
    if any(each.reads_states for each in players):
        return open_states(task, count, at_most=at_most)
    return open_games(task, count, at_most=at_most)


def shown_observation(observations: Observations, leaves: Sequence[ArrayLike], mask: ArrayLike) -> Any:
    """The leaves, nested as the game's own observations are. If those hold the mask, so does this."""
    observation = observations.join(leaves)
    if observations.holds_mask:
        return observation | {MASK_KEY: mask}
    return observation


def legal_actions(actions: ArrayLike, hands: Hands, rows: np.ndarray, who: str) -> np.ndarray:
    """`actions` as integers, if each is legal in its row. A game may crash on one that is not."""
    masks = hands.turn.action_mask[rows]
    # Compared, and not used as an index, since an action may be out of range or no integer.
    column = np.reshape(actions, [len(rows), 1])
    chosen = column == np.arange(masks.shape[1])
    allowed = np.any(chosen & masks, axis=1)
    if not allowed.all():
        row = allowed.argmin()
        legal = np.flatnonzero(masks[row]).tolist()
        raise ValueError(f"{who} played {np.ravel(actions)[row]}, but the legal actions are {legal}.")
    return chosen.argmax(axis=1)


def checked_probabilities(probabilities: ArrayLike, masks: np.ndarray) -> np.ndarray:
    """[batch, action], in float64 and summing to exactly 1 over the legal actions."""
    table = np.asarray(probabilities, np.float64)
    if table.shape != masks.shape:
        raise ValueError(f"The policy gives probabilities of shape {table.shape}, but the game needs {masks.shape}.")
    totals = np.sum(table, axis=-1, where=masks, keepdims=True)
    if not (np.all(table >= 0) and np.allclose(totals, 1, atol=1e-4)):
        raise ValueError("The policy's probabilities must be non-negative and sum to 1 over the legal actions.")
    return table * masks / totals


def draw(probabilities: ArrayLike, masks: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """One action for each row."""
    table = checked_probabilities(probabilities, masks)
    one_hot = generator.multinomial(1, table)
    return one_hot.argmax(axis=1)
