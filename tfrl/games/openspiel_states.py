"""Hands whose states are shown to OpenSpiel's own policies and bots."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from tfrl.games.openspiel import OpenSpielGame, is_simultaneous

if TYPE_CHECKING:
    import pyspiel


class Move(NamedTuple):
    """What was played in a state. Where all move at once, `action` has an entry for each seat."""

    state: "pyspiel.State"
    action: int | list[int]


@dataclasses.dataclass
class History:
    """One hand in one form of a game: its first state, its present one, and the moves between."""

    start: "pyspiel.State"
    state: "pyspiel.State"
    moves: list[Move] = dataclasses.field(default_factory=list)


class ShownGame(OpenSpielGame):
    """Keeps each hand both in turns, as tfrl plays it, and as the game itself has it.

    Attributes:
        own_game: The game as the user gave it, perhaps with simultaneous moves.
        listeners: Called after the deal and after every move. Without any, no moves are recorded.
    """

    def __init__(self, game: "pyspiel.Game") -> None:
        super().__init__(game)
        self.own_game = game
        self.listeners: list[Callable[[], None]] = []
        self._converted = is_simultaneous(game)
        if self._converted and game.get_type().chance_mode.name == "SAMPLED_STOCHASTIC":
            raise ValueError(
                f"{game} samples chance itself, so its own state cannot be kept beside the one in turns. For "
                "OpenSpiel's policies and bots, pass pyspiel.convert_to_turn_based(game) as the game."
            )

    def history(self, *, in_turns: bool) -> History:
        """The present hand, in the game's own form or `in_turns`."""
        if in_turns:
            return self._in_turns
        return self._own

    def _begin(self) -> None:
        super()._begin()
        self._in_turns = _new_history(self.state)
        self._own = self._in_turns
        if self._converted:
            self._own = _new_history(self.own_game.new_initial_state())
        self._hidden: dict[int, int] = {}  # by seat, the parts of a simultaneous move that is not yet complete
        self._announce()

    def _apply(self, action: int) -> None:
        seat = self.state.current_player()
        self._extend(self._in_turns, action)
        if self._converted:
            self._apply_to_own(seat, action)
        self._announce()

    def _apply_to_own(self, seat: int, action: int) -> None:
        import pyspiel

        state = self._own.state
        if not state.is_simultaneous_node():
            self._extend(self._own, action)
            return
        self._hidden[seat] = action
        seats = range(self.num_players)
        movers = [each for each in seats if state.legal_actions(each)]
        if all(mover in self._hidden for mover in movers):
            joint_action = [self._hidden.pop(each, pyspiel.INVALID_ACTION) for each in seats]
            self._extend(self._own, joint_action)

    def _extend(self, history: History, action: int | list[int]) -> None:
        if self.listeners:
            history.moves.append(Move(history.state.clone(), action))
        if isinstance(action, list):
            history.state.apply_actions(action)
        else:
            history.state.apply_action(action)

    def _announce(self) -> None:
        for listener in self.listeners:
            listener()


def _new_history(state: "pyspiel.State") -> History:
    return History(start=state.clone(), state=state)
