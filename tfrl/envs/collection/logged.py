"""Logged steps as the rollouts that an agent learns from."""

import math

import numpy as np
import tensorflow as tf

from tfrl.data.logs.columns import columns_of
from tfrl.data.logs.episodes import Episodes
from tfrl.data.logs.log import Log, read_log
from tfrl.data.replay.memory import Memory
from tfrl.envs.collection.rollout import Transition
from tfrl.policies.log_record import LogRecord
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec

_SHORTEST_PADDED = 64
_MOST_PADDING = 4096


def note_episodes(policy: Policy, memory: Memory, episodes: Episodes, is_learned: np.ndarray | None = None) -> None:
    """Makes a policy remember that it learns from the marked episodes of a log, or from all."""
    if is_learned is None:
        is_learned = np.ones(len(episodes), bool)
    record = LogRecord(episodes.fingerprints(is_learned), memory.categories)
    policy.log_record = policy.log_record.joined(record)


def logged_rollouts(log: Log, spec: TaskSpec, count: int) -> list[Transition]:
    """A checked log as `count` rollouts of [time, 1, ...], of equal length."""
    length = math.ceil(len(log.reward) / count)
    return rollouts_of(steps_of(log, spec), count, length)


def checked_log(
    memory: Memory, spec: TaskSpec, count: int, room: int | None = None, *, needs_next_masks: bool = False
) -> Log:
    """The rows of a memory, if they suit the task, and `count` devices that each have `room` for so many."""
    if spec.team:
        raise ValueError("A team cannot learn from a log. Train it on its environment alone.")
    if spec.recurrence:
        raise ValueError("A log lacks the states of a recurrent agent. Leave recurrent_size at None to learn from one.")
    log = read_log(columns_of(memory), spec.observations, spec.actions, spec.masked, needs_next_masks=needs_next_masks)
    size = len(log.reward)
    share = math.ceil(size / count)
    if room and share > room:
        raise ValueError(f"The log has {size:,} steps, too many to keep. Raise memory_capacity to {share:,} or more.")
    if size < count:
        raise ValueError(f"The log has {size} steps, but each of the {count} devices needs one.")
    return log


def steps_of(log: Log, spec: TaskSpec) -> Transition:
    """A checked log as the agent sees steps, in arrays of [row, ...]."""
    size = len(log.reward)
    ended = log.terminated | log.truncated
    return Transition(
        observation=spec.observations.arrays(log.observation, (size,)),
        action_mask=spec.picks.mask(log.observation, log.action_mask),
        action=spec.actions.encode(log.action),
        reward=log.reward.astype(np.float32),
        next_observation=spec.observations.arrays(log.next_observation, (size,)),
        next_action_mask=spec.picks.next_mask(log.next_observation, log.next_action_mask),
        terminated=log.terminated,
        truncated=log.truncated,
        valid=np.ones(size, bool),
        first=np.append(True, ended[:-1]),
    )


def rollouts_of(steps: Transition, count: int, length: int) -> list[Transition]:
    """Rows, shared out among `count` rollouts of [length, 1, ...]. Steps that are not `valid` fill each up."""
    time = np.arange(length)[:, None]

    def rollout(rows: np.ndarray) -> Transition:
        repeated_rows = np.resize(rows, [length, 1])
        own = tf.nest.map_structure(lambda column: np.take(column, repeated_rows, axis=0), steps)
        is_real = time < len(rows)
        # An episode that goes on in another device's share ends here as at a time limit.
        is_cut = (time == len(rows) - 1) & ~own.terminated
        own = own._replace(valid=own.valid & is_real, truncated=own.truncated | is_cut, first=own.first | (time == 0))
        return tf.nest.map_structure(tf.constant, own)

    shares = np.array_split(np.arange(len(steps.reward)), count)
    return [rollout(rows) for rows in shares]


def padded_length(size: int, count: int) -> int:
    """A round length for `count` rollouts that share `size` rows, so that logs of like sizes need one program."""
    length = max(math.ceil(size / count), _SHORTEST_PADDED)
    next_power_of_two = 2 ** math.ceil(math.log2(length))
    unit = min(next_power_of_two, _MOST_PADDING)
    return unit * math.ceil(length / unit)
