"""Scoring a policy, in words or as numbers."""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import tfrl
from tfrl.core.settings import Count, checked
from tfrl.extend.config import Config, GameConfig

if TYPE_CHECKING:
    from tfrl.policies.evaluation import Evaluation
    from tfrl.policies.policy import Policy

_EPISODES = 20
#: A hand is short, and mostly luck.
_HANDS = 2000


def episode_count(given: int | None, kind: type[Config]) -> int:
    """The checked value of --episodes."""
    if given is not None:
        return checked("--episodes", given, Count)
    if issubclass(kind, GameConfig):
        return _HANDS
    return _EPISODES


def measure(
    policy: "Policy",
    task: Any,
    episodes: int,
    seed: int,
    *,
    opponent: Any = None,
    info_keys: Sequence[str] = (),
    deterministic: bool | None = None,
) -> dict[str, float]:
    """A policy's figures by name. The first is its score: the exploitability if that is known, and else the return."""
    task = _with_log_made(task)
    if isinstance(task, tfrl.Memory):
        estimate = _estimate(policy, task, seed, opponent, info_keys, deterministic)
        return {"return": estimate.mean, "coverage": estimate.coverage}
    if opponent is None and not info_keys:
        exact = _exploitability(policy, task, deterministic)
        if exact is not None:
            return {"exploitability": exact}
    result = tfrl.evaluate(
        policy, task, episodes=episodes, seed=seed, opponent=opponent, info_keys=info_keys, deterministic=deterministic
    )
    return measures_of(result)


def measures_of(result: "Evaluation") -> dict[str, float]:
    """An evaluation's figures by name."""
    measures = {"return": result.mean}
    if result.violation is not None:
        # In a mean, the room to spare in some episodes would hide the violations in others.
        measures["worst violation"] = float(result.violation.max())
    for name, values in _info_values(result).items():
        measures[name] = _mean(values)
    return measures


def limit_complaints(
    measures: Mapping[str, float], limits: Mapping[str, float], broken: Mapping[str, float]
) -> list[str]:
    """A sentence for each limit that training found `broken`, or that the mean in `measure`'s figures is over."""
    from tfrl.envs.collection.spending import complaint
    from tfrl.policies.evaluation import COST_ROUNDING

    sentences = []
    for key, limit in limits.items():
        mean = measures[f"total/{key}"]
        if key in broken:
            sentences.append(complaint(key, limit, broken[key]))
        elif not mean <= limit + COST_ROUNDING * abs(limit):
            sentences.append(
                f"The scored episodes total {mean:.5g} of {key!r} on average, over the limit of {limit:g}. If that "
                "holds with more --episodes, train for longer."
            )
    return sentences


def in_words(measures: dict[str, float]) -> str:
    """What `measure` gave, on one line."""
    return ", ".join(f"{name} {value:.5g}" for name, value in measures.items())


def print_score(
    policy: "Policy",
    task: Any,
    episodes: int,
    *,
    seed: int,
    opponent: Any = None,
    info_keys: Sequence[str] = (),
    deterministic: bool | None = None,
) -> dict[str, float]:
    """Evaluates a policy, in a game also by its exploitability if the game is small. Returns the episodes' figures."""
    task = _with_log_made(task)
    if isinstance(task, tfrl.Memory):
        print(f"Score:  estimated at {_estimate(policy, task, seed, opponent, info_keys, deterministic)}")
        return {}
    result = tfrl.evaluate(
        policy, task, episodes=episodes, seed=seed, opponent=opponent, info_keys=info_keys, deterministic=deterministic
    )
    if not policy.interface.plays_game:
        if deterministic is None:
            deterministic = policy.deterministic
        way = ""
        if policy.interface.stochastic and not deterministic:
            way = ", with drawn actions"
        print(f"Score:  {result.mean:.5g} (standard deviation {result.std:.3g} over {episodes} episodes{way})")
        _print_measures(result)
        return measures_of(result)
    low, high = result.confidence_interval
    rival = "the opponent" if opponent else "random play"
    print(f"Score:  {result.mean:.4g} a hand against {rival} (95% interval {low:.3g} to {high:.3g}, {episodes} hands)")
    if (exact := _exploitability(policy, task, deterministic)) is not None:
        print(f"Exploitability: {exact:.4g}")
    return measures_of(result)


def _with_log_made(task: Any) -> Any:
    """The log, if the task is a function that makes one, and otherwise the task."""
    from tfrl.envs.kind import EnvKind
    from tfrl.envs.offline.kind import LogKind
    from tfrl.envs.task_kind import choose_kind

    _, task = choose_kind((LogKind, EnvKind), task)
    return task


def _estimate(
    policy: "Policy",
    log: "tfrl.Memory",
    seed: int,
    opponent: Any,
    info_keys: Sequence[str],
    deterministic: bool | None,
) -> "tfrl.ValueEstimate":
    if opponent is not None or info_keys:
        raise ValueError("A log has neither opponents nor an info. Leave out --opponent and --info-keys.")
    return tfrl.estimate_value(policy, log, deterministic=deterministic, seed=seed)


def _print_measures(result: "Evaluation") -> None:
    if result.violation is not None:
        violation = result.violation
        broken = f"above 0 in {np.count_nonzero(violation > 0)} of {len(violation)} episodes"
        print(f"Violation: {violation.max():.5g} at worst ({broken})")
    for name, values in _info_values(result).items():
        print(f"{name}: {_mean(values):.5g} (mean over {len(values)} episodes)")


def _mean(values: list[float]) -> float:
    if not values:
        return math.nan
    return statistics.fmean(values)


def _info_values(result: "Evaluation") -> dict[str, list[float]]:
    """Each info key's last values and totals, of the episodes that have one."""
    arrays = {}
    for key in result.info:
        arrays[f"info/{key}"] = result.info[key]
        arrays[f"total/{key}"] = result.totals[key]
    return {name: values[~np.isnan(values)].tolist() for name, values in arrays.items()}


def _exploitability(policy: "Policy", task: Any, deterministic: bool | None) -> float | None:
    """It is worked out from the policy's probabilities, so it says nothing of greedy play."""
    if policy.interface.plays_game and not deterministic:
        with contextlib.suppress(ValueError, TypeError):  # The game is too large, or cannot be enumerated.
            return tfrl.exploitability(policy, task)
    return None
