"""Which study a folder belongs to, whatever the folder is called now.

The folder's `study.json` holds the study's name in its storage, and an identity that the study holds too.
"""

import json
import uuid
from pathlib import Path
from typing import Any

import optuna
import sqlalchemy

from tfrl.core.storage.files import atomic_file

#: The attribute of a study that says what it tunes.
DEFINITION = "tfrl"
LOCKS = ".locks"
_DATABASE = "study.db"
_RECORD = "study.json"
_FORMAT = "study"
_VERSION = 1


def storage_url(folder: Path, given: str | None) -> str:
    """The user's database, or else the one in the folder."""
    if given:
        return given
    database = folder / _DATABASE
    if _has_begun(folder) and not database.exists():
        raise _elsewhere(folder)
    return sqlalchemy.URL.create("sqlite", database=str(database.absolute())).render_as_string()


def find_study(
    folder: Path, storage: optuna.storages.RDBStorage, definition: dict[str, Any], *, is_local: bool
) -> optuna.Study:
    """The folder's study. A new folder joins the one of its name, or starts it."""
    attributes = {each.study_name: each.user_attrs for each in storage.get_all_studies()}
    record = _read_record(folder)
    if record:
        # By its identity, since Optuna's tools can copy a study under another name.
        names = [name for name, each in attributes.items() if _mark(record["id"]) in each]
        if not names:
            raise _elsewhere(folder)
        name = record["name"]
        if name not in names:
            name = names[0]
    else:
        name = folder.resolve().name
        if name not in attributes and _has_begun(folder):
            name = _former_name(folder, attributes, definition, is_local=is_local)
    pruner = optuna.pruners.MedianPruner()
    return optuna.create_study(
        storage=storage, study_name=name, direction="maximize", pruner=pruner, load_if_exists=True
    )


def bind(folder: Path, study: optuna.Study) -> None:
    """Makes this the folder's study for good. A study in a shared database may have a folder on each machine."""
    if _read_record(folder):
        return
    identity = uuid.uuid4().hex
    study.set_user_attr(_mark(identity), True)
    record = {"format": _FORMAT, "version": _VERSION, "name": study.study_name, "id": identity}
    with atomic_file(folder / _RECORD) as file:
        file.write(f"{json.dumps(record, indent=2)}\n".encode())


def _mark(identity: str) -> str:
    return f"folder {identity}"


def _has_begun(folder: Path) -> bool:
    # A folder without a record shows its trials by the marks that they left.
    return (folder / _RECORD).exists() or (folder / _DATABASE).exists() or any(folder.glob(f"{LOCKS}/*.began"))


def _former_name(
    folder: Path, attributes: dict[str, dict[str, Any]], definition: dict[str, Any], *, is_local: bool
) -> str:
    """The study of a renamed folder that has no record. In a shared database, only its definition tells it."""
    names = [name for name, each in attributes.items() if DEFINITION in each]
    if is_local and not names:
        return folder.resolve().name  # The first command was killed before it had defined its study.
    if not is_local:
        names = [name for name in names if _is_defined_as(attributes[name][DEFINITION], definition)]
    if not names:
        raise _elsewhere(folder)
    if len(names) > 1:
        raise ValueError(f"{folder} may belong to any of the studies {', '.join(names)}. Give it the name of its own.")
    return names[0]


def _is_defined_as(stored: dict[str, Any], definition: dict[str, Any]) -> bool:
    # The config is compared later, once the settings that the stored one lacks are filled in.
    compared = definition.keys() - {"config"}
    return all(stored.get(key) == definition[key] for key in compared)


def _read_record(folder: Path) -> dict[str, Any] | None:
    path = folder / _RECORD
    try:
        record = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        record = None
    if not (isinstance(record, dict) and record.get("format") == _FORMAT and {"name", "id"} <= record.keys()):
        raise ValueError(f"{path} is damaged or not tfrl's. Move it away, or choose another --run-dir.")
    if record.get("version") != _VERSION:
        raise ValueError(f"{folder} has the newer study format version {record.get('version')}. Upgrade tfrl.")
    return record


def _elsewhere(folder: Path) -> ValueError:
    return ValueError(
        f"{folder} belongs to a study that is not in this storage. Give the --storage that it was started with, or "
        f"none if it has a {_DATABASE}. For a new study, choose another --run-dir."
    )
