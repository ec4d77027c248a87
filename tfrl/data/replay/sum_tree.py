"""A tree of sums, to draw slots in proportion to their masses in logarithmic time."""

import math

import tensorflow as tf
from tensorflow import Tensor

# A wide tree is shallow, and each level costs a gather and a scatter whatever its width.
FANOUT = 16


class SumTree:
    """Non-negative float64 masses in `slots` slots, all zero at first.

    Attributes:
        levels: From the leaves up, each [node, FANOUT]: the masses of each node's children. The last has one node.
    """

    def __init__(self, slots: int) -> None:
        self.levels: list[tf.Variable] = []
        nodes = slots
        while nodes > 1 or not self.levels:
            nodes = math.ceil(nodes / FANOUT)
            masses = tf.zeros([nodes, FANOUT], tf.float64)
            self.levels.append(tf.Variable(masses, trainable=False))

    def total(self) -> Tensor:
        return tf.reduce_sum(self.levels[-1])

    def get(self, slots: Tensor) -> Tensor:
        siblings = self.levels[0].sparse_read(slots // FANOUT)
        return tf.gather(siblings, slots % FANOUT, batch_dims=1)

    def set(self, slots: Tensor, masses: Tensor) -> None:
        """Sums are recomputed rather than adjusted, so neither rounding nor a repeated slot can make them drift."""
        for level in self.levels:
            level.scatter_nd_update(_position(slots), masses)
            slots = slots // FANOUT
            masses = tf.reduce_sum(level.sparse_read(slots), axis=-1)

    def draw(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """The slots [batch] that `uniform` [level, batch], in [0, 1), selects, and their masses."""
        slots = tf.zeros_like(uniform[0], tf.int64)
        for depth, level in enumerate(reversed(self.levels)):
            masses = level.sparse_read(slots)
            before = tf.cumsum(masses, axis=-1, exclusive=True)
            point = uniform[depth, :, None] * tf.reduce_sum(masses, axis=-1, keepdims=True)
            # The last child with any mass that starts at or before the point: rounding cannot select an empty one.
            is_candidate = (before <= point) & (masses > 0)
            candidates = tf.cast(is_candidate, tf.int64) * tf.range(FANOUT, dtype=tf.int64)
            child = tf.reduce_max(candidates, axis=-1)
            slots = slots * FANOUT + child
        # Not `get`: XLA copies all the leaves for a later `set` that does not depend on every read of them.
        return slots, tf.gather(masses, child, batch_dims=1)


def _position(slots: Tensor) -> Tensor:
    return tf.stack([slots // FANOUT, slots % FANOUT], axis=-1)
