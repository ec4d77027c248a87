"""Learning curves of run folders: a panel for each task, and a line for the seeds of each kind of run."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from tfrl.cli.catalog import AGENTS, find_agent
from tfrl.errors import CheckpointError, suggestion
from tfrl.runs.checkpoints import CHECKPOINT
from tfrl.runs.events import read_curves
from tfrl.runs.progress import HEADLINES
from tfrl.runs.run_folder import SETTINGS, checkpoints_in, read_settings
from tfrl.settings import completed
from tfrl.storage.files import atomic_file
from tfrl.task_record import differences

_POINTS = 100
_COLUMNS = 3
_IDENTITY = ("agent", "config", "replicas", "network", "observation_space", "action_space")


@dataclasses.dataclass
class _Run:
    folder: Path
    settings: dict[str, Any]  # with all that its latest checkpoint says of it
    metric: str
    steps: np.ndarray
    values: np.ndarray


def plot_runs(folders: Sequence[Path], metric: str | None, output: Path) -> None:
    """Draws the mean over seeds, and a band from the lowest seed to the highest. A folder may hold several runs."""
    runs = [_read(path, metric) for path in dict.fromkeys(each for folder in folders for each in _runs_in(folder))]
    panels = _grouped(runs, _same_panel)
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = min(len(panels), _COLUMNS)
    figure = Figure(figsize=(4.8 * columns, 3.4 * rows), layout="constrained")
    for number, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        for seeds in _grouped(panel, _another_seed):
            steps, values = _aligned(seeds)
            (line,) = axes.plot(
                steps, np.nanmean(values, axis=0), label=_label(seeds, panel), marker="." * (len(steps) == 1)
            )
            axes.fill_between(
                steps, np.nanmin(values, axis=0), np.nanmax(values, axis=0), color=line.get_color(), alpha=0.2, lw=0
            )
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
    settings = read_settings(folder) or {}
    for latest in checkpoints_in(folder)[:1]:
        with contextlib.suppress(CheckpointError):
            settings = CHECKPOINT.manifest(latest) | settings
    if settings["agent"] in AGENTS:
        settings["config"] = completed(find_agent(settings["agent"].lower()).config, settings["config"])
    return _Run(folder, settings, metric, np.array(list(curves[metric])), np.array([*curves[metric].values()]))


def _grouped(runs: list[_Run], alike: Callable[[_Run, _Run], bool]) -> list[list[_Run]]:
    groups: list[list[_Run]] = []
    for run in runs:
        group = next((each for each in groups if all(alike(run, other) for other in each)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return groups


def _same_panel(first: _Run, second: _Run) -> bool:
    return (first.settings["task"], first.metric) == (second.settings["task"], second.metric)


def _another_seed(first: _Run, second: _Run) -> bool:
    """Whether two runs differ in their seed, and in nothing else."""
    records = [each.settings.get("task_parameters") for each in (first, second)]
    return (
        first.settings["seed"] != second.settings["seed"]
        and all(first.settings.get(name) == second.settings.get(name) for name in _IDENTITY)
        and not any(differences(*records).values())
    )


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
    """The agent, the settings in which it differs from its other runs in the panel, and the number of seeds.

    Where settings do not tell it from another line, its folder does.
    """
    agent = seeds[0].settings["agent"]
    config = seeds[0].settings["config"]
    others = [run.settings["config"] for run in panel if run.settings["agent"] == agent]
    marks = [f"{name}={value}" for name, value in config.items() if any(o.get(name) != value for o in others)][:3]
    if others.count(config) > len(seeds):
        marks.append(f"in {seeds[0].folder.resolve().name}".replace("$", r"\$"))
    count = "(1 seed)" if len(seeds) == 1 else f"({len(seeds)} seeds)"
    return " ".join([agent, *marks, count])
