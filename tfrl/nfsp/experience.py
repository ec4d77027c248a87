"""What self-play leaves behind: transitions for the best response, and its choices for the average policy."""

from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.nfsp.config import NFSPConfig
from tfrl.replay import Memory, Reservoir

DEFAULT_MEMORY_ROWS = 200_000
DEFAULT_RESERVOIR_ROWS = 2_000_000
DEFAULT_BYTES = 2**28


class Transition(NamedTuple):
    """From one decision of a player to its next, or to the end of the hand."""

    record: Any
    action: Tensor
    reward: Tensor  # all that the player was paid in between
    next_record: Any  # at the end of a hand, `record` again
    terminated: Tensor


class Choice(NamedTuple):
    """What the best response plays in a turn."""

    record: Any
    action: Tensor


class Experience:
    """The memory and the reservoir that one pair of networks learns from."""

    def __init__(self, record: Any, config: NFSPConfig) -> None:
        action = tf.TensorSpec([], tf.int32)
        self._transition = Transition(record, action, tf.TensorSpec([]), record, tf.TensorSpec([], tf.bool))
        self._choice = Choice(record, action)
        memory_rows = config.memory_capacity or _default_capacity(self._transition, DEFAULT_MEMORY_ROWS)
        reservoir_rows = config.reservoir_capacity or _default_capacity(self._choice, DEFAULT_RESERVOIR_ROWS)
        self.memory = Memory(memory_rows, _fields(self._transition))
        self.reservoir = Reservoir(reservoir_rows, _fields(self._choice))
        self.variables = {"memory": self.memory, "reservoir": self.reservoir}

    def add_transitions(self, transitions: Transition, where: Tensor) -> None:
        self.memory.add(_fields(transitions), where=where)

    def add_choices(self, choices: Choice, where: Tensor, seed: Tensor) -> None:
        self.reservoir.add(_fields(choices), where=where, seed=seed)

    def transitions(self, count: int, seed: Tensor) -> Transition:
        return _unpack(self._transition, self.memory.sample(count, seed))

    def choices(self, count: int, seed: Tensor) -> Choice:
        return _unpack(self._choice, self.reservoir.sample(count, seed))


def _default_capacity(row: Any, most: int) -> int:
    row_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in tf.nest.flatten(row))
    return max(1, min(most, DEFAULT_BYTES // row_bytes))


def _fields(rows: Transition | Choice) -> dict[str, Any]:
    """`rows` as the flat dict that a memory takes."""
    return {
        f"{name}_{index}" if tf.nest.is_nested(part) else name: leaf
        for name, part in rows._asdict().items()
        for index, leaf in enumerate(tf.nest.flatten(part))
    }


def _unpack(like: Any, fields: dict[str, Tensor]) -> Any:
    return tf.nest.pack_sequence_as(like, [fields[name] for name in _fields(like)])
