"""Enumerating a game, given as Python states, into arrays."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol, Self

import numpy as np

MAX_STATES = 1_000_000
MAX_TABLE_ENTRIES = 2**26

Reader = Callable[[Any], Any]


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


class NoTreeError(ValueError):
    """A game cannot be enumerated."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"The game cannot be enumerated: {reason}.")
        self.reason = reason


@dataclasses.dataclass(frozen=True)
class Tree:
    """A game's decisions and endings, its nodes, in breadth-first order. Chance is folded into the edges.

    The children of a node are adjacent and ordered by action. A view is a distinct (seat, observation, mask).
    """

    parent: np.ndarray  # [node], -1 for the first decisions
    action: np.ndarray  # [node], the parent's action that leads here
    chance: np.ndarray  # [node], the probability that it does
    depth: np.ndarray  # [node], the number of decisions before
    player: np.ndarray  # [node], -1 at an ending
    view: np.ndarray  # [node], 0 at an ending
    information_set: np.ndarray  # [node], 0 at an ending
    returns: np.ndarray  # [node, player]
    seats: np.ndarray  # [view]
    observations: np.ndarray  # [view, feature]
    masks: np.ndarray  # [view, action]

    def levels(self) -> list[slice]:
        """The nodes at each depth."""
        bounds = np.searchsorted(self.depth, np.arange(self.depth[-1] + 2))
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


def enumerate_tree(root: State, num_players: int, num_actions: int, observe: Reader, identify: Reader | None) -> Tree:
    """The tree below `root`. `observe` gives a state's observation, and `identify` the key of its information set."""
    _check_size(root)
    views = _Views(num_players, num_actions, observe)
    information_sets: dict[Hashable, int] = {}
    rows: list[tuple] = []
    level = [(-1, 0, chance, state) for chance, state in _after_chance(root)]
    depth = 0
    while level:
        below = []
        for parent, action, chance, state in level:
            player = -1
            view = 0
            information_set = 0
            if not state.is_terminal():
                player = state.current_player()
                legal = tuple(sorted(state.legal_actions()))
                view = views.number(state, player, legal)
                key = (player, legal, identify and identify(state))
                information_set = information_sets.setdefault(key, len(information_sets))
                below += [(len(rows), each, *stop) for each in legal for stop in _after_chance(state.child(each))]
            elif depth == 0:
                raise ValueError("The game can end before any player has moved. Give every hand a decision.")
            rows.append((parent, action, chance, depth, player, view, information_set, tuple(state.returns())))
        level = below
        depth = depth + 1
    *columns, returns = zip(*rows, strict=True)
    return Tree(*map(np.array, columns), _returns_table(returns, num_players), *views.tables())  # type: ignore[call-arg]


def _check_size(root: State) -> None:
    """Raises `NoTreeError` if there are more than `MAX_STATES` states, those of chance included."""
    error = NoTreeError(f"it is too large, with more than {MAX_STATES:,} states")
    # Knuth's (1975) estimate from random playouts spares all but borderline games the count.
    generator = random.Random(0)
    playouts = 100
    estimate = 0
    for _ in range(playouts):
        state = root
        width = 1
        length = 0
        while not state.is_terminal():
            moves = _moves(state)
            state = state.child(generator.choice(moves))
            width = width * len(moves)
            length = length + 1
            estimate += width
            if estimate > 20 * MAX_STATES * playouts or length > MAX_STATES:
                raise error
    stack = [root]
    count = 1
    while stack:
        state = stack.pop()
        if not state.is_terminal():
            moves = _moves(state)
            count += len(moves)
            if count > MAX_STATES:
                raise error
            stack += map(state.child, moves)


def _moves(state: State) -> Sequence[int]:
    moves = [action for action, _ in state.chance_outcomes()] if state.is_chance_node() else state.legal_actions()
    if not moves:
        raise ValueError(f"A state that is not terminal has no legal action: {state}")
    return moves


def _after_chance(state: State) -> Iterator[tuple[float, State]]:
    """The decisions and endings that chance alone leads to, with their probabilities."""
    stack = [(1.0, state)]
    while stack:
        probability, state = stack.pop()
        if state.is_terminal() or not state.is_chance_node():
            yield probability, state
            continue
        outcomes = state.chance_outcomes()
        chances = [chance for _, chance in outcomes]
        if not (abs(sum(chances) - 1) < 1e-5 and min(chances) >= 0):
            raise ValueError(f"Chance's probabilities must be non-negative and sum to 1, not {chances}, at: {state}")
        stack += [(probability * chance, state.child(action)) for action, chance in reversed(outcomes) if chance > 0]


def _returns_table(returns: Sequence[tuple[float, ...]], num_players: int) -> np.ndarray:
    if set(map(len, returns)) != {num_players}:
        raise ValueError(f"returns() must give one number for each of the {num_players} players, in every state.")
    table = np.array(returns, np.float64)
    if not np.isfinite(table).all():
        raise ValueError("returns() must be finite in every state.")
    return table


class _Views:
    """Numbers the distinct views as they are met."""

    def __init__(self, num_players: int, num_actions: int, observe: Reader) -> None:
        self._num_players = num_players
        self._num_actions = num_actions
        self._observe = observe
        self._numbers: dict[tuple[int, bytes, tuple[int, ...]], int] = {}

    def number(self, state: State, player: int, legal: tuple[int, ...]) -> int:
        if not 0 <= player < self._num_players:
            raise ValueError(f"current_player() must be from 0 to {self._num_players - 1}, not {player}, at: {state}")
        if legal[0] < 0 or legal[-1] >= self._num_actions or len(set(legal)) < len(legal):
            raise ValueError(f"Legal actions must be distinct, from 0 to {self._num_actions - 1}, not {legal}.")
        observation = np.array(self._observe(state), np.float32)
        if len(self._numbers) * (observation.size + self._num_actions) > MAX_TABLE_ENTRIES:
            raise NoTreeError(f"it is too large: its observations and masks hold over {MAX_TABLE_ENTRIES:,} numbers")
        return self._numbers.setdefault((player, observation.tobytes(), legal), len(self._numbers))

    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        seats, encoded, legal = zip(*self._numbers, strict=True)
        if len(set(map(len, encoded))) > 1:
            raise ValueError("The observation must have the same length in every state.")
        observations = np.frombuffer(b"".join(encoded), np.float32).reshape(len(seats), -1)
        if not np.isfinite(observations).all():
            raise ValueError("The observation must be finite in every state.")
        masks = np.zeros((len(seats), self._num_actions), bool)
        for mask, actions in zip(masks, legal, strict=True):
            mask[list(actions)] = True
        return np.array(seats, np.int32), observations, masks
