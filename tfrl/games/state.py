"""The protocol for a position of a game in plain Python."""

from collections.abc import Hashable, Sequence
from typing import Protocol, Self

import numpy as np


class State(Protocol):
    """A position in a game. The methods are those of an OpenSpiel state."""

    def is_terminal(self) -> bool:
        """Whether the hand is over."""

    def is_chance_node(self) -> bool:
        """Whether chance moves next."""

    def chance_outcomes(self) -> Sequence[tuple[int, float]]:
        """Each of chance's actions, with its probability."""

    def current_player(self) -> int:
        """Who moves next, counted from 0."""

    def legal_actions(self) -> Sequence[int]:
        """What the current player may do."""

    def information_state_tensor(self) -> Sequence[float] | np.ndarray:
        """The current player's observation."""

    def information_state_string(self) -> Hashable:
        """A key that two positions share only if the current player cannot tell them apart."""

    def child(self, action: int) -> Self:
        """The position after an action of the current player or of chance. This position stays as it is."""

    def returns(self) -> Sequence[float]:
        """Each player's total reward so far."""
