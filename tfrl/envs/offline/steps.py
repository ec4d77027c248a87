"""A log's steps on a device, for an agent to learn from."""

from typing import ClassVar, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.data.logs.episodes import distinct_rows
from tfrl.envs.collection.rollout import Transition
from tfrl.math.seeds import random_rows

#: With more distinct successors, a pass over them would cost more than a round's updates.
_MOST_SUCCESSORS = 20_000


class Grouping:
    """The rows that are equal in some columns."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        groups = distinct_rows(columns)
        self._count = int(groups.max()) + 1
        self._groups = tf.constant(groups)

    def totals(self, values: Tensor) -> Tensor:
        """For each of `values`, [row], the sum over its group."""
        return tf.gather(tf.math.unsorted_segment_sum(values, self._groups, self._count), self._groups)


class Pools(NamedTuple):
    """How the steps of a log with few distinct observations can be taken together."""

    observations: Grouping
    pairs: Grouping  # of an observation and an action
    next_observation: tuple[Tensor, ...]  # the distinct ones, with their masks
    next_action_mask: Tensor
    successor: Tensor  # each row's place among those


class LoggedSteps:
    """One device's copy of the steps. They never change, so checkpoints hold none of them.

    Args:
        recurs: Whether nearly all observations come more than once.

    Attributes:
        steps: All of them, [row, ...].
        pools: None unless the observations are few.
    """

    variables: ClassVar[dict[str, tf.Variable]] = {}

    def __init__(self, steps: Transition, *, recurs: bool) -> None:
        self.steps: Transition = tf.nest.map_structure(tf.constant, steps)
        self.pools = _pools(steps) if recurs else None

    def sample(self, count: int, seed: Tensor) -> Transition:
        """`count` steps, [count, ...], drawn with replacement."""
        return random_rows(self.steps, count, seed)


def _pools(steps: Transition) -> Pools | None:
    successor = distinct_rows([*steps.next_observation, steps.next_action_mask])
    _, examples = np.unique(successor, return_index=True)
    if len(examples) > _MOST_SUCCESSORS:
        return None
    return Pools(
        observations=Grouping([*steps.observation]),
        pairs=Grouping([*steps.observation, steps.action]),
        next_observation=tuple(tf.constant(leaf[examples]) for leaf in steps.next_observation),
        next_action_mask=tf.constant(steps.next_action_mask[examples]),
        successor=tf.constant(successor),
    )
