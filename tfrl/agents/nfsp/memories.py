"""What self-play leaves behind: transitions for the best response, and its choices for the average policy."""

from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, Reservoir
from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.data.replay.nests import from_fields, to_fields
from tfrl.extend import GameTransition

DEFAULT_MEMORY_ROWS = 200_000
DEFAULT_RESERVOIR_ROWS = 2_000_000
DEFAULT_BYTES = 2**28


class Choice(NamedTuple):
    """What the best response plays in a turn."""

    record: Any
    action: Tensor


class _Recent(Memory):
    def sample_recent(self, count: int, age: Tensor, seed: Tensor) -> Any:
        """A sample in which a row's chance falls by a factor of e with each `age` newer rows."""
        shares = tf.cast(self._random_bits(count, seed), tf.float64) * 2.0**-63
        ages = -age * tf.math.log1p(shares * tf.math.expm1(-tf.cast(self.size, tf.float64) / age))
        return self._read(self._slots(tf.maximum(self.size - 1 - tf.cast(ages, tf.int64), 0)), list(self.fields))


class Memories:
    """The memory and the reservoir that one pair of networks learns from. `record` has the specs of one turn's."""

    def __init__(self, record: Any, config: NFSPConfig) -> None:
        action = tf.TensorSpec([], tf.int32)
        transition = GameTransition(record, action, tf.TensorSpec([]), record, tf.TensorSpec([], tf.bool))
        choice = Choice(record, action)
        self._transition_names = _names(transition)
        self._choice_names = _names(choice)
        memory_rows = config.memory_capacity or _default_capacity(transition, DEFAULT_MEMORY_ROWS)
        reservoir_rows = config.reservoir_capacity or _default_capacity(choice, DEFAULT_RESERVOIR_ROWS)
        self.memory = _Recent(memory_rows, to_fields(self._transition_names, transition))
        self.reservoir = Reservoir(reservoir_rows, to_fields(self._choice_names, choice))
        self.variables = {"memory": self.memory, "reservoir": self.reservoir}

    def add_transitions(self, transitions: GameTransition, where: Tensor) -> None:
        self.memory.add(to_fields(self._transition_names, transitions), where=where)

    def add_choices(self, choices: Choice, where: Tensor, seed: Tensor) -> None:
        self.reservoir.add(to_fields(self._choice_names, choices), where=where, seed=seed)

    def transitions(self, count: int, age: Tensor | None, seed: Tensor) -> GameTransition:
        """A sample whose rows have that mean age, if the memory is large enough, or a uniform one."""
        rows = self.memory.sample(count, seed) if age is None else self.memory.sample_recent(count, age, seed)
        return from_fields(self._transition_names, rows)

    def choices(self, count: int, seed: Tensor) -> Choice:
        return from_fields(self._choice_names, self.reservoir.sample(count, seed))


def _default_capacity(row: Any, most: int) -> int:
    row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(row))
    return max(1, min(most, DEFAULT_BYTES // row_bytes))


def _names(row: GameTransition | Choice) -> Any:
    names = [
        f"{name}_{index}" if tf.nest.is_nested(part) else name
        for name, part in row._asdict().items()
        for index in range(len(tf.nest.flatten(part)))
    ]
    return tf.nest.pack_sequence_as(row, names)
