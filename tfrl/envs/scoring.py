"""Playing whole episodes of an environment, to score a policy."""

import itertools
import math
from collections.abc import Sequence

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import Flaw
from tfrl.core.graph.functions import graph_function
from tfrl.core.spaces.actions import served_dtype
from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import values_of
from tfrl.envs.actors import Actor, Playable, actor_of
from tfrl.envs.adapters.diagnosis import require_step_result
from tfrl.envs.adapters.infos import info_values
from tfrl.envs.batches import BatchState
from tfrl.envs.task_kind import ScoreOptions
from tfrl.envs.tasks import Env, open_batch
from tfrl.envs.teams.actor import TeamActor
from tfrl.envs.teams.env import TeamEnv
from tfrl.math.seeds import fold, make_seed
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy

MAX_EPISODE_STEPS = 100_000


def single_returns(policy: Playable, env: gymnasium.Env, options: ScoreOptions) -> Evaluation:
    """Plays one episode after another, the i-th from `reset(seed=seed + i)`."""
    actor: Actor
    if isinstance(env, TeamEnv) and isinstance(policy, Policy):
        actor = TeamActor(policy, env.team, options.deterministic)
    else:
        actor = actor_of(policy, env.observation_space, env.action_space, options.deterministic)
    masks = MaskReader.of(env)
    tally = _Tally(options.episodes, options.info_keys)
    for episode in range(options.episodes):
        seed = options.seed + episode
        observation, info = env.reset(seed=seed)
        actor.begin(seed)
        for step in itertools.count(1):
            action = actor.act(observation, masks.read(observation, info))
            stepped = env.step(action)
            require_step_result(stepped)
            observation, given_reward, terminated, truncated, info = stepped
            require_unmasked("The reward", given_reward)
            reward = np.asarray(given_reward, float).item()
            if not math.isfinite(reward):
                raise Flaw.REWARD.error(0, step)
            tally.add(episode, reward, info_values(info, options.info_keys))
            if terminated or truncated:
                break
    return tally.evaluation()


def batch_returns(policy: Playable, env: Env, options: ScoreOptions, largest_batch: int = 256) -> Evaluation:
    """Plays one batch after another to the end, so that the policy has no say in which episodes are played."""
    bins = None
    if isinstance(policy, Policy):
        bins = policy.interface.actions.bins
    batch_size = min(options.episodes, largest_batch)
    envs = open_batch(env, None, default_num_envs=batch_size, bins=bins, info_keys=options.info_keys)
    actor = actor_of(policy, envs.observations.space, envs.actions.space, options.deterministic)
    dtypes = [served_dtype(part) for part in envs.actions.parts.values()]

    def step(current: BatchState, action: list[Tensor], batch_seed: Tensor) -> tuple:
        return envs.step(current, action, fold(batch_seed, current.clock + 1))

    def choose(current: BatchState) -> list[Tensor]:
        observation = envs.observations.join(current.observed.observation)
        mask = current.observed.action_mask.numpy()
        action = actor.act(observation, mask if mask.size else None)
        parts = values_of(envs.actions.space, action)
        return [tf.cast(part, dtype) for part, dtype in zip(parts, dtypes, strict=True)]

    advance = graph_function(step, xla=False)
    tally = _Tally(options.episodes, options.info_keys)
    for start in range(0, options.episodes, envs.num_envs):
        batch_seed = make_seed(options.seed)
        if start:
            # Negative, since the first batch folds its steps' numbers into the same seed.
            batch_seed = fold(batch_seed, -start)
        current = envs.reset(fold(batch_seed, 0))
        actor.begin(options.seed + start, envs.num_envs)

        playing = np.arange(min(envs.num_envs, options.episodes - start))
        while playing.size:
            action = choose(current)
            with envs.bridge.original_errors():
                result, current = advance(current, action, batch_seed)
            reward = result.reward.numpy()
            finite = np.isfinite(reward)
            if not finite.all():
                raise Flaw.REWARD.error(int(finite.argmin()), int(current.clock))

            stepped = playing[result.valid.numpy()[playing]]
            info = np.zeros((len(stepped), 0))
            if options.info_keys:
                info = result.info.numpy()[stepped]
            tally.add(start + stepped, reward[stepped], info)
            ended = result.terminated.numpy() | result.truncated.numpy()
            playing = playing[~ended[playing]]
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
            # A total stays NaN until a step has a value for its key.
            totals = self._totals[episode]
            self._totals[episode] = np.where(np.isnan(info), totals, np.nan_to_num(totals) + info)
            self._last[episode] = info

    def evaluation(self) -> Evaluation:
        last = dict(zip(self._keys, self._last.T, strict=True))
        totals = dict(zip(self._keys, self._totals.T, strict=True))
        return Evaluation(self._returns, self._lengths, last, totals)
