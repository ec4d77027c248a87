"""A run's settings from its preset, its folder, a file and flags."""

import argparse
import dataclasses
import json
import re
import warnings
import zlib
from pathlib import Path
from typing import Any

from tfrl.cli.catalog import find_task
from tfrl.cli.scores import episode_count
from tfrl.cli.settings_files import read_file, recorded_task_args, run_record
from tfrl.core.errors import suggestion
from tfrl.core.settings import Count, Natural, annotations, checked, completed
from tfrl.extend.config import Config, GameConfig, presets

_WORDS = {"true": True, "yes": True, "false": False, "no": False, "none": None}
#: What a file or a flag may give each command besides the config, unless that has a field of the same name.
_OPTIONS = {"train": ("task_args", "eval_every", "stop_at"), "tune": ("task_args", "search")}
_EVALUATIONS = 20
_LONGEST_NAME = 120


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to train with. `agent` and `task` are as the user typed them."""

    agent: str
    task: str
    compiled: bool
    config: Config
    chosen: frozenset[str]  # the settings that the user asked for, by a flag, a file or --preset
    steps: int
    seed: int
    episodes: int
    run_dir: Path
    resumes: bool
    origin: str  # where the settings start from, in words
    init_from: Path | None
    task_args: dict[str, Any]
    eval_every: int | None
    stop_at: float | None
    search: Any

    @property
    def returns_score(self) -> bool:
        """Whether a higher return is what makes a policy better, which in a game it is not."""
        return not isinstance(self.config, GameConfig)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The user's own measures, which only an environment has."""
        return getattr(self.config, "info_keys", ())

    def scored_task(self) -> Any:
        """The task to evaluate on, which for a compiled twin is Gymnasium's."""
        return find_task(type(self.config), self.task, self.task_args)

    def record(self) -> dict[str, Any]:
        """What the run keeps besides its config, as JSON data."""
        given = {"task_args": self.task_args, "eval_every": self.eval_every, "init_from": self.init_from}
        kept = {name: str(each) if isinstance(each, Path) else each for name, each in given.items() if each}
        return {"task_name": self.task, **kept}


