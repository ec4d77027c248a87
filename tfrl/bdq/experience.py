"""Transitions as rows of a replay memory."""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.bdq.config import BDQConfig
from tfrl.graphs import select
from tfrl.replay import Memory, PrioritizedMemory
from tfrl.training.rollout import Rollout, Transition

# Keeps a row whose error happens to be zero from being lost for good.
_PRIORITY_OFFSET = 1e-6


class Batch(NamedTuple):
    """Sampled transitions."""

    observation: tuple[Tensor, ...]
    action: Tensor  # the choice, [batch, branch]
    reward: Tensor
    next_observation: tuple[Tensor, ...]
    next_action_mask: Tensor | None
    terminated: Tensor
    extra_return_steps: Tensor | int = 0  # those that the reward covers beyond the first
    weight: Tensor | float = 1.0
    slot: Tensor | None = None


class Experience:
    """One replica's replay memory, uniform or prioritised."""

    def __init__(self, rollout: Rollout, config: BDQConfig) -> None:
        leaves = rollout.envs.observations.leaves
        actions = rollout.envs.actions
        self._names = [leaf.name for leaf in leaves]
        fields = {f"{when}{leaf.name}": leaf for when in ("", "next_") for leaf in leaves} | {
            "action": tf.TensorSpec([len(actions.sizes)], tf.uint8 if max(actions.sizes) <= 256 else tf.int32),
            "reward": tf.TensorSpec([]),
            "terminated": tf.TensorSpec([], tf.bool),
        }
        if rollout.masked:
            fields["next_action_mask"] = tf.TensorSpec([actions.size], tf.bool)
        if config.return_steps > 1:
            fields["extra_return_steps"] = tf.TensorSpec([], tf.uint8)
        self.memory = _memory(fields, config)
        self._config = config
        self.variables = self.memory.variables

    def add(self, steps: Transition) -> None:
        steps, extra = joined(steps, self._config.return_steps, self._config.discount)
        action = tf.cast(steps.action, self.memory.fields["action"].dtype)
        rows = steps._asdict() | {"action": action, "extra_return_steps": extra}
        for name, now, then in zip(self._names, steps.observation, steps.next_observation, strict=True):
            rows |= {name: now, f"next_{name}": then}
        self.memory.add({name: rows[name] for name in self.memory.fields}, where=steps.valid)

    def sample(self, count: int, seed: Tensor) -> Batch:
        rows = self.memory.sample(count, seed)
        observation, following = (tuple(rows.pop(when + name) for name in self._names) for when in ("", "next_"))
        action = tf.cast(rows.pop("action"), tf.int32)
        mask = rows.pop("next_action_mask", None)
        return Batch(observation, action, next_observation=following, next_action_mask=mask, **rows)

    def prioritize(self, batch: Batch, priorities: Tensor) -> None:
        if isinstance(self.memory, PrioritizedMemory):
            self.memory.update_priorities(batch.slot, priorities + _PRIORITY_OFFSET)


def joined(steps: Transition, count: int, discount: float) -> tuple[Transition, Tensor]:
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
