"""Measuring a policy by playing it."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import graph_function
from tfrl.core.references import named_task
from tfrl.core.settings import Count, Natural, checked
from tfrl.core.spaces.actions import served_dtype
from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import values_of
from tfrl.envs.actors import Playable, actor_of
from tfrl.envs.adapters.infos import info_values, warn_of_missing
from tfrl.envs.task_record import TaskRecord
from tfrl.envs.tasks import Env, env_name, is_single, open_batch, visiting
from tfrl.games.matches import match_returns
from tfrl.games.opponents.players import player_of
from tfrl.games.pettingzoo import is_pettingzoo
from tfrl.games.registry import is_game, names_game
from tfrl.math.seeds import fold, make_seed
from tfrl.policies.policy import Policy
from tfrl.problems import ControlProblem
from tfrl.problems.record import problem_record
from tfrl.problems.scoring import problem_returns

MAX_EPISODE_STEPS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """What was measured. Each array has a value for each episode.

    Attributes:
        returns: The sum of its rewards.
        lengths: Its steps.
        info: For each info key, the value at its last step, or NaN.
        totals: For each info key, the sum over the steps that have a value, or NaN if none has.
        violation: On a problem with constraints, their largest value on the way: above 0, one was broken. Else None.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    totals: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    violation: np.ndarray | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The population's standard deviation of the returns: it divides by their number, not by one less."""
        return float(self.returns.std())

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """A 95% interval for the expected return, by Student's t."""
        from scipy import special  # Slow to import, and seldom needed.

        freedom = len(self.returns) - 1
        margin = float(special.stdtrit(freedom, 0.975)) * self.std / math.sqrt(freedom) if freedom else math.inf
        return self.mean - margin, self.mean + margin

    def __repr__(self) -> str:
        violation = "" if self.violation is None else f", worst_violation={self.violation.max():.6g}"
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.6g}, episodes={len(self.returns)}{violation})"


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
    result = evaluate_and_describe(policy, task, episodes, seed, opponent, info_keys, deterministic)[0]
    warn_of_missing([key for key, totals in result.totals.items() if np.isnan(totals).all()])
    return result


def evaluate_and_describe(
    policy: Playable,
    task: Any,
    episodes: int,
    seed: int,
    opponent: Any = None,
    info_keys: Sequence[str] = (),
    deterministic: bool | None = None,
) -> tuple[Evaluation, str, TaskRecord]:
    """What `evaluate` gives, with the name and the record of the task."""
    if not (isinstance(policy, Policy) or callable(policy)):
        raise TypeError(
            "evaluate takes a policy, such as agent.policy or one from tfrl.load_policy, or a function of one "
            f"observation, not {policy!r}."
        )
    episodes = checked("episodes", episodes, Count)
    seed = checked("seed", seed, Natural)
    keys = checked("info_keys", info_keys, tuple[str, ...])
    deterministic = checked("deterministic", deterministic, bool | None)
    if deterministic is not None and not isinstance(policy, Policy):
        raise ValueError("deterministic= is for tfrl's policies, and a function acts its own way. Leave it out.")
    task, plays_game = _resolved(policy, task)
    if keys and (plays_game or isinstance(task, ControlProblem)):
        raise ValueError("info_keys= is for environments. Games and control problems have no info.")
    if plays_game:
        player = player_of(policy, "policy", deterministic)
        returns, lengths, games = match_returns(player, task, episodes, seed, player_of(opponent))
        hands = np.arange(episodes)
        return Evaluation(returns[hands, hands % games.num_players], lengths), games.name, TaskRecord([games.game])
    if opponent is not None:
        raise ValueError("opponent= is for policies that play games, and this one does not.")
    if isinstance(task, ControlProblem):
        _require_continuous_time(policy, deterministic)
        returns, lengths, violation = problem_returns(policy, task, episodes, seed)
        return Evaluation(returns, lengths, violation=violation), type(task).__name__, problem_record(task)
    with visiting(task) as env:
        record = TaskRecord([env])
        if is_single(env):
            result = _single_returns(policy, env, episodes, seed, keys, deterministic)
        else:
            result = batch_returns(policy, env, episodes, seed, keys, deterministic=deterministic)
        return result, env_name(env), record


