"""A run's folder: its settings, events and latest checkpoints."""

import contextlib
import importlib.metadata
import json
import platform
import shutil
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from tfrl.errors import CheckpointError
from tfrl.runs.checkpoints import CHECKPOINT, Checkpointer, task_differs
from tfrl.runs.events import EventLog
from tfrl.storage.files import PathLike, atomic_file
from tfrl.storage.folders import DamagedFolder

SETTINGS = "settings.json"
_FORMAT = "run"
_VERSION = 1
_KEPT_CHECKPOINTS = 2


class RunFolder:
    """A folder that one agent is training in. On a cluster, only the chief writes anything but checkpoints."""

    def __init__(self, path: Path, checkpointer: Checkpointer, saved_steps: int) -> None:
        self._path = path
        self._checkpointer = checkpointer
        self._events: EventLog | None = None
        self.saved_steps = saved_steps
        self.saved_at = time.monotonic()

    def begin(self) -> None:
        """Writes the agent's settings, and opens an event file. Until then the folder's are those of its last run."""
        if self._checkpointer.replicas.is_chief:
            _tidy(self._path, self.saved_steps)
            run = self._checkpointer.describe()
            _write_settings(self._path, run, self._checkpointer.command)
            hparams = {name: run[name] for name in ("agent", "task", "seed")} | run["config"]
            self._events = EventLog(self._path, run["steps"], hparams)

    def close(self) -> None:
        if self._events:
            self._events.close()

    def log(self, steps: int, metrics: Mapping[str, float]) -> None:
        """Writes an iteration's metrics for TensorBoard."""
        if self._events:
            self._events.log(steps, metrics)

    def save(self, steps: int) -> None:
        """Writes a checkpoint if there has been progress, and then removes all but the latest few."""
        if steps > self.saved_steps:
            self._checkpointer.save(self._path / "checkpoints" / f"step-{steps:012d}")
            self.saved_steps = steps
            self.saved_at = time.monotonic()
            if self._checkpointer.replicas.is_chief:
                for old in checkpoints_in(self._path)[_KEPT_CHECKPOINTS:]:
                    # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
                    shutil.rmtree(old.rename(old.with_name(f".{old.name}.tfrl-old")))


@contextlib.contextmanager
def open_run(path: PathLike, checkpointer: Checkpointer) -> Iterator[RunFolder]:
    """Takes hold of a run folder. If its latest checkpoint is ahead of the agent, the agent is restored from it."""
    path = Path(path)
    replicas = checkpointer.replicas
    if (origin := checkpointer.started_from) and origin.is_relative_to(path.resolve()):
        raise CheckpointError(f"The weights came from {origin}, which must stay as it is. Choose another run folder.")
    with contextlib.ExitStack() as stack:
        if replicas.is_chief:
            stack.enter_context(_locked(path))
        replicas.any(False)
        read_settings(path)
        saved_steps = _catch_up(path, checkpointer) if checkpoints_in(path) else 0
        replicas.any(False)
        yield stack.enter_context(contextlib.closing(RunFolder(path, checkpointer, saved_steps)))


def open_checkpoint(path: PathLike) -> tuple[Path, dict[str, Any]]:
    """A checkpoint and its manifest; for a run folder, the latest one that is whole."""
    damage: list[DamagedFolder] = []
    for candidate in checkpoints_in(Path(path)) or [Path(path)]:
        try:
            opened = CHECKPOINT.open(candidate)
        except DamagedFolder as error:
            damage.append(error)
            continue
        if damage:
            warnings.warn(f"{damage[0]} Falling back to the previous checkpoint, {candidate}.", stacklevel=3)
        return opened
    raise damage[0]


def read_settings(path: Path) -> dict[str, Any] | None:
    """A run folder's settings, or None if it has none yet."""
    try:
        settings = json.loads((path / SETTINGS).read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        settings = None
    if (
        not isinstance(settings, dict)
        or settings.get("format") != _FORMAT
        or not isinstance(settings.get("version"), int)
    ):
        raise CheckpointError(
            f"{path / SETTINGS} is damaged or not tfrl's. Move it away, or choose another run folder."
        )
    if settings["version"] > _VERSION:
        raise CheckpointError(f"{path} has the newer run format version {settings['version']}. Upgrade tfrl.")
    return settings


def _catch_up(path: Path, checkpointer: Checkpointer) -> int:
    folder, manifest = open_checkpoint(path)
    checkpointer.require_fit(folder, manifest)
    own = checkpointer.describe()
    for name in ("task", "seed"):
        if manifest[name] != own[name]:
            raise CheckpointError(
                f"{path} holds a run whose {name} is {manifest[name]}, but this agent's is {own[name]}. "
                "Give each run a folder of its own."
            )
    if manifest["steps"] > own["steps"]:
        checkpointer.restore(folder, manifest)
        return manifest["steps"]
    sure, possible = checkpointer.task_changes(manifest)
    if changed := sure + possible:
        warnings.warn(f"{path} holds an earlier run. {task_differs(changed)}.", stacklevel=2)
    if checkpointer.replicas.is_chief and manifest.get("task_parameters") != own["task_parameters"]:
        checkpointer.stop_metrics = None
    return manifest["steps"]


def checkpoints_in(path: Path) -> list[Path]:
    """A run folder's checkpoints, newest first."""
    return sorted((path / "checkpoints").glob(f"step-{'[0-9]' * 12}"), reverse=True)


def _tidy(path: Path, saved_steps: int) -> None:
    """Removes what a killed run left half written, and sets aside checkpoints that were passed over as damaged."""
    for leftover in (path / "checkpoints").glob(".step-*.tfrl-*"):
        shutil.rmtree(leftover)
    for each in checkpoints_in(path):
        if int(each.name.removeprefix("step-")) > saved_steps:
            each.rename(each.with_name(f"damaged-{time.time_ns()}-{each.name}"))


def _write_settings(path: Path, run: dict[str, Any], commanded: Iterable[str]) -> None:
    versions = {"tfrl": run["tfrl"], "python": platform.python_version()}
    for name in ("tensorflow", "keras", "tensorflow-probability", "gymnasium", "numpy", "mujoco"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    fields = {name: run[name] for name in ("agent", "task", "seed", "replicas", "config", *commanded)}
    with atomic_file(path / SETTINGS) as file:
        text = json.dumps({"format": _FORMAT, "version": _VERSION, **fields, "versions": versions}, indent=2)
        file.write(f"{text}\n".encode())


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = filelock.FileLock(path / ".lock", timeout=0)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise CheckpointError(f"{path} is in use by another run. Stop that one, or choose another folder.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot write to the run folder {path}: {error}. Choose another folder.") from error
    try:
        yield
    finally:
        lock.release()
