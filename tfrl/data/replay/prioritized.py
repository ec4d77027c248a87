"""Proportional prioritised replay (Schaul et al. 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.settings import Count, Fraction, Natural, Positive, checked
from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import Rows, as_batch
from tfrl.data.replay.sum_tree import SumTree
from tfrl.data.replay.table import Table, graphed


class PrioritizedMemory(Table):
    """Keeps the newest `capacity` rows, and samples each in proportion to a power of its priority.

    Besides the fields, a sample has `slot`, for `update_priorities`, and `weight`: the importance weights, scaled so
    that the largest in the batch is 1. A row of priority zero is never drawn; in compiled code, with nothing to
    draw, all weights are 0. Adding, sampling and updating compile, and take time logarithmic in the capacity.
    """

    _overhead = 9

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Any],
        *,
        priority_exponent: float = 0.6,
        importance_exponent: float = 0.4,
        anneal_updates: int | None = 1_000_000,
        seed: int = 0,
    ) -> None:
        """Takes the arguments of `Memory`, and these.

        Args:
            priority_exponent: The paper's alpha: 0 samples uniformly, 1 in proportion to the priority.
            importance_exponent: The paper's beta at the start: 1 undoes all the bias of prioritising.
            anneal_updates: After so many calls of `update_priorities` beta has risen linearly to 1. None keeps it.
        """
        self._configure(priority_exponent, importance_exponent, anneal_updates)
        super().__init__(capacity, fields, seed=seed)
        if "slot" in self.fields or "weight" in self.fields:
            raise ValueError("Samples use the names 'slot' and 'weight' themselves. Give the field another name.")
        self._updates = self._variable("updates", [], tf.int64)
        self._largest = self._variable("largest_mass", [], tf.float64)
        self._largest.assign(1.0)
        # No sample has given out a lower number. It only guards the slots that a caller holds, so it is not stored.
        self._oldest_sampled = tf.Variable(tf.int64.max, dtype=tf.int64, trainable=False)
        self._tree = SumTree(self.capacity + 1)
        self.variables |= {f"tree/{height}": level for height, level in enumerate(self._tree.levels)}

    @property
    def importance_exponent(self) -> Tensor:
        """Beta as it is now, a float64 tensor."""
        progress = tf.cast(self._updates, tf.float64) / (self._anneal_updates or np.inf)
        return self._first_exponent + (1 - self._first_exponent) * tf.minimum(progress, 1)

    def probabilities(self) -> np.ndarray:
        """The chance that a draw gives each row, oldest first."""
        return tf.math.divide_no_nan(self._masses(), self._tree.total()).numpy()

    def add(self, rows: Mapping[str, Any], *, where: Any = None) -> None:
        """As `Memory.add`. New rows get the highest priority so far, which is 1 at first."""
        self._add(*as_batch(self.fields, rows, where))

    def drop(self, count: Tensor | int) -> None:
        """Forgets the oldest `count` rows. Under XLA, `count` must be a Python integer."""
        start = self._start.read_value()
        dropped = self._discard(count)
        offsets = tf.range(tf.clip_by_value(tf.cast(count, tf.int64), 0, self.capacity))
        slots = tf.where(offsets < dropped, (start + offsets) % self.capacity, tf.constant(self.capacity, tf.int64))
        self._tree.set(slots, tf.zeros_like(slots, tf.float64))

    def update_priorities(self, slots: Any, priorities: Any) -> None:
        """Gives sampled rows new priorities, and anneals the importance weights by one step.

        Args:
            slots: [batch], from `sample`. Each numbers its row among all that were added, so until a row is dropped or
                replaced it equals the index. The priority of a row that has gone since is left out.
            priorities: [batch], finite and not negative. In compiled code, an entry that is not valid is skipped.
        """
        slots = tf.convert_to_tensor(slots)
        if not slots.dtype.is_integer:
            raise TypeError(f"slots must be integers, not {slots.dtype.name}. The priorities come second.")
        slots = tf.cast(slots, tf.int64)
        priorities = tf.cast(tf.convert_to_tensor(priorities, dtype_hint=tf.float64), tf.float64)
        if slots.shape.rank != 1 or not slots.shape.is_compatible_with(priorities.shape):
            raise ValueError(f"slots and priorities must both be [batch], not {slots.shape} and {priorities.shape}.")
        if tf.executing_eagerly():
            _check_update(self._are_known(slots).numpy(), priorities.numpy())
        self._update(slots, priorities)

    @graphed
    def _add(self, batch: Rows, keep: Tensor) -> None:
        slots = self._append(batch, keep)
        self._tree.set(slots, self._largest * tf.cast(slots < self.capacity, tf.float64))

    def _check_drawable(self) -> None:
        super()._check_drawable()
        if self._tree.total() == 0:
            raise ValueError("Cannot sample when every priority is zero. Add a small offset to the priorities.")

    def _draw(self, count: Tensor, seed: Tensor | None) -> tuple[Tensor, Rows]:
        depth = len(self._tree.levels)
        bits = tf.reshape(self._random_bits(depth * count, seed), [depth, count])
        slots, masses = self._tree.draw(tf.cast(bits % 2**53, tf.float64) / 2**53)
        weights = tf.where(masses > 0, (tf.reduce_min(masses) / masses) ** self.importance_exponent, 0)
        self._oldest_sampled.assign(tf.minimum(self._oldest_sampled, self._start))
        return slots, {"slot": self._numbers_at(slots), "weight": tf.cast(weights, tf.float32)}

    def _numbers_at(self, slots: Tensor) -> Tensor:
        return self._start + (slots - self._start) % self.capacity

    def _numbers(self, given: Tensor) -> Tensor:
        """The rows that a caller means. What cannot have come from a sample is a place, and means the row there."""
        is_place = (given >= 0) & (given < tf.minimum(self._oldest_sampled, self.capacity))
        return tf.where(is_place, self._numbers_at(given), given)

    @graphed
    def _are_known(self, slots: Tensor) -> Tensor:
        numbers = self._numbers(slots)
        return (numbers >= 0) & (numbers < self._start + self.size)

    @graphed
    def _update(self, slots: Tensor, priorities: Tensor) -> None:
        numbers = self._numbers(slots)
        valid = self._are_known(slots) & (numbers >= self._start) & tf.math.is_finite(priorities) & (priorities >= 0)
        masses = tf.where(valid & (priorities > 0), priorities**self._priority_exponent, 0)
        self._tree.set(tf.where(valid, numbers % self.capacity, tf.constant(self.capacity, tf.int64)), masses)
        self._largest.assign(tf.maximum(self._largest, tf.reduce_max(masses)))
        self._updates.assign_add(1)

    def _configure(self, priority_exponent: float, importance_exponent: float, anneal_updates: int | None) -> None:
        self._priority_exponent = checked("priority_exponent", priority_exponent, Fraction)
        self._first_exponent = checked("importance_exponent", importance_exponent, Fraction)
        self._anneal_updates = checked("anneal_updates", anneal_updates, Count | None)

    def _masses(self) -> Tensor:
        return self._tree.get(self._slots(np.arange(len(self))))

    def _contents(self) -> memory_file.Contents:
        header, rows, _ = super()._contents()
        prioritized = {
            "priority_exponent": self._priority_exponent,
            "importance_exponent": self._first_exponent,
            "anneal_updates": self._anneal_updates,
            "updates": int(self._updates.numpy()),
            "largest_mass": float(self._largest.numpy()),
        }
        return memory_file.Contents(header | {"prioritized": prioritized}, rows, self._masses().numpy())

    def _restore(self, file: memory_file.Reader) -> None:
        super()._restore(file)
        for rows in file.chunks():
            self.add(rows)
        if file.masses is not None:
            saved = file.header["prioritized"]
            self._configure(saved["priority_exponent"], saved["importance_exponent"], saved["anneal_updates"])
            self._updates.assign(checked("updates", saved["updates"], Natural))
            self._largest.assign(checked("largest_mass", saved["largest_mass"], Positive))
            _check_update(np.True_, file.masses)
            self._tree.set(tf.range(len(self), dtype=tf.int64), tf.constant(file.masses, tf.float64))


def _check_update(filled: np.ndarray | np.bool_, priorities: np.ndarray) -> None:
    if not filled.all():
        raise IndexError(f"Entry {filled.argmin()} of slots holds no row. Pass the 'slot' of a recent sample.")
    if not np.isfinite(priorities).all():
        raise NonFiniteError(f"Priority {np.isfinite(priorities).argmin()} is not finite. No priority was changed.")
    if (priorities < 0).any():
        raise ValueError(f"Priorities must not be negative, but one is {priorities.min()}. Pass absolute errors.")
