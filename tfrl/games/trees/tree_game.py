"""Games that are played by looking moves up in their tree."""

import functools
import operator
from typing import NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import checked
from tfrl.games.game import Game, Outcome, PlayerCount, Turn
from tfrl.games.sizes import ActionCount
from tfrl.games.state import State
from tfrl.games.trees.best_response import BestResponses, NoBestResponseError
from tfrl.games.trees.tree import Reader, Tree, enumerate_tree
from tfrl.math.seeds import uniform


class _Tables(NamedTuple):
    """A tree as tensors. An edge is a legal action at a node; edge 0 is the deal."""

    first_edge: Tensor  # [node]
    first_child: Tensor  # [edge + 1]
    threshold: Tensor  # [node], the total probability of the earlier outcomes of the same edge
    rewards: Tensor  # [node, player], paid on arrival
    terminal: Tensor  # [node]
    view: Tensor  # [node]
    rank: Tensor  # [view, action], the number of legal actions before this one
    turns: Turn  # [view, ...]


class TreeGame(Game):
    """A small game, written in plain Python, that is enumerated once and then runs compiled.

    Only such games have an exact `tfrl.exploitability`.

    Args:
        initial_state: The position before the deal. See `State`. It is kept as an attribute of that name.
        num_players: Two or more.
        num_actions: The players' actions are numbered from 0 up to this.
    """

    _observe: Reader = operator.methodcaller("information_state_tensor")
    _identify: Reader | None = operator.methodcaller("information_state_string")
    _refuses_contradictions = True

    def __init__(self, initial_state: State, *, num_players: int, num_actions: int) -> None:
        self.num_players = checked("num_players", num_players, PlayerCount)
        self.num_actions = checked("num_actions", num_actions, ActionCount)
        tree, contradiction = enumerate_tree(
            initial_state, self.num_players, self.num_actions, self._observe, self._identify
        )
        if contradiction and self._refuses_contradictions:
            raise ValueError(
                f"The game contradicts itself: {contradiction}. Put all that the player sees into "
                "information_state_string(), or take what it must not know out of its observation and legal actions."
            )
        self.initial_state = initial_state
        self.tree = tree
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, tree.observations.shape[1:], np.float32)
        self.max_turns = int(tree.depth[-1])
        tables = _tabulate(tree)
        most_outcomes = int(np.diff(tables.first_child).max())
        self._search_steps = (most_outcomes - 1).bit_length()
        identified = self._identify is not None
        # Made when first asked for, since training needs none, and not every tree has them.
        self.best_responses = functools.cache(functools.partial(_best_responses, tree, identified, contradiction))
        with tf.init_scope():
            self.tables = tf.nest.map_structure(tf.constant, tables)

    def reset(self, count: int, seed: Tensor) -> Tensor:
        return self._follow(tf.zeros([count], tf.int32), seed)

    def observe(self, state: Tensor) -> Turn:
        view = tf.gather(self.tables.view, state)
        return Turn(*(tf.gather(table, view) for table in self.tables.turns))

    def step(self, state: Tensor, action: Tensor, seed: Tensor) -> Outcome:
        tables = self.tables
        view = tf.gather(tables.view, state)
        rank = tf.gather_nd(tables.rank, tf.stack([view, action], axis=-1))
        edge = tf.gather(tables.first_edge, state) + rank
        # A finished hand is dealt again, which keeps every index in range.
        was_over = tf.gather(tables.terminal, state)
        edge = tf.where(was_over, 0, edge)
        node = self._follow(edge, seed)
        rewards = tf.gather(tables.rewards, node)
        terminated = tf.gather(tables.terminal, node)
        return Outcome(node, rewards, terminated)

    def _follow(self, edge: Tensor, seed: Tensor) -> Tensor:
        """Draws one of each edge's outcomes, by binary search of their thresholds."""
        draw = uniform(tf.shape(edge), seed)
        node = tf.gather(self.tables.first_child, edge)
        last = tf.gather(self.tables.first_child, edge + 1) - 1
        for bit in reversed(range(self._search_steps)):
            ahead = tf.minimum(node + 2**bit, last)
            threshold = tf.gather(self.tables.threshold, ahead)
            node = tf.where(threshold <= draw, ahead, node)
        return node


def _best_responses(tree: Tree, identified: bool, contradiction: str | None) -> BestResponses:
    if not identified:
        raise NoBestResponseError("it does not tell what its players know (no information-state string)")
    responses = BestResponses(tree)
    if contradiction:
        raise NoBestResponseError(f"it contradicts itself, since {contradiction}")
    return responses


def _tabulate(tree: Tree) -> _Tables:
    num_nodes = len(tree.parent)
    # The outcomes of an edge are adjacent, so a node opens one if its parent or its action is new.
    opens_edge = np.ones(num_nodes, bool)
    opens_edge[1:] = (np.diff(tree.parent) != 0) | (np.diff(tree.action) != 0)
    first_child = np.flatnonzero(opens_edge)
    edge_of_node = np.cumsum(opens_edge) - 1
    first_edge = np.searchsorted(tree.parent[first_child], np.arange(num_nodes))

    chance_before_node = np.cumsum(tree.chance) - tree.chance
    chance_before_edge = chance_before_node[first_child]
    threshold = chance_before_node - chance_before_edge[edge_of_node]

    # Whatever the deal pays is held back until the first move, because `reset` gives no rewards.
    paid = np.where(tree.depth[:, None] > 0, tree.returns, 0.0)
    paid_before = paid[np.maximum(tree.parent, 0)]
    rank = np.cumsum(tree.masks, axis=-1) - 1
    return _Tables(
        first_edge=first_edge.astype(np.int32),
        first_child=np.append(first_child, num_nodes).astype(np.int32),
        threshold=threshold.astype(np.float32),
        rewards=(paid - paid_before).astype(np.float32),
        terminal=tree.player < 0,
        view=tree.view.astype(np.int32),
        rank=np.maximum(rank, 0).astype(np.int32),
        turns=Turn(tree.seats, tree.observations, tree.masks),
    )
