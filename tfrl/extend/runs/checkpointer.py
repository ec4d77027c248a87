"""Saving and restoring one agent's state."""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.core.errors import CheckpointError
from tfrl.core.spaces.observations import Observations
from tfrl.core.state import Local
from tfrl.core.storage.bundles import Bundle, Value, snapshot_values, write_bundle
from tfrl.core.storage.files import PathLike
from tfrl.core.storage.folders import staging_folder
from tfrl.core.storage.lineage import Lineage
from tfrl.core.version import __version__
from tfrl.envs.source import Source
from tfrl.envs.task_record import TaskRecord
from tfrl.extend.config import changed_settings
from tfrl.extend.migration import Manifest
from tfrl.extend.rounds import Engine
from tfrl.extend.runs.blueprint import Blueprint
from tfrl.extend.runs.checkpoints import CHECKPOINT, POLICY, SHARED, Checkpoint, replica_bundle
from tfrl.policies.log_record import LogRecord
from tfrl.policies.policy import Policy

#: The parts of an agent's identity that no setting changes. The others, such as its bins, may follow a stored run.
_OF_THE_PROGRAM = ("agent", "observation_space", "action_space", "masked", "players", "network")
_LONGEST_VALUE = 300  # characters of a value in an error
_MOST_CHANGES = 4  # of a task, in a warning


class Build(NamedTuple):
    """What was made of a blueprint.

    Attributes:
        blueprint: With the `image_axes` that were used.
        identity: JSON data that a checkpoint must share with the agent: its kind, spaces and network.
    """

    blueprint: Blueprint
    engine: Engine
    policy: Policy
    identity: dict[str, Any]
    task_name: str
    task_record: TaskRecord


class TaskChanges(NamedTuple):
    """How a task differs from a stored one, in words."""

    sure: list[str]
    possible: list[str]

    @property
    def sentence(self) -> str | None:
        """For a warning, if there is any change."""
        changes = self.sure + self.possible
        if not changes:
            return None
        return f"The task differs from the one that it was trained on: it has {', '.join(changes[:_MOST_CHANGES])}."


