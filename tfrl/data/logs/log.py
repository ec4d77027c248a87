"""Logged steps: a memory in the environment's own units, and the check that it suits a task."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tfrl.core.spaces.actions import Actions
from tfrl.core.spaces.mask_sources import MASK_KEYS
from tfrl.core.spaces.observations import MASK_KEY, Observations
from tfrl.core.spaces.resolution import require_resolved
from tfrl.data.logs.order import TimeOrder, time_order
from tfrl.data.replay.memory import Memory

_NEXT_MASK = f"next_{MASK_KEY}"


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

    def memory(self, observations: Observations, actions: Actions) -> Memory:
        """These steps in a memory that they fill."""
        if MASK_KEY in actions.names:
            raise ValueError(f"A log keeps masks in its field {MASK_KEY!r}. Rename the action's key 'mask'.")
        names = [leaf.name for leaf in observations.leaves]
        rows = dict(zip(names, self.observation, strict=True)) | dict(zip(actions.names, self.action, strict=True))
        rows["reward"] = self.reward
        rows |= {f"next_{name}": each for name, each in zip(names, self.next_observation, strict=True)}
        rows |= {"terminated": self.terminated, "truncated": self.truncated}
        if self.action_mask.size:
            rows |= {MASK_KEY: self.action_mask, _NEXT_MASK: self.next_action_mask}
        memory = Memory(len(self.reward), {name: each[0] for name, each in rows.items()})
        memory.add(rows)
        return memory


def columns_of(memory: Any) -> dict[str, np.ndarray]:
    """The fields of a log that has some rows."""
    if not isinstance(memory, Memory):
        raise TypeError(f"A log is a tfrl.Memory, such as tfrl.collect returns, not a {type(memory).__name__}.")
    if not len(memory):
        raise ValueError("The log is empty. Add steps to it first.")
    return memory[:]


def field(columns: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A field that is there and finite, and whose rows have `shape` if that is given."""
    if name not in columns:
        raise ValueError(f"The log has no field {name!r}, only {', '.join(columns)}. Add it to every row.")
    values = columns[name]
    if shape is not None and values.shape[1:] != shape:
        raise ValueError(f"The log's {name!r} has shape {values.shape[1:]} from row 0 on, but {shape} is needed.")
    _require(name, values, np.abs(values) <= np.finfo(np.float32).max, "is not finite in float32")
    return values


def read_log(columns: Mapping[str, np.ndarray], observations: Observations, actions: Actions, masked: bool) -> Log:
    """The checked steps in time order. A row is also `truncated` where no other goes on from it."""
    return ordered_log(columns, observations, actions, masked)[0]


def ordered_log(
    columns: Mapping[str, np.ndarray], observations: Observations, actions: Actions, masked: bool
) -> tuple[Log, TimeOrder]:
    """What `read_log` gives, and how its rows were sorted."""
    given = _checked_rows(columns, observations, actions, masked)
    order = time_order(given.observation, given.next_observation, given.terminated | given.truncated)
    log = tf.nest.map_structure(lambda each: each[order.rows], given)
    log = log._replace(truncated=log.truncated | ~(log.terminated | order.goes_on))
    if masked and not _mask_name(columns, "next_"):
        log = log._replace(next_action_mask=np.roll(log.action_mask, -1, axis=0) | ~order.goes_on[:, None])

    require_resolved("The log's reward", log.reward)
    for leaf, values in zip(observations.leaves, log.observation, strict=True):
        require_resolved(f"The log's {leaf.name}", values if leaf.is_measurement else ())
    for name, part, values in zip(actions.names, actions.parts.values(), log.action, strict=True):
        # Choices are counted from a Box's bounds in float64, where it has them.
        is_unbounded = isinstance(part, spaces.Box) and not part.is_bounded()
        require_resolved(f"The log's {name}", values if is_unbounded else ())
    return log, order


def _checked_rows(columns: Mapping[str, np.ndarray], observations: Observations, actions: Actions, masked: bool) -> Log:
    """The rows in the order that they were given in, which is how errors number them."""
    observation, following = (
        [_in_space(columns, when + leaf.name, leaf.space, bounded=False) for leaf in observations.leaves]
        for when in ("", "next_")
    )
    named = list(zip(actions.names, actions.parts.values(), strict=True))
    action = [_in_space(columns, name, part, bounded=True) for name, part in named]
    reward = field(columns, "reward", ())
    terminated, truncated = (_flags(columns, name, ()) for name in ("terminated", "truncated"))

    mask = next_mask = np.ones([len(reward), sum(actions.mask_sizes) if masked else 0], bool)
    if masked:
        name = _mask_name(columns, "")
        if not name:
            raise ValueError(
                f"The task has action masks, but the log has no field {MASK_KEY!r}, so a forced choice would pass for "
                "a free one. Add each row's flat mask, which is all True where every action was legal."
            )
        mask = _flags(columns, name, mask.shape[1:])
        _require(name, mask, actions.allows(mask, action), "forbids the action that was taken")
        if next_name := _mask_name(columns, "next_"):
            next_mask = _flags(columns, next_name, mask.shape[1:])
    return Log(observation, mask, action, reward, following, next_mask, terminated, truncated)


def _mask_name(columns: Mapping[str, np.ndarray], prefix: str) -> str | None:
    """The field that holds the masks, under any of the names that environments give them."""
    names = [prefix + stem + key for stem in ("", "observation_") for key in MASK_KEYS]
    return next((name for name in names if name in columns), None)


def _in_space(columns: Mapping[str, np.ndarray], name: str, space: Any, *, bounded: bool) -> np.ndarray:
    """A field whose values are of `space`. Environments often leave the bounds of their observations."""
    values = field(columns, name, space.shape)
    if not np.issubdtype(space.dtype, np.floating):
        _require(name, values, values == np.round(values), f"is not whole, as in {space}")
    if isinstance(space, spaces.Box):
        with np.errstate(over="ignore"):
            rounded, low, high = (each.astype(np.float32) for each in (values, space.low, space.high))
        if bounded or space.dtype == np.uint8:
            _require(name, values, (rounded >= low) & (rounded <= high), f"is outside {space}")
        return values
    offset = values.astype(np.int64) - getattr(space, "start", 0)
    sizes = 2 if isinstance(space, spaces.MultiBinary) else space.nvec if space.shape else space.n
    _require(name, values, (offset >= 0) & (offset < sizes), f"is outside {space}")
    return values


def _flags(columns: Mapping[str, np.ndarray], name: str, shape: tuple[int, ...]) -> np.ndarray:
    values = field(columns, name, shape)
    _require(name, values, (values == 0) | (values == 1), "is neither true nor false")
    return values.astype(bool)


def _require(name: str, values: np.ndarray, sound: np.ndarray, flaw: str) -> None:
    if not sound.all():
        row = int(_each_row(sound).argmin())
        shown = np.array2string(values[row], threshold=12)
        raise ValueError(f"The log's {name!r} in row {row}, {shown}, {flaw}. Mend that row, or leave it out.")


def _each_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.all(axis=tuple(range(1, flags.ndim))))
