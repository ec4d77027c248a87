"""Proportional prioritised replay (Schaul et al. 2016)."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.settings import Count, Fraction, Natural, Positive, checked
from tfrl.core.storage import memory_file
from tfrl.data.replay.fields import Described, Rows
from tfrl.data.replay.ring import Draw, Ring
from tfrl.data.replay.sum_tree import SumTree
from tfrl.data.replay.table import graphed

_FLOAT64_DIGITS = 53


class PrioritizedMemory(Ring):
    """Keeps the newest `capacity` rows, and samples each in proportion to a power of its priority.

    Besides the fields, a sample has `slot`, for `update_priorities`, and `weight`: the importance weights, scaled so
    that the largest in the batch is 1. New rows get the highest priority so far, which is 1 at first. A row of priority
    zero is never drawn; in compiled code, with nothing to draw, all weights are 0. Adding, sampling and updating
    compile, and take time logarithmic in the capacity.
    """

    _overhead = 9

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Described],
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
        # A row's mass is its priority to the power alpha.
        self._tree = SumTree(self.capacity + 1)
        for height, level in enumerate(self._tree.levels):
            self.variables[f"tree/{height}"] = level

    @property
    def importance_exponent(self) -> Tensor:
        """Beta as it is now, a float64 tensor."""
        if self._anneal_updates is None:
            return tf.constant(self._first_exponent, tf.float64)
        progress = tf.minimum(tf.cast(self._updates, tf.float64) / self._anneal_updates, 1)
        return self._first_exponent + (1 - self._first_exponent) * progress

    def probabilities(self) -> np.ndarray:
        """The chance that a draw gives each row, oldest first."""
        return tf.math.divide_no_nan(self._masses(), self._tree.total()).numpy()

    def drop(self, count: Tensor | int) -> None:
        """Forgets the oldest `count` rows. Under XLA, `count` must be a Python integer."""
        oldest = self._start.read_value()
        dropped = self._discard(count)
        at_most = tf.clip_by_value(tf.cast(count, tf.int64), 0, self.capacity)
        offsets = tf.range(at_most)
        slots = self._spared((oldest + offsets) % self.capacity, offsets < dropped)
        self._tree.set(slots, tf.zeros_like(slots, tf.float64))

    def update_priorities(self, slots: ArrayLike, priorities: ArrayLike) -> None:
        """Gives sampled rows new priorities, and anneals the importance weights by one step.

        Args:
            slots: [batch], the `slot` of a sample or the `number` of a draw. Each numbers its row among all that were
                added, so until a row is dropped or replaced it equals the index. A row that has gone since is left out.
            priorities: [batch], finite and not negative. In compiled code, an entry that is not valid is skipped.
        """
        given = tf.convert_to_tensor(slots)
        if not given.dtype.is_integer:
            raise TypeError(f"slots must be integers, not {given.dtype.name}. The priorities come second.")
        given = tf.cast(given, tf.int64)
        values = tf.convert_to_tensor(priorities, dtype_hint=tf.float64)
        values = tf.cast(values, tf.float64)
        if given.shape.rank != 1 or not given.shape.is_compatible_with(values.shape):
            raise ValueError(f"slots and priorities must both be [batch], not {given.shape} and {values.shape}.")
        if tf.executing_eagerly():
            _check_known(self._are_known(given).numpy())
            _check_priorities(values.numpy())
        self._update(given, values)

    @graphed
    def _append(self, batch: Rows, keep: Tensor) -> Tensor:
        slots = super()._append(batch, keep)
        is_real = tf.cast(slots < self.capacity, tf.float64)
        self._tree.set(slots, self._largest * is_real)
        return slots

    def _check_drawable(self) -> None:
        super()._check_drawable()
        if self._tree.total() == 0:
            raise ValueError("Cannot sample when every priority is zero. Add a small offset to the priorities.")

    @graphed
    def _sample(self, count: Tensor, seed: Tensor | None) -> Rows:
        drawn = self._draw(count, seed)
        return self.read(drawn.number) | {"slot": drawn.number, "weight": drawn.weight}

    @graphed
    def _draw(self, count: Tensor, seed: Tensor | None) -> Draw:
        depth = len(self._tree.levels)
        bits = tf.reshape(self._random_bits(depth * count, seed), [depth, count])
        uniform = tf.cast(bits % 2**_FLOAT64_DIGITS, tf.float64) / 2**_FLOAT64_DIGITS
        slots, masses = self._tree.draw(uniform)

        # The paper's (N P)^-beta over the largest of them, in which N and the total mass cancel.
        weights = (tf.reduce_min(masses) / masses) ** self.importance_exponent
        weights = tf.where(masses > 0, weights, 0)
        self._oldest_sampled.assign(tf.minimum(self._oldest_sampled, self._start))
        return Draw(self._numbers_at(slots), tf.cast(weights, tf.float32))

    def _numbers_at(self, slots: Tensor) -> Tensor:
        indices = (slots - self._start) % self.capacity
        return self._start + indices

    def _numbers(self, given: Tensor) -> Tensor:
        """The rows that a caller means. What cannot have come from a sample is a place, and means the row there."""
        is_place = (given >= 0) & (given < tf.minimum(self._oldest_sampled, self.capacity))
        return tf.where(is_place, self._numbers_at(given), given)

    @graphed
    def _are_known(self, given: Tensor) -> Tensor:
        """Whether each row was ever added, though it may have gone since."""
        numbers = self._numbers(given)
        return (numbers >= 0) & (numbers < self.added)

    @graphed
    def _update(self, given: Tensor, priorities: Tensor) -> None:
        numbers = self._numbers(given)
        is_sound = tf.math.is_finite(priorities) & (priorities >= 0)
        applies = self._holds(numbers) & is_sound
        # Zero stays zero also where alpha is 0.
        masses = tf.where(applies & (priorities > 0), priorities**self._priority_exponent, 0)
        self._tree.set(self._spared(numbers % self.capacity, applies), masses)
        self._largest.assign(tf.maximum(self._largest, tf.reduce_max(masses)))
        self._updates.assign_add(1)

    def _configure(self, priority_exponent: float, importance_exponent: float, anneal_updates: int | None) -> None:
        self._priority_exponent = checked("priority_exponent", priority_exponent, Fraction)
        self._first_exponent = checked("importance_exponent", importance_exponent, Fraction)
        self._anneal_updates = checked("anneal_updates", anneal_updates, Count | None)

    def _masses(self) -> Tensor:
        return self._tree.get(self._slots(np.arange(len(self))))

    def _contents(self) -> memory_file.Contents:
        contents = super()._contents()
        prioritized = {
            "priority_exponent": self._priority_exponent,
            "importance_exponent": self._first_exponent,
            "anneal_updates": self._anneal_updates,
            "updates": int(self._updates.numpy()),
            "largest_mass": float(self._largest.numpy()),
        }
        header = contents.header | {"prioritized": prioritized}
        return contents._replace(header=header, masses=self._masses().numpy())

    def _restore(self, file: memory_file.Reader) -> None:
        super()._restore(file)
        if file.masses is None:  # Another kind of memory wrote the file.
            return
        saved = file.header["prioritized"]
        self._configure(saved["priority_exponent"], saved["importance_exponent"], saved["anneal_updates"])
        self._updates.assign(checked("updates", saved["updates"], Natural))
        self._largest.assign(checked("largest_mass", saved["largest_mass"], Positive))
        _check_priorities(file.masses)
        self._tree.set(tf.range(len(self), dtype=tf.int64), tf.constant(file.masses, tf.float64))


def _check_known(is_known: np.ndarray) -> None:
    if not is_known.all():
        raise IndexError(f"Entry {is_known.argmin()} of slots holds no row. Pass the 'slot' of a recent sample.")


def _check_priorities(priorities: np.ndarray) -> None:
    is_finite = np.isfinite(priorities)
    if not is_finite.all():
        raise NonFiniteError(f"Priority {is_finite.argmin()} is not finite. No priority was changed.")
    if (priorities < 0).any():
        raise ValueError(f"Priorities must not be negative, but one is {priorities.min()}. Pass absolute errors.")