def batch_returns(
    policy: Playable,
    env: Any,
    episodes: int,
    seed: int,
    keys: Sequence[str],
    largest_batch: int = 256,
    deterministic: bool | None = None,
) -> Evaluation:
    """Plays one batch after another to the end, so that the policy has no say in which episodes are played."""
    bins = policy.interface.actions.bins if isinstance(policy, Policy) else None
    envs = open_batch(env, None, default_num_envs=min(episodes, largest_batch), bins=bins, info_keys=keys)
    actor = actor_of(policy, envs.observations.space, envs.actions.space, deterministic)
    advance = graph_function(lambda at, action, root: envs.step(at, action, fold(root, at.clock + 1)), xla=False)
    dtypes = [served_dtype(part) for part in envs.actions.parts.values()]
    tally = _Tally(episodes, keys)
    for start in range(0, episodes, envs.num_envs):
        root = fold(make_seed(seed), -start) if start else make_seed(seed)
        current = envs.reset(fold(root, 0))
        actor.begin(seed + start, envs.num_envs)
        playing = np.arange(min(envs.num_envs, episodes - start))
        while playing.size:
            mask = current.observed.action_mask.numpy()
            action = actor.act(envs.observations.join(current.observed.observation), mask if mask.size else None)
            parts = list(map(tf.cast, values_of(envs.actions.space, action), dtypes))
            with envs.bridge.original_errors():
                result, current = advance(current, parts, root)
            reward = result.reward.numpy()
            if not np.isfinite(reward).all():
                raise Flaw.REWARD.error(int(np.isfinite(reward).argmin()), int(current.clock))
            stepped = playing[result.valid.numpy()[playing]]
            info = result.info.numpy()[stepped] if keys else np.zeros((len(stepped), 0))
            tally.add(start + stepped, reward[stepped], info)
            ended = result.terminated.numpy() | result.truncated.numpy()
            playing = playing[~ended[playing]]
    return tally.evaluation()


def _single_returns(
    policy: Playable, env: gymnasium.Env, episodes: int, seed: int, keys: Sequence[str], deterministic: bool | None
) -> Evaluation:
    actor = actor_of(policy, env.observation_space, env.action_space, deterministic)
    masks = MaskReader.of(env)
    tally = _Tally(episodes, keys)
    for episode in range(episodes):
        observation, info = env.reset(seed=seed + episode)
        actor.begin(seed + episode)
        for step in itertools.count(1):
            action = actor.act(observation, masks.read(observation, info))
            observation, given_reward, terminated, truncated, info = env.step(action)
            require_unmasked("The reward", given_reward)
            reward = np.asarray(given_reward, float).item()
            if not math.isfinite(reward):
                raise Flaw.REWARD.error(0, step)
            tally.add(episode, reward, info_values(info, keys))
            if terminated or truncated:
                break
    return tally.evaluation()


class _Tally:
    """The sums of each episode, step by step."""

    def __init__(self, episodes: int, keys: Sequence[str]) -> None:
        self._keys = keys
        self._returns = np.zeros(episodes)
        self._lengths = np.zeros(episodes, int)
        self._last = np.full((episodes, len(keys)), np.nan)
        self._totals = self._last.copy()

    def add(self, episode: int | np.ndarray, reward: float | np.ndarray, info: np.ndarray) -> None:
        """Counts a step of one episode, or of each of several."""
        self._returns[episode] += reward
        self._lengths[episode] += 1
        if (self._lengths[episode] > MAX_EPISODE_STEPS).any():
            raise ValueError(
                f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps. Give the task a time limit: Gymnasium's "
                "TimeLimit wrapper, or max_episode_steps on a compiled environment."
            )
        if self._keys:
            totals = self._totals[episode]
            self._totals[episode] = np.where(np.isnan(info), totals, np.nan_to_num(totals) + info)
            self._last[episode] = info

    def evaluation(self) -> Evaluation:
        last = dict(zip(self._keys, self._last.T, strict=True))
        totals = dict(zip(self._keys, self._totals.T, strict=True))
        return Evaluation(self._returns, self._lengths, last, totals)


def _resolved(policy: Playable, task: Any) -> tuple[Any, bool]:
    """The task, and whether it is a game. A function that makes an environment or a problem is called once."""
    if isinstance(policy, Policy) and policy.interface.players:
        return task, True
    task = named_task(task)
    is_factory = callable(task) and not (isinstance(task, Env | ControlProblem) or is_game(task))
    made = task() if is_factory else task
    if not isinstance(policy, Policy) and _is_game(made):
        if is_factory and is_pettingzoo(made):
            made.close()
        return task, True
    if is_factory and not isinstance(made, ControlProblem):
        return lambda: made, False
    return made, False


def _is_game(task: Any) -> bool:
    if isinstance(task, str):
        return task not in gymnasium.registry and names_game(task)
    return is_game(task)


def _require_continuous_time(policy: Playable, deterministic: bool | None) -> None:
    if not isinstance(policy, Policy):
        return
    if policy.interface.state_size:
        raise ValueError("A recurrent policy needs a time step: pass problem.as_env(step).")
    if deterministic is None:
        deterministic = policy.deterministic
    if policy.interface.stochastic and not deterministic:
        raise ValueError(
            "A policy that draws its actions needs a time step: pass problem.as_env(step), or deterministic=True."
        )
