"""Memories whose samples are sequences of steps."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.data.replay.fields import Rows
from tfrl.data.replay.memory import Memory
from tfrl.data.replay.prioritized import PrioritizedMemory


class SequenceMemory(Memory):
    """A memory that is given the steps of several environments in turn, with none left out."""

    def sample_sequences(self, count: int, length: int, num_envs: int, seed: Tensor) -> tuple[Rows, Tensor]:
        """Sequences of one environment's steps, [length, count, ...], and which of those have been taken yet."""
        drawn = self.draw(count, seed)
        numbers = drawn.number + num_envs * tf.range(length, dtype=tf.int64)[:, None]
        rows = self._read(numbers % self.capacity, list(self.fields))
        return rows | {"slot": drawn.number, "weight": drawn.weight}, numbers < self.added


class PrioritizedSequenceMemory(PrioritizedMemory, SequenceMemory):
    """The same, where a row's priority is that of the sequence that it begins. `slot` and `weight` are [count]."""
