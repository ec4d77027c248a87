"""Making a log from a table with one row for each decision."""

import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
import tensorflow as tf
from gymnasium import Space

from tfrl.core.spaces.actions import Actions, actions_of
from tfrl.core.spaces.nests import values_of
from tfrl.core.spaces.observations import Observations
from tfrl.data.logs.log import CLOSING_REWARD, Log
from tfrl.data.logs.table_columns import ColumnReader, Names, listed
from tfrl.data.replay.memory import Memory
from tfrl.data.tables.reading import TableLike, read_table

if TYPE_CHECKING:
    from tfrl.data.tables.table import Table

#: A smaller share of lost first rows hardly moves the chance to terminate.
_MOST_LOST = 0.05


def from_table(
    table: TableLike,
    *,
    episode: str,
    time: str,
    observation: Names,
    action: Names,
    reward: str,
    terminated: str | Literal[True] | None = None,
    action_mask: Sequence[str] | None = None,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    categories: Mapping[str, Sequence[str]] | None = None,
) -> Memory:
    """A log from rows that each hold an observation, the action taken on it, and what followed, in any order.

    The next observation is that of the episode's next row. So where an episode just stops, its last row is no step of
    the log: it only tells where the step before it led, which is `truncated`. Its reward counts in the log's return.

    Args:
        table: The path of a CSV or Parquet file, a data frame, or a dict of columns.
        episode: The column that tells episodes apart.
        time: The column of numbers or dates that orders an episode's rows.
        observation: One column for a scalar, a list for a vector, or a dict of either for a Dict. A list that mixes
            numbers and text gives a Dict by column.
        action: Likewise. Each column is a branch.
        reward: The column of rewards.
        terminated: The column that is true where an episode has come to its end, or True if all last rows are that.
        action_mask: A column for each choice of each branch in turn, which is true where the choice was allowed.
        observation_space: By default numbers are a Box, and text is categories.
        action_space: By default whole numbers and text are choices, and other numbers a Box over their range.
        categories: For any columns, the values that are to be numbered 0, 1 and so on. By default text is sorted.
    """
    if not (terminated is None or terminated is True or isinstance(terminated, str)):
        raise TypeError(f"terminated must be the name of a column, True or None, not {terminated!r}.")
    state_columns = [*listed("observation", observation), *listed("action", action)]
    mask_columns = [] if action_mask is None else listed("action_mask", action_mask)
    flag_columns = [terminated] if isinstance(terminated, str) else []
    fixed_categories = _checked_categories(categories or {}, state_columns)
    cells = read_table(table, [episode, time, *state_columns, reward, *flag_columns, *mask_columns])

    # Read all in the table's own order, which is how errors number the rows.
    reader = ColumnReader(cells, fixed_categories)
    observed = reader.read(observation, observation_space, is_action=False)
    taken = reader.read(action, action_space, is_action=True)
    observations = Observations(observed.space)
    actions = actions_of(taken.space)
    leaves = observations.split(observed.batch)
    parts = values_of(actions.space, taken.batch)
    masks = _masks(cells, mask_columns, actions, parts)
    rewards = cells.numbers(reward)
    order, is_last = _time_order(cells, episode, time)
    ends = _endings(cells, terminated, is_last)

    # A step that ends its episode leads nowhere, and repeats its own observation.
    following = np.empty_like(order)
    following[order] = np.roll(order, -1)
    following[is_last] = np.flatnonzero(is_last)
    just_stops = is_last & ~ends
    _require_steps(just_stops, rewards)
    is_first = np.empty_like(is_last)
    is_first[order] = np.roll(is_last[order], 1)
    _warn_of_single_rows(just_stops[is_first], ends[is_first])
    rows = Log(
        observation=leaves,
        action_mask=masks,
        action=parts,
        reward=rewards,
        next_observation=[leaf[following] for leaf in leaves],
        next_action_mask=masks[following],
        terminated=ends,
        truncated=just_stops[following],
    )
    steps = order[~just_stops[order]]
    log = tf.nest.map_structure(lambda column: column[steps], rows)

    extras = {}
    if log.truncated.any():
        extras[CLOSING_REWARD] = np.where(log.truncated, rewards[following[steps]], 0)
    memory = log.memory(observations, actions, extras)
    memory.categories = reader.categories
    return memory


