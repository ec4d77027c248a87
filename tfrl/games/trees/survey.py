"""What is found out about a game before it is enumerated: whether it is small, and whether it repeats itself."""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.core.spaces.resolution import require_resolved
from tfrl.games.game import Game
from tfrl.games.state import State

_PLAYOUTS = 100
#: So many moves of the playouts are made twice, and compared.
_COMPARED_MOVES = 500


class NoTreeError(ValueError):
    """A game cannot be enumerated."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The game cannot be enumerated: {reason}.")
        self.reason = reason


class _Sight(NamedTuple):
    """What the methods of one state give."""

    moves: list[int]
    player: int | None = None
    observation: bytes = b""  # float64, as are the returns
    returns: bytes = b""


class Survey:
    """Walks through the game below `root`, and raises `NoTreeError` if arrays cannot stand for it."""

    def __init__(self, root: State, observe: Callable[[State], ArrayLike], max_states: int) -> None:
        self._root = root
        self._observe = observe
        self._max_states = max_states
        self._generator = random.Random(0)
        self._sights: list[_Sight] = []

    def run(self) -> None:
        # Knuth's (1975) estimate from random playouts spares all but borderline games the count.
        allowance = 20 * self._max_states * _PLAYOUTS
        for _ in range(_PLAYOUTS):
            allowance -= self._play_out(allowance)
        self._count()

    def require_resolved(self) -> None:
        """Raises if float32 would merge the observations or the returns that the playouts met."""
        for name in ("observation", "returns"):
            rows = [np.frombuffer(getattr(each, name)) for each in self._sights if getattr(each, name)]
            require_resolved(name, np.array(rows))

    def _play_out(self, allowance: int) -> int:
        """One random hand's estimate of the number of states."""
        state = self._root
        twin = self._root
        width = 1
        estimate = 0
        depth = 0
        while moves := self._moves(state, depth):
            width *= len(moves)
            estimate += width
            if estimate > allowance:
                raise self._too_large()
            move = self._generator.choice(moves)
            if len(self._sights) < _COMPARED_MOVES:
                state, twin = self._move_twice(state, twin, move)
            else:
                state = state.child(move)
            depth += 1
        return estimate

    def _move_twice(self, state: State, twin: State, move: int) -> tuple[State, State]:
        """Makes a move in two states that were reached alike. A tree would freeze one draw of hidden chance."""
        before = self._sight(state)
        child = state.child(move)
        if child is None or self._sight(state) != before:
            raise NoTreeError(
                f"a state is not the same after child({move}) as before. child must return a new state, and chance "
                f"belongs in chance nodes. The state is: {state}"
            )
        twin = twin.child(move)
        after = self._sight(child)
        if self._sight(twin) != after:
            raise NoTreeError(
                f"the same moves lead to both {child} and {twin}, or these answer differently. Chance belongs in "
                "chance nodes, and states must share nothing that changes"
            )
        self._sights.append(after)
        return child, twin

    def _sight(self, state: State) -> _Sight:
        moves = self._moves(state, depth=0)
        if moves and state.is_chance_node():
            return _Sight(moves)
        returns = np.asarray(state.returns(), np.float64).tobytes()
        if not moves:
            return _Sight(moves, returns=returns)
        observation = np.asarray(self._observe(state), np.float64).tobytes()
        return _Sight(sorted(moves), state.current_player(), observation, returns)

    def _count(self) -> None:
        stack = [(self._root, 0)]
        count = 1
        while stack:
            state, depth = stack.pop()
            moves = self._moves(state, depth)
            count += len(moves)
            if count > self._max_states:
                raise self._too_large()
            stack += [(state.child(move), depth + 1) for move in moves]

    def _moves(self, state: State, depth: int) -> list[int]:
        """What a player or chance may do, which is nothing at the end of a hand."""
        if state.is_terminal():
            return []
        if depth >= Game.max_turns:
            raise NoTreeError(f"it is too large, or endless: a hand can last over {Game.max_turns:,} moves")
        if state.is_chance_node():
            return _possible_outcomes(state)
        legal = state.legal_actions()
        if len(legal) == 0:
            raise ValueError(f"A state that is not terminal has no legal action: {state}")
        if len(legal) > self._max_states:
            raise self._too_large()
        return list(legal)

    def _too_large(self) -> NoTreeError:
        return NoTreeError(f"it is too large, with more than {self._max_states:,} states")


def _possible_outcomes(state: State) -> list[int]:
    outcomes = state.chance_outcomes()
    chances = [chance for _, chance in outcomes]
    if not (abs(sum(chances) - 1) < 1e-5 and min(chances) >= 0):
        raise ValueError(f"Chance's probabilities must be non-negative and sum to 1, not {chances}, at: {state}")
    return [action for action, chance in outcomes if chance > 0]
