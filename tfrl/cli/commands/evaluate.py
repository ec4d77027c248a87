"""`tfrl evaluate`."""

import argparse
import importlib.util
import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tfrl
from tfrl.cli.catalog import find_task, task_kind
from tfrl.cli.results.comparison import Row, plot_table, print_table, rows_of, summary, write_csv
from tfrl.cli.scores import episode_count, measure, print_score
from tfrl.cli.settings_files import recorded_task_args
from tfrl.cli.stored import open_policy
from tfrl.core.errors import missing_extra
from tfrl.core.figures import require_plotting
from tfrl.core.storage.folders import stored_format

if TYPE_CHECKING:
    from tfrl.policies.policy import Policy


def run(arguments: argparse.Namespace) -> None:
    """Plays a stored policy, or compares several."""
    source, *others = arguments.sources
    if others or arguments.csv or arguments.plot or _holds_runs(source):
        _compare(arguments)
    else:
        _play(source, arguments)


def _play(source: Path, arguments: argparse.Namespace) -> None:
    policy, task, episodes = _open(source, arguments)
    hands = arguments.approximate_exploitability
    if hands and not policy.interface.plays_game:
        raise ValueError("--approximate-exploitability is for policies that play games. Leave it out.")
    if hands and arguments.deterministic:
        raise ValueError("--approximate-exploitability measures a policy that draws. Leave out --deterministic.")
    options = _scoring(arguments)
    if arguments.video:
        with _recorder(task, arguments.video) as env:
            print_score(policy, env, episodes, **options)
        print(f"Videos: {arguments.video}")
        return
    print_score(policy, task, episodes, **options)
    if hands:
        print(tfrl.approximate_exploitability(policy, task, hands, arguments.seed))


def _open(source: Path, arguments: argparse.Namespace) -> tuple["Policy", Any, int]:
    """The policy, its task and the number of episodes."""
    task_args = recorded_task_args(source, arguments.task) | dict(arguments.task_args)
    policy = open_policy(source, arguments.task, arguments.network, task_args)
    kind = task_kind(policy, arguments.task)
    for_gymnasium = {}
    if arguments.video:
        for_gymnasium["render_mode"] = "rgb_array"
    task = find_task(kind, arguments.task, task_args, for_gymnasium=for_gymnasium)
    return policy, task, episode_count(arguments.episodes, kind)


def _scoring(arguments: argparse.Namespace) -> dict[str, Any]:
    """What the flags ask of `tfrl.evaluate`."""
    return {
        "seed": arguments.seed,
        "opponent": arguments.opponent and open_policy(arguments.opponent, arguments.task, None, {}),
        "info_keys": [key for word in arguments.info_keys for key in word.replace(",", " ").split()],
        "deterministic": arguments.deterministic,
    }


def _holds_runs(source: Path) -> bool:
    if stored_format(source) or (source / "checkpoints").is_dir():
        return False
    return any(source.glob("*/settings.json")) or any(source.glob("*/seed*/settings.json"))


def _compare(arguments: argparse.Namespace) -> None:
    for name in ("video", "approximate_exploitability"):
        if getattr(arguments, name):
            raise ValueError(f"--{name.replace('_', '-')} is for one policy. Name one run, or leave it out.")
    if arguments.plot:
        require_plotting()
    experiments = _experiments(list(dict.fromkeys(arguments.sources)))
    options = _scoring(arguments)
    scores = []
    others = []
    for name, members in experiments.items():
        measures = []
        for source in members:
            policy, task, episodes = _open(source, arguments)
            measures.append(measure(policy, task, episodes, **options))
        steps = [settings["steps"] for settings in members.values() if "steps" in settings]
        score, *rest = rows_of(name, measures, min(steps, default=None))
        scores.append(score)
        others += rest
    rows = scores + others
    print_table(rows)
    if arguments.csv:
        header = ["name", "seeds", "steps", "metric", "iqm", "low", "high", "scores"]
        write_csv(arguments.csv, header, map(_csv_line, rows))
        print(f"CSV:  {arguments.csv}")
    if arguments.plot:
        plot_table(scores, arguments.plot)
        print(f"Plot: {arguments.plot}")


def _csv_line(row: Row) -> list[object]:
    iqm, low, high = summary(row.scores)
    scores = " ".join(map(str, row.scores))
    return [row.name, len(row.scores), row.steps, row.metric, iqm, low, high, scores]


def _experiments(sources: list[Path]) -> dict[str, dict[Path, dict[str, Any]]]:
    """The members of each, with their settings. A folder of runs is one, and single runs that are alike join."""
    from tfrl.cli.results.experiments import described, pools, runs_in, unlikeness

    found = {}
    single: dict[Path, dict[str, Any]] = {}
    for source in sources:
        runs = {each: described(each) for each in runs_in(source)}
        if not runs:  # An export or a checkpoint.
            found[str(source)] = {source: dict[str, Any]()}
        elif source in runs:
            single |= runs
        else:
            for first, second in itertools.combinations(runs, 2):
                if reason := unlikeness(runs[first], runs[second]):
                    raise ValueError(
                        f"{source} is not one experiment: {first} and {second} {reason}. To compare them, name each, "
                        f"as in: tfrl evaluate {source}/* TASK"
                    )
            for name, members in pools(runs, source).items():
                found[name] = {each: runs[each] for each in members}
    for name, members in pools(single).items():
        found[name] = {each: single[each] for each in members}
    return found


def _recorder(task: Any, folder: Path) -> Any:
    import gymnasium

    if not all(map(importlib.util.find_spec, ("moviepy", "pygame"))):
        raise missing_extra("--video", "video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = task() if callable(task) else task
    if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
        raise ValueError('--video needs a Gymnasium id, or a factory whose environment has render_mode="rgb_array".')
    return gymnasium.wrappers.RecordVideo(env, str(folder), episode_trigger=lambda _: True, name_prefix="tfrl")
