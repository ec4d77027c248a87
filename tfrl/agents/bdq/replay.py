"""Transitions as rows of a replay memory."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, PrioritizedMemory
from tfrl.agents.bdq.config import BDQConfig
from tfrl.data.replay.nests import from_fields, to_fields
from tfrl.data.replay.sequences import PrioritizedSequenceMemory, SequenceMemory
from tfrl.extend import TaskSpec, Transition
from tfrl.math.tensors import select

# Keeps a row whose error happens to be zero from being lost for good.
_PRIORITY_OFFSET = 1e-6


class Sample(NamedTuple):
    """Sampled transitions."""

    observation: tuple[Tensor, ...]
    action: Tensor  # the choice, [batch, branch]
    reward: Tensor
    next_observation: tuple[Tensor, ...]
    terminated: Tensor
    action_mask: Tensor | None = None  # All false in rows that were stored without it.
    next_action_mask: Tensor | None = None
    extra_return_steps: Tensor | int = 0  # those that the reward covers beyond the first
    demonstrated: Tensor | bool = False
    weight: Tensor | float = 1.0
    slot: Tensor | None = None


class Replay:
    """A replay memory of n-step transitions, uniform or prioritised."""

    def __init__(self, spec: TaskSpec, config: BDQConfig) -> None:
        self._names, fields = _fields(spec)
        fields["demonstrated"] = tf.TensorSpec([], tf.bool)
        if spec.masked:
            fields["action_mask"] = fields["next_action_mask"]
        if config.return_steps > 1:
            fields["extra_return_steps"] = tf.TensorSpec([], tf.uint8)
        self.memory = _memory(fields, config, Memory, PrioritizedMemory)
        self._config = config
        self.variables = self.memory.variables

    def add(self, steps: Transition, *, demonstrated: bool = False) -> None:
        steps, extra = n_step_transitions(steps, self._config.return_steps, self._config.discount)
        action = tf.cast(steps.action, self.memory.fields["action"].dtype)
        rows = steps._asdict() | {"action": action, "extra_return_steps": extra}
        rows["demonstrated"] = tf.fill(extra.shape, demonstrated)
        rows |= to_fields(self._names, [steps.observation, steps.next_observation])
        self.memory.add({name: rows[name] for name in self.memory.fields}, where=steps.valid)

    def observations(self) -> list[np.ndarray]:
        """The leaves of all rows' observations."""
        return [self.memory[name] for name in self._names[0]]

    def sample(self, count: int, seed: Tensor) -> Sample:
        rows = self.memory.sample(count, seed)
        observation, next_observation = from_fields(self._names, rows)
        others = {name: rows[name] for name in Sample._field_defaults if name in rows}
        action = tf.cast(rows["action"], tf.int32)
        return Sample(observation, action, rows["reward"], next_observation, rows["terminated"], **others)


class Sequences(NamedTuple):
    """Sampled sequences, which may run on from one episode into the next."""

    steps: Transition  # [time, batch, ...]. Only `observation` has the stored state, and there is no `action_mask`.
    weight: Tensor | float = 1.0  # [batch]
    slot: Tensor | None = None


class SequenceReplay:
    """A replay memory of single steps, each with the state that met it, from which any sequence can be drawn."""

    def __init__(self, spec: TaskSpec, config: BDQConfig, num_envs: int) -> None:
        self._length = config.burn_in + config.sequence_length
        if config.memory_capacity < num_envs * self._length:
            raise ValueError(
                f"memory_capacity={config.memory_capacity} cannot hold a sequence of {self._length} steps for each of "
                f"{num_envs} environments. Raise it, or lower burn_in, sequence_length or num_envs."
            )
        self._names, fields = _fields(spec)
        fields |= {"state": tf.TensorSpec([config.recurrent_size]), "valid": tf.TensorSpec([], tf.bool)}
        self.memory = _memory(fields, config, SequenceMemory, PrioritizedSequenceMemory)
        self._num_envs = num_envs
        self.variables = self.memory.variables

    def add(self, steps: Transition) -> None:
        *observation, state = steps.observation
        rows = steps._asdict() | {"action": tf.cast(steps.action, self.memory.fields["action"].dtype), "state": state}
        rows |= to_fields(self._names, [observation, steps.next_observation[:-1]])
        # A step that was spent on a reset keeps its place. A rollout with a fault has no valid step, and is left out.
        sound = tf.reduce_any(steps.valid)
        self.memory.add({name: rows[name] for name in self.memory.fields}, where=tf.fill(steps.valid.shape, sound))

    def sample(self, count: int, seed: Tensor) -> Sequences:
        rows, taken = self.memory.sample_sequences(count, self._length, self._num_envs, seed)
        observation, next_observation = from_fields(self._names, rows)
        state = rows["state"]
        # A state of zeros marks each new episode, also where a resumed run could not finish the one before.
        followed = tf.concat([taken[1:] & tf.reduce_any(state[1:] != 0, axis=-1), tf.zeros_like(taken[:1])], axis=0)
        no_mask = tf.zeros([*taken.shape, 0], tf.bool)
        steps = Transition(
            observation=(*observation, state),
            action_mask=no_mask,
            action=tf.cast(rows["action"], tf.int32),
            reward=rows["reward"],
            next_observation=next_observation,
            next_action_mask=rows.get("next_action_mask", no_mask),
            terminated=rows["terminated"],
            truncated=~followed,
            valid=rows["valid"] & taken,
        )
        return Sequences(steps, rows.get("weight", 1.0), rows.get("slot"))


def prioritize(memory: Any, slots: Tensor | None, priorities: Tensor) -> None:
    """Sets the priorities of a sample, if the memory has any."""
    if isinstance(memory, PrioritizedMemory):
        memory.update_priorities(slots, priorities + _PRIORITY_OFFSET)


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


def _fields(spec: TaskSpec) -> tuple[list[tuple[str, ...]], dict[str, Any]]:
    """The names of the leaves of a row's two observations, and the fields that every row has."""
    leaves = spec.observations.leaves
    actions = spec.actions
    names = [tuple(when + leaf.name for leaf in leaves) for when in ("", "next_")]
    fields = to_fields(names, [leaves, leaves]) | {
        "action": tf.TensorSpec([len(actions.sizes)], tf.uint8 if max(actions.sizes) <= 256 else tf.int32),
        "reward": tf.TensorSpec([]),
        "terminated": tf.TensorSpec([], tf.bool),
    }
    if spec.masked:
        fields["next_action_mask"] = tf.TensorSpec([sum(actions.mask_sizes)], tf.bool)
    return names, fields


def _memory(fields: dict[str, Any], config: BDQConfig, uniform: type, prioritized: type) -> Any:
    if not config.prioritized:
        return uniform(config.memory_capacity, fields)
    return prioritized(
        config.memory_capacity,
        fields,
        priority_exponent=config.priority_exponent,
        importance_exponent=config.importance_exponent,
        anneal_updates=config.importance_updates,
    )
