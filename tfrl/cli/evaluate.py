"""`tfrl evaluate`."""

import argparse
import contextlib
import importlib.util
import math
import os
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tfrl
from tfrl.agent.config import Config, GameConfig
from tfrl.cli.catalog import find_task, task_kind
from tfrl.cli.stored import open_policy
from tfrl.errors import missing_extra
from tfrl.settings import Count, checked


def run(arguments: argparse.Namespace) -> None:
    """Plays a stored policy."""
    policy = open_policy(arguments.source, arguments.task, arguments.network)
    kind = task_kind(policy, arguments.task)
    episodes = episode_count(arguments.episodes, kind)
    task = find_task(kind, arguments.task)
    opponent = arguments.opponent and open_policy(arguments.opponent, arguments.task, None)
    keys = [key for word in arguments.info_keys for key in word.replace(",", " ").split()]
    if arguments.video is None:
        return print_score(policy, task, episodes, seed=arguments.seed, opponent=opponent, info_keys=keys)
    with _recorder(task, arguments.video) as env:
        print_score(policy, env, episodes, seed=arguments.seed, opponent=opponent, info_keys=keys)
    print(f"Videos: {arguments.video}")


def episode_count(given: int | None, kind: type[Config]) -> int:
    """The checked value of --episodes."""
    return (2000 if issubclass(kind, GameConfig) else 20) if given is None else checked("--episodes", given, Count)


def print_score(
    policy: Any, task: Any, episodes: int, *, seed: int, opponent: Any = None, info_keys: Sequence[str] = ()
) -> None:
    """Evaluates a policy, in a game also by its exploitability if the game is small enough."""
    result = tfrl.evaluate(policy, task, episodes=episodes, seed=seed, opponent=opponent, info_keys=info_keys)
    if not policy.interface.players:
        print(f"Score:  {result.mean:.5g} (standard deviation {result.std:.3g} over {episodes} episodes)")
        for key, values in result.info.items():
            given = [each for each in values if not math.isnan(each)]
            print(f"info/{key}: {statistics.fmean(given or [math.nan]):.5g} (mean over {len(given)} episodes)")
        return
    low, high = result.confidence_interval
    rival = "the opponent" if opponent else "random play"
    print(f"Score:  {result.mean:.4g} a hand against {rival} (95% interval {low:.3g} to {high:.3g}, {episodes} hands)")
    with contextlib.suppress(ValueError, TypeError):  # The game is too large, or cannot be enumerated.
        print(f"Exploitability: {tfrl.exploitability(policy, task):.4g}")


def _recorder(task: Any, folder: Path) -> Any:
    import gymnasium

    from tfrl.envs.tasks import make_by_id

    if not all(map(importlib.util.find_spec, ("moviepy", "pygame"))):
        raise missing_extra("--video", "video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = task() if callable(task) else task
    if isinstance(task, str):
        env = make_by_id(task, render_mode="rgb_array")
    if not isinstance(env, gymnasium.Env) or env.render_mode != "rgb_array":
        raise ValueError('--video needs a Gymnasium id, or a factory whose environment has render_mode="rgb_array".')
    return gymnasium.wrappers.RecordVideo(env, str(folder), episode_trigger=lambda _: True, name_prefix="tfrl")
