"""Kuhn and Leduc poker, with OpenSpiel's action numbers and information-state tensors."""

import dataclasses
from typing import Annotated, Self

import numpy as np

from tfrl.core.settings import Range, checked
from tfrl.games.trees.tree_game import TreeGame

PASS, BET = range(2)
FOLD, CALL, RAISE = range(3)


class KuhnPoker(TreeGame):
    """Kuhn poker: an ante of 1, one card each from a deck of `num_players + 1`, and at most one bet of 1.

    Actions are 0 to pass or fold, and 1 to bet or call. An observation joins one-hot codes of the seat, of the card,
    and of each action so far.
    """

    def __init__(self, num_players: int = 2) -> None:
        num_players = checked("num_players", num_players, Annotated[int, Range(2, 5)])
        self.registered_name = "kuhn_poker" if num_players == 2 else f"kuhn_poker(players={num_players})"
        super().__init__(KuhnState(num_players), num_players=num_players, num_actions=2)


class LeducPoker(TreeGame):
    """Leduc poker for two: an ante of 1, a private card, a round of betting, a public card and another round.

    The six cards are two each of three ranks. A round allows two raises, of 2 in the first and 4 in the second. A
    pair with the public card wins, or else the higher rank. Actions are 0 to fold, 1 to check or call, and 2 to
    raise. An observation joins one-hot codes of the seat (2), the private card (6), the public card (6), and, for
    four moves in each round, a call or a raise (16).
    """

    registered_name = "leduc_poker"

    def __init__(self) -> None:
        super().__init__(LeducState(), num_players=2, num_actions=3)


@dataclasses.dataclass(frozen=True)
class KuhnState:
    num_players: int
    cards: tuple[int, ...] = ()
    moves: tuple[int, ...] = ()

    def is_terminal(self) -> bool:
        first_bet = self.moves.index(BET) if BET in self.moves else 0
        return len(self.moves) == first_bet + self.num_players

    def is_chance_node(self) -> bool:
        return len(self.cards) < self.num_players

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return _deal(self.num_players + 1, self.cards)

    def current_player(self) -> int:
        return len(self.moves) % self.num_players

    def legal_actions(self) -> list[int]:
        return [PASS, BET]

    def information_state_tensor(self) -> np.ndarray:
        seat = self.current_player()
        seats = self.num_players
        moves = _one_hots(self.moves, rows=2 * seats - 1, size=2)
        return np.concatenate([np.eye(seats)[seat], np.eye(seats + 1)[self.cards[seat]], moves])

    def information_state_string(self) -> str:
        return f"{self.cards[self.current_player()]} {self.moves}"

    def child(self, action: int) -> Self:
        if self.is_chance_node():
            return dataclasses.replace(self, cards=(*self.cards, action))
        return dataclasses.replace(self, moves=(*self.moves, action))

    def returns(self) -> list[float]:
        seats = range(self.num_players)
        if not self.is_terminal():
            return [0.0 for _ in seats]
        stakes = [1 + (BET in self.moves[seat :: self.num_players]) for seat in seats]
        winner = max(seats, key=lambda seat: (stakes[seat], self.cards[seat]))
        return [sum(stakes) * (seat == winner) - stakes[seat] for seat in seats]


@dataclasses.dataclass(frozen=True)
class LeducState:
    cards: tuple[int, ...] = ()  # each player's, then the public one
    rounds: tuple[tuple[int, ...], ...] = ((),)
    stakes: tuple[int, ...] = (1, 1)

    def is_terminal(self) -> bool:
        return FOLD in self.rounds[-1] or (len(self.rounds) == 2 and self._round_is_over())

    def is_chance_node(self) -> bool:
        return len(self.cards) < 2 or (len(self.rounds) == 1 and self._round_is_over())

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return _deal(6, self.cards)

    def current_player(self) -> int:
        return len(self.rounds[-1]) % 2

    def legal_actions(self) -> list[int]:
        raises = self.rounds[-1].count(RAISE)
        return [FOLD] * (raises > 0) + [CALL] + [RAISE] * (raises < 2)

    def information_state_tensor(self) -> np.ndarray:
        seat = self.current_player()
        cards = _one_hots((self.cards[seat], *self.cards[2:]), rows=2, size=6)
        rounds = [_one_hots(tuple(move - CALL for move in each), rows=4, size=2) for each in (*self.rounds, ())[:2]]
        return np.concatenate([np.eye(2)[seat], cards, *rounds])

    def information_state_string(self) -> str:
        return f"{self.cards[self.current_player()]} {self.cards[2:]} {self.rounds}"

    def child(self, action: int) -> Self:
        if self.is_chance_node():
            rounds = (*self.rounds, ()) if len(self.cards) == 2 else self.rounds
            return dataclasses.replace(self, cards=(*self.cards, action), rounds=rounds)
        stakes = list(self.stakes)
        if action != FOLD:
            stakes[self.current_player()] = max(stakes) + 2 * len(self.rounds) * (action == RAISE)
        return dataclasses.replace(self, rounds=(*self.rounds[:-1], (*self.rounds[-1], action)), stakes=tuple(stakes))

    def returns(self) -> list[float]:
        if not self.is_terminal():
            return [0.0, 0.0]
        first, second = self.stakes if FOLD in self.rounds[-1] else map(self._strength, self.cards[:2])
        won = min(self.stakes) * ((first > second) - (first < second))
        return [won, -won]

    def _round_is_over(self) -> bool:
        return len(self.rounds[-1]) >= 2 and self.rounds[-1][-1] == CALL

    def _strength(self, card: int) -> int:
        return 3 if card // 2 == self.cards[2] // 2 else card // 2


def _deal(deck_size: int, dealt: tuple[int, ...]) -> list[tuple[int, float]]:
    return [(card, 1 / (deck_size - len(dealt))) for card in range(deck_size) if card not in dealt]


def _one_hots(values: tuple[int, ...], *, rows: int, size: int) -> np.ndarray:
    """The one-hot codes of `values`, end to end, padded with zeros to `rows` codes."""
    codes = np.zeros((rows, size))
    codes[range(len(values)), values] = 1
    return codes.ravel()
