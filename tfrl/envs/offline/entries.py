"""Observations and actions as flat rows, in which numbers come before classes."""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from tfrl.policies.task_spec import TaskSpec

#: How often the log takes a continuous action is learned in so many bins.
_BINS = 8
_CLASSES = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def one_hot(classes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Classes of [row, entry], counted from 0, as float32 [row, sum of sizes]."""
    marks = np.zeros([len(classes), sizes.sum()], np.float32)
    np.put_along_axis(marks, classes.astype(int) + np.cumsum(sizes) - sizes, 1, axis=1)
    return marks


class StateEntries:
    """An observation and its mask.

    Attributes:
        numbers: How many entries are numbers.
        sizes: How many classes each other entry has.
        low: The least value that the space allows for each number, as `high` is the greatest.
    """

    def __init__(self, spec: TaskSpec) -> None:
        leaves = spec.observations.leaves
        boxes = [leaf for leaf in leaves if isinstance(leaf.space, spaces.Box) and not leaf.image_axes]
        classed = [leaf for leaf in leaves if isinstance(leaf.space, _CLASSES)]
        if len(boxes) + len(classed) < len(leaves):
            raise ValueError(
                "An estimate needs a model of the log, and can make one of measurements and categories, but not of "
                f"images or sets, as in {spec.observations.space}. Use tfrl.evaluate."
            )
        self._leaves = leaves
        self._places = [leaves.index(leaf) for leaf in [*boxes, *classed]]
        self.low = np.concatenate([[], *(leaf.space.low.ravel() for leaf in boxes)])
        self.high = np.concatenate([[], *(leaf.space.high.ravel() for leaf in boxes)])
        self.numbers = len(self.low)

        mask_size = sum(spec.actions.mask_sizes) if spec.masked else 0
        limits = [leaf.limits for leaf in classed if leaf.limits]
        least = np.concatenate([*(np.ravel(low) for low, _ in limits), np.zeros(mask_size)])
        greatest = np.concatenate([*(np.ravel(high) for _, high in limits), np.ones(mask_size)])
        self.sizes = (greatest - least + 1).astype(int)
        self._offsets = np.append(np.zeros(self.numbers), least)

    def flat(self, leaves: Sequence[np.ndarray], mask: np.ndarray) -> np.ndarray:
        """float64 [row, entry]."""
        columns = [leaves[place].reshape(len(mask), -1) for place in self._places]
        return np.hstack([*columns, mask]) - self._offsets

    def split(self, states: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """The inverse of `flat`."""
        ends = np.cumsum([math.prod(self._leaves[place].shape) for place in self._places])
        *columns, mask = np.split(states + self._offsets, ends, axis=1)
        by_place = dict(zip(self._places, columns, strict=True))
        leaves = [
            by_place[place].reshape(-1, *leaf.shape).astype(leaf.dtype) for place, leaf in enumerate(self._leaves)
        ]
        return leaves, mask.astype(bool)


class ActionEntries:
    """A choice. As a class, a continuous entry is a bin of its range in the log.

    Attributes:
        sizes: How many classes each entry has.
    """

    def __init__(self, spec: TaskSpec, logged: np.ndarray) -> None:
        actions = spec.actions
        self._numbers = actions.continuous.size if actions.continuous else 0
        self.sizes = np.array([_BINS] * self._numbers + list(actions.sizes))
        self._low = logged.min(axis=0)
        self._high = logged.max(axis=0)
        self._is_shown = self.one_hot(logged).any(axis=0)

    def one_hot(self, choices: np.ndarray) -> np.ndarray:
        """[row, sum of sizes]."""
        widths = np.where(self._high > self._low, self._high - self._low, 1)
        bins = np.clip(_BINS * (choices - self._low) / widths, 0, _BINS - 1)
        is_number = np.arange(len(self.sizes)) < self._numbers
        return one_hot(np.where(is_number, bins, choices), self.sizes)

    def branches(self, choices: np.ndarray) -> np.ndarray:
        """The columns of `one_hot` that are no bins."""
        return self.one_hot(choices)[:, _BINS * self._numbers :]

    def is_never_shown(self, choices: np.ndarray) -> np.ndarray:
        """bool [row]: whether some entry has a class that the log lacks, or lies outside the log's range."""
        margin = (self._high - self._low) / (2 * _BINS)
        is_outside = (choices < self._low - margin) | (choices > self._high + margin)
        return is_outside.any(axis=1) | self.one_hot(choices)[:, ~self._is_shown].any(axis=1)
