"""What self-play leaves behind: transitions for the best response, and its choices for the average policy."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, Reservoir
from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.extend import GameTransition
from tfrl.math.seeds import random_bits

#: The most rows of a memory whose capacity is no number.
DEFAULT_MEMORY_ROWS = {"auto": 2_000_000, None: 200_000}
DEFAULT_RESERVOIR_ROWS = 2_000_000
DEFAULT_BYTES = 2**28


class Choice(NamedTuple):
    """What the best response plays in a turn."""

    record: Any
    action: Tensor


Row = TypeVar("Row", GameTransition, Choice)


class Memories:
    """The memory and the reservoir that one pair of networks learns from. `record` has the specs of one turn's."""

    def __init__(self, record: Any, config: NFSPConfig) -> None:
        action = tf.TensorSpec([], tf.int32)
        transition = GameTransition(
            record, action, reward=tf.TensorSpec([]), next_record=record, terminated=tf.TensorSpec([], tf.bool)
        )
        choice = Choice(record, action)
        self._transition_names = _names(transition)
        self._choice_names = _names(choice)
        memory_rows = config.memory_capacity
        if not isinstance(memory_rows, int):
            memory_rows = _default_capacity(transition, DEFAULT_MEMORY_ROWS[memory_rows])
        reservoir_rows = config.reservoir_capacity or _default_capacity(choice, DEFAULT_RESERVOIR_ROWS)
        self.memory = Memory(memory_rows, _to_fields(self._transition_names, transition))
        self.reservoir = Reservoir(reservoir_rows, _to_fields(self._choice_names, choice))
        self.variables = {"memory": self.memory, "reservoir": self.reservoir}

    def add_transitions(self, transitions: GameTransition, where: Tensor) -> None:
        self.memory.add(_to_fields(self._transition_names, transitions), where=where)

    def add_choices(self, choices: Choice, where: Tensor, seed: Tensor) -> None:
        self.reservoir.add(_to_fields(self._choice_names, choices), where=where, seed=seed)

    def transitions(self, count: int, age: Tensor | None, seed: Tensor) -> GameTransition:
        """A sample whose rows have that mean age, if the memory is large enough, or a uniform one."""
        if age is None:
            rows = self.memory.sample(count, seed)
        else:
            rows = self.memory.read(_recent_numbers(self.memory, count, age, seed))
        return _from_fields(self._transition_names, rows)

    def choices(self, count: int, seed: Tensor) -> Choice:
        return _from_fields(self._choice_names, self.reservoir.sample(count, seed))


def _recent_numbers(memory: Memory, count: int, age: Tensor, seed: Tensor) -> Tensor:
    """Draws rows so that the chance of one falls by a factor of e with each `age` newer rows."""
    uniform = tf.cast(random_bits(count, seed), tf.float64) * 2.0**-63
    # The inverse of the exponential distribution's CDF, cut off at the oldest row.
    share_held = -tf.math.expm1(-tf.cast(memory.size, tf.float64) / age)
    ages = -age * tf.math.log1p(-uniform * share_held)
    newest = memory.added - 1
    oldest = memory.added - memory.size
    return tf.maximum(newest - tf.cast(ages, tf.int64), oldest)


def _default_capacity(row: GameTransition | Choice, most: int) -> int:
    row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(row))
    return max(1, min(most, DEFAULT_BYTES // row_bytes))


def _names(row: Row) -> Row:
    """A nest like `row`, with a field's name in place of each tensor. Memories hold only flat dicts."""
    names: list[str] = []
    for name, part in row._asdict().items():
        if tf.nest.is_nested(part):
            names += [f"{name}_{index}" for index in range(len(tf.nest.flatten(part)))]
        else:
            names.append(name)
    return tf.nest.pack_sequence_as(row, names)


def _to_fields(names: Row, rows: Row) -> dict[str, Tensor]:
    return dict(zip(tf.nest.flatten(names), tf.nest.flatten(rows), strict=True))


def _from_fields(names: Row, fields: Mapping[str, Tensor]) -> Row:
    return tf.nest.map_structure(fields.__getitem__, names)
