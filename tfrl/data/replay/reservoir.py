"""A uniform sample of an endless stream (Vitter 1985, algorithm R)."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Natural, checked
from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import Rows, as_batch
from tfrl.data.replay.table import Table, graphed
from tfrl.data.seeds import as_seed


class Reservoir(Table):
    """Holds every row that it was ever offered with the same probability. Its rows are in no particular order."""

    _overhead = 8

    def __init__(self, capacity: int, fields: Mapping[str, Any], *, seed: int = 0) -> None:
        """Takes the arguments of `Memory`."""
        super().__init__(capacity, fields, seed=seed)
        self._seen = self._variable("seen", [], tf.int64)
        self._arrivals = self._variable("arrivals", [self.capacity + 1], tf.int64)

    @property
    def seen(self) -> Tensor:
        """How many rows it was offered, as an int64 tensor."""
        return self._seen.read_value()

    def add(self, rows: Mapping[str, Any], *, where: Any = None, seed: Tensor | int | None = None) -> None:
        """Offers one row or many. A batch has the same odds as its rows offered one by one.

        Args:
            rows: A value for each field, all with the same leading axes.
            where: Booleans with those leading axes. Only rows where it is true are offered.
            seed: An integer or a stateless seed. By default the reservoir's own stream advances.
        """
        self._offer(*as_batch(self.fields, rows, where), as_seed(seed))

    @graphed
    def _offer(self, batch: Rows, keep: Tensor, seed: Tensor | None) -> None:
        offered = tf.cast(keep, tf.int64)
        spare = tf.constant(self.capacity, tf.int64)
        arrival = self.seen + tf.cumsum(offered)
        drawn = self._random_bits(tf.size(keep), seed) % tf.maximum(arrival, 1)
        slots = tf.where(arrival <= spare, arrival - 1, tf.minimum(drawn, spare))
        slots = tf.where(keep, slots, spare)
        # Of rows that drew the same slot, the last must win. A scatter alone promises no order.
        self._arrivals.scatter_max(tf.IndexedSlices(arrival * tf.cast(slots < spare, tf.int64), slots))
        self._write(tf.where(self._arrivals.sparse_read(slots) == arrival, slots, spare), batch)
        self._size.assign(tf.minimum(self._seen.assign_add(tf.reduce_sum(offered)), spare))

    def _contents(self) -> memory_file.Contents:
        contents = super()._contents()
        return contents._replace(header=contents.header | {"seen": int(self.seen)})

    def _restore(self, file: memory_file.Reader) -> None:
        for rows in file.chunks():
            self.add(rows, seed=0)
        super()._restore(file)
        # A part of a sample, or a sample with room to spare, does not stand for the stream, so it starts a new one.
        if len(self) == self.capacity == file.header["capacity"]:
            self._seen.assign(max(len(self), checked("seen", file.header.get("seen", 0), Natural)))
