"""A run's settings from its preset, its folder, a file and flags."""

import argparse
import codecs
import dataclasses
import json
import re
import tomllib
import warnings
from pathlib import Path
from typing import Any

from tfrl.agent.config import Config, presets
from tfrl.errors import suggestion
from tfrl.settings import Natural, annotations, checked, completed

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}
_LARGEST_FILE = 2**20


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to train with."""

    config: Config
    steps: int
    seed: int
    run_dir: Path
    origin: str  # where the settings start from, in words


def make_plan(arguments: argparse.Namespace) -> Plan:
    """Flags override the file, which overrides the settings of a run that is resumed, which override the preset."""
    config = arguments.entry.config
    agent = arguments.entry.name.lower()
    tables = presets(config)
    preset = arguments.preset or (arguments.task if arguments.task in tables else "none")
    if preset not in (*tables, "none"):
        raise ValueError(f"{agent} has no preset {preset!r}. {suggestion(preset, [*tables, 'none'])}")
    typed = read_file(arguments.config, agent) if arguments.config else {}
    typed |= {name: given for name in ("steps", "seed") if (given := getattr(arguments, name)) is not None}
    for name, annotation in annotations(config).items():
        if (words := getattr(arguments, f"setting_{name}")) is not None:
            typed[name] = _from_words(name, words, annotation)

    values = {"steps": config.default_steps, "seed": 0} | tables.get(preset, {})
    origin = f"the preset {preset}" if preset in tables else "default settings"
    run_dir = arguments.run_dir or _default_folder(arguments, _whole((values | typed)["seed"]))
    if any(run_dir.glob("checkpoints/step-*")) and (run_dir / "settings.json").exists():
        own = completed(config, read_file(run_dir / "settings.json", agent))
        tuned = (config.preset(preset) if preset in tables else config()).to_dict()
        unused = [name for name, value in tuned.items() if name not in typed and own[name] != value]
        if arguments.preset and unused:
            warnings.warn(f"{run_dir} keeps its own {', '.join(unused)}, in place of the preset's.", stacklevel=2)
        values |= own
        origin = "the run's own settings"
    values |= typed
    steps, seed = (checked(name, _whole(values.pop(name)), Natural) for name in ("steps", "seed"))
    return Plan(config.from_dict(values), steps, seed, run_dir, origin)


def _default_folder(arguments: argparse.Namespace, seed: Any) -> Path:
    task = re.sub(r"[^\w.-]+", "_", arguments.task) + ("-compiled" if arguments.compiled else "")
    return Path("runs", f"{arguments.entry.name.lower()}-{task}-seed{checked('seed', seed, Natural)}")


def read_file(path: Path, agent: str) -> dict[str, Any]:
    """The settings in a TOML or JSON file. Of a run's own settings file, they are its config and its seed."""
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
        values = _without_repeats([(name.strip().lower().replace("-", "_"), each) for name, each in values.items()])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid UTF-8 {path.suffix[1:].upper()} settings file: {error}.") from None
    if values.get("format") != "run":
        return values
    if values.get("version") != 1 or not isinstance(values.get("config"), dict):
        raise ValueError(f"{path} is damaged, or comes from a newer tfrl. Upgrade tfrl, or copy out its config.")
    if str(values.get("agent")).lower() != agent:
        raise ValueError(f"{path} holds settings for {values.get('agent')}, not for {agent}.")
    return values["config"] | {"seed": values.get("seed", 0)}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        if name in values:
            raise ValueError(f"{name} is given twice")
        values[name] = value
    return values


def _from_words(name: str, words: list[str], annotation: Any) -> Any:
    """A flag's value: `64 64`, `64,64` and `[64, 64]` are all lists, and a bare flag is True or an empty list."""
    text = " ".join(words).strip()
    parts = [text] if text.startswith(("[", "{")) else text.replace(",", " ").split()
    values = [_from_word(part) for part in parts]
    candidates = [*values, values] if len(values) == 1 else [values] if values else [True, []]
    errors = []
    for candidate in candidates:
        try:
            return checked(name, candidate, annotation)
        except (TypeError, ValueError) as error:
            errors.append(error)
    raise errors[0]


def _from_word(word: str) -> Any:
    for read in (int, lambda text: _whole(float(text)), json.loads):
        try:
            return read(word)
        except ValueError:
            continue
    return _WORDS.get(word.lower(), word)


def _whole(number: Any) -> Any:
    """1e6 as an integer."""
    return int(number) if isinstance(number, float) and number.is_integer() else number
