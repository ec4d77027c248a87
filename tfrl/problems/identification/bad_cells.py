"""Finding cells that are no measurements: a logger's markers of bad values, and short dropouts."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

_NINES = [999, 9_999, 99_999, 999_999, 999.9, 9_999.9, 999.99, 9_999.99, 999.25]
_MARKERS = [*_NINES, *np.negative(_NINES), -32_768, -32_767, 32_767, 65_535]
_MARKER_SPANS = 3  # A marker is so many of the other values' spans away from them.
_LONGEST_SPIKE = 5  # In measurements.
_SPIKE_CHANGES = 10  # A spike is so many of the column's largest changes away from the other values.
_EDGE_SPANS = 100  # At a record's ends, where a quick transient or a step looks like a spike.
_DELAY = 10  # The measurements within which an output follows its cause.


class _Excursion(NamedTuple):
    """A short run of measurements outside the column's course."""

    start: int
    stop: int
    is_leap: bool  # All its values are far from the others, by those values' span and by their changes.


def markers(values: np.ndarray) -> np.ndarray:
    """Whether each of [rows] is a customary marker, such as -9999, in a column whose other values are far from it."""
    is_marker = np.isin(values, _MARKERS)
    others = np.unique(values[~is_marker & ~np.isnan(values)])
    if len(others) < 3:
        return np.zeros_like(is_marker)
    return is_marker & (_beyond(values, others) > _MARKER_SPANS * np.ptp(others))


def spikes(values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Whether each of [rows] is in a short run that leaps far out of the column's range and back, without a cause.

    A cause is a value or a change of `inputs` [rows, inputs], shortly before, that is unlike those elsewhere.
    """
    is_spike = np.zeros(len(values), bool)
    rows = np.flatnonzero(~np.isnan(values))
    runs = _excursions(values[rows])
    if not any(run.is_leap for run in runs):
        return is_spike

    causes = np.hstack([inputs, np.diff(inputs, axis=0, prepend=inputs[:1])])
    onsets = [rows[max(run.start - _DELAY, 0)] for run in runs]
    is_calm = np.ones(len(values), bool)
    for onset, run in zip(onsets, runs, strict=True):
        is_calm[onset : rows[run.stop - 1] + 2] = False
    if not is_calm.any():
        return is_spike
    calm = causes[is_calm]
    is_cause = np.any(_beyond(causes, calm) > np.ptp(calm, axis=0) / 2, axis=1)
    for onset, run in zip(onsets, runs, strict=True):
        # A run at the start may be the rest before a step, whose first input is then the unusual one.
        has_cause = is_cause[onset : rows[max(run.start, 1)]].any()
        is_spike[rows[run.start : run.stop]] = run.is_leap and not has_cause
    return is_spike


def _excursions(values: np.ndarray) -> list[_Excursion]:
    window = 2 * _LONGEST_SPIKE + 1
    if len(values) < 2 * window:
        return []
    course = ndimage.median_filter(values, window, mode="mirror")
    is_outside = _beyond(values, course) > np.ptp(course)
    others = values[~is_outside]
    changes = np.abs(np.diff(others))
    if not changes.any():
        return []

    span = np.ptp(others)
    far = max(span, _SPIKE_CHANGES * np.quantile(changes[changes > 0], 0.99))
    distances = _beyond(values, others)
    runs = []
    for (run,) in ndimage.find_objects(ndimage.label(is_outside)[0]):
        is_at_edge = run.start == 0 or run.stop == len(values)
        is_leap = distances[run].min() > (_EDGE_SPANS * span if is_at_edge else far)
        runs.append(_Excursion(run.start, run.stop, is_leap))
    return runs


def _beyond(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How far each value is outside the range of its column of `others`. Inside, it is negative."""
    return np.maximum(others.min(axis=0) - values, values - others.max(axis=0))
