"""The leaf for a Sequence, which is a set of members in no order."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.leaves.leaf import Admitted, Description, Leaf, ReadField, Spread
from tfrl.core.spaces.leaves.member_parts import MemberParts, build_member, describe_member, rank_of
from tfrl.core.spaces.nests import Nest, Path
from tfrl.core.spaces.resolution import require_resolved
from tfrl.core.spaces.sets import DEFAULT_MOST, Set

if TYPE_CHECKING:
    from keras import KerasTensor
    from tensorflow import Tensor, TensorSpec

_FEWEST_UNITS = 32
_MOST_UNITS = 128
#: About how many arrays of a member's units a training step holds at once.
_LIVE_LAYERS = 16


class Members(Leaf):
    """A set, padded to its limit so that no size needs a program of its own.

    It is stored as [most, 1 + entries]: for each place a flag, which is 1 for the members and 0 for the padding after
    them, and the entries of a member's parts. A member's features are that flag, those of its parts, and the log of the
    set's size. Those of the padding are zeros.

    Attributes:
        most: The limit.
        member_units: The width of the layers that all members pass through.
    """

    space_types = (spaces.Sequence,)
    is_flat = False
    dtype = "float32"

    limits: tuple[np.ndarray, np.ndarray]

    def __init__(self, path: Path, space: spaces.Sequence) -> None:
        super().__init__(path, space)
        self.most = _limit(space)
        self._member = MemberParts(path, space.feature_space)
        self._parts = self._member.parts
        self._count_name = f"{self.name}_count"
        self.shape = (self.most, 1 + self._member.entries)
        self.feature_shape = (self.most, 2 + sum(part.size for part in self._parts))
        self.statistics_size = 1 + sum(part.statistics_size for part in self._parts)
        self.member_units = min(max(2 * self.feature_shape[1], _FEWEST_UNITS), _MOST_UNITS)
        self.units = _LIVE_LAYERS * self.most * self.member_units

        least, greatest = self._member.limits()
        self.limits = (np.insert(least, 0, 0), np.insert(greatest, 0, 1))
        self._padding = np.insert(self._member.blank(), 0, 0)

    # Spaces

    @staticmethod
    def describe(space: spaces.Sequence) -> Description:
        member = describe_member(space.feature_space)
        return {"kind": "Sequence", "member": member, "most": _limit(space), "stack": space.stack}

    @staticmethod
    def build(description: Description) -> Space:
        return Set(build_member(description["member"]), description["most"], stack=description["stack"])

    def layout(self) -> tuple[object, ...]:
        # No weight depends on the limit.
        return self.path, "Sequence", [part.layout() for part in self._parts]

    # Checking

    def batch_shape(self, value: Nest) -> tuple[int, ...]:
        if self._is_stored(value):
            return (len(value),)
        has_items = isinstance(value, Sequence | np.ndarray) and rank_of(value) and len(value)
        if has_items and not self._member.is_one(value[0]):
            return (len(value),)
        return ()

    def array(self, value: Nest, batch_shape: tuple[int, ...]) -> np.ndarray:
        if batch_shape and self._is_stored(value):
            return self._checked_copy(np.asarray(value))
        sets = self._sets(value, batch_shape)
        stored = self._empty(len(sets))
        for row, members in zip(stored, sets, strict=True):
            count = self._count(members)
            if count:
                row[:count, 0] = 1
                row[:count, 1:] = self._member.joined(self._member.columns(members), count)
        return stored.reshape(*batch_shape, *self.shape)

    def traced(self, value: Nest, shaped: Callable[[str, Nest, tuple[int, ...]], Tensor]) -> Tensor:
        """From a pair: the members, padded to [batch, most, ...], and their count. Too high a one spoils the flags."""
        import tensorflow as tf

        if not (isinstance(value, tuple) and len(value) == 2):
            raise TypeError(
                f"A compiled environment gives {self.name} as a pair: its members, padded to [batch, {self.most}, "
                "...], and their count, int32 [batch]."
            )
        members, count = value
        count = tf.cast(shaped(self._count_name, count, ()), tf.int32)
        columns = []
        for part, given in zip(self._parts, self._member.columns(members, stacked=True), strict=True):
            column = shaped(part.name, given, (self.most, *part.shape))
            if column.dtype.is_floating and column.dtype != part.dtype:
                raise TypeError(f"{part.name} is {column.dtype.name}, but a set holds it as {part.dtype}. Cast it.")
            columns.append(column)
        is_possible = (count >= 0) & (count <= self.most)
        spoiled = tf.cast(~is_possible, tf.float32)[:, None, None] * np.eye(1, self.shape[1], dtype=np.float32)
        return self._stored_tensor(columns, self._presence(count)) + 2 * spoiled

    def within_bounds(self, array: np.ndarray) -> bool:
        columns = self._member.split(array[array[:, 0] > 0, 1:])
        return all(part.within_bounds(column) for part, column in zip(self._parts, columns, strict=True))

    @property
    def reading_names(self) -> list[str]:
        return [part.name for part in self._parts if part.is_measurement]

    def readings(self, batch: Nest) -> list[Nest]:
        """Each set's first member stands for all, and zeros for an empty set."""
        by_set = []
        for members in batch:
            if self._count(members):
                by_set.append([column[0] for column in self._member.columns(members)])
            else:
                by_set.append([np.zeros(part.shape, np.float32) for part in self._parts])
        by_part = zip(*by_set, strict=True)
        return [values for part, values in zip(self._parts, by_part, strict=True) if part.is_measurement]

    # Values

    def shown(self, array: np.ndarray) -> Nest:
        columns = self._member.split(array[array[:, 0] > 0, 1:])
        columns = [part.shown(column) for part, column in zip(self._parts, columns, strict=True)]
        if self.space.stack:
            return self._member.nested(columns)
        return tuple(map(self._member.nested, zip(*columns, strict=True)))

    def blank(self) -> np.ndarray:
        return self._empty(1)[0]

    def from_log(self, read: ReadField) -> np.ndarray:
        """A log may pad its sets to any length that holds them."""
        counts = read(self._count_name, spaces.Discrete(self.most + 1)).astype(int)
        columns = []
        for part in self._parts:
            padded = read(part.name, None)
            if padded.ndim != 2 + len(part.shape) or padded.shape[1] < counts.max():
                needed = (int(counts.max()), *part.shape)
                raise ValueError(f"The log's {part.name!r} has shape {padded.shape[1:]}, but its sets need {needed}.")
            columns.append(padded[np.arange(padded.shape[1]) < counts[:, None]])
            require_resolved(f"The log's {part.name}", columns[-1])
        stored = self._empty(len(counts))
        entries = self._member.joined(columns, int(counts.sum()))
        stored[np.arange(self.most) < counts[:, None]] = np.insert(entries, 0, 1, axis=1)
        return stored

    # Statistics

    def measure(self, values: Tensor) -> Tensor:
        """For each place, the log of the set's size, and the member's measurements."""
        import tensorflow as tf

        size = tf.reduce_sum(values[..., :1], axis=1, keepdims=True)
        measured = [tf.math.log(size + 1) + np.zeros((self.most, 1), np.float32)]
        for part, entries in zip(self._parts, self._member.slices, strict=True):
            if part.statistics_size:
                measured.append(values[..., 1 + entries.start : 1 + entries.stop])
        return tf.concat(measured, axis=2)

    def counted(self, values: Tensor, valid: Tensor) -> Tensor:
        return valid[:, None] & (values[..., 0] > 0)

    # Encoding

    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        import tensorflow as tf

        if standardized is None:
            standardized = self.measure(values)
        flag = values[..., :1]
        features = [flag]
        start = 1
        for part, entries in zip(self._parts, self._member.slices, strict=True):
            if part.statistics_size:
                features.append(standardized[..., start : start + part.statistics_size])
                start += part.statistics_size
            else:
                encoded = part.encode(values[..., 1 + entries.start : 1 + entries.stop], None)
                features.append(tf.reshape(encoded, [-1, self.most, part.size]))
        features.append(standardized[..., :1])
        return flag * tf.concat(features, axis=2)

    def embed(self, features: KerasTensor) -> KerasTensor:
        from tfrl.core.spaces.leaves.member_layers import Pooling

        return Pooling(self.member_units)(features)

    # Exports

    @property
    def input_names(self) -> list[str]:
        return [*(part.name for part in self._parts), self._count_name]

    def export_inputs(self) -> list[TensorSpec]:
        import tensorflow as tf

        specs = [tf.TensorSpec([None, self.most, *part.shape], part.dtype, part.name) for part in self._parts]
        return [*specs, tf.TensorSpec([None], tf.int32, self._count_name)]

    def as_export_inputs(self, array: np.ndarray) -> dict[str, np.ndarray]:
        columns = self._member.split(array[..., 1:])
        counts = np.count_nonzero(array[..., 0], axis=1).astype(np.int32)
        return dict(zip(self.input_names, [*columns, counts], strict=True))

    def admit(self, inputs: Mapping[str, Tensor]) -> Admitted:
        """The padding may hold anything."""
        import tensorflow as tf

        count = inputs[self._count_name]
        stored = self._stored_tensor([inputs[part.name] for part in self._parts], self._presence(count))
        least, greatest = self.limits
        within = (stored >= least) & (stored <= greatest)  # False for a NaN too.
        return Admitted(tf.where(within, stored, 0.0), [within, (count >= 0) & (count <= self.most)])

    def probes(self, rows: int, spread: Spread | None, generator: np.random.Generator) -> np.ndarray:
        count = rows * self.most
        columns = [part.probes(count, None, generator) for part in self._parts]
        members = np.insert(self._member.joined(columns, count), 0, 1, axis=1).reshape(rows, *self.shape)
        counts = generator.integers(self.most, size=(rows, 1), endpoint=True)
        counts[:2, 0] = [self.most, 0]
        is_present = np.arange(self.most) < counts
        return np.where(is_present[..., None], members, self._padding)

    def _empty(self, rows: int) -> np.ndarray:
        return np.tile(self._padding, (rows, self.most, 1))

    def _sets(self, value: Nest, batch_shape: tuple[int, ...]) -> Sequence[Nest]:
        if not batch_shape:
            return [value]
        if isinstance(value, Mapping) or not rank_of(value) or (len(value),) != batch_shape:
            raise ValueError(f"{self.name} must be a tuple of {batch_shape[0]} sets here, one for each observation.")
        return value

    def _count(self, members: Nest) -> int:
        """The size of one set, if it is within the limit."""
        counted = members
        if isinstance(members, Mapping):
            counted = self._member.columns(members)[0]
        if not rank_of(counted):
            raise TypeError(f"{self.name} must be a tuple, a list or a stack of members, not {members!r}.")
        if len(counted) > self.most:
            raise self._too_many(f"{len(counted):,} members")
        return len(counted)

    def _too_many(self, found: str) -> ValueError:
        return ValueError(
            f"{self.name} has {found}, but its limit is most={self.most}. Raise most in the task's Pick, or else "
            "declare the set as tfrl.envs.Set(member_space, most=...). A new agent can then start_from this one."
        )

    def _is_stored(self, value: Nest) -> bool:
        """Whether it is a batch as `array` gives it. No set or batch of sets has that shape."""
        shape = tuple(getattr(value, "shape", ()))
        return shape[1:] == self.shape

    def _checked_copy(self, stored: np.ndarray) -> np.ndarray:
        flags = stored[..., 0]
        if (flags >= 2).all(axis=1).any():
            raise self._too_many("a count that is negative or too high")
        if not np.array_equal(flags, np.arange(self.most) < flags.sum(axis=1, keepdims=True)):
            raise ValueError(f"{self.name} has shape {stored.shape}, which is no batch of {self.space}.")
        self._member.joined(self._member.split(stored[flags > 0, 1:]), int(flags.sum()))
        return stored.astype(np.float32)

    def _presence(self, count: Tensor) -> Tensor:
        """bool [batch, most, 1], from the size of each set."""
        return count[:, None, None] > np.arange(self.most, dtype=np.int32)[:, None]

    def _stored_tensor(self, columns: Sequence[Tensor], present: Tensor) -> Tensor:
        import tensorflow as tf

        entries = [tf.cast(present, tf.float32)]
        for part, column in zip(self._parts, columns, strict=True):
            entries.append(tf.reshape(tf.cast(column, tf.float32), [-1, self.most, math.prod(part.shape)]))
        return tf.where(present, tf.concat(entries, axis=2), self._padding)


def _limit(space: spaces.Sequence) -> int:
    if isinstance(space, Set):
        return space.most
    return DEFAULT_MOST
