"""Stored formats that are folders: written whole or not at all, and checked when opened.

Each holds `tfrl.json`, with the format's name and version, its own contents, and a SHA-256 for every other file.
"""

import contextlib
import dataclasses
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.errors import CheckpointError
from tfrl.storage.files import PathLike, sync

MANIFEST = "tfrl.json"


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """One kind of folder. `version` is the one that is written, and the newest that can be read."""

    name: str
    version: int

    @contextlib.contextmanager
    def writing(self, path: PathLike, contents: Mapping[str, Any]) -> Iterator[Path]:
        """An empty folder that takes the place of `path` once the block ends without an error."""
        path = Path(path).resolve()
        foreign = self._foreign_files(path)
        staging = staging_folder(path)
        previous = _beside(path, "previous")
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir(parents=True)
        try:
            yield staging
            self._seal(staging, contents)
            for name in foreign:
                if not (staging / name).exists():
                    (staging / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path / name, staging / name, follow_symlinks=False)
            if path.exists():
                shutil.rmtree(previous, ignore_errors=True)
                path.rename(previous)
            staging.rename(path)
            sync(path.parent)
            shutil.rmtree(previous, ignore_errors=True)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def open(self, path: PathLike) -> tuple[Path, dict[str, Any]]:
        """The folder and its manifest, once every file is found whole."""
        path = Path(path)
        if not path.exists() and (previous := _beside(path.resolve(), "previous")).exists():
            path = previous  # A crash came between the two renames above.
        manifest = self.manifest(path)
        whole = manifest.pop("checksum", None) == _json_digest(manifest)
        if isinstance(version := manifest.get("version"), int) and version > self.version:
            raise (CheckpointError if whole else DamagedFolder)(
                f"{path} has the newer {self.name} format version {version}, but this tfrl reads up to version "
                f"{self.version}. Upgrade tfrl."
            )
        if not whole:
            raise DamagedFolder(f"{path / MANIFEST} is damaged or was edited: its checksum is wrong. Use another copy.")
        for name, digest in manifest["files"].items():
            if not (path / name).is_file() or _file_digest(path / name) != digest:
                raise DamagedFolder(f"{path / name} is missing or damaged: its checksum is wrong. Use another copy.")
        return path, manifest

    def manifest(self, path: Path) -> dict[str, Any]:
        """The manifest of a folder of this format, unverified."""
        try:
            manifest = json.loads((path / MANIFEST).read_bytes())
            found = manifest["format"]
            _ = dict(manifest["files"])
        except (FileNotFoundError, NotADirectoryError):
            reason = f"it has no {MANIFEST}" if path.exists() else "there is no such folder"
            raise DamagedFolder(f"{path} is not a tfrl {self.name}: {reason}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFolder(f"{path / MANIFEST} is damaged ({error!r}). Use another copy.") from None
        if found != self.name:
            raise DamagedFolder(f"{path} is a tfrl {found}, not a tfrl {self.name}.")
        return manifest

    def _foreign_files(self, path: Path) -> list[str]:
        """What a user added to an earlier folder of this format. Raises if `path` holds anything else."""
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return []
        try:
            own = self.manifest(path)["files"]
        except CheckpointError:
            raise CheckpointError(
                f"{path} exists and is not a tfrl {self.name}, so it is left alone. Choose a new or empty folder."
            ) from None
        return [name for name in _files(path) if name not in own and name != MANIFEST]

    def _seal(self, folder: Path, contents: Mapping[str, Any]) -> None:
        files = {name: _file_digest(folder / name) for name in _files(folder)}
        manifest = json.loads(json.dumps({"format": self.name, "version": self.version, **contents, "files": files}))
        manifest["checksum"] = _json_digest(manifest)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        for each in [*folder.rglob("*"), folder]:
            sync(each)


class DamagedFolder(CheckpointError):
    """A folder that is not whole, as opposed to a whole one that does not fit."""


def stored_format(path: Path) -> str | None:
    """The name of the format that a folder says it has."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((path / MANIFEST).read_bytes())["format"]
    return None


def staging_folder(path: Path) -> Path:
    """Where the files of `path` are gathered while it is being written."""
    return _beside(path.resolve(), "partial")


def _beside(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name}.tfrl-{suffix}")


def _files(folder: Path) -> list[str]:
    return sorted(
        each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_symlink() or each.is_file()
    )


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
