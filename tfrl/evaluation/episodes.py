"""Measuring a policy by playing it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.envs.infos import info_values, warn_of_missing
from tfrl.envs.tasks import env_name, is_single, open_batch, visiting
from tfrl.errors import Flaw
from tfrl.evaluation.matches import match_returns
from tfrl.evaluation.problems import problem_returns
from tfrl.graph.functions import graph_function
from tfrl.math.seeds import fold, make_seed
from tfrl.opponents.players import player_of
from tfrl.policies.policy import Policy, require_spaces
from tfrl.problems import ControlProblem
from tfrl.references import named_task
from tfrl.settings import Count, Natural, checked
from tfrl.spaces.actions import served_dtype
from tfrl.spaces.nests import values_of
from tfrl.spaces.observations import MASK_KEY
from tfrl.task_record import TaskRecord

MAX_EPISODE_STEPS = 100_000


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The return and the length of each episode that was played, and in `info`, its last value for each info key."""

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The standard deviation of the returns."""
        return float(self.returns.std())

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """A 95% interval for the expected return, by Student's t."""
        from scipy import special  # Slow to import, and seldom needed.

        freedom = len(self.returns) - 1
        margin = float(special.stdtrit(freedom, 0.975)) * self.std / math.sqrt(freedom) if freedom else math.inf
        return self.mean - margin, self.mean + margin

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.6g}, episodes={len(self.returns)})"


def evaluate(
    policy: Policy,
    task: Any,
    *,
    episodes: int = 20,
    seed: int = 0,
    opponent: Any = None,
    info_keys: Sequence[str] = (),
) -> Evaluation:
    """Plays whole episodes as `policy.step` does by default, on the very environment that it is given.

    Args:
        policy: A live or a loaded policy.
        task: Anything that an agent takes. On a plain Gymnasium environment, episode i starts from
            `reset(seed=seed + i)`. A problem's return is minus its cost.
        episodes: How many to play.
        seed: Decides the start states and all other chance.
        opponent: In a game, who fills the other seats, which rotate: a policy, an OpenSpiel policy or bot, or a
            function of one observation. By default it plays at random.
        info_keys: Keys of an environment's `info` to read at each episode's last step. A missing one gives NaN.
    """
    result = evaluate_and_describe(policy, task, episodes, seed, opponent, info_keys)[0]
    warn_of_missing([key for key, values in result.info.items() if np.isnan(values).all()])
    return result


def evaluate_and_describe(
    policy: Policy, task: Any, episodes: int, seed: int, opponent: Any = None, info_keys: Sequence[str] = ()
) -> tuple[Evaluation, str, TaskRecord]:
    """What `evaluate` gives, with the name and the record of the task."""
    if not isinstance(policy, Policy):
        raise TypeError(f"evaluate takes a policy, such as agent.policy or one from tfrl.load_policy, not {policy!r}.")
    episodes = checked("episodes", episodes, Count)
    seed = checked("seed", seed, Natural)
    keys = checked("info_keys", info_keys, tuple[str, ...])
    if not policy.interface.players and (found := named_task(task)) is not task:
        made = found() if callable(found) else found
        task = (lambda: made) if callable(found) and not isinstance(made, ControlProblem) else made
    if keys and (policy.interface.players or isinstance(task, ControlProblem)):
        raise ValueError("info_keys= is for environments. Games and control problems have no info.")
    if policy.interface.players:
        returns, lengths, games = match_returns(player_of(policy, "policy"), task, episodes, seed, player_of(opponent))
        hands = np.arange(episodes)
        return Evaluation(returns[hands, hands % games.num_players], lengths), games.name, TaskRecord([games.game])
    if opponent is not None:
        raise ValueError("opponent= is for policies that play games, and this one does not.")
    if isinstance(task, ControlProblem):
        if policy.interface.state_size:
            raise ValueError("A recurrent policy needs a time step: pass problem.as_env(step).")
        return Evaluation(*problem_returns(policy, task, episodes, seed)), type(task).__name__, TaskRecord([task])
    with visiting(task) as env:
        record = TaskRecord([env])
        if is_single(env):
            require_spaces(policy, env.observation_space, env.action_space)
            played = [_play_episode(policy, env, seed + i, keys) for i in range(episodes)]
            returns, lengths, measures = map(np.array, zip(*played, strict=True))
        else:
            returns, lengths, measures = batch_returns(policy, env, episodes, seed, keys)
        return Evaluation(returns, lengths, dict(zip(keys, measures.T, strict=True))), env_name(env), record


def _play_episode(policy: Policy, env: gymnasium.Env, seed: int, keys: Sequence[str]) -> tuple[float, int, np.ndarray]:
    observation, info = env.reset(seed=seed)
    state = policy.initial_state()
    total = 0.0
    for length in range(1, MAX_EPISODE_STEPS + 1):
        mask = None if policy.interface.observations.holds_mask else info.get(MASK_KEY)
        action, state = policy.step(observation, state, action_mask=mask)
        observation, reward, terminated, truncated, info = env.step(action)
        total += np.asarray(reward, float).item()
        if not math.isfinite(total):
            raise Flaw.REWARD.error(0, length)
        if terminated or truncated:
            return total, length, info_values(info, keys)
    raise _endless()


def batch_returns(
    policy: Policy, env: Any, episodes: int, seed: int, keys: Sequence[str], largest_batch: int = 256
) -> tuple[np.ndarray, ...]:
    """Returns, lengths and measures. Each environment plays a fixed share: the first episodes to end are short ones."""
    bins = policy.interface.actions.bins
    root = make_seed(seed)
    envs = open_batch(env, None, default_num_envs=min(episodes, largest_batch), bins=bins, info_keys=keys)
    require_spaces(policy, envs.observations.space, envs.actions.space)
    current = envs.reset(fold(root, 0))
    advance = graph_function(lambda at, action: envs.step(at, action, fold(root, at.clock + 1)), xla=False)
    returns = np.zeros(episodes)
    lengths = np.zeros(episodes, int)
    measures = np.full((episodes, len(keys)), np.nan)
    state = policy.initial_state(envs.num_envs)
    dtypes = [served_dtype(part) for part in envs.actions.parts.values()]
    playing = np.arange(envs.num_envs)
    while (counted := playing < episodes).any():
        mask = current.observed.action_mask.numpy()
        observation = envs.observations.join(current.observed.observation)
        state = np.where(current.first.numpy()[:, None], 0, state)
        action, state = policy.step(observation, state, action_mask=mask if mask.size else None)
        with envs.bridge.original_errors():
            result, current = advance(current, list(map(tf.cast, values_of(policy.action_space, action), dtypes)))
        reward = result.reward.numpy()
        ended = result.terminated.numpy() | result.truncated.numpy()
        if not np.isfinite(reward).all():
            raise Flaw.REWARD.error(int(np.isfinite(reward).argmin()), int(current.clock))
        returns[playing[counted]] += reward[counted]
        lengths[playing[counted]] += result.valid.numpy()[counted]
        if lengths[playing[counted]].max() > MAX_EPISODE_STEPS:
            raise _endless()
        if keys:
            measures[playing[counted & ended]] = result.info.numpy()[counted & ended]
        playing += envs.num_envs * ended
    return returns, lengths, measures


def _endless() -> Exception:
    return ValueError(
        f"An episode has not ended after {MAX_EPISODE_STEPS:,} steps. Give the task a time limit: Gymnasium's "
        "TimeLimit wrapper, or max_episode_steps on a compiled environment."
    )
