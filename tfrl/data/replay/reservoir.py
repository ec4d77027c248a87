"""A uniform sample of an endless stream (Vitter 1985, algorithm R)."""

from collections.abc import Mapping

import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.settings import Natural, checked
from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import Described, Rows, as_batch
from tfrl.data.replay.table import Table, graphed
from tfrl.data.seeds import as_seed


class Reservoir(Table):
    """Holds every row that it was ever offered with the same probability. Its rows are in no particular order."""

    _overhead = 8

    def __init__(self, capacity: int, fields: Mapping[str, Described], *, seed: int = 0) -> None:
        """Takes the arguments of `Memory`."""
        super().__init__(capacity, fields, seed=seed)
        self._seen = self._variable("seen", [], tf.int64)
        # For each slot, the place in the stream of the row that it holds, counted from 1.
        self._arrivals = self._variable("arrivals", [self.capacity + 1], tf.int64)

    @property
    def seen(self) -> Tensor:
        """How many rows it was offered, as an int64 tensor."""
        return self._seen.read_value()

    def add(
        self, rows: Mapping[str, ArrayLike], *, where: ArrayLike | None = None, seed: Tensor | int | None = None
    ) -> None:
        """Offers one row or many. A batch has the same odds as its rows offered one by one.

        Args:
            rows: A value for each field, all with the same leading axes.
            where: Booleans with those leading axes. Only rows where it is true are offered.
            seed: An integer or a stateless seed. By default the reservoir's own stream advances.
        """
        batch, keep = as_batch(self.fields, rows, where)
        self._offer(batch, keep, as_seed(seed))

    @graphed
    def _offer(self, batch: Rows, keep: Tensor, seed: Tensor | None) -> None:
        offered = tf.cast(keep, tf.int64)
        arrival = self.seen + tf.cumsum(offered)

        # The first rows fill the slots in turn. Later, the n-th draws one of n slots, and stays if that slot exists.
        drawn = self._random_bits(tf.size(keep), seed) % tf.maximum(arrival, 1)
        slots = tf.where(arrival <= self.capacity, arrival - 1, drawn)
        stays = keep & (slots < self.capacity)
        slots = self._spared(slots, stays)

        # Of rows that drew the same slot, the last must win. A scatter alone promises no order.
        self._arrivals.scatter_max(tf.IndexedSlices(arrival * tf.cast(stays, tf.int64), slots))
        wins = self._arrivals.sparse_read(slots) == arrival
        self._write(self._spared(slots, wins), batch)

        seen = self._seen.assign_add(tf.reduce_sum(offered))
        self._size.assign(tf.minimum(seen, self.capacity))

    def _contents(self) -> memory_file.Contents:
        contents = super()._contents()
        return contents._replace(header=contents.header | {"seen": int(self.seen)})

    def _restore(self, file: memory_file.Reader) -> None:
        for rows in file.chunks():
            self.add(rows, seed=0)
        super()._restore(file)
        # A part of a sample, or a sample with room to spare, does not stand for the stream, so it starts a new one.
        if len(self) == self.capacity == file.header["capacity"]:
            seen = checked("seen", file.header.get("seen", 0), Natural)
            self._seen.assign(max(len(self), seen))
