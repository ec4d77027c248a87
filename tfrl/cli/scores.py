"""Scoring a policy, in words or as one number."""

import contextlib
import math
import statistics
from collections.abc import Sequence
from typing import Any

import tfrl
from tfrl.agent.config import Config, GameConfig
from tfrl.settings import Count, checked


def episode_count(given: int | None, kind: type[Config]) -> int:
    """The checked value of --episodes."""
    return (2000 if issubclass(kind, GameConfig) else 20) if given is None else checked("--episodes", given, Count)


def score_of(policy: Any, task: Any, episodes: int, seed: int, opponent: Any = None) -> tuple[str, float]:
    """The name and the value of a score: the exploitability if it can be worked out, and else the mean return."""
    if opponent is None and (exact := _exploitability(policy, task)) is not None:
        return "exploitability", exact
    return "return", tfrl.evaluate(policy, task, episodes=episodes, seed=seed, opponent=opponent).mean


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
    if (exact := _exploitability(policy, task)) is not None:
        print(f"Exploitability: {exact:.4g}")


def _exploitability(policy: Any, task: Any) -> float | None:
    if policy.interface.players:
        with contextlib.suppress(ValueError, TypeError):  # The game is too large, or cannot be enumerated.
            return tfrl.exploitability(policy, task)
    return None
