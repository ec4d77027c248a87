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

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike, atomic_file, unused_path
from tfrl.core.storage.folders import DamagedFolder
from tfrl.core.storage.lineage import Lineage
from tfrl.extend.runs.checkpointer import Checkpointer
from tfrl.extend.runs.checkpoints import CHECKPOINT, Checkpoint, read_checkpoint, read_manifest
from tfrl.extend.runs.events import EventLog, event_files, read_curves

SETTINGS = "settings.json"
_FORMAT = "run"
_VERSION = 1
_KEPT_CHECKPOINTS = 2


class RunFolder:
    """A folder that one agent is training in. On a cluster, only the chief writes anything but checkpoints.

    Attributes:
        saved_steps: Those of the latest checkpoint there that the agent has grown from, or 0.
    """

    def __init__(self, path: Path, checkpointer: Checkpointer, saved_steps: int, *, holds_other: bool) -> None:
        self._path = path
        self._checkpointer = checkpointer
        self._holds_other = holds_other
        self._events: EventLog | None = None
        self.saved_steps = saved_steps
        self.saved_at = time.monotonic()

    def begin(self) -> None:
        """Writes the agent's settings, and opens an event file. Until then the folder's are those of its last run."""
        if not self._checkpointer.replicas.is_chief:
            return
        if self._holds_other:
            _set_aside(self._path)
        _tidy(self._path, self.saved_steps)
        run = self._checkpointer.describe()
        run["first_step"] = run["steps"]
        if self.saved_steps:
            run["first_step"] = _first_step(self._path)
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
        """Writes a checkpoint if there has been progress, and then removes the older ones that it supersedes."""
        if steps <= self.saved_steps:
            return
        self._checkpointer.save(self._path / "checkpoints" / f"step-{steps:012d}")
        self.saved_steps = steps
        self.saved_at = time.monotonic()
        if self._checkpointer.replicas.is_chief:
            for old in checkpoints_in(self._path)[_KEPT_CHECKPOINTS:]:
                _remove_if_superseded(old, self._checkpointer.lineage)


@contextlib.contextmanager
def open_run(path: PathLike, checkpointer: Checkpointer) -> Iterator[RunFolder]:
    """Takes hold of a run folder. If its latest checkpoint is ahead of the agent, the agent is restored from it."""
    path = Path(path)
    replicas = checkpointer.replicas
    origin = checkpointer.started_from
    if origin and origin.is_relative_to(path.resolve()):
        raise CheckpointError(f"The weights came from {origin}, which must stay as it is. Choose another run folder.")
    with contextlib.ExitStack() as stack:
        if replicas.is_chief:
            stack.enter_context(_locked(path))
        replicas.any(False)  # The other workers wait until the chief holds the lock.
        settings = read_settings(path)
        if checkpoints_in(path):
            saved_steps = _catch_up(path, checkpointer)
            holds_other = saved_steps is None
        else:
            saved_steps = None
            holds_other = _has_curves_of_another(path, settings, checkpointer)
        replicas.any(False)  # The chief changes nothing until all have read the folder.
        run = RunFolder(path, checkpointer, saved_steps or 0, holds_other=holds_other)
        yield stack.enter_context(contextlib.closing(run))


def open_checkpoint(path: PathLike) -> Checkpoint:
    """A checkpoint, or a run folder's latest one that is whole."""
    damage: list[DamagedFolder] = []
    for candidate in checkpoints_in(Path(path)) or [Path(path)]:
        try:
            opened = read_checkpoint(candidate)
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


def _catch_up(path: Path, checkpointer: Checkpointer) -> int | None:
    """The steps of the folder's latest checkpoint, or None if the agent has neither grown from it nor is behind it."""
    checkpoint = open_checkpoint(path)
    manifest = checkpoint.manifest
    checkpointer.require_fit(checkpoint)
    own = checkpointer.describe()
    for name in ("task", "seed"):
        if manifest[name] != own[name]:
            raise CheckpointError(
                f"{path} holds a run whose {name} is {manifest[name]}, but this agent's is {own[name]}. "
                "Give each run a folder of its own."
            )
    stored = Lineage.of(manifest)
    # Only the chief's lineage is stored, so its answers hold for all workers.
    chief = checkpointer.replicas.is_chief
    trained_apart, unrelated = checkpointer.replicas.any(
        chief and own["steps"] > 0 and stored.run_id != own["run_id"],
        chief and not checkpointer.lineage.descends_from(stored),
    )
    # A script that trains before it names its folder comes with another run each time, and must still resume.
    if trained_apart and _first_step(path) == 0:
        raise CheckpointError(
            f"{path} holds another run than this agent's, which has trained for {own['steps']:,} steps of its own. "
            "Give each run a folder of its own. To go on with the one in that folder, use a new agent."
        )
    if manifest["steps"] > own["steps"]:
        checkpointer.restore(checkpoint)
        return manifest["steps"]
    if unrelated:
        return None
    if difference := checkpointer.task_changes(manifest).sentence:
        warnings.warn(f"{path} holds an earlier run. {difference}", stacklevel=2)
    if chief and manifest["task_parameters"] != own["task_parameters"]:
        checkpointer.stop_metrics = None
    return manifest["steps"]


def checkpoints_in(path: Path) -> list[Path]:
    """A run folder's checkpoints, newest first."""
    return sorted((path / "checkpoints").glob(f"step-{'[0-9]' * 12}"), reverse=True)


def _first_step(path: Path) -> int | None:
    """The steps with which the folder's run came to it, if that is known."""
    return (read_settings(path) or {}).get("first_step")


def _has_curves_of_another(path: Path, settings: dict[str, Any] | None, checkpointer: Checkpointer) -> bool:
    """In a folder without checkpoints, curves under the agent's own settings are only a start that it will repeat."""
    if settings is None:
        return False
    own = checkpointer.describe()
    differs = any(settings.get(name) != own[name] for name in ("agent", "task", "seed", "config"))
    return differs and bool(read_curves(path))


def _set_aside(path: Path) -> None:
    """Moves a run into a folder inside its own, where it can be restored and resumed."""
    aside = unused_path(path / "earlier")
    aside.mkdir()
    for each in [*event_files(path), path / "checkpoints", path / SETTINGS]:
        if each.exists():
            each.rename(aside / each.name)
    warnings.warn(f"{path} held a run that this agent has not grown from. That is kept in {aside}.", stacklevel=5)


def _remove_if_superseded(checkpoint: Path, lineage: Lineage) -> None:
    try:
        stored = Lineage.of(read_manifest(checkpoint))
    except (DamagedFolder, KeyError, TypeError):  # There is no telling whose it is.
        return
    if lineage.supersedes(stored) and CHECKPOINT.holds_only_own_files(checkpoint):
        # Renamed first, so that a kill cannot leave half of it under a checkpoint's name.
        hidden = checkpoint.with_name(f".{checkpoint.name}.tfrl-old")
        checkpoint.rename(hidden)
        shutil.rmtree(hidden)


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
    names = ("run_id", "first_step", "agent", "task", "seed", "replicas", "config", *commanded)
    fields = {name: run[name] for name in names}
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
