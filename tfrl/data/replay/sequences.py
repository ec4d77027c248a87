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
        slots, extras = self._draw(tf.constant(count), seed)
        indices = (slots - self._start) % self.capacity + num_envs * tf.range(length, dtype=tf.int64)[:, None]
        return self._read(self._slots(indices), list(self.fields)) | extras, indices < self.size


class PrioritizedSequenceMemory(PrioritizedMemory, SequenceMemory):
    """The same, where a row's priority is that of the sequence that it begins. `slot` and `weight` are [count]."""
