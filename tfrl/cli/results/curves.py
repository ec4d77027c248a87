"""Learning curves of run folders: a panel for each task, and a line for the seeds of each kind of run."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.cli.results.comparison import Row, print_table, summary, write_csv
from tfrl.cli.results.experiments import described, grouped, runs_in, unlikeness
from tfrl.core.errors import suggestion
from tfrl.core.figures import save_figure
from tfrl.core.reports import UNBIASED
from tfrl.extend.runs.events import read_curves
from tfrl.extend.runs.progress import HEADLINES
from tfrl.extend.runs.run_folder import SETTINGS

#: A denser curve is averaged down to this many points.
_POINTS = 100
_COLUMNS = 3
#: The most settings that a line's label names.
_MOST_MARKS = 3


@dataclasses.dataclass
class _Run:
    folder: Path
    settings: dict[str, Any]  # with all that its latest checkpoint says of it
    metric: str
    steps: np.ndarray
    values: np.ndarray
    unbiased: dict[int, float]  # the metric by step on a sample that does not favour short episodes, if it has one


class _Line(NamedTuple):
    """The seeds of one experiment, summed up at common steps."""

    seeds: list[_Run]
    label: str
    steps: np.ndarray  # [point]
    values: np.ndarray  # [seed, point], NaN past a seed's end
    counts: np.ndarray  # [point], the seeds that reach it
    iqm: np.ndarray  # [point]
    low: np.ndarray  # [point]
    high: np.ndarray  # [point]


def plot_runs(folders: Sequence[Path], metric: str | None, output: Path, csv: Path | None) -> None:
    """Draws the interquartile mean over seeds with its interval, and prints it at the last step that all reach."""
    paths = [path for folder in folders for path in _runs_in(folder)]
    runs = [_read(path, metric) for path in dict.fromkeys(paths)]
    panels = grouped(runs, _same_panel)
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = min(len(panels), _COLUMNS)
    figure = Figure(figsize=(4.8 * columns, 3.4 * rows), layout="constrained")
    table = []
    points = []
    for number, panel in enumerate(panels, start=1):
        task = panel[0].settings["task"]
        shown_metric = panel[0].metric
        lines = [_line(seeds, panel) for seeds in grouped(panel, _same_experiment)]
        axes = figure.add_subplot(rows, columns, number)
        _draw_panel(axes, lines, task, shown_metric)
        for line in lines:
            name = f"{task}: {line.label}"
            table.append(_last_row(name, line.seeds))
            for point in zip(line.steps, line.counts, line.iqm, line.low, line.high, strict=True):
                points.append([name, shown_metric, *point])
    save_figure(figure, output)
    print_table(table)
    if csv:
        write_csv(csv, ["name", "metric", "steps", "seeds", "iqm", "low", "high"], points)


def _line(seeds: list[_Run], panel: list[_Run]) -> _Line:
    curves = [_thinned(run) for run in seeds]
    steps = np.unique(np.concatenate([own_steps for own_steps, _ in curves]))
    values = np.array([np.interp(steps, *curve, right=np.nan) for curve in curves])
    reached = ~np.isnan(values)
    summaries = [summary(values[reached[:, point], point]) for point in range(len(steps))]
    iqm, low, high = np.transpose(summaries)
    return _Line(seeds, _label(seeds, panel), steps, values, reached.sum(axis=0), iqm, low, high)


def _draw_panel(axes: Axes, lines: list[_Line], task: str, metric: str) -> None:
    colors = []
    for line in lines:
        count = "1 seed" if len(line.seeds) == 1 else f"{len(line.seeds)} seeds"
        # Matplotlib reads what stands between dollar signs as a formula.
        label = f"{line.label} ({count})".replace("$", r"\$")
        marker = "." if len(line.steps) == 1 else ""
        [drawn] = axes.plot(line.steps, line.iqm, label=label, marker=marker)
        colors.append(drawn.get_color())
        for extreme in (np.nanmin(line.values), np.nanmax(line.values)):
            axes.update_datalim([(line.steps[0], extreme)])
    axes.set_title(task, parse_math=False)
    scale = "log" if metric == "exploitability" else "linear"
    axes.set(xlabel="steps", ylabel=metric, yscale=scale)
    # The seeds set the scale. The interval of two or three would flatten their curves.
    axes.set_ylim(axes.get_ylim())
    for line, color in zip(lines, colors, strict=True):
        axes.fill_between(line.steps, line.low, line.high, color=color, alpha=0.2, lw=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def _runs_in(folder: Path) -> list[Path]:
    if not (found := runs_in(folder)):
        raise ValueError(f"{folder} is not a run folder, and holds none: there is no {SETTINGS}.")
    return found


def _read(folder: Path, metric: str | None) -> _Run:
    curves = read_curves(folder)
    if not metric:
        logged = (name for name in HEADLINES if name in curves)
        metric = next(logged, HEADLINES[0])
    if metric not in curves:
        advice = suggestion(metric, curves) if curves else ""
        raise ValueError(f"{folder} has not logged {metric!r}. {advice}")
    curve = curves[metric]
    steps = np.array(list(curve))
    values = np.array(list(curve.values()))
    unbiased = curves.get(UNBIASED + metric, {})
    return _Run(folder, described(folder), metric, steps, values, unbiased)


def _last_row(name: str, seeds: list[_Run]) -> Row:
    """The seeds' values at the last step that all have reached."""
    if all(run.unbiased for run in seeds):
        metric = UNBIASED + seeds[0].metric
        curves = [run.unbiased for run in seeds]
    else:
        metric = seeds[0].metric
        curves = [dict(zip(run.steps, run.values, strict=True)) for run in seeds]
    last_steps = [max(curve) for curve in curves]
    step = int(min(last_steps))
    scores = []
    for curve in curves:
        score = np.interp(step, list(curve), list(curve.values()))
        scores.append(float(score))
    return Row(name, metric, scores, step)


def _thinned(run: _Run) -> tuple[list[float], list[float]]:
    """A run's steps and values, averaged in bins if they are many."""
    last = len(run.steps) - 1
    bins = []
    if last > 0:
        bins = np.array_split(np.arange(last), min(_POINTS, last))
    # The last point stays by itself, so that a line ends where its run does.
    bins.append(np.array([last]))
    steps = [run.steps[points].mean() for points in bins]
    values = [run.values[points].mean() for points in bins]
    return steps, values


def _label(seeds: list[_Run], panel: list[_Run]) -> str:
    """The agent, and the settings and arguments in which it differs from its other runs in the panel.

    Where settings do not tell it from another line, its folder does.
    """
    agent = seeds[0].settings["agent"]
    own = _choices(seeds[0])
    peers = [_choices(run) for run in panel if run.settings["agent"] == agent]
    marks = []
    for name, value in own.items():
        if any(peer.get(name) != value for peer in peers):
            marks.append(f"{name}={value}")
    marks = marks[:_MOST_MARKS]
    if peers.count(own) > len(seeds):
        folder = seeds[0].folder.resolve()
        if folder.name.removeprefix("seed").isdigit():
            folder = folder.parent
        marks.append(f"in {folder.name}")
    return " ".join([agent, *marks])


def _choices(run: _Run) -> dict[str, Any]:
    """The arguments of the run's task, and its settings."""
    return run.settings.get("task_args", {}) | run.settings["config"]


def _same_experiment(first: _Run, second: _Run) -> bool:
    return unlikeness(first.settings, second.settings) is None


def _same_panel(first: _Run, second: _Run) -> bool:
    return (first.settings["task"], first.metric) == (second.settings["task"], second.metric)
