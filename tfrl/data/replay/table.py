"""What all memories share: typed rows in variables, and the ways to read, save and load them."""

import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import CheckpointError, NonFiniteError, suggestion
from tfrl.core.settings import Count, Natural, Range, checked
from tfrl.core.storage import memory_file
from tfrl.core.storage.files import PathLike
from tfrl.data.replay.fields import Described, Rows, check_fits, checked_fields, stored_dtype
from tfrl.data.seeds import as_seed
from tfrl.math.seeds import fold, make_seed, random_bits

SampleCount = Annotated[int, Range(1, 2**24)]
Index = int | slice | Sequence[int] | np.ndarray


def graphed(method: Callable[..., Any]) -> Callable[..., Any]:
    """Runs eager calls of a table's method as a graph, which is one dispatch in place of dozens."""

    @functools.wraps(method)
    def call(self: "Table", *arguments: object) -> object:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return method(self, *arguments)
        if method not in self._graphs:
            # A strong reference would make a cycle, which could keep gigabytes alive.
            bound = functools.partial(method, weakref.proxy(self))
            self._graphs[method] = tf.function(bound, autograph=False, reduce_retracing=True)
        return self._graphs[method](*arguments)

    return call


class Table:
    """Base of the memories.

    A row is addressed in three ways. Its *index* counts from the oldest row that is held. Its *number* also counts the
    rows that have gone, and so never changes. Its *slot* is its place in the variables: its number modulo the capacity.
    One spare slot after the last takes the writes that a mask rules out, so that shapes stay static. It holds zeros.

    Attributes:
        capacity: The most rows that it holds.
        fields: The `tf.TensorSpec` of one row of each field.
        variables: All its state, by name, for checkpoints.
    """

    _overhead: ClassVar[int] = 0  # Bytes of bookkeeping for each row.

    def __init__(self, capacity: int, fields: Mapping[str, Described], *, seed: int = 0) -> None:
        """Allocates the whole memory, or refuses with the size that it would need.

        Args:
            capacity: The most rows to hold.
            fields: For each name, the shape and dtype of one row: a `tf.TensorSpec`, a Gymnasium space or an array.
            seed: Starts the random stream of the calls that are given no seed of their own.
        """
        self.fields = checked_fields(fields)
        # Before the range of a count is checked, so that a huge capacity is refused with its size in bytes.
        check_fits(checked("capacity", capacity, Natural), self.fields, self._overhead)
        self.capacity: int = checked("capacity", capacity, Count)
        self._seed: int = checked("seed", seed, Natural)
        self._graphs: dict[Callable[..., Any], Callable[..., Any]] = {}

        self.variables: dict[str, tf.Variable] = {}
        self._start = self._variable("start", [], tf.int64)  # The number of the oldest row.
        self._size = self._variable("size", [], tf.int64)
        self._draws = self._variable("draws", [], tf.int64)  # The position in its own random stream.
        self._columns: dict[str, tf.Variable] = {}
        for name, spec in self.fields.items():
            shape = [self.capacity + 1, *spec.shape]
            self._columns[name] = self._variable(f"rows/{name}", shape, stored_dtype(spec))

    @property
    def size(self) -> Tensor:
        """The number of rows as an int64 tensor: `len` for compiled code."""
        return self._size.read_value()

    def __len__(self) -> int:
        return int(self._size.numpy())

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self):,} of {self.capacity:,} rows of {', '.join(self.fields)}>"

    def __getitem__(self, key: str | Index) -> Any:
        """A field's name gives its array. An index, a slice or an array of indices gives a dict of arrays."""
        if isinstance(key, str):
            (name,) = self._field_names(key)
            return self._column(name, slice(None))
        return {name: self._column(name, key) for name in self.fields}

    def sample(self, count: int, seed: Tensor | int | None = None) -> Rows:
        """`count` rows, drawn with replacement. In compiled code an empty memory gives meaningless rows.

        Args:
            count: How many rows.
            seed: An integer or a stateless seed. By default the memory's own stream advances.
        """
        return self._sample(self._checked_count(count), as_seed(seed))

    def minibatches(
        self, batch_size: int, fields: Sequence[str] | None = None, *, seed: Tensor | int | None = None
    ) -> Iterator[Rows]:
        """One shuffled pass over all rows, as dicts of `fields` (by default all). The last may be shorter."""
        batch_size = checked("batch_size", batch_size, Count)
        names = self._field_names(fields)
        order = np.argsort(self._random_bits(len(self), as_seed(seed)))
        slots = self._slots(order)
        starts = range(0, len(self), batch_size)
        return (self._read(slots[start : start + batch_size], names) for start in starts)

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
        rows = checked("rows", rows, Natural | None)
        with memory_file.reading(path, rows) as file:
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
        columns = {name: functools.partial(self._column, name) for name in self.fields}
        return memory_file.Contents(header, len(self), columns)

    def _restore(self, file: memory_file.Reader) -> None:
        """Fills a new memory."""
        self._draws.assign(checked("draws", file.header["draws"], Natural))

    def _variable(self, name: str, shape: Sequence[int], dtype: tf.DType) -> tf.Variable:
        self.variables[name] = tf.Variable(tf.zeros(shape, dtype), trainable=False)
        return self.variables[name]

    def _field_names(self, given: str | Iterable[str] | None) -> list[str]:
        """One name or several as a checked list. None stands for all."""
        if given is None:
            return list(self.fields)
        names = [given] if isinstance(given, str) else list(given)
        for name in names:
            if name not in self.fields:
                raise ValueError(f"The memory has no field {name!r}. {suggestion(str(name), self.fields)}")
        return names

    def _column(self, name: str, key: Index) -> np.ndarray:
        slots = self._slots(self._indices(key))
        return self._read(slots, [name])[name].numpy()

    def _indices(self, key: Index) -> np.ndarray:
        """The indices that a key stands for, checked and counted from the oldest row."""
        size = len(self)
        if isinstance(key, slice):
            return np.arange(*key.indices(size))
        indices = np.asarray(key)
        if indices.size and indices.dtype.kind not in "iu":
            raise TypeError(f"Index a memory with a field's name, integers or a slice, not {key!r}.")
        outside = (indices < -size) | (indices >= size)
        if outside.any():
            raise IndexError(f"Index {indices[outside][0]} is outside a memory of {size:,} rows.")
        return indices.astype(np.int64) % max(size, 1)

    def _slots(self, indices: Tensor | np.ndarray) -> Tensor:
        return (self._start + indices) % self.capacity

    def _spared(self, slots: Tensor, keep: Tensor) -> Tensor:
        """`slots` where `keep` holds, and elsewhere the spare slot."""
        return tf.where(keep, slots, tf.constant(self.capacity, tf.int64))

    def _read(self, slots: Tensor, names: Sequence[str]) -> Rows:
        rows = {}
        for name in names:
            stored = self._columns[name].sparse_read(slots)
            rows[name] = tf.cast(stored, self.fields[name].dtype)
        return rows

    def _write(self, slots: Tensor, batch: Rows) -> None:
        is_real = slots < self.capacity
        for name, values in batch.items():
            column = self._columns[name]
            row_axes = [1] * self.fields[name].shape.rank
            values = tf.cast(values, column.dtype)
            values = tf.where(tf.reshape(is_real, [-1, *row_axes]), values, tf.zeros([], column.dtype))
            # A GPU scatters booleans only by int32 indices.
            index_dtype = tf.int32 if column.dtype == tf.bool else tf.int64
            column.scatter_update(tf.IndexedSlices(values, tf.cast(slots, index_dtype)))

    def _checked_count(self, count: int) -> Tensor:
        """The size of a sample, as a tensor, so that all sizes share one graph."""
        count = checked("count", count, SampleCount)
        if tf.executing_eagerly():
            self._check_drawable()
        return tf.constant(count)

    def _check_drawable(self) -> None:
        if not len(self):
            raise ValueError("Cannot sample from an empty memory. Add rows first.")

    @graphed
    def _sample(self, count: Tensor, seed: Tensor | None) -> Rows:
        slots = self._slots(self._random_indices(count, seed))
        return self._read(slots, list(self.fields))

    def _random_indices(self, count: Tensor, seed: Tensor | None) -> Tensor:
        return self._random_bits(count, seed) % tf.maximum(self.size, 1)

    def _random_bits(self, count: Tensor | int, seed: Tensor | None) -> Tensor:
        """Random integers from `seed`, or without one from the memory's own stream."""
        if seed is None:
            seed = fold(make_seed(self._seed), self._draws.assign_add(1))
        return random_bits(count, seed)
