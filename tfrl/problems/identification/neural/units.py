"""The units in which a neural model sees a plant. All come from its records."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfrl.problems.identification.records import Record, correlation_time, joined

# The steps in a correlation time. With fewer a step is inaccurate, and with more a window sees too little.
_FEWEST_STEPS = 8
_MOST_STEPS = 20


class Units(NamedTuple):
    """Means and deviations are those of the inputs, and then of the outputs."""

    mean: np.ndarray
    deviation: np.ndarray
    time: float  # That of the rates.
    step: float  # Of the solver.

    @staticmethod
    def of(records: Sequence[Record], interval: float) -> "Units":
        record, _ = joined(records)
        values = np.hstack([record.inputs, record.outputs])
        memory = max(correlation_time(records, interval), 2 * interval)
        step = interval
        if memory < _FEWEST_STEPS * interval:
            step = interval / np.ceil(_FEWEST_STEPS * interval / memory)
        elif memory > _MOST_STEPS * interval:
            step = interval * np.round(memory / (_MOST_STEPS * interval))
        return Units(np.nanmean(values, axis=0), np.nanstd(values, axis=0), time=memory / 2, step=float(step))

    def standardised(self, record: Record) -> Record:
        """With its times as they are."""
        values = (np.hstack([record.inputs, record.outputs]) - self.mean) / self.deviation
        return Record(record.time, *np.split(values, [record.inputs.shape[1]], axis=1))
