"""A learned model's errors on steps that it was not fitted to."""

import dataclasses
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfrl.errors import missing_extra
from tfrl.learned.ensemble import Ensemble, Steps
from tfrl.storage.files import PathLike, atomic_file

_SHARE = 0.1
_MOST_STARTS = 2_000
_MOST_PANELS = 12


@dataclasses.dataclass(frozen=True, eq=False)
class ModelErrors:
    """Root mean square errors on held-out episodes, in the log's units.

    Attributes:
        state: [steps, n], after 1, 2, ... steps under the logged actions.
        reward: [steps], of those steps' rewards.
        relative: [steps], `state` as a share of each entry's deviation in the log, over all entries.
        step: The length of a step.
    """

    state: np.ndarray
    reward: np.ndarray
    relative: np.ndarray
    step: float
    _example: np.ndarray  # [logged or predicted, steps, n]

    def __repr__(self) -> str:
        return f"ModelErrors({self.relative[0]:.2%} after one step, {self.relative[-1]:.2%} after {len(self.relative)})"

    def plot(self, path: PathLike) -> None:
        """Draws the errors, and the first entries of one prediction beside the log. It needs the plot extra."""
        try:
            from matplotlib.figure import Figure
        except ImportError as error:
            raise missing_extra("A plot", "plot") from error
        count = 1 + min(self.state.shape[1], _MOST_PANELS - 1)
        rows = -(-count // 4)
        figure = Figure((2.8 * min(count, 4), 2.4 * rows), layout="constrained")
        first, *others = (figure.add_subplot(rows, min(count, 4), 1 + each) for each in range(count))
        times = self.step * np.arange(1, len(self.state) + 1)
        first.plot(times, 100 * self.relative)
        first.set(title="held-out error, % of deviation", xlabel="time ahead", ylim=0)
        for entry, axes in enumerate(others):
            axes.plot(times, self._example[0, :, entry], "k.", label="logged")
            axes.plot(times, self._example[1, :, entry], label="predicted")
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
    return np.isin(episode, np.random.default_rng(seed).permutation(count)[: max(1, round(_SHARE * count))])


def model_errors(
    ensemble: Ensemble, log: Steps, ends: np.ndarray, held_out: np.ndarray, steps: int, step: float
) -> ModelErrors:
    """The errors from the held-out rows whose episodes go on for long enough."""
    last = np.flatnonzero(ends)
    rows = np.flatnonzero(held_out)
    left = last[np.searchsorted(last, rows)] - rows + 1
    steps = min(steps, left.max())
    rows = rows[left >= steps]
    rows = rows[:: -(-len(rows) // _MOST_STARTS)] + np.arange(steps)[:, None]

    state = tf.constant(log.state[rows[0]])
    predicted = []
    for action in log.action[rows]:
        change = ensemble.change(state, tf.constant(action))
        state += change[:, :-1]
        predicted.append(np.column_stack([state, change[:, -1]]))
    logged = log.change[rows] + np.pad(log.state[rows], [(0, 0), (0, 0), (0, 1)])
    errors = np.sqrt(np.mean(np.square(predicted - logged, dtype=np.float64), axis=1))
    deviations = log.state.std(axis=0, dtype=np.float64)
    relative = np.sqrt(np.mean(np.square(errors[:, :-1] / np.where(deviations > 0, deviations, 1)), axis=1))
    return ModelErrors(errors[:, :-1], errors[:, -1], relative, step, np.stack([logged, predicted])[:, :, 0, :-1])
