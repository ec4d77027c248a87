"""Transitions as rows of a replay memory."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, PrioritizedMemory
from tfrl.bdq.config import BDQConfig
from tfrl.extend import TaskSpec, Transition
from tfrl.math.tensors import select
from tfrl.replay.nests import from_fields, to_fields

# Keeps a row whose error happens to be zero from being lost for good.
_PRIORITY_OFFSET = 1e-6


class Sample(NamedTuple):
    """Sampled transitions."""

    observation: tuple[Tensor, ...]
    action: Tensor  # the choice, [batch, branch]
    reward: Tensor
    next_observation: tuple[Tensor, ...]
    terminated: Tensor
    next_action_mask: Tensor | None = None
    extra_return_steps: Tensor | int = 0  # those that the reward covers beyond the first
    weight: Tensor | float = 1.0
    slot: Tensor | None = None


class Replay:
    """A replay memory of n-step transitions, uniform or prioritised."""

    def __init__(self, spec: TaskSpec, config: BDQConfig) -> None:
        leaves = spec.observations.leaves
        actions = spec.actions
        self._names = [tuple(when + leaf.name for leaf in leaves) for when in ("", "next_")]
        fields = to_fields(self._names, [leaves, leaves]) | {
            "action": tf.TensorSpec([len(actions.sizes)], tf.uint8 if max(actions.sizes) <= 256 else tf.int32),
            "reward": tf.TensorSpec([]),
            "terminated": tf.TensorSpec([], tf.bool),
        }
        if spec.masked:
            fields["next_action_mask"] = tf.TensorSpec([actions.size], tf.bool)
        if config.return_steps > 1:
            fields["extra_return_steps"] = tf.TensorSpec([], tf.uint8)
        self.memory = _memory(fields, config)
        self._config = config
        self.variables = self.memory.variables

    def add(self, steps: Transition) -> None:
        steps, extra = n_step_transitions(steps, self._config.return_steps, self._config.discount)
        action = tf.cast(steps.action, self.memory.fields["action"].dtype)
        rows = steps._asdict() | {"action": action, "extra_return_steps": extra}
        rows |= to_fields(self._names, [steps.observation, steps.next_observation])
        self.memory.add({name: rows[name] for name in self.memory.fields}, where=steps.valid)

    def sample(self, count: int, seed: Tensor) -> Sample:
        rows = self.memory.sample(count, seed)
        observation, next_observation = from_fields(self._names, rows)
        others = {name: rows[name] for name in Sample._field_defaults if name in rows}
        action = tf.cast(rows["action"], tf.int32)
        return Sample(observation, action, rows["reward"], next_observation, rows["terminated"], **others)

    def prioritize(self, sample: Sample, priorities: Tensor) -> None:
        if isinstance(self.memory, PrioritizedMemory):
            self.memory.update_priorities(sample.slot, priorities + _PRIORITY_OFFSET)


def n_step_transitions(steps: Transition, count: int, discount: float) -> tuple[Transition, Tensor]:
    """Each step, [time, batch], joined with the next ones into a transition of `count` steps, and how many it took on.

    It takes on fewer where the episode or the rollout ends. Its reward is their discounted sum.
    """
    whole = steps
    ahead = steps
    goes_on = steps.valid
    extra = tf.zeros_like(steps.reward, tf.uint8)
    for distance in range(1, count):
        has_room = tf.range(goes_on.shape[0]) + distance < goes_on.shape[0]
        goes_on &= has_room[:, None] & ~(ahead.terminated | ahead.truncated)
        ahead = tf.nest.map_structure(lambda each: tf.concat([each[1:], each[-1:]], axis=0), ahead)
        whole = select(goes_on, ahead._replace(reward=whole.reward + discount**distance * ahead.reward), whole)
        extra += tf.cast(goes_on, tf.uint8)
    return whole._replace(observation=steps.observation, action_mask=steps.action_mask, action=steps.action), extra


def _memory(fields: dict[str, tf.TensorSpec], config: BDQConfig) -> Memory | PrioritizedMemory:
    if not config.prioritized:
        return Memory(config.memory_capacity, fields)
    return PrioritizedMemory(
        config.memory_capacity,
        fields,
        priority_exponent=config.priority_exponent,
        importance_exponent=config.importance_exponent,
        anneal_updates=config.importance_updates,
    )
