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
    if values.get("format") != "run":
        if isinstance(search := values.get("search"), dict):
            values["search"] = {_plain_name(name): _choices(each) for name, each in search.items()}
        return {name: _replaced(name, each, "none", None) for name, each in values.items()}
    if values.get("version") != 1 or not isinstance(values.get("config"), dict):
        raise ValueError(f"{path} is damaged, or comes from a newer tfrl. Upgrade tfrl, or copy out its config.")
    if str(values.get("agent")).lower() != agent:
        raise ValueError(f"{path} holds settings for {values.get('agent')}, not for {agent}.")
    recorded = {name: values[name] for name in _RECORDED if name in values}
    return values["config"] | {"seed": values.get("seed", 0)} | recorded


def _choices(entry: Any) -> Any:
    if isinstance(entry, dict):
        return {_plain_name(name): each for name, each in entry.items()}
    return [_replaced("", each, "none", None) for each in entry] if isinstance(entry, list) else entry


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
        text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
        is_toml = path.suffix.lower() == ".toml"
        values = tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_without_repeats)
        if not (isinstance(values, dict) and values):
            raise ValueError("it must hold names with their values")
        if _depth(values) > _DEEPEST:
            raise ValueError(f"its lists and tables are nested over {_DEEPEST} deep")
        return _without_repeats([(_plain_name(name), each) for name, each in values.items()])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid UTF-8 {path.suffix[1:].upper()} settings file: {error}.") from None


def _depth(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"{name} is given twice")
        values[name] = value
    return values


def run_record(source: Path) -> dict[str, Any]:
    """The settings.json of the run that `source` is, or whose export, best or checkpoint it is. Empty if none."""
    depth = 1 if source.name in ("export", "best") else 2 if source.parent.name == "checkpoints" else 0
    for folder in (source, *source.parents[:depth]):
        if (folder / "settings.json").is_file() and (folder / "checkpoints").is_dir():
            return _parsed(folder / "settings.json")
    return {}


def recorded_task_args(source: Path, task: str | None) -> dict[str, Any]:
    """The arguments that the run of `source` gave this task, or its own. They are data, and name no code."""
    record = run_record(source)
    return record.get("task_args", {}) if task in (None, record.get("task_name")) else {}


def as_toml(values: dict[str, Any]) -> str:
    """Settings as `read_file` reads them."""
    import tomli_w

    try:
        return tomli_w.dumps({name: _replaced(name, each, None, "none") for name, each in values.items()})
    except TypeError:
        raise ValueError("TOML cannot hold None as a task's argument. Make that the factory's default.") from None


def _replaced(name: str, value: Any, old: Any, new: Any) -> Any:
    """TOML has no None, so the word stands for it, except in what is the user's own text."""
    if name == "task_args":
        return value
    if isinstance(value, dict):
        return {key: _replaced(key, each, old, new) for key, each in value.items()}
    return new if value == old else value
