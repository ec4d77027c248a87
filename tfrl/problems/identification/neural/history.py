"""What the rows before a moment say of the state then, as a vector of a fixed size.

It takes any number of rows, at any times, with any cells missing: the past is cut into bins that widen with their
age, and each bin gives the mean of what it holds.
"""

import numpy as np

from tfrl.problems.identification.records import Record

#: The ages at which the bins end, in lags.
_AGES = np.array([-0.5, 0.5, 1.5, 2.5, 3.5, 4.5, 7.5, 12.5, 20.5, 32.5])
OLDEST = float(_AGES[-1])


def feature_count(inputs: int, outputs: int) -> int:
    return (len(_AGES) - 1) * (inputs + 2 * outputs)


def features(record: Record, first: np.ndarray, now: np.ndarray, lag: float) -> np.ndarray:
    """[moments, features], from the rows of a standardised record between the times `first` and `now`, inclusive."""
    earliest = np.searchsorted(record.time, first, side="left")
    latest = np.searchsorted(record.time, now, side="right")
    edges = np.searchsorted(record.time, now[:, None] - lag * _AGES)
    edges = np.clip(edges, earliest[:, None], latest[:, None])

    def binned(values: np.ndarray) -> np.ndarray:
        totals = np.pad(np.cumsum(values, axis=0), [[1, 0], [0, 0]])
        return totals[edges[:, :-1]] - totals[edges[:, 1:]]

    values = np.hstack([record.inputs, record.outputs])
    counts = binned(~np.isnan(values))  # [moments, bins, columns]
    means = binned(np.nan_to_num(values)) / np.maximum(counts, 1)

    # An empty bin repeats the next younger one, or else the youngest that is filled.
    is_filled = counts > 0
    bins = np.arange(counts.shape[1])[:, None]
    youngest = np.argmax(is_filled, axis=1, keepdims=True)
    sources = np.maximum.accumulate(np.where(is_filled, bins, youngest), axis=1)
    means = np.take_along_axis(means, sources, axis=1)

    means[:, 1:] -= means[:, :1]
    flags = is_filled[..., record.inputs.shape[1] :] - 0.5
    return np.concatenate([means, flags], axis=2).reshape(len(now), -1).astype(np.float32)
