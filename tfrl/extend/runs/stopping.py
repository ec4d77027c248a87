"""Ending a run at a score."""

import math
from collections.abc import Mapping

from tfrl.core.errors import suggestion
from tfrl.core.reports import UNBIASED
from tfrl.core.settings import checked

#: The metric that says how far an evaluated policy is over its limits.
EXCESS = "evaluation_excess"


class StopAtScore:
    """Stops the run once a metric is at least `score`. In a run folder, it stays stopped while that score is asked for.

    The metric is by default `evaluation_return` if a `PeriodicEvaluation` comes earlier in the list of callbacks, and
    otherwise `episode_return`. The training episodes that end in an iteration favour short ones, so a mean over them is
    judged by its twin, `unbiased/<metric>`. A policy that breaks one of its `cost_limits` stops no run.
    """

    def __init__(self, score: float, *, metric: str | None = None) -> None:
        self.score = checked("score", score, float)
        self.metric = checked("metric", metric, str | None)

    def __call__(self, agent: object, metrics: dict[str, float]) -> bool:
        name = _metric_name(self, metrics)
        if name not in metrics:
            raise ValueError(f"StopAtScore finds no metric {name!r}. {suggestion(name, metrics)}")
        return metrics[name] >= self.score and not _breaks_a_limit(metrics)


def reached_score(callback: object, metrics: Mapping[str, float | None]) -> str | None:
    """In words, the score in stored metrics at which `callback` stops, if it is a `StopAtScore` and there is one."""
    if not isinstance(callback, StopAtScore):
        return None
    name = _metric_name(callback, metrics)
    value = metrics.get(name)
    if value is None or value < callback.score:
        return None
    return f"{name} {value:.6g}"


def storable(metrics: Mapping[str, float]) -> dict[str, float | None]:
    """Metrics as JSON data, in which None stands for NaN and the infinities."""
    stored: dict[str, float | None] = dict.fromkeys(metrics)
    for name, value in metrics.items():
        if math.isfinite(value):
            stored[name] = float(value)
    return stored


def _breaks_a_limit(metrics: Mapping[str, float]) -> bool:
    return metrics.get("broken_limits", 0) > 0 or metrics.get(EXCESS, 0) > 0


def _metric_name(callback: StopAtScore, metrics: Mapping[str, object]) -> str:
    if callback.metric:
        name = callback.metric
    elif "evaluation_return" in metrics:
        name = "evaluation_return"
    else:
        name = "episode_return"
    if UNBIASED + name in metrics:
        return UNBIASED + name
    return name