@dataclasses.dataclass
class Checkpointer:
    """Writes and reads one agent's state.

    Attributes:
        given: The blueprint as the program gave it.
        build: What the agent consists of. Its blueprint may have taken values from a stored run.
        set_up: Builds the agent from a blueprint, in place of what it was.
        restored: Called whenever the whole state has been set.
        migrate: The agent's own changes to each stored bundle.
        keeps_export: Whether checkpoints hold an export of the policy.
        stop_metrics: Those of the latest iteration, if a callback ended the run there.
        command: What the command line records of the run, as JSON data.
        started_from: Where its first weights came from, which it must leave alone.
        lineage: Its run, and the checkpoints that its state has grown from.
        trained_with: From a restore until it next trains, the settings that last trained its weights.
    """

    given: Blueprint
    build: Build
    set_up: Callable[[Blueprint], Build]
    restored: Callable[[], None]
    migrate: Callable[[Bundle], None]
    keeps_export: bool
    stop_metrics: dict[str, float | None] | None = None
    command: dict[str, Any] = dataclasses.field(default_factory=dict)
    started_from: Path | None = None
    lineage: Lineage = dataclasses.field(default_factory=Lineage)
    trained_with: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.replicas = self.build.engine.replicas
        self.label_policy()

    def label_policy(self) -> None:
        """Tells the policy, for its exports, which run and settings have trained it."""
        build = self.build
        build.policy.trained_by = {
            "agent": build.identity["agent"],
            "network": build.identity["network"],
            "run_id": self.lineage.run_id,
            "config": self.trained_with or build.blueprint.config.to_dict(),
            "image_axes": build.blueprint.image_axes,
        }

    def note_training(self) -> None:
        """Called when the agent's own settings have changed its weights."""
        if self.trained_with:
            self.trained_with = None
            self.label_policy()

    def take_on_run(self, manifest: Manifest, *, with_memories: bool) -> None:
        """Makes the agent a descendant of the checkpoint whose weights it has taken."""
        policy = self.build.policy
        policy.log_record = policy.log_record.joined(LogRecord.from_entries(manifest))
        self.lineage = Lineage.restored_from(manifest, with_memories=with_memories)
        self.trained_with = self.given.config.completed(manifest["trained_with"] or manifest["config"])
        self.label_policy()

    def describe(self) -> Manifest:
        """The contents of a checkpoint's manifest."""
        build = self.build
        manifest = {
            "tfrl": __version__,
            **build.identity,
            "task": build.task_name,
            "task_parameters": build.task_record.to_dict(),
            "config": build.blueprint.config.to_dict(),
            "default_sizes": build.blueprint.default_sizes,
            "image_axes": build.blueprint.image_axes,
            "replicas": self.replicas.count,
            "steps": int(build.engine.shared["steps"].numpy()),
            "seed": int(build.engine.shared["seed"].numpy()),
            "stop_metrics": self.stop_metrics,
            "trained_with": self.trained_with,
            "deterministic": build.policy.deterministic,
            **build.policy.log_record.as_entries(),
            **self.lineage.to_dict(),
            **self.command,
        }
        # So that it compares equal to one that was read: tuples become lists.
        return json.loads(json.dumps(manifest))

    def save(self, path: PathLike) -> None:
        """Writes a checkpoint. On a cluster, all workers call it."""
        self.lineage = self.lineage.saved()
        try:
            with self.build.engine.busy:
                self._write(Path(path))
        except ConnectionError:  # A lost worker, which is an OSError too.
            raise
        except (OSError, tf.errors.OpError) as error:
            raise CheckpointError(
                f"Cannot write the checkpoint {path}: {getattr(error, 'message', error)}. Earlier checkpoints are "
                "whole. Free some disk space, or choose a folder that is writable."
            ) from error

    def restore(self, checkpoint: Checkpoint, replay: bool | None = None) -> None:
        """Takes on the state in a checkpoint, or raises and changes nothing. `replay` is `Agent.restore`'s."""
        folder, manifest, bundles = checkpoint
        self.require_fit(checkpoint)
        same_replicas = manifest["replicas"] == self.replicas.count
        same_name = manifest["task"] == self.build.task_name
        if replay and not same_replicas:
            raise CheckpointError(f"{folder} has a replay for each of {manifest['replicas']} replica(s). Use as many.")
        takes_replay = replay
        if takes_replay is None:
            takes_replay = same_replicas and same_name
        changes = self.task_changes(manifest)
        gained_masks = self._gained_masks(manifest)
        takes_episodes = takes_replay and same_name and not changes.sure and not gained_masks

        for bundle in bundles.values():
            self.migrate(bundle)
            if gained_masks:  # Every action was allowed when its rows were stored.
                bundle.one_if_absent("*action_mask*")
        with self.built_for(self.given.resuming(manifest, with_replay=takes_replay), manifest):
            self._require_identity(checkpoint, self.build.identity)
            resumed = self._assign(folder, bundles, takes_replay=takes_replay, takes_episodes=takes_episodes)
        self.stop_metrics = None
        if takes_episodes and not changes.possible:
            self.stop_metrics = manifest["stop_metrics"]
        self.take_on_run(manifest, with_memories=takes_replay)
        self.restored()

        notes = self._notes_on_settings(manifest)
        if replay is None and not takes_replay:
            notes.append(self._why_left_behind(manifest))
        elif replay is None and changes.sentence:
            notes.append(changes.sentence)
            notes.append("Any replay is kept. If it is out of date, call agent.restore(folder, replay=False) first.")
        if takes_replay and not resumed:
            task = self.build.task_name
            notes.append(f"The checkpoint lacks the state of this {task}, so its environments start new episodes.")
        if notes:
            warnings.warn(f"Restored {folder}. {' '.join(notes)}", stacklevel=3)
        self.warn_of_kept_settings(folder)

    def require_fit(self, checkpoint: Checkpoint) -> None:
        """Raises unless the checkpoint is of this kind of agent, with the same spaces, network and fixed settings."""
        manifest = checkpoint.manifest
        self._require_identity(checkpoint, _OF_THE_PROGRAM)
        LogRecord.from_entries(manifest).require_categories(self.build.policy.categories)

        config = self.given.resuming(manifest, with_replay=False).config
        stored_settings = config.completed(manifest["config"])
        own_settings = config.to_dict()
        for name in config.fixed_settings:
            stored = stored_settings[name]
            own = own_settings[name]
            is_table = isinstance(getattr(config, name), dict) and isinstance(stored, dict)
            if not (is_table and stored.keys() == own.keys()):
                _require_same(checkpoint.folder, name, stored, own)

    def task_changes(self, manifest: Manifest) -> TaskChanges:
        """How the task differs from a checkpoint's.

        The record is the chief's. Other workers may have other arguments, and all must restore alike.
        """
        if not self.replicas.is_chief:
            return TaskChanges([], [])
        changes = self.build.task_record.changes(manifest["task_parameters"])
        if self.replicas.spans_workers:
            return TaskChanges([], changes["arguments"] + changes["attributes"])
        return TaskChanges(changes["arguments"], changes["attributes"])

    @contextlib.contextmanager
    def built_for(self, blueprint: Blueprint, manifest: Manifest) -> Iterator[None]:
        """A block in which to assign a stored run's values, to an agent of that blueprint that reads images as it did.

        If the agent has another blueprint, it is set up anew. After an error it gets back its own, and its state.
        """
        blueprint = dataclasses.replace(blueprint, image_axes=self._stored_image_axes(manifest))
        before = self.build
        with before.engine.busy:
            if blueprint == before.blueprint:
                yield
                return
            own_state = self._release_state()
            try:
                self.build = self.set_up(blueprint)
                yield
            except BaseException as error:
                if isinstance(error, ValueError):
                    error.add_note("The settings that the program leaves unset had the stored run's values.")
                self.build = self.set_up(before.blueprint)
                self._assign(Path(), own_state, takes_replay=True, takes_episodes=True)
                self.restored()
                raise
            finally:
                self.label_policy()

    def warn_of_kept_settings(self, folder: Path) -> None:
        """Names the settings in which a stored run has overruled a default or a preset."""
        kept = changed_settings(self.given.config.to_dict(), self.build.blueprint.config.to_dict())
        if kept:
            values = ", ".join(f"{name}={value}" for name, value in kept.items())
            warnings.warn(f"The agent keeps {values} from {folder}, since the program leaves that unset.", stacklevel=4)

    def _require_identity(self, checkpoint: Checkpoint, names: Iterable[str]) -> None:
        own = json.loads(json.dumps(self.build.identity))
        for name in names:
            if name == "masked" and self._gained_masks(checkpoint.manifest):
                continue
            _require_same(checkpoint.folder, name.replace("_", " "), checkpoint.manifest.get(name), own[name])

    def _write(self, path: Path) -> None:
        """Every worker writes its own replicas, and the chief the rest. `any` makes them wait for each other."""
        engine = self.build.engine
        with contextlib.ExitStack() as stack:
            if self.replicas.is_chief:
                folder = stack.enter_context(CHECKPOINT.writing(path, self.describe()))
                write_bundle(folder, SHARED, engine.shared)
                self._export(folder / POLICY)
            self.replicas.any(False)
            folder = staging_folder(path)
            if not folder.is_dir():
                raise CheckpointError(f"This worker cannot see {path}. All workers need it on a shared file system.")
            for name, local in self._locals().items():
                write_bundle(folder, name, {**local.variables, **self._snapshot(local)})
            self.replicas.any(False)
        self.replicas.any(False)

    def _assign(self, folder: Path, bundles: Mapping[str, Bundle], *, takes_replay: bool, takes_episodes: bool) -> bool:
        """Sets the variables, once all are found to fit. Returns whether the episodes under way go on."""
        engine = self.build.engine
        own_locals = self._locals()
        wanted = {SHARED: engine.shared}
        for name, local in own_locals.items():
            if takes_episodes:
                wanted[name] = local.variables
            elif takes_replay:
                wanted[name] = local.own
        for name, variables in wanted.items():
            bundles[name].require_fit(variables, folder, whole=name == SHARED or takes_episodes)

        # The environments go first, since only they can fail.
        engine.episodes_lost = True
        sources = {name: local.source for name, local in own_locals.items() if local.source}
        resumed = takes_episodes and all(_resume(source, bundles[name]) for name, source in sources.items())
        for name, variables in wanted.items():
            bundles[name].assign(variables)
        if not takes_replay:
            for local in own_locals.values():
                local.clear()
        engine.episodes_lost = not resumed
        return resumed

    def _release_state(self) -> dict[str, Bundle]:
        """The agent's state, as a checkpoint in memory. The agent must be set up anew after this."""
        bundles = {SHARED: Bundle(self.build.engine.shared)}
        for name, local in self._locals().items():
            bundles[name] = Bundle({**self._snapshot(local), **local.release()})
            bundles[name].zero_if_absent("*")
        return bundles

    def _locals(self) -> dict[str, Local]:
        """This process's replicas, by the names of their bundles."""
        names = map(replica_bundle, self.replicas.ids)
        return dict(zip(names, self.build.engine.local.values, strict=True))

    def _snapshot(self, local: Local) -> dict[str, Value]:
        if self.build.engine.episodes_lost or local.source is None:
            return snapshot_values(None)
        return snapshot_values(local.source.snapshot())

    def _stored_image_axes(self, manifest: Manifest) -> Mapping[str, tuple[int, int]]:
        stored = Observations(self.build.policy.observation_space, manifest.get("image_axes")).image_axes
        channels_chosen = getattr(self.given.config, "image_channels", None)
        if channels_chosen and stored != self.build.blueprint.image_axes:
            raise CheckpointError(
                "The checkpoint has the channels of its images elsewhere. Leave image_channels unset."
            )
        return stored

    def _gained_masks(self, manifest: Manifest) -> bool:
        """Whether the task gives masks, and the run had none."""
        return self.build.identity["masked"] and not manifest["masked"]

    def _notes_on_settings(self, manifest: Manifest) -> list[str]:
        config = self.build.blueprint.config
        stored = config.completed(manifest["config"])
        changed = changed_settings(stored, config.to_dict())
        if not changed:
            return []
        changes = ", ".join(f"{name}={value} (it was {stored[name]})" for name, value in changed.items())
        return [f"Training goes on with changed settings: {changes}."]

    def _why_left_behind(self, manifest: Manifest) -> str:
        if manifest["replicas"] != self.replicas.count:
            reason = f"It has {manifest['replicas']} replica(s) and this agent has {self.replicas.count}"
            remedy = f"restore it in an agent with {manifest['replicas']} replica(s), and learn in a new run folder"
        else:
            reason = f"It was trained on {manifest['task']} and this agent is on {self.build.task_name}"
            remedy = "restore it with replay=True"
        return (
            f"{reason}, so only weights, optimisers, statistics and counters are restored. Environments and replay "
            f"start afresh, and that checkpoint is kept for good. To take its rows on, {remedy}."
        )

    def _export(self, path: Path) -> None:
        if not self.keeps_export:
            return
        try:
            self.build.policy.export(path)
        except (OSError, tf.errors.OpError):
            raise
        except Exception as error:  # A layer that trains but does not export must not cost the run its checkpoints.
            self.keeps_export = False
            warnings.warn(f"The policy cannot be exported, so only Python can open this run: {error}", stacklevel=2)


def _resume(source: Source, bundle: Bundle) -> bool:
    """Puts a source into its stored state. Returns False if there is none, or it does not fit."""
    snapshot = bundle.snapshot()
    return snapshot is not None and source.resume(snapshot)


def _require_same(folder: Path, name: str, stored: object, own: object) -> None:
    if stored != own:
        raise CheckpointError(
            f"{folder} does not fit this agent: its {name} is {_brief(stored)}, but the agent's is {_brief(own)}. "
            "Make the agent as it was made then, or use another folder."
        )


def _brief(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    if len(text) > _LONGEST_VALUE:
        return f"{text[:_LONGEST_VALUE]}..."
    return text
