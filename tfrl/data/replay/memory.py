"""The first-in, first-out replay memory."""

from collections.abc import Mapping
from typing import Any

from tensorflow import Tensor

from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import as_batch
from tfrl.data.replay.table import Table


class Memory(Table):
    """Keeps the newest `capacity` rows. Adding and sampling compile, and cost the same at any capacity.

    >>> memory = Memory(1000, {"observation": tf.TensorSpec([3]), "action": tf.TensorSpec([], tf.int32)})
    >>> memory.add({"observation": [0.0, 1.0, 2.0], "action": 1})
    >>> memory.sample(32)["observation"].shape
    TensorShape([32, 3])
    """

    def add(self, rows: Mapping[str, Any], *, where: Any = None) -> None:
        """Adds one row or many. When the memory is full, they replace the oldest.

        Args:
            rows: A value for each field, all with the same leading axes: none, [batch], [time, batch] and so on.
            where: Booleans with those leading axes. Only rows where it is true are added.
        """
        self._append(*as_batch(self.fields, rows, where))

    def drop(self, count: Tensor | int) -> None:
        """Forgets the oldest `count` rows."""
        self._discard(count)

    def _restore(self, file: memory_file.Reader) -> None:
        super()._restore(file)
        for rows in file.chunks():
            self.add(rows)
