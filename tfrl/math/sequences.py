"""Rows of steps as the sequences that a recurrent network learns from.

Sequences are kept as rows, [time * sequence, ...], so that all but the recurrent layer treats them as any others.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")


class RecurrentFeatures(NamedTuple):
    """What a recurrent network takes. At first each row is a sequence of one step, with the state that it met."""

    features: Tensor | dict[str, Tensor]  # [time * sequence, ...]
    restart: Tensor  # [time * sequence], true where an episode starts, and the state goes back to zeros
    state: Tensor  # [sequence, size], before each one's first step


#: What an encoder gives, and a network takes.
AnyFeatures = Tensor | dict[str, Tensor] | RecurrentFeatures


def as_sequences(rows: T, first: Tensor, length: int | None = None) -> T:
    """A nest of a rollout's rows, cut into sequences of at most `length` steps, or else one for each environment.

    All have one length, so the last of an environment may overlap the one before it. Rows without `RecurrentFeatures`
    are left as they are. `first`, [time, environment], is true where an episode starts.
    """
    if not _has_recurrent_part(rows):
        return rows
    time, num_envs = first.shape
    restart = tf.reshape(first, [-1])
    rows = _map_recurrent(lambda part: part._replace(restart=restart), rows)

    pieces = math.ceil(time / (length or time))
    length = math.ceil(time / pieces)
    if pieces > 1:
        starts = np.minimum(np.arange(pieces) * length, time - length)
        times = np.arange(length)[:, None] + starts  # [step, piece]
        order = times[..., None] * num_envs + np.arange(num_envs)
        rows = tf.nest.map_structure(lambda column: tf.gather(column, order.ravel()), rows)

    # The first step of every sequence comes first, and only its state is needed.
    count = pieces * num_envs
    return _map_recurrent(lambda part: part._replace(state=part.state[:count]), rows)


def count_and_length(rows: object) -> tuple[int, int]:
    """How many sequences a nest of rows holds, and the steps in each."""
    # The states have a row for each sequence, and all else a row for each step.
    sizes = [column.shape[0] for column in tf.nest.flatten(rows)]
    count = min(sizes)
    return count, max(sizes) // count


def gather_sequences(rows: T, chosen: Tensor | np.ndarray) -> T:
    """The sequences with the given numbers."""
    count, length = count_and_length(rows)
    chosen = tf.convert_to_tensor(chosen)
    chosen_steps = chosen
    if length > 1:
        times = tf.range(length, dtype=chosen.dtype)
        chosen_steps = tf.reshape(count * times[:, None] + chosen, [-1])

    def gather(column: Tensor) -> Tensor:
        if column.shape[0] == count:
            return tf.gather(column, chosen)
        return tf.gather(column, chosen_steps)

    return tf.nest.map_structure(gather, rows)


def _map_recurrent(function: Callable[[RecurrentFeatures], RecurrentFeatures], rows: T) -> T:
    def visit(part: object) -> RecurrentFeatures | None:
        if isinstance(part, RecurrentFeatures):
            return function(part)
        return None  # Keras then goes on into the part.

    return keras.tree.traverse(visit, rows)


def _has_recurrent_part(rows: object) -> bool:
    found = []

    def note(part: RecurrentFeatures) -> RecurrentFeatures:
        found.append(part)
        return part

    _map_recurrent(note, rows)
    return bool(found)
