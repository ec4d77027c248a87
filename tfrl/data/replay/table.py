"""What all memories share: a ring of typed rows in variables, and every way to read it."""

import functools
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import CheckpointError, NonFiniteError, suggestion
from tfrl.core.settings import Count, Natural, Range, checked
from tfrl.core.storage import memory_file
from tfrl.core.storage.files import PathLike
from tfrl.data.replay.fields import Rows, check_fits, checked_fields, stored_dtype
from tfrl.data.seeds import as_seed
from tfrl.math.seeds import fold, make_seed

SampleCount = Annotated[int, Range(1, 2**24)]


def graphed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Runs eager calls of a table's method as a graph, which is one dispatch in place of dozens."""

    @functools.wraps(method)
    def call(self: "Table", *arguments: Any) -> Any:
        if not tf.executing_eagerly():
            return method(self, *arguments)
        if method not in self._graphs:
            bound = functools.partial(method, weakref.proxy(self))  # A cycle would keep gigabytes alive.
            self._graphs[method] = tf.function(bound, autograph=False, reduce_retracing=True)
        return self._graphs[method](*arguments)

    return call


class Table:
    """Base of the memories.

    A *slot* is a place in the variables; an *index* counts from the oldest row. One spare slot, number `capacity`,
    takes the writes that a mask rules out, so that shapes stay static. It always holds zeros. `_start` counts the rows
    that have gone, so with an index it numbers a row for good.

    Attributes:
        capacity: The most rows that it holds.
        fields: The `tf.TensorSpec` of one row of each field.
        variables: All its state, by name, for checkpoints.
    """

    _overhead: ClassVar[int] = 0  # Bytes of bookkeeping for each row.

    def __init__(self, capacity: int, fields: Mapping[str, Any], *, seed: int = 0) -> None:
        """Allocates the whole memory, or refuses with the size that it would need.

        Args:
            capacity: The most rows to hold.
            fields: For each name, the shape and dtype of one row: a `tf.TensorSpec`, a Gymnasium space or an array.
            seed: Starts the random stream of the calls that are given no seed of their own.
        """
        self.fields = checked_fields(fields)
        check_fits(checked("capacity", capacity, Natural), self.fields, self._overhead)
        self.capacity: int = checked("capacity", capacity, Count)
        self._seed: int = checked("seed", seed, Natural)
        self._graphs: dict[Callable[..., Any], Callable[..., Any]] = {}
        self.variables: dict[str, tf.Variable] = {}
        self._start = self._variable("start", [], tf.int64)
        self._size = self._variable("size", [], tf.int64)
        self._draws = self._variable("draws", [], tf.int64)
        self._columns = {
            name: self._variable(f"rows/{name}", [self.capacity + 1, *spec.shape], stored_dtype(spec))
            for name, spec in self.fields.items()
        }

    @property
    def size(self) -> Tensor:
        """The number of rows as an int64 tensor: `len` for compiled code."""
        return self._size.read_value()

    def __len__(self) -> int:
        return int(self._size.numpy())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self):,} of {self.capacity:,} rows of {', '.join(self.fields)}>"

    def __getitem__(self, key: Any) -> Any:
        """A field's name gives its array. An index, a slice or an array of indices gives a dict of arrays."""
        if isinstance(key, str):
            return self._read(self._slots(np.arange(len(self))), self._names([key]))[key].numpy()
        rows = self._read(self._slots(self._indices(key)), list(self.fields))
        return {name: value.numpy() for name, value in rows.items()}

    def sample(self, count: int, seed: Tensor | int | None = None) -> Rows:
        """`count` rows, drawn with replacement. In compiled code an empty memory gives meaningless rows.

        Args:
            count: How many rows.
            seed: An integer or a stateless seed. By default the memory's own stream advances.
        """
        count = checked("count", count, SampleCount)
        if tf.executing_eagerly():
            self._check_drawable()
        return self._sample(tf.constant(count), as_seed(seed))

    def minibatches(
        self, batch_size: int, fields: Sequence[str] | None = None, *, seed: Tensor | int | None = None
    ) -> Iterator[Rows]:
        """One shuffled pass over all rows, as dicts of `fields` (by default all). The last may be shorter."""
        batch_size = checked("batch_size", batch_size, Count)
        names = self._names([fields] if isinstance(fields, str) else self.fields if fields is None else fields)
        slots = self._slots(np.argsort(self._random_bits(len(self), as_seed(seed))))
        return (self._read(slots[at : at + batch_size], names) for at in range(0, len(self), batch_size))

    def save(self, path: PathLike) -> None:
        """Writes the filled rows, oldest first, as an .npz file. An earlier file is replaced only once it is whole."""
        memory_file.write(path, self._contents())

    @classmethod
    def load(cls, path: PathLike, *, rows: int | None = None, capacity: int | None = None) -> Self:
        """Opens what `save` wrote, or raises `CheckpointError`.

        Args:
            path: The file. Any kind of memory opens the rows of any other.
            rows: Take only so many rows, from the start of the file.
            capacity: By default, that of the memory that was saved.
        """
        capacity = checked("capacity", capacity, Count | None)
        with memory_file.reading(path, checked("rows", rows, Natural | None)) as file:
            if capacity is not None and capacity < file.count:
                raise ValueError(
                    f"{file.count:,} rows do not fit a capacity of {capacity:,}. Pass rows= to take fewer."
                )
            try:
                memory = cls(capacity or file.header["capacity"], file.columns, seed=file.header["seed"])
                memory._restore(file)
            except (ValueError, TypeError, KeyError, NonFiniteError) as error:
                raise CheckpointError(f"Cannot load the memory file {path}: {error}") from error
        return memory

    def _contents(self) -> memory_file.Contents:
        header = {"capacity": self.capacity, "seed": self._seed, "draws": int(self._draws.numpy())}
        return memory_file.Contents(header, self[:])

    def _restore(self, file: memory_file.Reader) -> None:
        """Fills a new memory."""
        self._draws.assign(checked("draws", file.header["draws"], Natural))

    def _variable(self, name: str, shape: Sequence[int], dtype: tf.DType) -> tf.Variable:
        self.variables[name] = tf.Variable(tf.zeros(shape, dtype), trainable=False)
        return self.variables[name]

    def _names(self, names: Any) -> list[str]:
        for name in names:
            if name not in self.fields:
                raise ValueError(f"The memory has no field {name!r}. {suggestion(str(name), self.fields)}")
        return list(names)

    def _indices(self, key: Any) -> np.ndarray:
        size = len(self)
        if isinstance(key, slice):
            return np.arange(*key.indices(size))
        indices = np.asarray(key)
        if indices.dtype.kind not in "iu" and indices.size:
            raise TypeError(f"Index a memory with a field's name, integers or a slice, not {key!r}.")
        outside = (indices < -size) | (indices >= size)
        if outside.any():
            raise IndexError(f"Index {indices[outside][0]} is outside a memory of {size:,} rows.")
        return indices.astype(np.int64) % max(size, 1)

    def _slots(self, indices: Tensor | np.ndarray) -> Tensor:
        return (self._start + indices) % self.capacity

    def _read(self, slots: Tensor, names: Sequence[str]) -> Rows:
        return {name: tf.cast(self._columns[name].sparse_read(slots), self.fields[name].dtype) for name in names}

    def _write(self, slots: Tensor, batch: Rows) -> None:
        for name, column in self._columns.items():
            real = tf.reshape(slots < self.capacity, [-1] + [1] * self.fields[name].shape.rank)
            value = tf.where(real, tf.cast(batch[name], column.dtype), tf.zeros([], column.dtype))
            # A GPU scatters booleans only by int32 indices.
            column.scatter_update(
                tf.IndexedSlices(value, tf.cast(slots, tf.int32) if value.dtype == tf.bool else slots)
            )

    @graphed
    def _append(self, batch: Rows, keep: Tensor) -> Tensor:
        """Writes the kept rows after the newest, over the oldest if need be. Returns the slot of each."""
        kept = tf.cast(keep, tf.int64)
        count = tf.reduce_sum(kept)
        rank = tf.cumsum(kept, exclusive=True)
        survives = keep & (rank >= count - self.capacity)
        slots = tf.where(survives, self._slots(self.size + rank), tf.constant(self.capacity, tf.int64))
        self._write(slots, batch)
        size = tf.minimum(self.size + count, self.capacity)
        self._start.assign_add(self.size + count - size)
        self._size.assign(size)
        return slots

    def _discard(self, count: Tensor | int) -> Tensor:
        """Forgets the oldest rows. Returns how many: compiled code cannot raise, so there too many means none."""
        if tf.executing_eagerly() and not 0 <= operator.index(count) <= len(self):
            raise ValueError(f"Cannot drop {int(count):,} rows from a memory of {len(self):,}.")
        count = tf.cast(count, tf.int64)
        count = tf.where((count >= 0) & (count <= self.size), count, tf.zeros_like(count))
        self._start.assign_add(count)
        self._size.assign_sub(count)
        return count

    def _check_drawable(self) -> None:
        if not len(self):
            raise ValueError("Cannot sample from an empty memory. Add rows first.")

    @graphed
    def _sample(self, count: Tensor, seed: Tensor | None) -> Rows:
        slots, extras = self._draw(count, seed)
        return self._read(slots, list(self.fields)) | extras

    def _draw(self, count: Tensor, seed: Tensor | None) -> tuple[Tensor, Rows]:
        """Random slots, and what a sample says of them besides their fields."""
        return self._slots(self._random_bits(count, seed) % tf.maximum(self.size, 1)), {}

    def _random_bits(self, count: Tensor | int, seed: Tensor | None) -> Tensor:
        """[count] int64, uniform in [0, 2^63), and the same eagerly as under XLA."""
        if seed is None:
            seed = fold(make_seed(self._seed), self._draws.assign_add(1))
        return tf.bitwise.bitwise_and(tf.bitcast(fold(seed, tf.range(count)), tf.int64), 2**63 - 1)
