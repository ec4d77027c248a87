"""Learning curves of run folders: a panel for each task, and a line for each agent and config."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.errors import suggestion
from tfrl.runs.events import read_curves
from tfrl.runs.progress import HEADLINES
from tfrl.runs.run_folder import SETTINGS, read_settings
from tfrl.storage.files import atomic_file

_POINTS = 100
_COLUMNS = 3


@dataclasses.dataclass
class _Run:
    settings: dict[str, Any]
    metric: str
    steps: np.ndarray
    values: np.ndarray


def plot_runs(folders: Sequence[Path], metric: str | None, output: Path) -> None:
    """Draws the mean over seeds, and a band from the lowest seed to the highest. A folder may hold several runs."""
    runs = [_read(path, metric) for path in dict.fromkeys(each for folder in folders for each in _runs_in(folder))]
    panels = _grouped(runs, "task")
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = min(len(panels), _COLUMNS)
    figure = Figure(figsize=(4.8 * columns, 3.4 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        for seeds in _grouped(panel, "agent", "config"):
            steps, values = _aligned(seeds)
            (line,) = axes.plot(steps, values.mean(axis=0), label=_label(seeds, panel), marker="." * (len(steps) == 1))
            axes.fill_between(steps, values.min(axis=0), values.max(axis=0), color=line.get_color(), alpha=0.2, lw=0)
        axes.set_title(panel[0].settings["task"], parse_math=False)
        axes.set(
            xlabel="steps", ylabel=panel[0].metric, yscale="log" if panel[0].metric == "exploitability" else "linear"
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    with atomic_file(output) as file:
        figure.savefig(file, format=output.suffix[1:].lower() or "png", dpi=110)


def _runs_in(folder: Path) -> list[Path]:
    found = [folder] if (folder / SETTINGS).exists() else sorted(each.parent for each in folder.glob(f"*/{SETTINGS}"))
    if not found:
        raise ValueError(f"{folder} is not a run folder, and holds none: there is no {SETTINGS}.")
    return found


def _read(folder: Path, metric: str | None) -> _Run:
    curves = read_curves(folder)
    metric = metric or next((name for name in HEADLINES if name in curves), HEADLINES[0])
    if metric not in curves:
        raise ValueError(f"{folder} has not logged {metric!r}. {suggestion(metric, curves) if curves else ''}")
    return _Run(
        read_settings(folder) or {}, metric, np.array(list(curves[metric])), np.array([*curves[metric].values()])
    )


def _grouped(runs: list[_Run], *names: str) -> list[list[_Run]]:
    groups: dict[str, list[_Run]] = {}
    for run in runs:
        groups.setdefault(json.dumps([run.settings[name] for name in names]), []).append(run)
    return list(groups.values())


def _aligned(seeds: list[_Run]) -> tuple[np.ndarray, np.ndarray]:
    """The seeds' values at common steps, up to where the shortest ends. Dense curves are averaged in bins first."""
    curves = []
    for run in seeds:
        bins = np.array_split(np.arange(len(run.steps)), min(_POINTS, len(run.steps)))
        curves.append(([run.steps[each].mean() for each in bins], [run.values[each].mean() for each in bins]))
    steps = np.array(min((each for each, _ in curves), key=max))
    return steps, np.array([np.interp(steps, *curve) for curve in curves])


def _label(seeds: list[_Run], panel: list[_Run]) -> str:
    """The agent, the settings in which it differs from its other runs in the panel, and the number of seeds."""
    agent = seeds[0].settings["agent"]
    config = seeds[0].settings["config"]
    others = [run.settings["config"] for run in panel if run.settings["agent"] == agent]
    differences = [f"{name}={value}" for name, value in config.items() if any(o.get(name) != value for o in others)]
    count = "(1 seed)" if len(seeds) == 1 else f"({len(seeds)} seeds)"
    return " ".join([agent, *differences[:3], count])
