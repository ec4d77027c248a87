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


class BestResponses:
    """Works out how much each player could gain by deviating alone. All that depends only on the tree is kept."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self._levels = tree.levels()
        self._endings = np.flatnonzero(tree.player < 0)
        self._num_sequences, self._final_sequences, self._stages = self._find_sequences()

    def gains(self, probabilities: np.ndarray) -> np.ndarray:
        """[player]: the best response's value minus the policy's, for `probabilities` [view, action]."""
        reach = self._reach(probabilities)
        gains = []
        for player, stages in enumerate(self._stages):
            payoffs = self.tree.returns[self._endings, player] * np.delete(reach, player, axis=0).prod(axis=0)
            values = np.bincount(self._final_sequences[player], payoffs, self._num_sequences)
            for stage in reversed(stages):
                np.add.at(values, stage.parents, np.maximum.reduceat(values[stage.sequences], stage.starts))
            gains.append(values[0] - np.sum(payoffs * reach[player]))
        return np.array(gains)

    def _reach(self, probabilities: np.ndarray) -> np.ndarray:
        """[player + 1, ending]: each player's factor in the probability of an ending, and lastly that of chance."""
        tree = self.tree
        reach = np.ones((len(self._stages) + 1, len(tree.parent)))
        reach[-1] = tree.chance
        for level in self._levels[1:]:
            parent = tree.parent[level]
            nodes = np.arange(level.start, level.stop)
            reach[tree.player[parent], nodes] = probabilities[tree.view[parent], tree.action[level]]
            reach[:, level] *= reach[:, parent]
        return reach[:, self._endings]

    def _find_sequences(self) -> tuple[int, np.ndarray, list[list[_Stage]]]:
        """Numbers the sequences, with 0 for the empty one, and groups each player's information sets into stages."""
        tree = self.tree
        decisions = np.flatnonzero(tree.player >= 0)
        examples = decisions[np.unique(tree.information_set[decisions], return_index=True)[1]]
        sizes = tree.masks.sum(axis=-1)[tree.view[examples]]
        ranks = np.cumsum(tree.masks, axis=-1) - 1
        firsts = 1 + np.cumsum(sizes) - sizes

        sequence, moves_made = np.zeros((2, *tree.returns.T.shape), np.int64)
        for level in self._levels[1:]:
            parent = tree.parent[level]
            moved = tree.player[parent], np.arange(level.start, level.stop)
            sequence[:, level] = sequence[:, parent]
            moves_made[:, level] = moves_made[:, parent]
            sequence[moved] = firsts[tree.information_set[parent]] + ranks[tree.view[parent], tree.action[level]]
            moves_made[moved] += 1

        owners = tree.player[examples]
        parents = sequence[owners, examples]
        depths = moves_made[owners, examples]
        if np.any(sequence[tree.player[decisions], decisions] != parents[tree.information_set[decisions]]):
            raise NoBestResponseError("its players can forget their own earlier decisions (imperfect recall)")

        def stage(chosen: np.ndarray) -> _Stage:
            starts = np.cumsum(sizes[chosen]) - sizes[chosen]
            sequences = np.repeat(firsts[chosen] - starts, sizes[chosen]) + np.arange(sizes[chosen].sum())
            return _Stage(parents[chosen], sequences, starts)

        stages = [
            [stage((owners == player) & (depths == depth)) for depth in np.unique(depths[owners == player])]
            for player in range(len(sequence))
        ]
        return 1 + int(sizes.sum()), sequence[:, self._endings], stages
