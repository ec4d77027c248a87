"""A checkpoint on the disk.

It is a folder of TensorFlow checkpoint bundles: `shared`, and `replica-N` for each replica. If the policy cannot be
rebuilt from the manifest alone, its export is there too.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.core.storage.bundles import Bundle
from tfrl.core.storage.files import PathLike
from tfrl.core.storage.folders import FolderFormat
from tfrl.core.storage.lineage import checkpoint_supersedes
from tfrl.extend.migration import VERSION, Manifest, migrate

SHARED = "shared"
POLICY = "policy"


def _supersedes(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    return checkpoint_supersedes(new, migrate(dict(old), {}))


CHECKPOINT = FolderFormat("checkpoint", version=VERSION, supersedes=_supersedes)


class Checkpoint(NamedTuple):
    """A checkpoint that was found whole, in the form of the current version, whichever wrote it."""

    folder: Path
    manifest: Manifest
    bundles: dict[str, Bundle]


def replica_bundle(number: int) -> str:
    """The name of the bundle with a replica's own state."""
    return f"replica-{number}"


def read_checkpoint(path: PathLike) -> Checkpoint:
    """Verifies a checkpoint and migrates it. Its arrays stay on the disk until they are asked for."""
    folder, manifest = CHECKPOINT.open(path)
    names = [SHARED, *map(replica_bundle, range(manifest["replicas"]))]
    bundles = {name: Bundle.open(folder, name) for name in names}
    return Checkpoint(folder, migrate(manifest, bundles), bundles)


def read_manifest(folder: Path) -> Manifest:
    """A checkpoint's manifest alone, migrated but not verified."""
    return migrate(CHECKPOINT.manifest(folder), {})
