"""Measuring a policy by playing it, on a task of any kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.core.settings import Count, Natural, checked
from tfrl.envs.actors import Playable
from tfrl.envs.adapters.infos import warn_of_missing
from tfrl.envs.kind import EnvKind
from tfrl.envs.offline.kind import LogKind
from tfrl.envs.task_kind import Score, ScoreOptions, TaskKind, choose_kind
from tfrl.games.kind import GameKind
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy
from tfrl.problems.kind import ProblemKind
from tfrl.problems.loops.kind import LoopKind

#: The kinds that `evaluate` knows. Environments come last, and so take whatever no other kind recognises.
KINDS: tuple[type[TaskKind[Any, Any]], ...] = (LogKind, GameKind, ProblemKind, LoopKind, EnvKind)


def evaluate(
    policy: Playable,
    task: Any,
    *,
    episodes: int = 20,
    seed: int = 0,
    deterministic: bool | None = None,
    opponent: Any = None,
    info_keys: Sequence[str] = (),
) -> Evaluation:
    """Plays whole episodes as `policy.step` does, on the very environment that it is given.

    Args:
        policy: A live or a loaded policy, or a function from one observation to one action. The function also gets
            the flat `action_mask` if it has an argument of that name, and its action is clipped to a Box's bounds.
        task: Anything that an agent takes. On a plain Gymnasium environment, episode i starts from
            `reset(seed=seed + i)`. A problem's return is minus its cost.
        episodes: How many to play.
        seed: Decides the start states, whatever plays them, and all other chance.
        deterministic: Whether a policy takes its most likely action or draws one. By default `policy.deterministic`.
        opponent: In a game, who fills the other seats, which rotate: a policy, an OpenSpiel policy or bot, or a
            function of one observation. By default it plays at random.
        info_keys: Keys of an environment's `info`, for the result's `info` and `totals`.
    """
    if not (isinstance(policy, Policy) or callable(policy)):
        raise TypeError(
            "evaluate takes a policy, such as agent.policy or one from tfrl.load_policy, or a function of one "
            f"observation, not {policy!r}."
        )
    options = ScoreOptions(
        episodes=checked("episodes", episodes, Count),
        seed=checked("seed", seed, Natural),
        deterministic=checked("deterministic", deterministic, bool | None),
        opponent=opponent,
        info_keys=checked("info_keys", info_keys, tuple[str, ...]),
    )
    if options.deterministic is not None and not isinstance(policy, Policy):
        raise ValueError("deterministic= is for tfrl's policies, and a function acts its own way. Leave it out.")

    evaluation = score_task(policy, task, options).evaluation
    warn_of_missing([key for key, totals in evaluation.totals.items() if np.isnan(totals).all()])
    return evaluation


def score_task(policy: Playable, task: Any, options: ScoreOptions) -> Score:
    """Has the task's kind score the policy."""
    candidates = [kind for kind in KINDS if kind.can_score(policy)]
    kind, task = choose_kind(candidates, task)
    if options.info_keys and not kind.has_info:
        raise ValueError("info_keys= is for environments. Games and control problems have no info.")
    if options.opponent is not None and not kind.has_opponents:
        raise ValueError("opponent= is for policies that play games, and this one does not.")
    return kind.score(policy, task, options)
