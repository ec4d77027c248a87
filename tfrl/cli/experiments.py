"""Finding run folders, and telling which are seeds of one experiment."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from tfrl.cli.catalog import AGENTS, find_agent
from tfrl.errors import CheckpointError
from tfrl.runs.checkpoints import CHECKPOINT
from tfrl.runs.run_folder import SETTINGS, checkpoints_in, read_settings
from tfrl.settings import completed
from tfrl.task_record import differences

T = TypeVar("T")

_IDENTITY = ("agent", "task", "task_args", "init_from", "replicas", "network", "observation_space", "action_space")


def runs_in(folder: Path) -> list[Path]:
    """The folder if it is a run, and else the runs in it and in its folders of seeds."""
    if (folder / SETTINGS).exists():
        return [folder]
    return sorted(each.parent for pattern in ("*", "*/seed*") for each in folder.glob(f"{pattern}/{SETTINGS}"))


def described(run: Path) -> dict[str, Any]:
    """A run's settings, with all that its latest checkpoint says of it."""
    settings = read_settings(run) or {}
    for latest in checkpoints_in(run)[:1]:
        with contextlib.suppress(CheckpointError):
            settings = CHECKPOINT.manifest(latest) | settings
    if settings["agent"] in AGENTS:
        settings["config"] = completed(find_agent(settings["agent"].lower()).config, settings["config"])
    return settings


def unlikeness(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """Why two described runs are not two seeds of one experiment, or None if they are."""
    names = [name for name in _IDENTITY if first.get(name) != second.get(name)]
    names += [name for name, value in first["config"].items() if second["config"].get(name) != value]
    if any(differences(first.get("task_parameters"), second.get("task_parameters")).values()):
        names.append("task")
    if names:
        return f"differ in their {names[0]}"
    return "have the same seed" if first["seed"] == second["seed"] else None


def grouped(runs: Sequence[T], alike: Callable[[T, T], bool]) -> list[list[T]]:
    """Each run joins the first group with all of whose members it is alike."""
    groups: list[list[T]] = []
    for run in runs:
        group = next((each for each in groups if all(alike(run, other) for other in each)), None)
        if group is None:
            groups.append(group := [])
        group.append(run)
    return groups
