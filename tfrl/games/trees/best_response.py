"""Exact values and best responses on a game tree, in sequence form (Koller, Megiddo and von Stengel 1996).

A player's sequence at a node is its last decision on the way there: a legal action at one of its information sets.
"""

from typing import NamedTuple

import numpy as np

from tfrl.games.trees.tree import Tree


class NoBestResponseError(ValueError):
    """A game has a tree, but backward induction cannot find a best response in it."""


class _Stage(NamedTuple):
    """The information sets that one player meets after a given number of its own decisions."""

    parents: np.ndarray  # [information set], the sequence that leads to it
    sequences: np.ndarray  # their own sequences, one set after another
    starts: np.ndarray  # [information set], where its own begin in `sequences`


class _Sequences(NamedTuple):
    """The sequences of all players, numbered together. Number 0 is the empty one, before any decision."""

    total: int
    at_endings: np.ndarray  # [player, ending]
    stages: list[list[_Stage]]  # each player's, the earliest first


class BestResponses:
    """Works out how much each player could gain by deviating alone. All that depends only on the tree is kept."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._levels = tree.levels()
        self._endings = np.flatnonzero(tree.player < 0)
        self._sequences = _find_sequences(tree, self._endings)

    def gains(self, probabilities: np.ndarray) -> np.ndarray:
        """[player]: the best response's value minus the policy's, for `probabilities` [view, action]."""
        reach = self._reach(probabilities)
        returns = self.tree.returns[self._endings]
        gains = []
        for player in range(returns.shape[1]):
            # Each ending counts by how likely the others and chance are to allow it.
            others_reach = np.delete(reach, player, axis=0).prod(axis=0)
            payoffs = returns[:, player] * others_reach
            policy_value = np.sum(payoffs * reach[player])
            gains.append(self._best_value(player, payoffs) - policy_value)
        return np.array(gains)

    def _best_value(self, player: int, payoffs: np.ndarray) -> float:
        """Backward induction: each information set passes the value of its best action to the sequence before it."""
        sequences = self._sequences
        values = np.bincount(sequences.at_endings[player], weights=payoffs, minlength=sequences.total)
        for stage in reversed(sequences.stages[player]):
            best = np.maximum.reduceat(values[stage.sequences], stage.starts)
            np.add.at(values, stage.parents, best)
        return values[0]

    def _reach(self, probabilities: np.ndarray) -> np.ndarray:
        """[player + 1, ending]: each player's factor in the probability of an ending, and lastly that of chance."""
        tree = self.tree
        num_nodes, num_players = tree.returns.shape
        reach = np.ones((num_players + 1, num_nodes))
        reach[-1] = tree.chance
        for level in self._levels[1:]:
            nodes = np.arange(level.start, level.stop)
            parents = tree.parent[level]
            movers = tree.player[parents]
            views = tree.view[parents]
            reach[movers, nodes] = probabilities[views, tree.action[level]]
            reach[:, level] *= reach[:, parents]
        return reach[:, self._endings]


def _find_sequences(tree: Tree, endings: np.ndarray) -> _Sequences:
    """Numbers the sequences, and groups each player's information sets into stages."""
    decisions = np.flatnonzero(tree.player >= 0)
    information_sets = tree.information_set[decisions]
    # One node stands for each information set.
    _, places = np.unique(information_sets, return_index=True)
    examples = decisions[places]
    # An information set has a run of numbers, one for each legal action.
    legal_counts = tree.masks.sum(axis=-1)
    sizes = legal_counts[tree.view[examples]]
    firsts = 1 + _starts(sizes)

    sequence, moves_made = _sequences_at_nodes(tree, firsts)
    owners = tree.player[examples]
    parents = sequence[owners, examples]
    depths = moves_made[owners, examples]
    # With perfect recall, a player comes to all nodes of an information set by the same sequence.
    arrivals = sequence[tree.player[decisions], decisions]
    if np.any(arrivals != parents[information_sets]):
        raise NoBestResponseError("its players can forget their own earlier decisions (imperfect recall)")

    stages = []
    for player in range(len(sequence)):
        owned = owners == player
        own_stages = []
        for depth in np.unique(depths[owned]):
            chosen = owned & (depths == depth)
            own_stages.append(_stage(parents[chosen], firsts[chosen], sizes[chosen]))
        stages.append(own_stages)
    total = 1 + int(sizes.sum())
    return _Sequences(total, sequence[:, endings], stages)


def _sequences_at_nodes(tree: Tree, firsts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each player's sequence at each node, and the number of its decisions before. Both are [player, node].

    `firsts` is the first sequence of each information set.
    """
    num_nodes, num_players = tree.returns.shape
    sequence = np.zeros((num_players, num_nodes), np.int64)
    moves_made = np.zeros_like(sequence)
    rank_among_legal = np.cumsum(tree.masks, axis=-1) - 1
    for level in tree.levels()[1:]:
        nodes = np.arange(level.start, level.stop)
        parents = tree.parent[level]
        sequence[:, level] = sequence[:, parents]
        moves_made[:, level] = moves_made[:, parents]
        # They change only for the player who has just moved.
        movers = tree.player[parents]
        first = firsts[tree.information_set[parents]]
        rank = rank_among_legal[tree.view[parents], tree.action[level]]
        sequence[movers, nodes] = first + rank
        moves_made[movers, nodes] += 1
    return sequence, moves_made


def _stage(parents: np.ndarray, firsts: np.ndarray, sizes: np.ndarray) -> _Stage:
    """The stage of the information sets that have these parents, first sequences and numbers of actions."""
    starts = _starts(sizes)
    shifts = np.repeat(firsts - starts, sizes)
    sequences = np.arange(sizes.sum()) + shifts
    return _Stage(parents, sequences, starts)


def _starts(sizes: np.ndarray) -> np.ndarray:
    """Where each of some runs begins, if they are laid end to end."""
    return np.cumsum(sizes) - sizes
