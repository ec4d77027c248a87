"""Logged steps as the rollouts that an agent learns from."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data.logs.log import columns_of, read_log
from tfrl.envs.collection.rollout import Transition
from tfrl.extend.task_spec import TaskSpec

_SHORTEST_PADDED = 64
_MOST_PADDING = 4096


def logged_rollouts(memory: Any, spec: TaskSpec, count: int, room: int | None) -> list[Transition]:
    """The checked log as `count` rollouts of [time, 1, ...], of equal length and at most `room`."""
    steps = checked_steps(memory, spec, count, room)
    return rollouts_of(steps, count, math.ceil(len(steps.reward) / count))


def checked_steps(memory: Any, spec: TaskSpec, count: int, room: int | None) -> Transition:
    """A log as arrays of [row, ...], if it suits the task and `count` devices that each have `room` for so many."""
    if spec.recurrence:
        raise ValueError("A log lacks the states of a recurrent agent. Leave recurrent_size at None to learn from one.")
    log = read_log(columns_of(memory), spec.observations, spec.actions, spec.masked)
    size = len(log.reward)
    length = math.ceil(size / count)
    if room and length > room:
        raise ValueError(f"The log has {size:,} steps, too many to keep. Raise memory_capacity to {length:,} or more.")
    if size < count:
        raise ValueError(f"The log has {size} steps, but each of the {count} devices needs one.")
    return Transition(
        observation=spec.observations.arrays(log.observation, (size,)),
        action_mask=log.action_mask,
        action=spec.actions.encode(log.action),
        reward=log.reward.astype(np.float32),
        next_observation=spec.observations.arrays(log.next_observation, (size,)),
        next_action_mask=log.next_action_mask,
        terminated=log.terminated,
        truncated=log.truncated,
        valid=np.ones(size, bool),
    )


def rollouts_of(steps: Transition, count: int, length: int) -> list[Transition]:
    """Rows, shared out among `count` rollouts of [length, 1, ...]. Steps that are not `valid` fill each up."""
    place = np.arange(length)[:, None]

    def rollout(rows: np.ndarray) -> Transition:
        own = tf.nest.map_structure(lambda each: np.take(each, np.resize(rows, [length, 1]), axis=0), steps)
        cut = (place == len(rows) - 1) & ~own.terminated
        own = own._replace(valid=own.valid & (place < len(rows)), truncated=own.truncated | cut)
        return tf.nest.map_structure(tf.constant, own)

    return [rollout(rows) for rows in np.array_split(np.arange(len(steps.reward)), count)]


def padded_length(size: int, count: int) -> int:
    """A round length for `count` rollouts that share `size` rows, so that logs of like sizes need one program."""
    length = max(math.ceil(size / count), _SHORTEST_PADDED)
    unit = min(2 ** math.ceil(math.log2(length)), _MOST_PADDING)
    return unit * math.ceil(length / unit)
