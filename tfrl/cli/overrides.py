"""The plan of a run: its settings, from its preset, its folder, a file and flags."""

import argparse
import dataclasses
import json
import math
import re
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.cli.catalog import find_task, is_log_file
from tfrl.cli.loose_values import from_file, from_words, whole
from tfrl.cli.scores import episode_count
from tfrl.cli.settings_files import read_file, recorded_task_args, run_record
from tfrl.core.errors import suggestion
from tfrl.core.settings import Count, Natural, annotations, checked
from tfrl.extend.config import Config, GameConfig, cost_limits_of, layered, presets

#: What a file or a flag may give each command besides the config, unless that has a field of the same name.
_OPTIONS = {"train": ("task_args", "eval_every", "stop_at"), "tune": ("task_args", "search")}
#: How many evaluations a run with --stop-at makes, unless it is told.
_EVALUATIONS = 20
#: How far a run on a log goes, unless it is told.
_LOG_UPDATES = 10_000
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
    search: object  # the [search] table, as the file has it. `SearchSpace` checks it.

    @property
    def returns_score(self) -> bool:
        """Whether a higher return is what makes a policy better, which in a game it is not."""
        return not isinstance(self.config, GameConfig)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The user's own measures, which only an environment has."""
        return tuple(dict.fromkeys([*getattr(self.config, "info_keys", ()), *self.cost_limits]))

    @property
    def cost_limits(self) -> Mapping[str, float]:
        return cost_limits_of(self.config)

    def scored_task(self) -> Any:
        """The task to evaluate on, which for a compiled twin is Gymnasium's."""
        return find_task(type(self.config), self.task, self.task_args)

    def record(self) -> dict[str, Any]:
        """What the run keeps besides its config, as JSON data."""
        record: dict[str, Any] = {"task_name": self.task}
        if self.task_args:
            record["task_args"] = self.task_args
        if self.eval_every:
            record["eval_every"] = self.eval_every
        if self.init_from:
            record["init_from"] = str(self.init_from)
        return record


class _Start(NamedTuple):
    """What a plan takes over from a run that it resumes, joins or fine-tunes."""

    source: Path | None
    settings: dict[str, Any]
    options: dict[str, Any]  # the user's, completed by those of the source
    init_from: Path | None
    origin: str  # the source, in words


def make_plan(arguments: argparse.Namespace, one_of_seeds: int | None = None) -> Plan:
    """Flags override the file, then the settings of a run that is resumed, joined or fine-tuned, then the preset."""
    config = arguments.entry.config
    agent = arguments.entry.name.lower()
    tables = presets(config)
    preset = _preset_name(arguments)
    typed, options = _typed(arguments)
    if one_of_seeds is not None:
        typed["seed"] = one_of_seeds
    default_steps = config.default_steps
    if is_log_file(arguments.task):
        default_steps = min(default_steps, _LOG_UPDATES)
    values = {"steps": default_steps, "seed": 0} | tables.get(preset, {})

    # The folder comes first, since a run in it has a say in all else.
    asked_seed = checked("seed", whole(typed.get("seed", values["seed"])), Natural)
    run_dir = _folder(arguments, options["task_args"], asked_seed, among_seeds=one_of_seeds is not None)
    resumes = _has_trained(run_dir)
    joined = []
    if one_of_seeds is not None and not resumes:
        joined = sorted(filter(_has_trained, run_dir.parent.glob("seed*")))

    if resumes:
        start = _start_as_run(run_dir, arguments, options, "the run's own settings")
    elif joined:
        # A new seed is trained as those in its folder were.
        start = _start_as_run(joined[0], arguments, options, f"the settings of {joined[0]}")
    elif arguments.init_from:
        start = _start_from_weights(arguments, options)
    elif preset in tables:
        start = _Start(None, {}, options, None, f"the preset {preset}")
    else:
        start = _Start(None, {}, options, None, "default settings")
    if start.source and arguments.preset:
        _warn_of_unused_preset(config, preset, start, typed)

    values |= start.settings | typed
    steps = checked("steps", whole(values.pop("steps")), Natural)
    seed = checked("seed", whole(values.pop("seed")), Natural)
    stop_at = checked("stop_at", start.options.get("stop_at"), float | None)
    eval_every = start.options.get("eval_every")
    if stop_at is not None and "eval_every" not in start.options:
        eval_every = math.ceil(steps / _EVALUATIONS)
    search = _search_table(config, start.options, typed)
    chosen = set(typed)
    if arguments.preset:
        chosen.update(tables.get(preset, {}), tables.get(arguments.task, {}))
    plan = Plan(
        agent=arguments.agent,
        task=arguments.task,
        compiled=arguments.compiled,
        config=layered(config, values, chosen={name: values[name] for name in values if name in typed}),
        chosen=frozenset(chosen),
        steps=steps,
        seed=seed,
        episodes=episode_count(arguments.episodes, config),
        run_dir=run_dir,
        resumes=resumes,
        origin=start.origin,
        init_from=start.init_from,
        task_args=start.options["task_args"],
        eval_every=checked("eval_every", whole(eval_every), Count | None),
        stop_at=stop_at,
        search=search,
    )
    for other in joined:
        _require_like(plan, other, agent)
    return plan


def _preset_name(arguments: argparse.Namespace) -> str:
    """The preset that --preset names, or else the task's, or else "none"."""
    known = [*presets(arguments.entry.config), "none"]
    if arguments.preset:
        if arguments.preset not in known:
            agent = arguments.entry.name.lower()
            raise ValueError(f"{agent} has no preset {arguments.preset!r}. {suggestion(arguments.preset, known)}")
        return arguments.preset
    if arguments.task in known:
        return arguments.task
    return "none"


