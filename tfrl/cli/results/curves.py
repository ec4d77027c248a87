"""Learning curves of run folders: a panel for each task, and a line for the seeds of each kind of run."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.cli.results.comparison import Row, print_table, save_figure, summary, write_csv
from tfrl.cli.results.experiments import described, grouped, runs_in, unlikeness
from tfrl.core.errors import suggestion
from tfrl.core.reports import UNBIASED
from tfrl.extend.runs.events import read_curves
from tfrl.extend.runs.progress import HEADLINES
from tfrl.extend.runs.run_folder import SETTINGS

_POINTS = 100
_COLUMNS = 3


@dataclasses.dataclass
class _Run:
    folder: Path
    settings: dict[str, Any]  # with all that its latest checkpoint says of it
    metric: str
    steps: np.ndarray
    values: np.ndarray
    unbiased: dict[int, float]  # the metric by step on a sample that does not favour short episodes, if it has one


def plot_runs(folders: Sequence[Path], metric: str | None, output: Path, csv: Path | None) -> None:
    """Draws the interquartile mean over seeds with its interval, and prints it at the last step that all reach."""
    runs = [_read(path, metric) for path in dict.fromkeys(each for folder in folders for each in _runs_in(folder))]
    table = []
    points = []
    panels = grouped(runs, _same_panel)
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = min(len(panels), _COLUMNS)
    figure = Figure(figsize=(4.8 * columns, 3.4 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        bands = []
        for seeds in grouped(panel, lambda first, second: not unlikeness(first.settings, second.settings)):
            steps, values = _aligned(seeds)
            reached = [each[~np.isnan(each)] for each in values.T]
            middle, low, high = np.transpose(list(map(summary, reached)))
            label = _label(seeds, panel)
            count = "(1 seed)" if len(seeds) == 1 else f"({len(seeds)} seeds)"
            shown = f"{label} {count}".replace("$", r"\$")
            (line,) = axes.plot(steps, middle, label=shown, marker="." * (len(steps) == 1))
            bands.append((steps, low, high, line.get_color()))
            axes.update_datalim([(steps[0], np.nanmin(values)), (steps[0], np.nanmax(values))])
            name = f"{seeds[0].settings['task']}: {label}"
            table.append(_last_row(name, seeds))
            columns_of_line = zip(steps, map(len, reached), middle, low, high, strict=True)
            points += [[name, seeds[0].metric, *each] for each in columns_of_line]
        axes.set_title(panel[0].settings["task"], parse_math=False)
        axes.set(
            xlabel="steps", ylabel=panel[0].metric, yscale="log" if panel[0].metric == "exploitability" else "linear"
        )
        # The seeds set the scale. The interval of two or three would flatten their curves.
        axes.set_ylim(axes.get_ylim())
        for steps, low, high, color in bands:
            axes.fill_between(steps, low, high, color=color, alpha=0.2, lw=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    save_figure(figure, output)
    print_table(table)
    if csv:
        write_csv(csv, ["name", "metric", "steps", "seeds", "iqm", "low", "high"], points)


def _runs_in(folder: Path) -> list[Path]:
    if not (found := runs_in(folder)):
        raise ValueError(f"{folder} is not a run folder, and holds none: there is no {SETTINGS}.")
    return found


def _read(folder: Path, metric: str | None) -> _Run:
    curves = read_curves(folder)
    metric = metric or next((name for name in HEADLINES if name in curves), HEADLINES[0])
    if metric not in curves:
        raise ValueError(f"{folder} has not logged {metric!r}. {suggestion(metric, curves) if curves else ''}")
    steps, values = map(np.array, zip(*curves[metric].items(), strict=True))
    return _Run(folder, described(folder), metric, steps, values, curves.get(UNBIASED + metric, {}))


def _last_row(name: str, seeds: list[_Run]) -> Row:
    """The seeds' values at the last step that all have reached."""
    metric = seeds[0].metric
    curves = [dict(zip(run.steps, run.values, strict=True)) for run in seeds]
    if all(run.unbiased for run in seeds):
        metric = UNBIASED + metric
        curves = [run.unbiased for run in seeds]
    step = int(min(map(max, curves)))
    return Row(name, metric, [float(np.interp(step, list(each), list(each.values()))) for each in curves], step)


def _same_panel(first: _Run, second: _Run) -> bool:
    return (first.settings["task"], first.metric) == (second.settings["task"], second.metric)


def _aligned(seeds: list[_Run]) -> tuple[np.ndarray, np.ndarray]:
    """The seeds' values at common steps, with NaN past a seed's end. Dense curves are averaged in bins first."""
    curves = []
    for run in seeds:
        # The last point stays by itself, so that a line ends where its run does.
        last = len(run.steps) - 1
        bins: list[Any] = [*np.array_split(np.arange(last), min(_POINTS, last)), [last]] if last else [[0]]
        curves.append(([run.steps[each].mean() for each in bins], [run.values[each].mean() for each in bins]))
    steps = np.unique(np.concatenate([each for each, _ in curves]))
    return steps, np.array([np.interp(steps, *curve, right=np.nan) for curve in curves])


def _label(seeds: list[_Run], panel: list[_Run]) -> str:
    """The agent, and the settings and arguments in which it differs from its other runs in the panel.

    Where settings do not tell it from another line, its folder does.
    """
    agent = seeds[0].settings["agent"]
    config, *others = (
        run.settings.get("task_args", {}) | run.settings["config"]
        for run in (seeds[0], *panel)
        if run.settings["agent"] == agent
    )
    marks = [f"{name}={value}" for name, value in config.items() if any(o.get(name) != value for o in others)][:3]
    if others.count(config) > len(seeds):
        folder = seeds[0].folder.resolve()
        marks.append(f"in {(folder.parent if folder.name.removeprefix('seed').isdigit() else folder).name}")
    return " ".join([agent, *marks])
