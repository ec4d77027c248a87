"""Stored formats that are folders: written whole or not at all, and checked when opened.

Each holds `tfrl.json`, with the format's name and version, its own contents, and a SHA-256 for every other file.

A new folder is written beside its place and renamed. One that exists may hold the user's files, so it is never moved:
the new version is written into a hidden folder inside it, and from there its files replace the old ones. Until all
have, that hidden folder is what opens.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tfrl.core.errors import CheckpointError
from tfrl.core.storage.files import PathLike, sync, unused_path

MANIFEST = "tfrl.json"
_PARTIAL = ".tfrl-partial"  # being written or removed
_PENDING = ".tfrl-pending"  # whole, and being copied into place
_LONGEST_STEM = 230  # bytes of a name that leave room for a suffix


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """One kind of folder.

    Attributes:
        version: The one that is written, and the newest that can be read.
        supersedes: Given a new manifest and an old one, whether the old may be lost. If not, it is set aside.
    """

    name: str
    version: int
    supersedes: Callable[[Mapping[str, Any], Mapping[str, Any]], bool] = lambda new, old: True

    @contextlib.contextmanager
    def writing(self, path: PathLike, contents: Mapping[str, Any]) -> Iterator[Path]:
        """An empty folder whose files take the place of tfrl's own in `path`, once the block ends without an error."""
        path = Path(path).resolve()
        if moved := _moved_aside(path):
            moved.rename(path)
        self.require_replaceable(path)
        staging = staging_folder(path)
        shutil.rmtree(staging, ignore_errors=True)
        if (path / _PENDING).exists():  # An earlier write was killed while it copied its files into place.
            self._install(path)
        staging.mkdir(parents=True)
        try:
            yield staging
            self._seal(staging, contents)
            is_replacing = staging.parent == path
            if is_replacing:
                self._require_unclaimed(path, staging)
                if (path / MANIFEST).exists() and not self._may_replace(path, staging):
                    self.set_aside(
                        path, f"held a tfrl {self.name} of another run or task, or one that is not superseded"
                    )
                staging.rename(path / _PENDING)
                sync(path)
                self._install(path)
            else:
                staging.rename(path)
                sync(path.parent)
        finally:
            shutil.rmtree(staging, ignore_errors=True)

    def open(self, path: PathLike) -> tuple[Path, dict[str, Any]]:
        """The folder and its manifest, once every file is found whole."""
        path = _newest(Path(path))
        manifest = self.manifest(path)
        whole = manifest.pop("checksum", None) == _json_digest(manifest)
        version = manifest.get("version")
        if isinstance(version, int) and version > self.version:
            # A run falls back from a damaged checkpoint to an older one, but must not from a whole and newer one.
            error_class = CheckpointError if whole else DamagedFolder
            raise error_class(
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
            manifest["files"] = dict(manifest["files"])
        except (FileNotFoundError, NotADirectoryError):
            reason = f"it has no {MANIFEST}" if path.exists() else "there is no such folder"
            raise DamagedFolder(f"{path} is not a tfrl {self.name}: {reason}.") from None
        except (ValueError, KeyError, TypeError) as error:
            raise DamagedFolder(f"{path / MANIFEST} is damaged ({error!r}). Use another copy.") from None
        if found != self.name:
            raise DamagedFolder(f"{path} is a tfrl {found}, not a tfrl {self.name}.")
        return manifest

    def copy(self, source: PathLike, target: PathLike) -> None:
        """Writes tfrl's own files of one folder to another."""
        source, manifest = self.open(source)
        with self.writing(target, manifest) as folder:
            _copy_files(source, folder, set(manifest["files"]))

    def set_aside(self, path: PathLike, reason: str) -> None:
        """Copies tfrl's own files of a folder, whole or not, to a new one beside it, and warns with the reason."""
        path = Path(path).resolve()
        source = _newest(path)
        stem = os.fsencode(path.name)[:_LONGEST_STEM].decode(errors="ignore")
        aside = unused_path(path.with_name(f"{stem}-earlier"))
        staging = staging_folder(aside)
        try:
            _copy_files(source, staging, self._own_files(source) | {MANIFEST})
            _sync_all(staging)
            staging.rename(aside)
            sync(aside.parent)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        warnings.warn(f"{path} {reason}. That is kept in {aside}.", stacklevel=2)

    def holds_only_own_files(self, path: Path) -> bool:
        """Whether the user has put nothing into a folder of this format."""
        return _files(path) <= {MANIFEST, *self.manifest(path)["files"]}

    def require_replaceable(self, path: Path) -> None:
        """Raises unless the folder is new, empty or of this format."""
        if not path.exists():
            return
        is_empty = path.is_dir() and all(each.name == _PARTIAL for each in path.iterdir())
        if is_empty:
            return
        try:
            self.manifest(_newest(path))
        except CheckpointError:
            raise CheckpointError(
                f"{path} exists and is not a tfrl {self.name}, so it is left alone. Choose a new or empty folder."
            ) from None

    def _may_replace(self, path: Path, staging: Path) -> bool:
        try:
            return self.supersedes(self.manifest(staging), self.manifest(path))
        except (KeyError, TypeError):  # The old manifest is damaged, or of a newer version.
            return False

    def _require_unclaimed(self, path: Path, staging: Path) -> None:
        for name in _files(staging) - self._own_files(path) - {MANIFEST}:
            if os.path.lexists(path / name):
                raise CheckpointError(
                    f"The new {self.name} needs the name {path / name}, which is yours. Move it away."
                )

    def _own_files(self, path: Path) -> set[str]:
        """Only names that lie inside the folder count, whatever its manifest says."""
        if not (path / MANIFEST).exists():
            return set()
        names = self.manifest(path)["files"]
        return {name for name in names if (path / name).parent.resolve().is_relative_to(path)}

    def _install(self, path: Path) -> None:
        """Copies the pending version into place. Repeating this after a kill at any point finishes it."""
        pending = path / _PENDING
        scratch = pending / _PARTIAL
        names = self._own_files(pending)
        for name in self._own_files(path) - names:
            (path / name).unlink(missing_ok=True)
        for name in [*sorted(names), MANIFEST]:
            target = path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch.unlink(missing_ok=True)
            shutil.copyfile(pending / name, scratch)
            sync(scratch)
            if target.exists():
                shutil.copymode(target, scratch)
            scratch.replace(target)
            sync(target.parent)
        # Renamed first, so that a kill cannot leave half of it under the name that opens.
        pending.rename(path / _PARTIAL)
        shutil.rmtree(path / _PARTIAL)

    def _seal(self, folder: Path, contents: Mapping[str, Any]) -> None:
        files = {name: _file_digest(folder / name) for name in sorted(_files(folder))}
        manifest = {"format": self.name, "version": self.version, **contents, "files": files}
        # The checksum must be that of what a reader will see, where tuples are lists and keys are text.
        manifest = json.loads(json.dumps(manifest))
        manifest["checksum"] = _json_digest(manifest)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        _sync_all(folder)


class DamagedFolder(CheckpointError):
    """A folder that is not whole, as opposed to a whole one that does not fit."""


def stored_format(path: Path) -> str | None:
    """The name of the format that a folder says it has."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads((_newest(path) / MANIFEST).read_bytes())["format"]
    return None


def staging_folder(path: Path) -> Path:
    """Where the files of `path` are gathered while it is being written."""
    path = path.resolve()
    if path.exists():
        return path / _PARTIAL
    # The name may already be as long as a name can be.
    name_hash = zlib.crc32(os.fsencode(path.name))
    return path.with_name(f".{path.name[:40]}-{name_hash:08x}{_PARTIAL}")


def _newest(path: Path) -> Path:
    """Where the newest whole version of a folder is."""
    if ".." in path.parts:  # As in writing, it may lead through a folder that is absent.
        path = path.resolve()
    if (path / _PENDING).exists():
        return path / _PENDING
    return _moved_aside(path) or path


def _moved_aside(path: Path) -> Path | None:
    """Where a release that replaced folders by two renames left this one, if it was killed between them."""
    if path.exists():
        return None
    path = path.resolve()
    previous = path.with_name(f".{path.name}.tfrl-previous")
    return previous if os.path.lexists(previous) else None


def _files(folder: Path) -> set[str]:
    return {each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file()}


def _copy_files(source: Path, target: Path, names: set[str]) -> None:
    for name in _files(source) & names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, target / name)


def _sync_all(folder: Path) -> None:
    for each in [*folder.rglob("*"), folder]:
        sync(each)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _json_digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