def _start_as_run(run: Path, arguments: argparse.Namespace, options: dict[str, Any], origin: str) -> _Start:
    record = run_record(run)
    settings = read_file(run / "settings.json", arguments.entry.name.lower())
    asked_init_from = arguments.init_from and arguments.init_from.resolve()
    _require_same_run(run, record, options["task_args"], asked_init_from)
    init_from = None
    if record.get("init_from"):
        init_from = Path(record["init_from"])
    recorded = {name: settings.pop(name) for name in _OPTIONS["train"] if name in record}
    options = recorded | options
    # The user may repeat some of the task's arguments, but the run has them all.
    options["task_args"] = record.get("task_args", {})
    return _Start(run, arguments.entry.config.completed(settings), options, init_from, origin)


def _start_from_weights(arguments: argparse.Namespace, options: dict[str, Any]) -> _Start:
    source = arguments.init_from.resolve()
    settings = _settings_of(source, arguments.entry.name.lower())
    task_args = recorded_task_args(source, arguments.task) | options["task_args"]
    return _Start(
        source=source,
        settings=arguments.entry.config.completed(settings),
        options=options | {"task_args": task_args},
        init_from=source,
        origin=f"the weights and settings of {arguments.init_from}",
    )


def _warn_of_unused_preset(config: type[Config], preset: str, start: _Start, typed: dict[str, Any]) -> None:
    asked = config()
    if preset in presets(config):
        asked = config.preset(preset)
    unused = []
    for name, value in asked.to_dict().items():
        if name not in typed and start.settings[name] != value:
            unused.append(name)
    if unused:
        warnings.warn(f"{start.source} keeps its own {', '.join(unused)}, in place of the preset's.", stacklevel=3)


def _search_table(config: type[Config], options: dict[str, Any], typed: dict[str, Any]) -> object:
    """The user's [search] table, or else the agent's own without the settings that the user has fixed."""
    if "search" not in options:
        return {name: entry for name, entry in config.search_space.items() if name not in typed}
    search = options["search"]
    if isinstance(search, dict):
        for name in search.keys() & typed.keys():
            raise ValueError(f"{name} has a value and is in [search] too. Leave out one of them.")
    return search


def _typed(arguments: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings and the command's other options, from the file and then the flags."""
    hints = annotations(arguments.entry.config)
    typed = {}
    if arguments.config:
        typed = read_file(arguments.config, arguments.entry.name.lower())
    typed |= _given_flags(arguments, "steps", "seed")
    for name, annotation in hints.items():
        words = getattr(arguments, f"setting_{name}")
        if words is not None:
            typed[name] = from_words(name, words, annotation)
        elif name in typed:
            typed[name] = from_file(name, typed[name], annotation)

    options = {}
    for name in _OPTIONS[arguments.command]:
        if name in typed and name not in hints:
            options[name] = typed.pop(name)
    for command, names in _OPTIONS.items():
        for name in names:
            if name in typed and name not in hints:
                raise ValueError(f"{name} in {arguments.config} is for `tfrl {command}`. Leave it out.")
    options |= _given_flags(arguments, "eval_every", "stop_at")
    try:
        task_args = {**options.get("task_args", {}), **dict(arguments.task_args)}
        # As the run will store them, so that they compare equal when it is resumed.
        options["task_args"] = json.loads(json.dumps(task_args))
    except TypeError:
        raise ValueError("task_args must be a table of numbers, text, lists and tables. Put dates in quotes.") from None
    return typed, options


def _given_flags(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    flags = vars(arguments)
    return {name: flags[name] for name in names if flags[name] is not None}


def _folder(arguments: argparse.Namespace, task_args: dict[str, Any], seed: int, *, among_seeds: bool) -> Path:
    """The folder of the run, or of the study."""
    name = _experiment_name(arguments, task_args)
    if among_seeds:
        folder = arguments.run_dir or Path("runs", name)
        if (folder / "settings.json").exists():
            raise ValueError(f"{folder} holds one run. Give --seeds another --run-dir.")
        return folder / f"seed{seed}"
    if arguments.run_dir:
        return arguments.run_dir
    if arguments.command == "tune":
        return Path("runs", f"{name}-tuning")
    return Path("runs", f"{name}-seed{seed}")


def _experiment_name(arguments: argparse.Namespace, task_args: dict[str, Any]) -> str:
    """A name for a folder. The same command finds its run again by it, so its form must not change."""
    words = [arguments.entry.name.lower(), arguments.task]
    words += [f"{key}={task_args[key]}" for key in sorted(task_args)]
    unsafe = r"[^\w.=-]+" if task_args else r"[^\w.-]+"
    name = re.sub(unsafe, "_", "-".join(words))
    if task_args and len(name) > _LONGEST_NAME:
        checksum = zlib.crc32(name.encode())
        name = f"{name[:_LONGEST_NAME]}-{checksum:08x}"
    if arguments.compiled:
        name += "-compiled"
    if arguments.init_from:
        name += "-finetuned"
    return name


def _has_trained(folder: Path) -> bool:
    return any(folder.glob("checkpoints/step-*")) and (folder / "settings.json").exists()


def _require_like(plan: Plan, other: Path, agent: str) -> None:
    """Raises unless the plan's new seed would be trained as the run in `other` was."""
    theirs = plan.config.completed(read_file(other / "settings.json", agent))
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
