"""Logged steps: a memory in the environment's own units, and the check that it suits a task."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.resolution import require_resolved
from tfrl.data.logs.columns import Columns, field, flags, in_space, observed, require
from tfrl.data.logs.masks import NEXT_MASK_KEY, following_masks, mask_field, next_mask_field, require_following_rows
from tfrl.data.logs.order import TimeOrder, time_order
from tfrl.data.replay.memory import Memory

#: The field of a table's log that holds the reward of an episode's last row, in the truncated step that leads to it.
CLOSING_REWARD = "closing_reward"


class Log(NamedTuple):
    """Steps in time order, as arrays of [row, ...]. Observations are lists of leaves, and an action a list of parts."""

    observation: list[np.ndarray]
    action_mask: np.ndarray  # Without columns if there is none.
    action: list[np.ndarray]
    reward: np.ndarray
    next_observation: list[np.ndarray]
    next_action_mask: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray

    def memory(self, observations: Observations, actions: Actions, extras: Columns | None = None) -> Memory:
        """These steps, and any further fields, in a memory that they fill and that knows their spaces."""
        if MASK_KEY in actions.names:
            raise ValueError(f"A log keeps masks in its field {MASK_KEY!r}. Rename the action's key 'mask'.")
        rows = _fields(observations, self.observation)
        rows.update(zip(actions.names, self.action, strict=True))
        rows["reward"] = self.reward
        rows |= _fields(observations, self.next_observation, "next_")
        rows["terminated"] = self.terminated
        rows["truncated"] = self.truncated
        if self.action_mask.size:
            rows[MASK_KEY] = self.action_mask
            rows[NEXT_MASK_KEY] = self.next_action_mask
        rows.update(extras or {})

        first_row = {name: values[0] for name, values in rows.items()}
        memory = Memory(len(self.reward), first_row)
        memory.add(rows)
        memory.observation_space = observations.space
        memory.action_space = actions.space
        return memory


def _fields(observations: Observations, leaves: list[np.ndarray], prefix: str = "") -> dict[str, np.ndarray]:
    """A log holds observations as an export takes them."""
    fields = {}
    for leaf, values in zip(observations.leaves, leaves, strict=True):
        for name, column in leaf.as_export_inputs(values).items():
            fields[prefix + name] = column
    return fields


def spaces_of(log: Memory) -> tuple[spaces.Space, spaces.Space]:
    """The spaces of a log's observations and actions."""
    if log.observation_space is None or log.action_space is None:
        raise ValueError(
            "This memory does not know its spaces, as a log from from_table, collect or from_minari does. Set "
            "log.observation_space and log.action_space."
        )
    return log.observation_space, log.action_space


def read_log(
    columns: Columns, observations: Observations, actions: Actions, masked: bool, *, needs_next_masks: bool = False
) -> Log:
    """The checked steps in time order. A row is also `truncated` where no other goes on from it.

    With `needs_next_masks`, a log that does not tell the masks of its next observations is refused.
    """
    log, _ = ordered_log(columns, observations, actions, masked, needs_next_masks=needs_next_masks)
    return log


def ordered_log(
    columns: Columns, observations: Observations, actions: Actions, masked: bool, *, needs_next_masks: bool = False
) -> tuple[Log, TimeOrder]:
    """What `read_log` gives, and how its rows were sorted."""
    given = _checked_rows(columns, observations, actions, masked)
    order = time_order(given.observation, given.next_observation, given.terminated | given.truncated)
    log = tf.nest.map_structure(lambda column: column[order.rows], given)
    breaks_off = ~log.terminated & ~order.goes_on
    log = log._replace(truncated=log.truncated | breaks_off)

    if masked and not next_mask_field(columns, sum(actions.mask_sizes)):
        if needs_next_masks and not log.action_mask.all():
            require_following_rows(order, given.terminated, given.truncated)
        log = log._replace(next_action_mask=following_masks(log.action_mask, order))

    _require_resolved(log, observations, actions)
    return log, order


def _checked_rows(columns: Columns, observations: Observations, actions: Actions, masked: bool) -> Log:
    """The rows in the order that they were given in, which is how errors number them."""
    leaves = observations.leaves
    observation = [observed(columns, leaf) for leaf in leaves]
    next_observation = [observed(columns, leaf, "next_") for leaf in leaves]
    parts = zip(actions.names, actions.parts.values(), strict=True)
    action = [in_space(columns, name, part, bounded=True) for name, part in parts]
    reward = field(columns, "reward", ())
    terminated = flags(columns, "terminated", ())
    truncated = flags(columns, "truncated", ())

    picks = Picks(observations, actions.space)
    if picks:
        is_there = actions.allows(picks.mask(observation, None), action)
        require(", ".join(actions.names), actions.encode(action), is_there, "picks a member that its set lacks")

    mask = next_mask = np.ones([len(reward), 0], bool)
    if masked:
        size = sum(actions.mask_sizes)
        name = mask_field(columns, size)
        mask = flags(columns, name, (size,))
        require(name, mask, actions.allows(picks.mask(observation, mask), action), "forbids the action that was taken")
        next_mask = np.ones_like(mask)
        if next_name := next_mask_field(columns, size):
            next_mask = flags(columns, next_name, (size,))
    return Log(observation, mask, action, reward, next_observation, next_mask, terminated, truncated)


def _require_resolved(log: Log, observations: Observations, actions: Actions) -> None:
    """Raises if float32 would merge values that the log tells apart."""
    require_resolved("The log's reward", log.reward)
    for leaf, values in zip(observations.leaves, log.observation, strict=True):
        if leaf.is_measurement:
            require_resolved(f"The log's {leaf.name}", values)
    for name, part, values in zip(actions.names, actions.parts.values(), log.action, strict=True):
        # Choices are counted from a Box's bounds in float64, where it has them.
        if isinstance(part, spaces.Box) and not part.is_bounded():
            require_resolved(f"The log's {name}", values)
