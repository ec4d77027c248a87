"""Summing up seeds: the interquartile mean, with an interval (Agarwal et al. 2021)."""

import csv
import functools
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.core.figures import new_figure, save_figure
from tfrl.core.storage.files import atomic_file

if TYPE_CHECKING:
    pass

#: The share of the scores that the interquartile mean leaves out at each end.
_TRIMMED = 0.25
_CONFIDENCE = 0.95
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


class Summary(NamedTuple):
    """The interquartile mean of some scores, and the ends of its 95% interval."""

    iqm: float
    low: float
    high: float


def summary(scores: ArrayLike) -> Summary:
    """Sums up the scores of some seeds. One score has no interval, so its ends are NaN."""
    from scipy import stats

    # Sorted, so that the order of the seeds cannot change the resamples.
    ordered = np.sort(scores)
    if np.isnan(ordered).any():  # A seed that has failed must not be trimmed away as an outlier.
        return Summary(np.nan, np.nan, np.nan)
    interquartile_mean = functools.partial(stats.trim_mean, proportiontocut=_TRIMMED)
    iqm = float(interquartile_mean(ordered))
    if len(ordered) == 1:
        return Summary(iqm, np.nan, np.nan)
    if len(ordered) < _BOOTSTRAP_SEEDS:
        margin = _student_margin(ordered)
        return Summary(iqm, iqm - margin, iqm + margin)
    bootstrap = stats.bootstrap(
        [ordered], interquartile_mean, n_resamples=_RESAMPLES, confidence_level=_CONFIDENCE, method="percentile", rng=0
    )
    low, high = bootstrap.confidence_interval
    return Summary(iqm, float(low), float(high))


def print_table(rows: Sequence[Row]) -> None:
    """Prints a line for each row, in aligned columns."""
    header = ["", "seeds", "steps", "score", "IQM", "95% interval"]
    lines = [header, *map(_cells, rows)]
    columns = zip(*lines, strict=True)
    widths = [max(map(len, column)) for column in columns]
    for line in lines:
        padded = map(str.ljust, line, widths)
        print("  ".join(padded).rstrip())


def _cells(row: Row) -> list[str]:
    iqm, low, high = summary(row.scores)
    seeds = len(row.scores)
    interval = "needs more seeds"
    if seeds > 1:
        interval = f"{low:.5g} to {high:.5g}"
    steps = ""
    if row.steps is not None:
        steps = f"{row.steps:,}"
    return [row.name, str(seeds), steps, row.metric, f"{iqm:.5g}", interval]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([header, *rows])
    with atomic_file(path) as file:
        file.write(text.getvalue().encode())


def plot_table(rows: Sequence[Row], path: Path) -> None:
    """Draws each experiment's interval, with its seeds as dots."""
    figure = new_figure(7, 1 + 0.5 * len(rows))
    axes = figure.add_subplot()
    for place, row in enumerate(rows):
        middle, low, high = summary(row.scores)
        axes.barh(place, width=high - low, height=0.6, left=low, alpha=0.4)
        axes.vlines(middle, place - 0.3, place + 0.3, color="black")
        axes.plot(row.scores, [place] * len(row.scores), ".", color="grey")
    axes.set_yticks(range(len(rows)), [row.name for row in rows], parse_math=False)
    axes.set_xlabel(f"{rows[0].metric}: interquartile mean, 95% interval and seeds")
    # The first row is at the top, as in the table.
    axes.set_ylim(len(rows) - 0.5, -0.5)
    save_figure(figure, path)


def _student_margin(ordered: np.ndarray) -> float:
    """Half the interval of the trimmed mean of sorted scores (Tukey and McLaughlin 1963)."""
    from scipy import stats

    cut = int(_TRIMMED * len(ordered))
    kept = len(ordered) - 2 * cut
    winsorized = np.clip(ordered, ordered[cut], ordered[-1 - cut])
    deviations = winsorized - winsorized.mean()
    freedom = kept - 1
    standard_error = np.sqrt(np.sum(deviations**2) / (kept * freedom))
    quantile = stats.t.ppf((1 + _CONFIDENCE) / 2, freedom)
    return float(quantile * standard_error)
