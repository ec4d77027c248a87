"""Summing up seeds: the interquartile mean, with an interval (Agarwal et al. 2021)."""

import csv
import functools
import importlib.util
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfrl.core.errors import missing_extra
from tfrl.core.storage.files import atomic_file

_RESAMPLES = 2_000
#: With fewer seeds a bootstrap is too sure: of three, its 95% interval holds the truth three times in four.
_BOOTSTRAP_SEEDS = 10


class Row(NamedTuple):
    """The seeds of one experiment. `steps` is the least that any has trained for, if that is known."""

    name: str
    metric: str
    scores: Sequence[float]
    steps: int | None


def rows_of(name: str, seeds: Sequence[dict[str, float]], steps: int | None) -> list[Row]:
    """A row for each of the seeds' measures, of which the first is their score."""
    return [Row(name, metric, [each[metric] for each in seeds], steps) for metric in seeds[0]]


def summary(scores: Any) -> tuple[float, float, float]:
    """The interquartile mean and the ends of its 95% interval, which one score lacks."""
    scores = np.sort(scores)
    count = len(scores)
    middle = slice(count // 4, count - count // 4)
    mean = float(scores[middle].mean())
    if np.isnan(scores).any():  # Sorting has put them last, where they would be trimmed.
        return np.nan, np.nan, np.nan
    if count == 1:
        return mean, np.nan, np.nan
    if count < _BOOTSTRAP_SEEDS:
        margin = _student_margin(scores, scores[middle])
        return mean, mean - margin, mean + margin
    low, high = np.quantile(scores[_resamples(count)[:, middle]].mean(axis=1), [0.025, 0.975])
    return mean, float(low), float(high)


def print_table(rows: Sequence[Row]) -> None:
    lines = [["", "seeds", "steps", "score", "IQM", "95% interval"]]
    for row in rows:
        middle, low, high = summary(row.scores)
        interval = f"{low:.5g} to {high:.5g}" if len(row.scores) > 1 else "needs more seeds"
        steps = "" if row.steps is None else f"{row.steps:,}"
        lines.append([row.name, str(len(row.scores)), steps, row.metric, f"{middle:.5g}", interval])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    with atomic_file(path) as file:
        file.write(text.getvalue().encode())


def require_plotting() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise missing_extra("Plotting", "plot")


def save_figure(figure: Any, path: Path) -> None:
    with atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower() or "png", dpi=110)


def plot_table(rows: Sequence[Row], path: Path) -> None:
    """Draws each experiment's interval, with its seeds as dots."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 1 + 0.5 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    for place, row in enumerate(rows):
        middle, low, high = summary(row.scores)
        axes.barh(place, high - low, 0.6, low, alpha=0.4)
        axes.vlines(middle, place - 0.3, place + 0.3, color="black")
        axes.plot(row.scores, [place] * len(row.scores), ".", color="grey")
    axes.set_yticks(range(len(rows)), [row.name for row in rows], parse_math=False)
    axes.set(xlabel=f"{rows[0].metric}: interquartile mean, 95% interval and seeds", ylim=(len(rows) - 0.5, -0.5))
    save_figure(figure, path)


def _student_margin(scores: np.ndarray, kept: np.ndarray) -> float:
    """Half the 95% interval of the mean of `kept`, the sorted middle of the scores (Tukey and McLaughlin 1963)."""
    from scipy.special import stdtrit

    winsorized = np.clip(scores, kept[0], kept[-1])
    squares = np.sum((winsorized - winsorized.mean()) ** 2)
    freedom = len(kept) - 1
    return float(stdtrit(freedom, 0.975) * np.sqrt(squares / (len(kept) * freedom)))


@functools.cache
def _resamples(count: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).integers(count, size=(_RESAMPLES, count)), axis=1)
