"""Reading and writing files of settings."""

import codecs
import json
import tomllib
from pathlib import Path
from typing import Any

_LARGEST_FILE = 2**20
_DEEPEST = 64
#: What the command line adds to a run's settings.json.
_RECORDED = ("task_args", "eval_every")


def read_file(path: Path, agent: str) -> dict[str, Any]:
    """The settings in a TOML or JSON file. Of a run's own settings file, they are those that made the run."""
    values = _parsed(path)
    if values.get("format") == "run":
        return _settings_of_run(values, path, agent)
    search = values.get("search")
    if isinstance(search, dict):
        values["search"] = {_plain_name(name): _search_entry(entry) for name, entry in search.items()}
    return _replaced(values, old="none", new=None)


def _settings_of_run(values: dict[str, Any], path: Path, agent: str) -> dict[str, Any]:
    if values.get("version") != 1 or not isinstance(values.get("config"), dict):
        raise ValueError(f"{path} is damaged, or comes from a newer tfrl. Upgrade tfrl, or copy out its config.")
    if str(values.get("agent")).lower() != agent:
        raise ValueError(f"{path} holds settings for {values.get('agent')}, not for {agent}.")
    recorded = {name: values[name] for name in _RECORDED if name in values}
    return values["config"] | {"seed": values.get("seed", 0)} | recorded


def _search_entry(entry: object) -> object:
    """A range with plain names, or a list of choices in which "none" is None."""
    if isinstance(entry, dict):
        return {_plain_name(name): each for name, each in entry.items()}
    if isinstance(entry, list):
        return [_replaced(choice, old="none", new=None) for choice in entry]
    return entry


def _plain_name(name: str) -> str:
    return name.strip().lower().replace("-", "_")


def _parsed(path: Path) -> dict[str, Any]:
    if path.suffix.lower() not in (".toml", ".json"):
        raise ValueError(f"{path} must be a .toml or a .json file. A run's own is its settings.json.")
    with path.open("rb") as file:
        data = file.read(_LARGEST_FILE + 1)
    if len(data) > _LARGEST_FILE:
        raise ValueError(f"{path} is over {_LARGEST_FILE:,} bytes, too large for a settings file.")
    try:
        text = _decoded(data)
        if path.suffix.lower() == ".toml":
            values = tomllib.loads(text)
        else:
            values = json.loads(text, object_pairs_hook=_without_repeats)
        if not (isinstance(values, dict) and values):
            raise ValueError("it must hold names with their values")
        if _depth(values) > _DEEPEST:
            raise ValueError(f"its lists and tables are nested over {_DEEPEST} deep")
        return _without_repeats([(_plain_name(name), each) for name, each in values.items()])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid UTF-8 {path.suffix[1:].upper()} settings file: {error}.") from None


def _decoded(data: bytes) -> str:
    # Windows PowerShell writes UTF-16, and some editors begin UTF-8 with a byte-order mark.
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16")
    return data.decode("utf-8-sig")


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if not isinstance(value, list):
        return 0
    return 1 + max(map(_depth, value), default=0)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"{name} is given twice")
        values[name] = value
    return values


def run_record(source: Path) -> dict[str, Any]:
    """The settings.json of the run that `source` is, or whose export, best or checkpoint it is. Empty if none."""
    folders = [source]
    if source.name in ("export", "best"):
        folders += source.parents[:1]
    elif source.parent.name == "checkpoints":
        folders += source.parents[:2]
    for folder in folders:
        if (folder / "settings.json").is_file() and (folder / "checkpoints").is_dir():
            return _parsed(folder / "settings.json")
    return {}


def recorded_task_args(source: Path, task: str | None) -> dict[str, Any]:
    """The arguments that the run of `source` gave this task, or its own. They are data, and name no code."""
    record = run_record(source)
    if task is None or task == record.get("task_name"):
        return record.get("task_args", {})
    return {}


def as_toml(values: dict[str, Any]) -> str:
    """Settings as `read_file` reads them."""
    import tomli_w

    try:
        return tomli_w.dumps(_replaced(values, old=None, new="none"))
    except TypeError:
        raise ValueError("TOML cannot hold None as a task's argument. Make that the factory's default.") from None


def _replaced(value: object, *, old: str | None, new: str | None) -> Any:
    """TOML has no None, so a word stands for it. The task's arguments are the user's own text, and stay as they are."""
    if value == old:
        return new
    if not isinstance(value, dict):
        return value
    table = dict(value)
    for name in table.keys() - {"task_args"}:
        table[name] = _replaced(table[name], old=old, new=new)
    return table
