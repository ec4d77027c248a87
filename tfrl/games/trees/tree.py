"""Enumerating a game, given as Python states, into arrays."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl.games.state import State
from tfrl.games.trees.survey import NoTreeError, Survey

MAX_STATES = 1_000_000
MAX_TABLE_ENTRIES = 2**26

Reader = Callable[[Any], Any]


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


def enumerate_tree(
    root: State, num_players: int, num_actions: int, observe: Reader, identify: Reader | None
) -> tuple[Tree, str | None]:
    """The tree below `root`, and in words, any case of one information state that has two views.

    `observe` gives a state's observation, and `identify` the key of its information set.
    """
    survey = Survey(root, observe, MAX_STATES)
    survey.run()
    views = _Views(num_players, num_actions, observe)
    information_sets = _InformationSets(identify)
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
                information_set = information_sets.number(state, player, legal, view)
                below += [(len(rows), each, *stop) for each in legal for stop in _after_chance(state.child(each))]
            elif depth == 0:
                raise ValueError("The game can end before any player has moved. Give every hand a decision.")
            rows.append((parent, action, chance, depth, player, view, information_set, tuple(state.returns())))
        level = below
        depth = depth + 1
    *columns, returns = zip(*rows, strict=True)
    tree = Tree(*map(np.array, columns), _returns_table(returns, num_players), *views.tables())  # type: ignore[call-arg]
    survey.require_resolved()
    return tree, information_sets.contradiction


def _after_chance(state: State) -> Iterator[tuple[float, State]]:
    """The decisions and endings that chance alone leads to, with their probabilities."""
    stack = [(1.0, state)]
    while stack:
        probability, state = stack.pop()
        if state.is_terminal() or not state.is_chance_node():
            yield probability, state
            continue
        outcomes = state.chance_outcomes()
        stack += [(probability * chance, state.child(action)) for action, chance in reversed(outcomes) if chance > 0]


def _returns_table(returns: Sequence[tuple[float, ...]], num_players: int) -> np.ndarray:
    if set(map(len, returns)) != {num_players}:
        raise ValueError(f"returns() must give one number for each of the {num_players} players, in every state.")
    table = np.array(returns, np.float64)
    if not (np.abs(table) < np.finfo(np.float32).max / 2).all():
        raise ValueError("returns() must be finite in every state, also as float32.")
    return table


class _InformationSets:
    """Numbers the information sets as they are met. A policy must play all states of one alike, so it has one view."""

    def __init__(self, identify: Reader | None) -> None:
        self._identify = identify
        self._numbers: dict[Hashable, int] = {}
        self._views: dict[Hashable, int] = {}
        self.contradiction: str | None = None

    def number(self, state: State, player: int, legal: tuple[int, ...], view: int) -> int:
        if self._identify is None:
            return 0
        key = self._identify(state)
        first_view = self._views.setdefault((player, key), view)
        if view != first_view and not self.contradiction:
            self.contradiction = (
                f"player {player} has the information state {key!r} in two positions that differ in its observation "
                f"or its legal actions. One of them is: {state}"
            )
        return self._numbers.setdefault((player, legal, key), len(self._numbers))


class _Views:
    """Numbers the distinct views as they are met."""

    def __init__(self, num_players: int, num_actions: int, observe: Reader) -> None:
        self._num_players = num_players
        self._num_actions = num_actions
        self._observe = observe
        self._numbers: dict[tuple[int, bytes, tuple[int, ...]], int] = {}

    def number(self, state: State, player: int, legal: tuple[int, ...]) -> int:
        if not (isinstance(player, numbers.Integral) and 0 <= player < self._num_players):
            raise ValueError(f"current_player() must be from 0 to {self._num_players - 1}, not {player}, at: {state}")
        is_whole = isinstance(sum(legal), numbers.Integral)
        if not is_whole or legal[0] < 0 or legal[-1] >= self._num_actions or len(set(legal)) < len(legal):
            raise ValueError(
                f"Legal actions must be distinct integers, from 0 to {self._num_actions - 1}, not {legal}."
            )
        observation = np.array(self._observe(state), np.float32)
        if (len(self._numbers) + 1) * (observation.size + self._num_actions) > MAX_TABLE_ENTRIES:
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
