"""Saving and restoring an agent's state.

A checkpoint is a folder of TensorFlow checkpoint bundles: `shared`, and `replica-N` for each replica.
"""

import contextlib
import dataclasses
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.engine.rounds import Engine
from tfrl.engine.state import Local
from tfrl.errors import CheckpointError
from tfrl.storage.files import PathLike
from tfrl.storage.folders import FolderFormat, staging_folder
from tfrl.version import __version__

CHECKPOINT = FolderFormat("checkpoint", version=1)

_SNAPSHOT = "snapshot/"
_RESUMABLE = "resumable"


@dataclasses.dataclass
class Checkpointer:
    """Writes and reads one agent's state.

    Attributes:
        identity: JSON data that a checkpoint must share with the agent: its kind, spaces and network.
        added_later: The variables that are zero if a checkpoint lacks them.
    """

    engine: Engine
    identity: dict[str, Any]
    task: str
    config: Any
    added_later: tuple[str, ...]

    def __post_init__(self) -> None:
        self.replicas = self.engine.replicas

    def describe(self) -> dict[str, Any]:
        """The contents of a checkpoint's manifest."""
        counters = {name: int(self.engine.shared[name].numpy()) for name in ("steps", "seed")}
        run = {"task": self.task, "config": self.config.to_dict(), "replicas": self.replicas.count}
        return json.loads(json.dumps({"tfrl": __version__, **self.identity, **run, **counters}))

    def save(self, path: PathLike) -> None:
        """Every worker writes its own replicas, and the chief the rest."""
        try:
            with self.engine.busy, contextlib.ExitStack() as stack:
                if self.replicas.is_chief:
                    folder = stack.enter_context(CHECKPOINT.writing(path, self.describe()))
                    _write(folder / "shared", self.engine.shared)
                self.replicas.any(False)
                if not (folder := staging_folder(Path(path))).is_dir():
                    raise CheckpointError(
                        f"This worker cannot see {path}. All workers need it on a shared file system."
                    )
                for number, local in zip(self.replicas.ids, self.engine.local.values, strict=True):
                    _write(folder / f"replica-{number}", local.variables | self._snapshot(local))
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
        shared = _Bundle(folder / "shared", self.engine.shared, self.added_later)
        reason = self._why_not_local(manifest)
        pairs = [] if reason else zip(self.replicas.ids, self.engine.local.values, strict=True)
        bundles = [
            (own, _Bundle(folder / f"replica-{number}", own.variables, self.added_later)) for number, own in pairs
        ]
        notes = self._changed_settings(manifest)
        if reason:
            notes.append(f"{reason}, so only weights, optimisers, statistics and counters are restored.")
            notes.append("Environments and replay start afresh.")
        with self.engine.busy:
            for bundle in [shared, *(bundle for _, bundle in bundles)]:
                bundle.assign()
            resumed = [local.source is None or bundle.resume(local.source) for local, bundle in bundles]
        if not all(resumed):
            notes.append(f"The checkpoint lacks the state of {self.task}, so its environments start new episodes.")
        self.engine.episodes_lost = bool(reason) or not all(resumed)
        if notes:
            warnings.warn(f"Restored {folder}. {' '.join(notes)}", stacklevel=3)

    def require_fit(self, folder: Path, manifest: dict[str, Any]) -> None:
        """Raises unless the checkpoint is of this kind of agent, with the same spaces, network and fixed settings."""
        own = self.describe()
        stored_config = self._stored_config(manifest)
        pairs = [(name.replace("_", " "), manifest.get(name), own[name]) for name in self.identity]
        pairs += [(name, stored_config[name], own["config"][name]) for name in self.config.fixed_settings]
        for name, stored, current in pairs:
            if stored != current:
                raise CheckpointError(
                    f"{folder} does not fit this agent: its {name} is {_brief(stored)}, but the agent's is "
                    f"{_brief(current)}. Make the agent as it was made then, or use another folder."
                )

    def _stored_config(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """A setting that is newer than the checkpoint had its default then."""
        return type(self.config)().to_dict() | manifest["config"]

    def _changed_settings(self, manifest: dict[str, Any]) -> list[str]:
        stored = self._stored_config(manifest)
        current = self.config.to_dict().items()
        changes = [f"{name}={value} (it was {stored[name]})" for name, value in current if stored[name] != value]
        return [f"Training goes on with changed settings: {', '.join(changes)}."] if changes else []

    def _why_not_local(self, manifest: dict[str, Any]) -> str | None:
        if manifest["replicas"] != self.replicas.count:
            return f"It has {manifest['replicas']} replica(s) and this agent has {self.replicas.count}"
        if manifest["task"] != self.task:
            return f"It was trained on {manifest['task']} and this agent is on {self.task}"
        return None

    def _snapshot(self, local: Local) -> dict[str, np.ndarray]:
        snapshot = None if self.engine.episodes_lost or local.source is None else local.source.snapshot()
        arrays = {_SNAPSHOT + name: array for name, array in (snapshot or {}).items()}
        return arrays | {_RESUMABLE: np.array(snapshot is not None)}


class _Bundle:
    """One stored bundle, found to hold exactly the given variables, though it may lack `optional` ones."""

    def __init__(self, prefix: Path, variables: dict[str, tf.Variable], optional: tuple[str, ...]) -> None:
        self._reader = tf.train.load_checkpoint(str(prefix))
        self._variables = variables
        shapes = self._reader.get_variable_to_shape_map()
        dtypes = self._reader.get_variable_to_dtype_map()
        self._snapshot_names = [name for name in shapes if name.startswith(_SNAPSHOT)]
        stored = {
            name: f"{dtypes[name].name} {shapes[name]}" for name in shapes.keys() - {_RESUMABLE, *self._snapshot_names}
        }
        current = {name: f"{each.dtype.name} {each.shape.as_list()}" for name, each in variables.items()}
        self._lacking = set(optional) - stored.keys()
        for name in [*current, *sorted(stored)]:
            if stored.get(name) != current.get(name) and name not in self._lacking:
                raise CheckpointError(
                    f"{prefix.parent} does not fit this agent: its {name} is {stored.get(name, 'absent')}, but the "
                    f"agent's is {current.get(name, 'absent')}. Make the agent with the same network, num_envs and "
                    "capacities, or use another folder."
                )

    def assign(self) -> None:
        for name, variable in self._variables.items():
            variable.assign(tf.zeros_like(variable) if name in self._lacking else self._reader.get_tensor(name))

    def resume(self, source: Any) -> bool:
        snapshot = {name.removeprefix(_SNAPSHOT): self._reader.get_tensor(name) for name in self._snapshot_names}
        return bool(self._reader.get_tensor(_RESUMABLE)) and source.resume(snapshot)


def _write(prefix: Path, values: Mapping[str, Any]) -> None:
    # The operation under tf.train.Checkpoint: it stores plain names, and arrays that are no variables.
    tensors = [tf.convert_to_tensor(each) for each in values.values()]
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
    )


def _brief(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 300 else f"{text[:300]}..."
