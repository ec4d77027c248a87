"""Enumerating a game, given as Python states, into arrays."""

import dataclasses
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.games.state import State
from tfrl.games.trees.survey import NoTreeError, Survey

MAX_STATES = 1_000_000
MAX_TABLE_ENTRIES = 2**26

#: Reads something from a state. One of OpenSpiel's has more methods than `State` lists.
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
        num_levels = self.depth[-1] + 1
        bounds = np.searchsorted(self.depth, np.arange(num_levels + 1))
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds)]


class _Arrival(NamedTuple):
    """A node that is yet to be listed, and the edge that leads to it."""

    parent: int
    action: int
    chance: float
    state: State


class _Node(NamedTuple):
    """One row of a `Tree`. The defaults are those of an ending."""

    parent: int
    action: int
    chance: float
    depth: int
    returns: tuple[float, ...]
    player: int = -1
    view: int = 0
    information_set: int = 0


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
    nodes: list[_Node] = []
    level = list(_arrivals(root, parent=-1, action=0))
    depth = 0
    while level:
        below: list[_Arrival] = []
        for parent, action, chance, state in level:
            returns = tuple(state.returns())
            if state.is_terminal():
                if depth == 0:
                    raise ValueError("The game can end before any player has moved. Give every hand a decision.")
                nodes.append(_Node(parent, action, chance, depth, returns))
                continue
            player = state.current_player()
            legal = tuple(sorted(state.legal_actions()))
            view = views.number(state, player, legal)
            information_set = information_sets.number(state, player, legal, view)
            for move in legal:
                below += _arrivals(state.child(move), parent=len(nodes), action=move)
            nodes.append(_Node(parent, action, chance, depth, returns, player, view, information_set))
        level = below
        depth += 1
    tree = _as_arrays(nodes, views, num_players)
    survey.require_resolved()
    return tree, information_sets.contradiction


def _arrivals(start: State, parent: int, action: int) -> Iterator[_Arrival]:
    """The decisions and endings that chance alone leads to from `start`, which is where the parent's action led."""
    stack = [(1.0, start)]
    while stack:
        probability, state = stack.pop()
        if state.is_terminal() or not state.is_chance_node():
            yield _Arrival(parent, action, probability, state)
            continue
        # Reversed, so that they leave the stack in their own order.
        for outcome, chance in reversed(state.chance_outcomes()):
            if chance > 0:
                stack.append((probability * chance, state.child(outcome)))


def _as_arrays(nodes: list[_Node], views: "_Views", num_players: int) -> Tree:
    returns = _returns_table([node.returns for node in nodes], num_players)
    seats, observations, masks = views.tables()
    return Tree(
        parent=np.array([node.parent for node in nodes]),
        action=np.array([node.action for node in nodes]),
        chance=np.array([node.chance for node in nodes]),
        depth=np.array([node.depth for node in nodes]),
        player=np.array([node.player for node in nodes]),
        view=np.array([node.view for node in nodes]),
        information_set=np.array([node.information_set for node in nodes]),
        returns=returns,
        seats=seats,
        observations=observations,
        masks=masks,
    )


def _returns_table(returns: Sequence[tuple[float, ...]], num_players: int) -> np.ndarray:
    if set(map(len, returns)) != {num_players}:
        raise ValueError(f"returns() must give one number for each of the {num_players} players, in every state.")
    table = np.array(returns, np.float64)
    # Half, since a reward is the difference of two returns.
    largest = np.finfo(np.float32).max / 2
    if not np.all(np.abs(table) < largest):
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
        is_in_range = is_whole and legal[0] >= 0 and legal[-1] < self._num_actions
        if not is_in_range or len(set(legal)) < len(legal):
            raise ValueError(
                f"Legal actions must be distinct integers, from 0 to {self._num_actions - 1}, not {legal}."
            )
        observation = np.array(self._observe(state), np.float32)
        rows = len(self._numbers) + 1
        columns = observation.size + self._num_actions
        if rows * columns > MAX_TABLE_ENTRIES:
            raise NoTreeError(f"it is too large: its observations and masks hold over {MAX_TABLE_ENTRIES:,} numbers")
        key = (player, observation.tobytes(), legal)
        return self._numbers.setdefault(key, len(self._numbers))

    def tables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The seat, the observation and the mask of each view."""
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
