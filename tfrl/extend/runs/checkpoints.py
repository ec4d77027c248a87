"""Saving and restoring an agent's state.

A checkpoint is a folder of TensorFlow checkpoint bundles: `shared`, and `replica-N` for each replica. If the policy
cannot be rebuilt from the manifest alone, its export is there too.
"""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.core.errors import CheckpointError
from tfrl.core.settings import completed, earlier_values
from tfrl.core.state import Local
from tfrl.core.storage.files import PathLike, plain_path
from tfrl.core.storage.folders import FolderFormat, staging_folder
from tfrl.core.storage.lineage import Lineage, checkpoint_supersedes
from tfrl.core.version import __version__
from tfrl.envs.task_record import TaskRecord
from tfrl.extend.rounds import Engine
from tfrl.extend.runs.bundles import Bundle, snapshot_values, write_bundle
from tfrl.policies.policy import Policy

CHECKPOINT = FolderFormat("checkpoint", version=1, supersedes=checkpoint_supersedes)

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
        lineage: Its run, and the checkpoints that its state has grown from.
        trained_with: From a restore until it next trains, the settings that last trained its weights.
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
    lineage: Lineage = dataclasses.field(default_factory=Lineage)
    trained_with: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.replicas = self.engine.replicas
        self.label_policy()

    def label_policy(self) -> None:
        """Tells the policy, for its exports, which run and settings have trained it."""
        settings = self.trained_with or dataclasses.replace(self.config, **self.inherited).to_dict()
        self.policy.trained_by = training_record(self.identity, self.lineage.run_id, settings, self.policy)

    def note_training(self) -> None:
        """Called when the agent's own settings have changed its weights."""
        if self.trained_with:
            self.trained_with = None
            self.label_policy()

    def describe(self) -> dict[str, Any]:
        """The contents of a checkpoint's manifest."""
        counters = {name: int(self.engine.shared[name].numpy()) for name in ("steps", "seed")}
        config = dataclasses.replace(self.config, **self.inherited)
        run = {"task": self.task, "config": config.to_dict(), "replicas": self.replicas.count}
        run |= {"task_parameters": self.record.to_dict(), "image_axes": self.policy.interface.observations.image_axes}
        run |= {"stop_metrics": self.stop_metrics, "inherited": list(self.inherited), **self.command}
        run |= {"trained_with": self.trained_with, "deterministic": self.policy.deterministic, **self.lineage.to_dict()}
        return json.loads(json.dumps({"tfrl": __version__, **self.identity, **run, **counters}))

    def save(self, path: PathLike) -> None:
        """Every worker writes its own replicas, and the chief the rest."""
        self.lineage = self.lineage.saved()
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

    def restore(self, folder: Path, manifest: dict[str, Any], replay: bool | None = None) -> None:
        """Takes on the state in an opened checkpoint, or raises and changes nothing. `replay` is `Agent.restore`'s."""
        self.require_fit(folder, manifest)
        same_replicas = manifest["replicas"] == self.replicas.count
        same_name = manifest["task"] == self.task
        if replay and not same_replicas:
            raise CheckpointError(f"{folder} has a replay for each of {manifest['replicas']} replica(s). Use as many.")
        takes_replay = same_replicas and (same_name if replay is None else replay)
        sure, possible = self.task_changes(manifest)
        takes_episodes = takes_replay and same_name and not sure and not self._gained_masks(manifest)
        with self.engine.busy, self.adapted(manifest, self._config_for(manifest)):
            resumed = self._assign(folder, manifest, takes_replay=takes_replay, takes_episodes=takes_episodes)
        self.stop_metrics = manifest.get("stop_metrics") if takes_episodes and not possible else None
        self.inherited = self.inherited_from(manifest)
        self.lineage = Lineage.restored_from(manifest, with_memories=takes_replay)
        self.trained_with = trained_settings(type(self.config), manifest)
        self.label_policy()
        self.restored()

        notes = self._changed_settings(manifest)
        if replay is None and not takes_replay:
            notes.append(self._why_left_behind(manifest))
        elif replay is None and (changes := sure + possible):
            notes.append(f"{task_differs(changes)}.")
            notes.append("Any replay is kept. If it is out of date, call agent.restore(folder, replay=False) first.")
        if takes_replay and not resumed:
            notes.append(f"The checkpoint lacks the state of this {self.task}, so its environments start new episodes.")
        if notes:
            warnings.warn(f"Restored {folder}. {' '.join(notes)}", stacklevel=3)

    def require_fit(self, folder: Path, manifest: dict[str, Any]) -> None:
        """Raises unless the checkpoint is of this kind of agent, with the same spaces, network and fixed settings."""
        own = self.describe()
        stored_config = completed(type(self.config), manifest["config"])
        config = self._config_for(manifest).to_dict()
        excused = ["masked"] if self._gained_masks(manifest) else []
        pairs = [
            (name.replace("_", " "), manifest.get(name), own[name]) for name in self.identity if name not in excused
        ]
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

    def _assign(self, folder: Path, manifest: dict[str, Any], *, takes_replay: bool, takes_episodes: bool) -> bool:
        """Sets the variables, once all are found to fit. Returns whether the episodes under way go on."""
        engine = self.engine
        with plain_path(folder) as plain:
            shared = Bundle(plain / "shared", folder, engine.shared, self.added_later)
            bundles = [
                (local, self._local_bundle(plain / f"replica-{number}", folder, manifest, local, takes_episodes))
                for number, local in zip(self.replicas.ids, engine.local.values, strict=True)
                if takes_replay
            ]
            # The environments go first, since only they can fail.
            engine.episodes_lost = True
            resumed = takes_episodes and all(bundle.resume(local.source) for local, bundle in bundles if local.source)
            shared.assign()
            for _, bundle in bundles:
                bundle.assign()
        if not takes_replay:
            for local in engine.local.values:
                local.clear()
        engine.episodes_lost = not resumed
        return resumed

    def _gained_masks(self, manifest: dict[str, Any]) -> bool:
        """Whether the task gives masks, and the run had none."""
        return self.identity["masked"] and not manifest["masked"]

    def _local_bundle(
        self, prefix: Path, folder: Path, manifest: dict[str, Any], local: Local, with_episodes: bool
    ) -> Bundle:
        if with_episodes:
            return Bundle(prefix, folder, local.variables, self.added_later)
        masks = [name for name in local.own if "action_mask" in name and self._gained_masks(manifest)]
        return Bundle(prefix, folder, local.own, self.added_later, whole=False, all_true=masks)

    def _why_left_behind(self, manifest: dict[str, Any]) -> str:
        if manifest["replicas"] != self.replicas.count:
            reason = f"It has {manifest['replicas']} replica(s) and this agent has {self.replicas.count}"
            remedy = f"restore it in an agent with {manifest['replicas']} replica(s), and learn in a new run folder"
        else:
            reason = f"It was trained on {manifest['task']} and this agent is on {self.task}"
            remedy = "restore it with replay=True"
        return (
            f"{reason}, so only weights, optimisers, statistics and counters are restored. Environments and replay "
            f"start afresh, and that checkpoint is kept for good. To take its rows on, {remedy}."
        )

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


def trained_settings(config_class: Any, manifest: dict[str, Any]) -> dict[str, Any]:
    """The settings that last trained a checkpoint's weights."""
    return completed(config_class, manifest.get("trained_with") or manifest["config"])


def training_record(
    identity: Mapping[str, Any], run_id: str, settings: dict[str, Any], policy: Policy
) -> dict[str, Any]:
    """A policy's `trained_by`."""
    made = {"config": settings, "image_axes": policy.interface.observations.image_axes}
    return {"agent": identity["agent"], "network": identity["network"], "run_id": run_id, **made}


def task_differs(changes: list[str]) -> str:
    """The start of a sentence about changes from `task_changes`."""
    return f"The task differs from the one that it was trained on: it has {', '.join(changes[:4])}"


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
