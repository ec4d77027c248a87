"""Which choices of a `Pick` are legal: only members that are there, whether or not the task gives masks."""

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from gymnasium import Space
from tensorflow import Tensor

from tfrl.core.spaces.leaves.members import Members
from tfrl.core.spaces.masks import branch_sizes
from tfrl.core.spaces.nests import parts_of
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.sets import Pick

Batch: TypeAlias = np.ndarray | Tensor


class _Picked(NamedTuple):
    leaf: int  # the index of its set
    start: int  # its first column of a mask
    most: int


class Picks:
    """The Picks of an action space, each with the leaf that it picks from. It is false if there are none.

    Its methods take the stored leaves and the task's flat mask, with the same leading axes, as arrays or as tensors.
    That mask may be None or have no columns. Without Picks, they return it as it is.
    """

    def __init__(self, observations: Observations, action_space: Space) -> None:
        leaves = enumerate(observations.leaves)
        sets = {(leaf.path, leaf.most): index for index, leaf in leaves if isinstance(leaf, Members)}
        self._picked = []
        self._width = 0
        for _, part in parts_of(action_space):
            if isinstance(part, Pick):
                if (part.path, part.most) not in sets:
                    raise ValueError(f"{part} finds no set with that key and limit in {observations.space}.")
                self._picked.append(_Picked(sets[part.path, part.most], self._width, part.most))
            self._width += sum(branch_sizes(part))

    @property
    def choices(self) -> int:
        """How many choices they have together."""
        return sum(picked.most for picked in self._picked)

    def __bool__(self) -> bool:
        return bool(self._picked)

    def mask(self, leaves: Sequence[Batch], given: Batch | None) -> Batch:
        """The mask to act by. Of an empty set it allows choice 0, whatever the task says."""
        return self._narrowed(leaves, given, may_be_missing=False)

    def next_mask(self, leaves: Sequence[Batch], given: Batch | None) -> Batch:
        """The same after a step. A final state need not come with a mask, and then all its members are legal."""
        return self._narrowed(leaves, given, may_be_missing=True)

    def _narrowed(self, leaves: Sequence[Batch], given: Batch | None, *, may_be_missing: bool) -> Batch:
        if not self._picked:
            return given
        some_set = leaves[self._picked[0].leaf]
        ops = _operations_for(some_set)
        if given is None or given.shape[-1] == 0:
            everywhere = some_set[..., :1, 0] >= 0
            given = everywhere | np.ones(self._width, bool)

        pieces = []
        done = 0
        for leaf, start, most in self._picked:
            present = leaves[leaf][..., 0] > 0
            allowed = present & given[..., start : start + most]
            if may_be_missing:
                allowed |= present & ~ops.any(allowed, axis=-1, keepdims=True)
            is_empty = ~present[..., :1]
            pieces += [given[..., done:start], allowed | (is_empty & (np.arange(most) == 0))]
            done = start + most
        pieces.append(given[..., done:])
        return ops.concatenate([piece for piece in pieces if piece.shape[-1]], axis=-1)


def _operations_for(batch: Batch) -> ModuleType:
    if tf.is_tensor(batch):
        return keras.ops
    return np
