"""Saving and restoring an agent's state.

A checkpoint is a folder of TensorFlow checkpoint bundles: `shared`, and `replica-N` for each replica. If the policy
cannot be rebuilt from the manifest alone, its export is there too.
"""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.engine.rounds import Engine
from tfrl.engine.state import Local
from tfrl.errors import CheckpointError
from tfrl.policies.policy import Policy
from tfrl.runs.bundles import Bundle, snapshot_values, write_bundle
from tfrl.settings import completed, earlier_values
from tfrl.storage.files import PathLike, plain_path
from tfrl.storage.folders import FolderFormat, staging_folder
from tfrl.task_record import TaskRecord
from tfrl.version import __version__

CHECKPOINT = FolderFormat("checkpoint", version=1)

POLICY = "policy"


@dataclasses.dataclass
class Checkpointer:
    """Writes and reads one agent's state.

    Attributes:
        identity: JSON data that a checkpoint must share with the agent: its kind, spaces and network.
        config: The settings that the agent was made with.
        added_later: The variables that are zero if a checkpoint lacks them.
        keeps_export: Whether checkpoints hold an export of the policy.
        adapted: Where to restore a manifest: inside it, the agent has the given config, and its networks are laid out
            as the stored ones are.
        restored: Called after each restore.
        stop_metrics: Those of the latest iteration, if a callback ended the run there.
        inherited: Settings that are newer than the run, with the earlier values that it keeps in place of defaults.
        command: What the command line records of the run, as JSON data.
        started_from: Where its first weights came from, which it must leave alone.
    """

    engine: Engine
    identity: dict[str, Any]
    task: str
    config: Any
    added_later: tuple[str, ...]
    record: TaskRecord
    policy: Policy
    keeps_export: bool
    adapted: Callable[[dict[str, Any], Any], contextlib.AbstractContextManager[None]]
    restored: Callable[[], None]
    stop_metrics: dict[str, float | None] | None = None
    inherited: dict[str, Any] = dataclasses.field(default_factory=dict)
    command: dict[str, Any] = dataclasses.field(default_factory=dict)
    started_from: Path | None = None

    def __post_init__(self) -> None:
        self.replicas = self.engine.replicas

    def describe(self) -> dict[str, Any]:
        """The contents of a checkpoint's manifest."""
        counters = {name: int(self.engine.shared[name].numpy()) for name in ("steps", "seed")}
        config = dataclasses.replace(self.config, **self.inherited)
        run = {"task": self.task, "config": config.to_dict(), "replicas": self.replicas.count}
        run |= {"task_parameters": self.record.to_dict(), "image_axes": self.policy.interface.observations.image_axes}
        run |= {"stop_metrics": self.stop_metrics, "inherited": list(self.inherited), **self.command}
        return json.loads(json.dumps({"tfrl": __version__, **self.identity, **run, **counters}))

    def save(self, path: PathLike) -> None:
        """Every worker writes its own replicas, and the chief the rest."""
        try:
            with self.engine.busy, contextlib.ExitStack() as stack:
                if self.replicas.is_chief:
                    folder = stack.enter_context(CHECKPOINT.writing(path, self.describe()))
                    with plain_path(folder) as plain:
                        write_bundle(plain / "shared", self.engine.shared)
                    self._export(folder / POLICY)
                self.replicas.any(False)
                if not (folder := staging_folder(Path(path))).is_dir():
                    raise CheckpointError(
                        f"This worker cannot see {path}. All workers need it on a shared file system."
                    )
                with plain_path(folder) as plain:
                    for number, local in zip(self.replicas.ids, self.engine.local.values, strict=True):
                        write_bundle(plain / f"replica-{number}", local.variables | self._snapshot(local))
                self.replicas.any(False)
            self.replicas.any(False)
        except ConnectionError:
            raise
        except (OSError, tf.errors.OpError) as error:
            raise CheckpointError(
                f"Cannot write the checkpoint {path}: {getattr(error, 'message', error)}. Earlier checkpoints are "
                "whole. Free some disk space, or choose a folder that is writable."
            ) from error

    def restore(self, folder: Path, manifest: dict[str, Any]) -> None:
        """Takes on the state in an opened checkpoint, or raises and changes nothing."""
        self.require_fit(folder, manifest)
        engine = self.engine
        sure, possible = self.task_changes(manifest)
        reason = self._why_not_local(manifest, sure)
        with engine.busy, plain_path(folder) as plain, self.adapted(manifest, self._config_for(manifest)):
            shared = Bundle(plain / "shared", folder, engine.shared, self.added_later)
            bundles = [
                (local, Bundle(plain / f"replica-{number}", folder, local.variables, self.added_later))
                for number, local in zip(self.replicas.ids, engine.local.values, strict=True)
                if not reason
            ]
            # The environments go first, since only they can fail.
            engine.episodes_lost = True
            resumed = all(local.source is None or bundle.resume(local.source) for local, bundle in bundles)
            for bundle in [shared, *(bundle for _, bundle in bundles)]:
                bundle.assign()
            for local in engine.local.values if reason else ():
                local.clear()
            engine.episodes_lost = bool(reason) or not resumed
        self.stop_metrics = None if reason or possible else manifest.get("stop_metrics")
        self.inherited = self.inherited_from(manifest)
        self.restored()

        notes = self._changed_settings(manifest)
        if reason:
            notes.append(f"{reason}, so only weights, optimisers, statistics and counters are restored.")
            notes.append("Environments and replay start afresh.")
        elif possible:
            notes.append(f"{task_differs(possible)}. If that matters, its replay is out of date.")
        if not resumed:
            notes.append(f"The checkpoint lacks the state of {self.task}, so its environments start new episodes.")
        if notes:
            warnings.warn(f"Restored {folder}. {' '.join(notes)}", stacklevel=3)

    def require_fit(self, folder: Path, manifest: dict[str, Any]) -> None:
        """Raises unless the checkpoint is of this kind of agent, with the same spaces, network and fixed settings."""
        own = self.describe()
        stored_config = completed(type(self.config), manifest["config"])
        config = self._config_for(manifest).to_dict()
        pairs = [(name.replace("_", " "), manifest.get(name), own[name]) for name in self.identity]
        pairs += [(name, stored_config[name], config[name]) for name in self.config.fixed_settings]
        for name, stored, current in pairs:
            if stored != current:
                raise CheckpointError(
                    f"{folder} does not fit this agent: its {name} is {_brief(stored)}, but the agent's is "
                    f"{_brief(current)}. Make the agent as it was made then, or use another folder."
                )

    def task_changes(self, manifest: dict[str, Any]) -> tuple[list[str], list[str]]:
        """How the task surely differs from a checkpoint's, and how it may.

        The record is the chief's. Other workers may have other arguments, and all must restore alike.
        """
        if not self.replicas.is_chief:
            return [], []
        changes = self.record.changes(manifest.get("task_parameters"))
        if self.replicas.spans_workers:
            return [], changes["arguments"] + changes["attributes"]
        return changes["arguments"], changes["attributes"]

    def inherited_from(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """The earlier values of settings that the run began without, unless the agent was given others."""
        defaults = type(self.config)()
        chosen = manifest["config"].keys() - manifest.get("inherited", ())
        return {
            name: earlier
            for name, earlier in earlier_values(type(self.config)).items()
            if name not in chosen and getattr(self.config, name) in (earlier, getattr(defaults, name))
        }

    def _config_for(self, manifest: dict[str, Any]) -> Any:
        return dataclasses.replace(self.config, **self.inherited_from(manifest))

    def _changed_settings(self, manifest: dict[str, Any]) -> list[str]:
        stored = completed(type(self.config), manifest["config"])
        current = self._config_for(manifest).to_dict().items()
        changes = [f"{name}={value} (it was {stored[name]})" for name, value in current if stored[name] != value]
        return [f"Training goes on with changed settings: {', '.join(changes)}."] if changes else []

    def _why_not_local(self, manifest: dict[str, Any], changes: list[str]) -> str | None:
        if manifest["replicas"] != self.replicas.count:
            return f"It has {manifest['replicas']} replica(s) and this agent has {self.replicas.count}"
        if manifest["task"] != self.task:
            return f"It was trained on {manifest['task']} and this agent is on {self.task}"
        return task_differs(changes) if changes else None

    def _snapshot(self, local: Local) -> dict[str, np.ndarray]:
        snapshot = None if self.engine.episodes_lost or local.source is None else local.source.snapshot()
        return snapshot_values(snapshot)

    def _export(self, path: Path) -> None:
        try:
            if self.keeps_export:
                self.policy.export(path)
        except (OSError, tf.errors.OpError):
            raise
        except Exception as error:  # A layer that trains but does not export must not cost the run its checkpoints.
            self.keeps_export = False
            warnings.warn(f"The policy cannot be exported, so only Python can open this run: {error}", stacklevel=2)


def task_differs(changes: list[str]) -> str:
    """The start of a sentence about changes from `task_changes`."""
    return f"The task differs from the one that it was trained on: it has {', '.join(changes[:4])}"


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
