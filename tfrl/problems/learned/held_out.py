"""A learned model's errors on steps that it was not fitted to."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.core.errors import missing_extra
from tfrl.core.storage.files import PathLike, atomic_file
from tfrl.problems.learned.ensemble import Ensemble, EnsembleSteps

_SHARE = 0.1  # Of the log, to hold out.
_MOST_STARTS = 2_000
_MOST_PANELS = 12
_PANELS_IN_A_ROW = 4


@dataclasses.dataclass(frozen=True, eq=False)
class ModelErrors:
    """Root mean square errors on held-out episodes, in the log's units.

    Attributes:
        state: [steps, n], after 1, 2, ... steps under the logged actions.
        reward: [steps], of those steps' rewards, with the price of an ending where the log has one.
        relative: [steps], `state` as a share of each entry's deviation in the log, over all entries.
        step: The length of a step.
        ending: The share of held-out terminations that it misses by more than a step, or NaN if there are none.
    """

    state: np.ndarray
    reward: np.ndarray
    relative: np.ndarray
    step: float
    _example: np.ndarray  # [logged or predicted, steps, n]
    ending: float = math.nan

    def __repr__(self) -> str:
        return f"ModelErrors({self.relative[0]:.2%} after one step, {self.relative[-1]:.2%} after {len(self.relative)})"

    def plot(self, path: PathLike) -> None:
        """Draws the errors, and the first entries of one prediction beside the log. It needs the plot extra."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise missing_extra("A plot", "plot") from error
        count = 1 + min(self.state.shape[1], _MOST_PANELS - 1)
        rows = math.ceil(count / _PANELS_IN_A_ROW)
        columns = min(count, _PANELS_IN_A_ROW)
        figure = Figure((2.8 * columns, 2.4 * rows), layout="constrained")
        first, *others = (figure.add_subplot(rows, columns, 1 + index) for index in range(count))
        logged, predicted = self._example
        times = self.step * np.arange(1, len(self.state) + 1)
        first.plot(times, 100 * self.relative)
        first.set(title="held-out error, % of deviation", xlabel="time ahead", ylim=0)
        for entry, axes in enumerate(others):
            axes.plot(times, logged[:, entry], "k.", label="logged")
            axes.plot(times, predicted[:, entry], label="predicted")
            axes.set(title=f"state[{entry}]", xlabel="time ahead")
        others[0].legend()
        with atomic_file(path) as file:
            figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=110)


def held_out_rows(ends: np.ndarray, seed: int) -> np.ndarray:
    """Which rows make a tenth of the episodes, or with fewer than five, the last tenth of the log."""
    episode = np.cumsum(np.roll(ends, 1)) - 1
    count = episode[-1] + 1
    if count < 5:
        return np.arange(len(ends)) >= (1 - _SHARE) * len(ends)
    shuffled = np.random.default_rng(seed).permutation(count)
    held_out_count = max(1, round(_SHARE * count))
    return np.isin(episode, shuffled[:held_out_count])


def model_errors(
    ensemble: Ensemble, log: EnsembleSteps, ends: np.ndarray, held_out: np.ndarray, steps: int, step: float
) -> ModelErrors:
    """The errors from the held-out rows, each for as far as its episode goes."""
    last_rows = np.flatnonzero(ends)
    starts = np.flatnonzero(held_out)
    episode_end = last_rows[np.searchsorted(last_rows, starts)]
    steps_left = episode_end - starts + 1
    steps = min(steps, steps_left.max())

    # The longest first, so that thinning them leaves one that goes all the way.
    stride = math.ceil(len(starts) / _MOST_STARTS)
    kept = np.argsort(-steps_left, kind="stable")[::stride]
    ahead = np.arange(steps)[:, None]
    is_logged = ahead < steps_left[kept]
    rows = starts[kept] + np.minimum(ahead, steps_left[kept] - 1)  # Past its episode's end, a row repeats the last.

    predicted = _rollout(ensemble, log, rows)
    # The state after each step, and last its reward.
    logged = log.change[rows] + np.pad(log.state[rows], [(0, 0), (0, 0), (0, 1)])
    squares = np.square(predicted - logged, dtype=np.float64)
    errors = np.sqrt(np.mean(squares, axis=1, where=is_logged[..., None]))

    deviations = log.state.std(axis=0, dtype=np.float64)
    shares = errors[:, :-1] / np.where(deviations > 0, deviations, 1)
    return ModelErrors(
        state=errors[:, :-1],
        reward=errors[:, -1],
        relative=np.sqrt(np.mean(np.square(shares), axis=1)),
        step=step,
        _example=np.stack([logged, predicted])[:, :, 0, :-1],
        ending=_missed_endings(ensemble, log, held_out),
    )


def _rollout(ensemble: Ensemble, log: EnsembleSteps, rows: np.ndarray) -> np.ndarray:
    """The model's states and rewards [steps, starts, n + 1], under the actions of the log's `rows` [steps, starts]."""
    state = tf.constant(log.state[rows[0]])
    predicted = []
    for action, terminated in zip(log.action[rows], log.terminated[rows], strict=True):
        change = ensemble.change(state, tf.constant(action))
        state += change[:, :-1]
        reward = change[:, -1] + tf.where(terminated > 0, ensemble.ending_reward(state), 0)
        predicted.append(np.column_stack([state, reward]))
    return np.stack(predicted)


def _missed_endings(ensemble: Ensemble, log: EnsembleSteps, held_out: np.ndarray) -> float:
    """The share of terminations that the model does not place between a step before and a step after."""
    rows = np.flatnonzero(held_out & (log.terminated > 0))
    if not rows.size:
        return math.nan
    change = log.change[rows, :-1]
    is_early = ensemble.ending(tf.constant(log.state[rows] - change)) > 0
    is_late = ensemble.ending(tf.constant(log.state[rows] + 2 * change)) < 0
    return float(np.mean(is_early | is_late))
