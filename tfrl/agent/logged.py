"""Logged steps as the rollouts that an agent learns from."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agent.task_spec import TaskSpec
from tfrl.collection.rollout import Transition
from tfrl.replay.log import columns_of, read_log


def logged_rollouts(memory: Any, spec: TaskSpec, count: int, room: int | None) -> list[Transition]:
    """The checked log as `count` rollouts of [time, 1, ...], of equal length and at most `room`."""
    if spec.recurrence:
        raise ValueError("A log lacks the states of a recurrent agent. Leave recurrent_size at None to learn from one.")
    log = read_log(columns_of(memory), spec.observations, spec.actions, spec.masked)
    size = len(log.reward)
    length = math.ceil(size / count)
    if room and length > room:
        raise ValueError(f"The log has {size:,} steps, too many to keep. Raise memory_capacity to {length:,} or more.")
    if size < count:
        raise ValueError(f"The log has {size} steps, but each of the {count} devices needs one.")

    def leaves(observation: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        return spec.observations.arrays(observation, (size,))

    fields: dict[str, Any] = log._asdict() | {
        "observation": leaves(log.observation),
        "action": spec.actions.encode(log.action),
        "reward": log.reward.astype(np.float32),
        "next_observation": leaves(log.next_observation),
        "valid": np.ones(size, bool),
    }
    steps = Transition(*fields.values())

    def rollout(rows: np.ndarray) -> Transition:
        own = tf.nest.map_structure(lambda each: np.take(each, np.resize(rows, [length, 1]), axis=0), steps)
        place = np.arange(length)[:, None]
        cut = (place == len(rows) - 1) & ~own.terminated
        return tf.nest.map_structure(tf.constant, own._replace(valid=place < len(rows), truncated=own.truncated | cut))

    return list(map(rollout, np.array_split(np.arange(size), count)))
