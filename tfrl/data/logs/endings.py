"""What a log's endings tell of the chance to terminate, and where they would mislead."""

import numpy as np

from tfrl.data.logs.columns import Columns
from tfrl.data.logs.episodes import Episodes, distinct_rows
from tfrl.data.logs.log import CLOSING_REWARD

#: Some rows are told from all others if so large a share of the rows that look like them are among them.
_TOLD = 0.9
_STANDARD_ERRORS = 4
_IMPLAUSIBLE = 1e-9


def fair_rows(episodes: Episodes, columns: Columns) -> np.ndarray:
    """bool [row]: the steps to learn from, among which endings are as common as in the task.

    A table's last row is a step only if it terminated. So at each time, the share of the rows that went on and are lost
    for lack of a successor is also left out of those that terminated.
    """
    log = episodes.log
    is_fair = np.ones(len(log.reward), bool)
    if CLOSING_REWARD not in columns or not log.terminated.any():
        return is_fair
    times = episodes.times
    limit = times.max() + 1
    lost = np.bincount(times[log.truncated] + 1, minlength=limit + 1)
    kept = np.bincount(times[~log.terminated], minlength=limit + 1)
    lost_share = lost / np.maximum(lost + kept, 1)

    endings = np.flatnonzero(log.terminated)
    endings = endings[np.argsort(times[endings], kind="stable")]
    left_out = np.floor(np.cumsum(lost_share[times[endings]]) + 0.5)
    is_fair[endings] = np.diff(left_out, prepend=0) == 0

    is_at_limit = lost_share[times] == 1
    if is_at_limit.any():
        # If the observation has the time, no other rows show the last one, and nothing counts after it.
        has_time = _are_told(episodes, log.observation, is_at_limit)
        is_fair |= is_at_limit & has_time
        if has_time or is_at_limit[endings].all():
            closing = columns[CLOSING_REWARD][log.truncated & (times == times.max() - 1)]
            _require_alike(log.reward[is_at_limit], closing, limit)
    return is_fair


def require_no_hidden_limit(episodes: Episodes, columns: Columns) -> None:
    """Raises if episodes terminate at a time limit that the observation does not show, as if by chance."""
    log = episodes.log
    longest = episodes.lengths.max()
    is_at_limit = episodes.times == longest - 1
    pairs = [*log.observation, *log.action]
    has_closing_rows = CLOSING_REWARD in columns and log.truncated[episodes.times == longest - 2].any()
    if longest == 1 or has_closing_rows or not log.terminated[is_at_limit].all():
        return
    if episodes.observations_recur:
        chances = _shares(pairs, log.terminated)[is_at_limit]
        is_hidden = chances.mean() < _TOLD and np.log(chances).sum() < np.log(_IMPLAUSIBLE)
    else:
        is_hidden = episodes.lengths.min() == longest and not _are_told(episodes, pairs, is_at_limit)
    if is_hidden:
        raise ValueError(
            f"All {np.count_nonzero(is_at_limit):,} episodes that reach step {longest} terminate there, but the "
            "observation does not tell the time, so the estimate would take those endings for chance. If only the "
            "record stops there, do not mark them: leave out terminated=, or name a column of the real endings. If "
            "the task ends there, add the step's number to the observation."
        )


def _shares(columns: list[np.ndarray], is_marked: np.ndarray) -> np.ndarray:
    """For each row, the share of the rows equal to it that are marked."""
    kinds = distinct_rows(columns)
    return (np.bincount(kinds, is_marked) / np.bincount(kinds))[kinds]


def _are_told(episodes: Episodes, columns: list[np.ndarray], is_marked: np.ndarray) -> bool:
    """Whether the columns tell the marked rows from the others, as a clock would."""
    if episodes.observations_recur:
        return bool(_shares(columns, is_marked)[is_marked].mean() >= _TOLD)
    entries = np.hstack([column.reshape(len(column), -1) for column in columns])
    marked = entries[is_marked]
    least = marked.min(axis=0)
    greatest = marked.max(axis=0)
    is_in_range = (entries >= least) & (entries <= greatest)
    # A clock is one entry, or several that are constant at a given time.
    look_alike = np.column_stack([is_in_range, is_in_range[:, least == greatest].all(axis=1)])
    return bool(is_marked.sum() >= _TOLD * look_alike.sum(axis=0).min())


def _require_alike(ending: np.ndarray, closing: np.ndarray, limit: int) -> None:
    """Raises unless the rewards of the last rows that terminated can stand for those of the ones that did not."""
    standard_error = np.append(ending, closing).std() * np.sqrt(1 / len(ending) + 1 / len(closing))
    if abs(ending.mean() - closing.mean()) > _STANDARD_ERRORS * standard_error + 1e-6 * abs(closing.mean()):
        raise ValueError(
            f"In row {limit}, the last of any episode, those that terminate earn {ending.mean():.3g}, and those that "
            f"just stop {closing.mean():.3g}. The latter are no steps, so their rewards would be missed. Mark all "
            "those rows as terminated, and have the step's number in the observation."
        )
