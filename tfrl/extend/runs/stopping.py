"""Ending a run at a score."""

import math
from collections.abc import Mapping
from typing import Any

from tfrl.core.errors import suggestion
from tfrl.core.reports import UNBIASED
from tfrl.core.settings import checked


class StopAtScore:
    """Stops the run once a metric is at least `score`. In a run folder, it stays stopped while that score is asked for.

    The metric is by default `evaluation_return` if a `PeriodicEvaluation` comes earlier in the list of callbacks, and
    otherwise `episode_return`. The training episodes that end in an iteration favour short ones, so a mean over them is
    judged by its twin, `unbiased/<metric>`.
    """

    def __init__(self, score: float, *, metric: str | None = None) -> None:
        self.score = checked("score", score, float)
        self.metric = checked("metric", metric, str | None)

    def __call__(self, agent: Any, metrics: dict[str, float]) -> bool:
        name = _metric_name(self, metrics)
        if name not in metrics:
            raise ValueError(f"StopAtScore finds no metric {name!r}. {suggestion(name, metrics)}")
        return metrics[name] >= self.score


def reached_score(callback: Any, metrics: Mapping[str, float | None]) -> str | None:
    """In words, the score in stored metrics at which `callback` stops, if it is a `StopAtScore` and there is one."""
    if not isinstance(callback, StopAtScore):
        return None
    name = _metric_name(callback, metrics)
    value = metrics.get(name)
    return f"{name} {value:.6g}" if value is not None and value >= callback.score else None


def storable(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """Metrics as JSON data."""
    return {name: float(value) if math.isfinite(value) else None for name, value in metrics.items()}


def _metric_name(callback: StopAtScore, metrics: Mapping[str, Any]) -> str:
    name = callback.metric or ("evaluation_return" if "evaluation_return" in metrics else "episode_return")
    return UNBIASED + name if UNBIASED + name in metrics else name