def _checked_categories(categories: Mapping[str, Sequence[str]], columns: list[str]) -> dict[str, list[str]]:
    checked = {}
    for column, given in categories.items():
        if column not in columns:
            raise ValueError(f"categories names {column!r}, which is no column of the observation or the action.")
        names = [str(name) for name in given]
        if isinstance(given, str) or len(set(names)) < len(names):
            raise ValueError(f"The categories of {column!r} must be a list of different values, not {given!r}.")
        checked[column] = names
    return checked


def _time_order(cells: "Table", episode: str, time: str) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and time, and for each row of the table whether it is its episode's last."""
    episodes, _ = cells.labels(episode)
    times = cells.times(time)
    order = np.lexsort([times, episodes])
    goes_on = np.diff(episodes[order]) == 0
    repeats = np.flatnonzero(goes_on & (np.diff(times[order]) == 0))
    if repeats.size:
        earlier, later = order[repeats[0] : repeats[0] + 2]
        problem = f"is also the time of {cells.row(earlier)}, in the same {episode!r}. Keep one row for each decision."
        raise cells.error(time, later, problem)
    is_last = np.ones(len(order), bool)
    is_last[order[:-1]] = ~goes_on
    return order, is_last


def _endings(cells: "Table", terminated: str | Literal[True] | None, is_last: np.ndarray) -> np.ndarray:
    if terminated is None:
        return np.zeros_like(is_last)
    if terminated is True:
        return is_last
    ends = cells.booleans(terminated)
    cells.refuse(terminated, ends & ~is_last, "ends an episode that has later rows. Mark only an episode's last row.")
    return ends


def _masks(cells: "Table", columns: list[str], actions: Actions, parts: list[np.ndarray]) -> np.ndarray:
    if not columns:
        return np.zeros([len(cells), 0], bool)
    if len(columns) != sum(actions.mask_sizes):
        raise ValueError(
            f"action_mask names {len(columns)} columns, but {actions.space} has {sum(actions.mask_sizes)} choices. "
            "Name a column for each. If the table never shows some choice, pass action_space or categories too."
        )
    masks = np.stack([cells.booleans(column) for column in columns], axis=1)
    choices = actions.encode(parts)[:, -len(actions.sizes) :].astype(int)
    places = choices + np.cumsum([0, *actions.sizes[:-1]])
    for place, column in enumerate(columns):
        is_taken = (places == place).any(axis=1)
        cells.refuse(column, is_taken & ~masks[:, place], "forbids the action that was taken. Mend one of them.")
    return masks


def _warn_of_single_rows(just_stops: np.ndarray, ends: np.ndarray) -> None:
    """Takes the first row of each episode. One that just stops leaves no trace in the log, and one that ends does."""
    if ends.any() and just_stops.mean() > _MOST_LOST:
        warnings.warn(
            f"{just_stops.sum():,} episodes just stop after one row and give no step, while those that terminate there "
            "do, so endings will seem too common. Leave out all episodes that began too late to have a second row.",
            stacklevel=3,
        )


def _require_steps(just_stops: np.ndarray, rewards: np.ndarray) -> None:
    """Raises if nothing to learn from is left without the rows that have no successor."""
    loses_all_rewards = rewards.any() and not rewards[~just_stops].any()
    if just_stops.all() or loses_all_rewards:
        raise ValueError(
            "All rewards are in the last rows of episodes that just stop, and the table does not tell what followed "
            "those. If the episodes ended there, pass terminated=True, or name the column that says which did."
        )