def make_plan(arguments: argparse.Namespace, one_of_seeds: int | None = None) -> Plan:
    """Flags override the file, then the settings of a run that is resumed, joined or fine-tuned, then the preset."""
    config = arguments.entry.config
    agent = arguments.entry.name.lower()
    tables = presets(config)
    preset = arguments.preset or (arguments.task if arguments.task in tables else "none")
    if preset not in (*tables, "none"):
        raise ValueError(f"{agent} has no preset {preset!r}. {suggestion(preset, [*tables, 'none'])}")
    typed, options = _typed(arguments)
    if one_of_seeds is not None:
        typed["seed"] = one_of_seeds
    values = {"steps": config.default_steps, "seed": 0} | tables.get(preset, {})
    origin = f"the preset {preset}" if preset in tables else "default settings"
    seed = checked("seed", _whole((values | typed)["seed"]), Natural)
    run_dir = _folder(arguments, options["task_args"], seed, one_of_seeds is not None)
    init_from = arguments.init_from and arguments.init_from.resolve()
    resumes = _has_trained(run_dir)
    # A new seed joins those in its folder, and is trained as they were.
    joined = [] if resumes or one_of_seeds is None else sorted(filter(_has_trained, run_dir.parent.glob("seed*")))
    model = run_dir if resumes else next(iter(joined), None)
    own = None
    if model:
        record = run_record(model)
        own = read_file(model / "settings.json", agent)
        origin = "the run's own settings" if resumes else f"the settings of {model}"
        _require_same_run(model, record, options["task_args"], init_from)
        init_from = record.get("init_from") and Path(record["init_from"])
        recorded = {name: own.pop(name) for name in _OPTIONS["train"] if name in record}
        options = recorded | options | {"task_args": record.get("task_args", {})}
    elif init_from:
        own = _settings_of(init_from, agent)
        origin = f"the weights and settings of {arguments.init_from}"
        options["task_args"] = recorded_task_args(init_from, arguments.task) | options["task_args"]
    if own is not None:
        own = completed(config, own)
        tuned = (config.preset(preset) if preset in tables else config()).to_dict()
        unused = [name for name, value in tuned.items() if name not in typed and own[name] != value]
        if arguments.preset and unused:
            holder = model or init_from
            warnings.warn(f"{holder} keeps its own {', '.join(unused)}, in place of the preset's.", stacklevel=2)
        values |= own
    values |= typed
    steps, seed = (checked(name, _whole(values.pop(name)), Natural) for name in ("steps", "seed"))
    stop_at = checked("stop_at", options.get("stop_at"), float | None)
    every = options.get("eval_every", None if stop_at is None else -(-steps // _EVALUATIONS))
    if isinstance(search := options.get("search"), dict) and (both := search.keys() & typed.keys()):
        raise ValueError(f"{both.pop()} has a value and is in [search] too. Leave out one of them.")
    usual = {name: each for name, each in config.search_space.items() if name not in typed}
    chosen = set(typed)
    if arguments.preset:
        chosen.update(tables.get(preset, {}), tables.get(arguments.task, {}))
    plan = Plan(
        agent=arguments.agent,
        task=arguments.task,
        compiled=arguments.compiled,
        config=config.from_dict(values),
        chosen=frozenset(chosen),
        steps=steps,
        seed=seed,
        episodes=episode_count(arguments.episodes, config),
        run_dir=run_dir,
        resumes=resumes,
        origin=origin,
        init_from=init_from,
        task_args=options["task_args"],
        eval_every=checked("eval_every", _whole(every), Count | None),
        stop_at=stop_at,
        search=options.get("search", usual),
    )
    for other in joined:
        _require_like(plan, other, agent)
    return plan


def _typed(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the command's other options, from the file and then the flags."""
    hints = annotations(arguments.entry.config)
    typed = read_file(arguments.config, arguments.entry.name.lower()) if arguments.config else {}
    typed |= {name: given for name in ("steps", "seed") if (given := getattr(arguments, name)) is not None}
    for name, annotation in hints.items():
        if (words := getattr(arguments, f"setting_{name}")) is not None:
            typed[name] = _from_words(name, words, annotation)
        elif name in typed:
            typed[name] = _first_valid(name, [typed[name], _whole(typed[name])], annotation)
    options = {name: typed.pop(name) for name in _OPTIONS[arguments.command] if name in typed.keys() - hints.keys()}
    for command, names in _OPTIONS.items():
        for name in typed.keys() & names - hints.keys():
            raise ValueError(f"{name} in {arguments.config} is for `tfrl {command}`. Leave it out.")
    options |= {name: given for name in ("eval_every", "stop_at") if (given := getattr(arguments, name)) is not None}
    try:
        options["task_args"] = json.loads(json.dumps({**options.get("task_args", {}), **dict(arguments.task_args)}))
    except TypeError:
        raise ValueError("task_args must be a table of numbers, text, lists and tables. Put dates in quotes.") from None
    return typed, options


def _folder(arguments: argparse.Namespace, task_args: dict[str, Any], seed: int, among_seeds: bool) -> Path:
    words = [arguments.entry.name.lower(), arguments.task, *(f"{name}={task_args[name]}" for name in sorted(task_args))]
    name = re.sub(r"[^\w.=-]+" if task_args else r"[^\w.-]+", "_", "-".join(words))
    if task_args and len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{zlib.crc32(name.encode()):08x}"
    name += "-compiled" * arguments.compiled + "-finetuned" * bool(arguments.init_from)
    if among_seeds:
        folder = arguments.run_dir or Path("runs", name)
        if (folder / "settings.json").exists():
            raise ValueError(f"{folder} holds one run. Give --seeds another --run-dir.")
        return folder / f"seed{seed}"
    return arguments.run_dir or Path("runs", f"{name}-tuning" if arguments.command == "tune" else f"{name}-seed{seed}")


def _has_trained(folder: Path) -> bool:
    return any(folder.glob("checkpoints/step-*")) and (folder / "settings.json").exists()


def _require_like(plan: Plan, other: Path, agent: str) -> None:
    """Raises unless the plan's new seed would be trained as the run in `other` was."""
    theirs = completed(type(plan.config), read_file(other / "settings.json", agent))
    theirs["task"] = run_record(other).get("task_name", plan.task)
    ours = {"task": plan.task} | json.loads(json.dumps(plan.config.to_dict()))
    for name, value in ours.items():
        if theirs[name] != value:
            raise ValueError(
                f"{other} has the {name} {theirs[name]}, so seed {plan.seed} cannot join it with {value}. "
                "Give each experiment its own --run-dir."
            )


def _require_same_run(folder: Path, record: dict[str, Any], task_args: dict[str, Any], init_from: Path | None) -> None:
    own = record.get("task_args", {})
    if own | task_args != own:
        raise ValueError(
            f"{folder} holds a run whose task has the arguments {own}. Choose another --run-dir; to go on from these "
            f"weights there, add --init-from {folder}."
        )
    if init_from and str(init_from) != record.get("init_from"):
        raise ValueError(f"{folder} holds a run that did not start from {init_from}. Choose another --run-dir.")


def _settings_of(source: Path, agent: str) -> dict[str, Any]:
    from tfrl.extend.fine_tuning import Origin

    manifest = Origin(source).manifest
    if manifest["agent"].lower() != agent:
        raise ValueError(f"{source} was trained by {manifest['agent']}, not by {agent}. Fine-tune it with that agent.")
    return manifest["config"]


def _from_words(name: str, words: list[str], annotation: Any) -> Any:
    """A flag's value: `64 64`, `64,64` and `[64, 64]` are all lists, and a bare flag is True or an empty list."""
    text = " ".join(words).strip()
    parts = [text] if text.startswith(("[", "{")) else text.replace(",", " ").split()
    values = [_from_word(part) for part in parts]
    candidates = [*values, values] if len(values) == 1 else [values] if values else [True, []]
    return _first_valid(name, candidates, annotation)


def _first_valid(name: str, candidates: list[Any], annotation: Any) -> Any:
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


def _whole(value: Any) -> Any:
    """1e6 as an integer, in lists and tables too."""
    if isinstance(value, list):
        return [_whole(each) for each in value]
    if isinstance(value, dict):
        return {name: _whole(each) for name, each in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value
