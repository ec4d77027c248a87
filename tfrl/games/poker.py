"""Kuhn and Leduc poker, with OpenSpiel's action numbers and information-state tensors."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np

from tfrl.core.settings import Range, checked
from tfrl.games.trees.tree_game import TreeGame

PASS, BET = range(2)
FOLD, CALL, RAISE = range(3)

_ANTE = 1
_KUHN_BET = 1
_LEDUC_SUITS = 2
_LEDUC_RANKS = 3
_LEDUC_DECK = _LEDUC_SUITS * _LEDUC_RANKS
#: The size of a raise in each round.
_LEDUC_RAISES = (2, 4)
_MOST_RAISES = 2
#: A check, two raises and a call.
_LONGEST_ROUND = 4


class KuhnPoker(TreeGame):
    """Kuhn poker: an ante of 1, one card each from a deck of `num_players + 1`, and at most one bet of 1.

    Actions are 0 to pass or fold, and 1 to bet or call. An observation joins one-hot codes of the seat, of the card,
    and of each action so far.
    """

    def __init__(self, num_players: int = 2) -> None:
        num_players = checked("num_players", num_players, Annotated[int, Range(2, 5)])
        self.registered_name = "kuhn_poker"
        if num_players != 2:
            self.registered_name += f"(players={num_players})"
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
    """A position in Kuhn poker: the card of each seat, and the moves so far."""

    num_players: int
    cards: tuple[int, ...] = ()
    moves: tuple[int, ...] = ()

    def is_terminal(self) -> bool:
        if BET not in self.moves:
            return len(self.moves) == self.num_players
        # Each of the others answers the first bet once.
        return len(self.moves) == self.moves.index(BET) + self.num_players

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
        most_moves = 2 * self.num_players - 1
        seat_code = _one_hots([seat], rows=1, size=self.num_players)
        card_code = _one_hots([self.cards[seat]], rows=1, size=self.num_players + 1)
        move_codes = _one_hots(self.moves, rows=most_moves, size=2)
        return np.concatenate([seat_code, card_code, move_codes])

    def information_state_string(self) -> str:
        return f"{self.cards[self.current_player()]} {self.moves}"

    def child(self, action: int) -> Self:
        if self.is_chance_node():
            return dataclasses.replace(self, cards=(*self.cards, action))
        return dataclasses.replace(self, moves=(*self.moves, action))

    def returns(self) -> list[float]:
        if not self.is_terminal():
            return [0.0] * self.num_players
        seats = range(self.num_players)
        stakes = [self._stake(seat) for seat in seats]
        # The highest card among those who have matched the highest stake takes the pot.
        winner = max(seats, key=lambda seat: (stakes[seat], self.cards[seat]))
        returns = [-float(stake) for stake in stakes]
        returns[winner] += sum(stakes)
        return returns

    def _stake(self, seat: int) -> int:
        own_moves = self.moves[seat :: self.num_players]
        if BET in own_moves:
            return _ANTE + _KUHN_BET
        return _ANTE


@dataclasses.dataclass(frozen=True)
class LeducState:
    """A position in Leduc poker."""

    cards: tuple[int, ...] = ()  # each player's, then the public one
    rounds: tuple[tuple[int, ...], ...] = ((),)  # the moves of each round that has begun
    stakes: tuple[int, ...] = (_ANTE, _ANTE)

    def is_terminal(self) -> bool:
        if FOLD in self._moves:
            return True
        return len(self.rounds) == 2 and self._round_is_over()

    def is_chance_node(self) -> bool:
        if len(self.cards) < 2:
            return True
        return len(self.rounds) == 1 and self._round_is_over()

    def chance_outcomes(self) -> list[tuple[int, float]]:
        return _deal(_LEDUC_DECK, self.cards)

    def current_player(self) -> int:
        return len(self._moves) % 2

    def legal_actions(self) -> list[int]:
        raises = self._moves.count(RAISE)
        if raises == 0:
            return [CALL, RAISE]
        if raises < _MOST_RAISES:
            return [FOLD, CALL, RAISE]
        return [FOLD, CALL]

    def information_state_tensor(self) -> np.ndarray:
        seat = self.current_player()
        seen_cards = [self.cards[seat], *self._public_cards]
        seat_code = _one_hots([seat], rows=1, size=2)
        card_codes = _one_hots(seen_cards, rows=2, size=_LEDUC_DECK)
        round_codes = np.zeros((2, 2 * _LONGEST_ROUND))
        for number, moves in enumerate(self.rounds):
            # Nobody decides after a fold, so it needs no code.
            columns = [move - CALL for move in moves]
            round_codes[number] = _one_hots(columns, rows=_LONGEST_ROUND, size=2)
        return np.concatenate([seat_code, card_codes, round_codes.ravel()])

    def information_state_string(self) -> str:
        own_card = self.cards[self.current_player()]
        return f"{own_card} {self._public_cards} {self.rounds}"

    def child(self, action: int) -> Self:
        if self.is_chance_node():
            return self._after_card(action)
        stakes = list(self.stakes)
        seat = self.current_player()
        if action == CALL:
            stakes[seat] = max(stakes)
        elif action == RAISE:
            stakes[seat] = max(stakes) + _LEDUC_RAISES[len(self.rounds) - 1]
        moves = (*self._moves, action)
        rounds = (*self.rounds[:-1], moves)
        return dataclasses.replace(self, rounds=rounds, stakes=tuple(stakes))

    def returns(self) -> list[float]:
        if not self.is_terminal():
            return [0.0, 0.0]
        if FOLD in self._moves:
            # Only the player who is behind can fold.
            first, second = self.stakes
        else:
            first, second = map(self._strength, self.cards[:2])
        matched = min(self.stakes)
        if first > second:
            return [matched, -matched]
        if first < second:
            return [-matched, matched]
        return [0.0, 0.0]

    @property
    def _moves(self) -> tuple[int, ...]:
        """Those of the current round."""
        return self.rounds[-1]

    @property
    def _public_cards(self) -> tuple[int, ...]:
        return self.cards[2:]

    def _after_card(self, card: int) -> Self:
        dealt = dataclasses.replace(self, cards=(*self.cards, card))
        if len(self.cards) < 2:
            return dealt
        # The public card opens the second round.
        return dataclasses.replace(dealt, rounds=(*self.rounds, ()))

    def _round_is_over(self) -> bool:
        return len(self._moves) >= 2 and self._moves[-1] == CALL

    def _strength(self, card: int) -> int:
        rank = card // _LEDUC_SUITS
        public_rank = self._public_cards[0] // _LEDUC_SUITS
        if rank == public_rank:
            return _LEDUC_RANKS  # A pair is above every rank.
        return rank


def _deal(deck_size: int, dealt: tuple[int, ...]) -> list[tuple[int, float]]:
    """Each card that is left, with its probability."""
    left = [card for card in range(deck_size) if card not in dealt]
    probability = 1 / len(left)
    return [(card, probability) for card in left]


def _one_hots(values: Sequence[int], *, rows: int, size: int) -> np.ndarray:
    """The one-hot codes of `values`, end to end, padded with zeros to `rows` codes."""
    codes = np.zeros((rows, size))
    codes[range(len(values)), values] = 1
    return codes.ravel()
