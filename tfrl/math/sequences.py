"""Rows of steps as the sequences that a recurrent network learns from.

Sequences are kept as rows, [time * sequence, ...], so that all but the recurrent layer treats them as any others.
"""

import math
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

T = TypeVar("T")


class RecurrentFeatures(NamedTuple):
    """What a recurrent network takes. At first each row is a sequence of one step, with the state that it met."""

    features: Any  # [time * sequence, ...]
    restart: Tensor  # [time * sequence], true where an episode starts
    state: Tensor  # [sequence, size], before each one's first step


def as_sequences(rows: T, num_envs: int, length: int | None = None) -> T:
    """A nest of a rollout's rows, cut into sequences of at most `length` steps, or else one for each environment.

    All have one length, so the last of an environment may overlap the one before it. Rows without `RecurrentFeatures`
    are left as they are.
    """
    if not _recurrent_parts(rows):
        return rows
    time = _leading_sizes(rows)[1] // num_envs
    pieces = math.ceil(time / (length or time))
    length = math.ceil(time / pieces)
    if pieces > 1:
        starts = np.minimum(np.arange(pieces) * length, time - length)
        order = (np.arange(length)[:, None] + starts)[..., None] * num_envs + np.arange(num_envs)
        rows = tf.nest.map_structure(lambda each: tf.gather(each, order.ravel()), rows)

    def first_states(part: Any) -> Any:
        return part._replace(state=part.state[: pieces * num_envs]) if isinstance(part, RecurrentFeatures) else None

    return keras.tree.traverse(first_states, rows)


def count_and_length(rows: Any) -> tuple[int, int]:
    """How many sequences a nest of rows holds, and the steps in each."""
    count, total = _leading_sizes(rows)
    return count, total // count


def gather_sequences(rows: T, chosen: Tensor | np.ndarray) -> T:
    """The sequences with the given numbers."""
    count, length = count_and_length(rows)
    chosen = tf.convert_to_tensor(chosen)
    steps = chosen if length == 1 else tf.reshape(count * tf.range(length, dtype=chosen.dtype)[:, None] + chosen, [-1])
    return tf.nest.map_structure(lambda each: tf.gather(each, chosen if each.shape[0] == count else steps), rows)


def _leading_sizes(rows: Any) -> tuple[int, int]:
    sizes = [each.shape[0] for each in tf.nest.flatten(rows)]
    return min(sizes), max(sizes)


def _recurrent_parts(rows: Any) -> list[RecurrentFeatures]:
    found: list[RecurrentFeatures] = []
    keras.tree.traverse(lambda part: found.append(part) if isinstance(part, RecurrentFeatures) else None, rows)
    return found
