"""Finding run folders, and telling which are seeds of one experiment."""

import contextlib
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tfrl.cli.catalog import AGENTS, find_agent
from tfrl.core.errors import CheckpointError
from tfrl.envs.task_record import differences
from tfrl.extend.runs.checkpoints import read_manifest
from tfrl.extend.runs.run_folder import SETTINGS, checkpoints_in, read_settings

T = TypeVar("T")

_IDENTITY = ("agent", "task", "task_args", "init_from", "replicas", "network", "observation_space", "action_space")
#: Runs with one budget may end this far apart, since the steps of an iteration can depend on the seed.
_STEP_TOLERANCE = 0.05


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run, and else the runs in it and in its folders of seeds."""
    if (folder / SETTINGS).exists():
        return [folder]
    files = [*folder.glob(f"*/{SETTINGS}"), *folder.glob(f"*/seed*/{SETTINGS}")]
    return sorted(file.parent for file in files)


def described(run: Path) -> dict[str, Any]:
    """A run's settings, with all that its latest checkpoint says of it."""
    settings = read_settings(run) or {}
    for latest in checkpoints_in(run)[:1]:
        with contextlib.suppress(CheckpointError):
            settings = read_manifest(latest) | settings
    if settings["agent"] in AGENTS:
        settings["config"] = find_agent(settings["agent"].lower()).config.completed(settings["config"])
    return settings


def unlikeness(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """Why two described runs are not two seeds of one experiment, or None if they are."""
    names = [name for name in _IDENTITY if first.get(name) != second.get(name)]
    names += [name for name, value in first["config"].items() if second["config"].get(name) != value]
    if any(differences(first.get("task_parameters"), second.get("task_parameters")).values()):
        names.append("task")
    if names:
        return f"differ in their {names[0]}"
    if first["seed"] == second["seed"]:
        return "have the same seed"
    return None


def pools(runs: dict[Path, dict[str, Any]], folder: Path | None = None) -> dict[str, list[Path]]:
    """The described runs whose scores may be pooled, by name. If that is all of them, they take their folder's."""

    def alike(first: Path, second: Path) -> bool:
        return not unlikeness(runs[first], runs[second]) and _trained_as_long(runs[first], runs[second])

    groups = grouped(list(runs), alike)
    if folder and len(groups) == 1:
        return {str(folder): groups[0]}
    if folder:
        warnings.warn(
            f"The runs in {folder} differ in their steps or settings, so they are listed apart.", stacklevel=2
        )
    return {_name_of(group): group for group in groups}


def _name_of(group: list[Path]) -> str:
    if len(group) == 1:
        return str(group[0])
    return f"{group[0]} and its like"


def _trained_as_long(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """A run that a callback ended, as at a score, has had all the training that it needed."""
    shorter, longer = sorted([first, second], key=lambda run: run.get("steps", 0))
    if shorter.get("stop_metrics") is not None:
        return True
    return math.isclose(shorter.get("steps", 0), longer.get("steps", 0), rel_tol=_STEP_TOLERANCE)


def grouped(runs: Sequence[T], alike: Callable[[T, T], bool]) -> list[list[T]]:
    """Each run joins the first group with all of whose members it is alike."""
    groups: list[list[T]] = []
    for run in runs:
        for group in groups:
            if all(alike(run, member) for member in group):
                group.append(run)
                break
        else:
            groups.append([run])
    return groups
