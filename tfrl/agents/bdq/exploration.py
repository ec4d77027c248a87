"""From Q-values to the choices that are tried in training."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import OrnsteinUhlenbeck
from tfrl.agents.bdq.config import EpsilonGreedy, Exploration, OrnsteinUhlenbeckNoise
from tfrl.extend import DiscreteActions, Schedule
from tfrl.math.q_learning import greedy_choice
from tfrl.math.seeds import fold, split, uniform

#: The steps for which a search keeps a choice. Each environment goes on to the next after so many steps of the run.
_HOLDS = (1, 2, 4, 8, 16)
_STEPS_OF_A_HOLD = 4_000


class Noise(NamedTuple):
    """The random part of one step's choices, or with a leading time axis, of a rollout's."""

    at_random: Tensor  # [batch, branch], true where a branch ignores its Q-values
    scores: Tensor  # [batch, branch, widest], which it then goes by
    seed: Tensor


def epsilon(exploration: Exploration, branches: int, steps: Tensor, learning_starts: Tensor | int) -> Tensor:
    """The chance that a branch chooses at random after `steps` steps. Until learning starts, it always does."""
    chance = 0.0
    if isinstance(exploration, EpsilonGreedy):
        end = final_epsilon(exploration, branches)
        chance = Schedule("linear", exploration.start, exploration.steps, end)(steps)
    return tf.where(steps < learning_starts, 1.0, chance)


def final_epsilon(exploration: Exploration, branches: int) -> float:
    """That chance at the end of its schedule."""
    if not isinstance(exploration, EpsilonGreedy):
        return 0.0
    if exploration.end == "auto":
        # With many branches, even a small chance for each disturbs most steps.
        return float(np.clip(0.15 / branches, 0.02, min(0.05, exploration.start)))
    return float(exploration.end)


def held(scores: Tensor, steps: Tensor) -> Tensor:
    """A rollout's `Noise.scores`, with each random choice kept for some steps (after Dabney et al. 2021).

    Choices that change at every step cancel out in anything with inertia, and so get nowhere.
    """
    length, num_envs, *_ = scores.shape
    turn = tf.cast(steps // _STEPS_OF_A_HOLD % len(_HOLDS), tf.int32)
    holds = tf.gather(_HOLDS, (tf.range(num_envs) + turn) % len(_HOLDS))[:, None]
    drawn_at = tf.range(length) // holds * holds
    by_env = tf.gather(tf.transpose(scores, [1, 0, 2, 3]), drawn_at, batch_dims=1)
    return tf.transpose(by_env, [1, 0, 2, 3])


class Explorer:
    """Explores in one batch of environments."""

    def __init__(self, exploration: Exploration, actions: DiscreteActions, num_envs: int) -> None:
        self._actions = actions
        self._shape = (num_envs, len(actions.sizes))
        self._adds_noise = not isinstance(exploration, EpsilonGreedy)
        sigma = 0.0 if isinstance(exploration, EpsilonGreedy) else exploration.sigma
        if isinstance(sigma, tuple) and len(sigma) != len(actions.sizes):
            raise ValueError(f"sigma needs one entry for each of the {len(actions.sizes)} branches, not {sigma}.")
        # Gaussian noise is the process that forgets all in one step. With one state for all kinds, a run may switch.
        theta = exploration.theta if isinstance(exploration, OrnsteinUhlenbeckNoise) else 1.0
        self._process = OrnsteinUhlenbeck(self._shape, theta=theta, sigma=sigma)
        self.variables = self._process.variables

    def draw(self, epsilons: Tensor, seed: Tensor) -> Noise:
        """The draws for a rollout whose steps have the chances `epsilons`, [time]."""
        length = epsilons.shape[0]
        coin_seed, score_seed, noise_seed = split(seed, 3)
        coins = uniform([length, *self._shape], coin_seed)
        return Noise(
            at_random=coins < epsilons[:, None, None],
            scores=uniform([length, *self._shape, self._actions.widest], score_seed),
            seed=fold(noise_seed, tf.range(length)),
        )

    def choose(self, values: Tensor, legal: Tensor, first: Tensor, noise: Noise) -> Tensor:
        """A legal choice, [batch, branch], for padded values. `first`, [batch], is true where an episode starts."""
        if self._adds_noise:
            self._process.reset(first)
            values = self._nearness(greedy_choice(values, legal), noise.seed)
        scores = tf.where(noise.at_random[..., None], noise.scores, values)
        return greedy_choice(scores, legal)

    def _nearness(self, best: Tensor, seed: Tensor) -> Tensor:
        """Scores that are highest for the choice nearest to `best` plus noise."""
        half_ranges = (np.array(self._actions.sizes, np.float32) - 1) / 2
        aim = tf.cast(best, tf.float32) + half_ranges * self._process.sample(seed)
        choices = tf.range(self._actions.widest, dtype=tf.float32)
        return -tf.abs(choices - aim[..., None])
