"""What the memories that keep their newest rows share: rows in the order of arrival, each with a lasting number."""

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import Rows, as_batch
from tfrl.data.replay.table import Table, graphed
from tfrl.data.seeds import as_seed


class Draw(NamedTuple):
    """The rows that a sample would hold."""

    number: Tensor  # [count], int64
    weight: Tensor  # [count], the importance weights, which are 1 for uniform draws


class Ring(Table):
    """Base of the memories in which new rows replace the oldest. A row's number counts all added before it."""

    @property
    def added(self) -> Tensor:
        """How many rows were ever added, as an int64 tensor. The next row gets this number."""
        return self._start + self.size

    def add(self, rows: Mapping[str, ArrayLike], *, where: ArrayLike | None = None) -> None:
        """Adds one row or many. When the memory is full, they replace the oldest.

        Args:
            rows: A value for each field, all with the same leading axes: none, [batch], [time, batch] and so on.
            where: Booleans with those leading axes. Only rows where it is true are added.
        """
        batch, keep = as_batch(self.fields, rows, where)
        self._append(batch, keep)

    def drop(self, count: Tensor | int) -> None:
        """Forgets the oldest `count` rows."""
        self._discard(count)

    def draw(self, count: int, seed: Tensor | int | None = None) -> Draw:
        """The `number` and the `weight` of each row that `sample` would give, without reading any."""
        return self._draw(self._checked_count(count), as_seed(seed))

    def read(self, numbers: ArrayLike, fields: Sequence[str] | None = None) -> Rows:
        """The rows with these numbers, of any shape, as a dict of `fields` (by default all).

        A row that is not held raises `IndexError`. In compiled code it reads as meaningless values.
        """
        wanted = _as_numbers(numbers)
        if tf.executing_eagerly() and not tf.reduce_all(self._holds(wanted)):
            missing = int(wanted[~self._holds(wanted)][0])
            raise IndexError(f"The memory has no row {missing}. It holds {len(self):,} from {int(self._start)} on.")
        return self._read(wanted % self.capacity, self._field_names(fields))

    def amend(self, numbers: ArrayLike, rows: Mapping[str, ArrayLike], *, where: ArrayLike | None = None) -> None:
        """Overwrites some fields of the rows with these numbers. Rows that are not held are left out.

        Args:
            numbers: With the leading axes of `rows`.
            rows: As in `add`, for some of the fields.
            where: As in `add`.
        """
        fields = {name: self.fields[name] for name in self._field_names(rows)}
        batch, keep = as_batch(fields, rows, where)
        wanted = tf.reshape(_as_numbers(numbers), [-1])
        if not wanted.shape.is_compatible_with(keep.shape):
            raise ValueError(f"There are {keep.shape[0]} rows, but {wanted.shape[0]} numbers. Give one for each.")
        slots = self._spared(wanted % self.capacity, keep & self._holds(wanted))
        self._write(slots, batch)

    def _holds(self, numbers: Tensor) -> Tensor:
        return (numbers >= self._start) & (numbers < self.added)

    @graphed
    def _draw(self, count: Tensor, seed: Tensor | None) -> Draw:
        numbers = self._start + self._random_indices(count, seed)
        return Draw(numbers, tf.ones_like(numbers, tf.float32))

    @graphed
    def _append(self, batch: Rows, keep: Tensor) -> Tensor:
        """Writes the kept rows after the newest, over the oldest if need be. Returns the slot of each."""
        kept = tf.cast(keep, tf.int64)
        count = tf.reduce_sum(kept)
        rank = tf.cumsum(kept, exclusive=True)
        # Of a batch that is larger than the memory, only the newest rows are written.
        survives = keep & (rank >= count - self.capacity)
        slots = self._spared(self._slots(self.size + rank), survives)
        self._write(slots, batch)

        total = self.size + count
        size = tf.minimum(total, self.capacity)
        self._start.assign_add(total - size)
        self._size.assign(size)
        return slots

    def _discard(self, count: Tensor | int) -> Tensor:
        """Forgets the oldest rows. Returns how many: compiled code cannot raise, so there too many means none."""
        if tf.executing_eagerly() and not 0 <= operator.index(count) <= len(self):
            raise ValueError(f"Cannot drop {int(count):,} rows from a memory of {len(self):,}.")
        count = tf.cast(count, tf.int64)
        is_possible = (count >= 0) & (count <= self.size)
        count = tf.where(is_possible, count, tf.zeros_like(count))
        self._start.assign_add(count)
        self._size.assign_sub(count)
        return count

    def _restore(self, file: memory_file.Reader) -> None:
        super()._restore(file)
        for rows in file.chunks():
            self.add(rows)


def _as_numbers(given: ArrayLike) -> Tensor:
    numbers = tf.convert_to_tensor(given)
    if not numbers.dtype.is_integer:
        raise TypeError(f"The numbers of rows must be integers, not {numbers.dtype.name}.")
    return tf.cast(numbers, tf.int64)
