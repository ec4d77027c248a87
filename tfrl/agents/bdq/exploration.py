"""From Q-values to the choices that are tried in training."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import OrnsteinUhlenbeck
from tfrl.agents.bdq.config import Boltzmann, EpsilonGreedy, Exploration, GaussianNoise, OrnsteinUhlenbeckNoise
from tfrl.extend import DiscreteActions, Schedule
from tfrl.math.distributions import Categorical, gumbel
from tfrl.math.q_learning import greedy_choice
from tfrl.math.seeds import fold, split, uniform

#: The steps for which a search keeps a choice. Each environment goes on to the next after so many steps of the run.
_HOLDS = (1, 2, 4, 8, 16)
_STEPS_OF_A_HOLD = 4_000

_ENTROPY_HALVING_STEPS = 250_000
_TEMPERATURE_RATE = 0.5
#: Keeps a temperature finite while no temperature gives the entropy, as where values are tied.
_LARGEST_LOG_TEMPERATURE = 30.0


class Noise(NamedTuple):
    """The random part of one step's choices, or with a leading time axis, of a rollout's."""

    at_random: Tensor  # [batch, branch], true where a branch ignores its Q-values
    scores: Tensor  # [batch, branch, widest], which it then goes by
    seed: Tensor


def may_search(exploration: Exploration) -> bool:
    """Whether it leaves open what to do while there is nothing to learn."""
    if isinstance(exploration, EpsilonGreedy):
        return exploration.end == "auto"
    return isinstance(exploration, Boltzmann)


def entropy_share(exploration: Boltzmann, steps: Tensor) -> Tensor:
    """The share of the largest entropy that the choices are to have after `steps` steps."""
    falling = Schedule("inverse", exploration.start, _ENTROPY_HALVING_STEPS)
    return tf.maximum(falling(steps), exploration.end)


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


class Temperature:
    """That of a softmax over each branch's values. It follows a wanted entropy, as in Haarnoja et al. (2018)."""

    def __init__(self) -> None:
        self.logarithm = tf.Variable(0.0, trainable=False)

    def perturbed(self, values: Tensor, uniforms: Tensor) -> Tensor:
        """Scores whose highest is a draw from the softmax: the values plus Gumbel noise."""
        return values + tf.exp(self.logarithm) * gumbel(uniforms)

    def follow(self, values: Tensor, legal: Tensor, valid: Tensor, wanted_share: Tensor) -> None:
        """Takes a step towards the wanted share of the largest entropy, by the values of the `valid` rows."""
        legal = tf.broadcast_to(legal, values.shape)
        counts = valid[:, None] & tf.reduce_any(legal, axis=-1)
        legal |= ~counts[..., None]  # A distribution needs a legal choice, even in a row that is left out.
        entropy = Categorical(values / tf.exp(self.logarithm), legal).entropy()
        largest = tf.math.log(tf.reduce_sum(tf.cast(legal, tf.float32), axis=-1))

        lack = tf.reduce_sum(tf.where(counts, wanted_share * largest - entropy, 0.0))
        step = tf.math.divide_no_nan(lack, tf.reduce_sum(tf.where(counts, largest, 0.0)))
        limit = _LARGEST_LOG_TEMPERATURE
        self.logarithm.assign(tf.clip_by_value(self.logarithm + _TEMPERATURE_RATE * step, -limit, limit))


class Explorer:
    """Explores in one batch of environments."""

    def __init__(self, exploration: Exploration, actions: DiscreteActions, num_envs: int) -> None:
        self._actions = actions
        self._shape = (num_envs, len(actions.sizes))
        self._adds_noise = isinstance(exploration, GaussianNoise | OrnsteinUhlenbeckNoise)
        sigma = getattr(exploration, "sigma", 0.0)
        if isinstance(sigma, tuple) and len(sigma) != len(actions.sizes):
            raise ValueError(f"sigma needs one entry for each of the {len(actions.sizes)} branches, not {sigma}.")
        # Gaussian noise is the process that forgets all in one step. With one state for all kinds, a run may switch.
        theta = exploration.theta if isinstance(exploration, OrnsteinUhlenbeckNoise) else 1.0
        self._process = OrnsteinUhlenbeck(self._shape, theta=theta, sigma=sigma)
        self.variables = self._process.variables
        self.temperature = None
        if isinstance(exploration, Boltzmann):
            self.temperature = Temperature()
            self.variables = self.variables | {"log_temperature": self.temperature.logarithm}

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
        if self.temperature:
            values = self.temperature.perturbed(values, noise.scores)
        scores = tf.where(noise.at_random[..., None], noise.scores, values)
        return greedy_choice(scores, legal)

    def _nearness(self, best: Tensor, seed: Tensor) -> Tensor:
        """Scores that are highest for the choice nearest to `best` plus noise."""
        half_ranges = (np.array(self._actions.sizes, np.float32) - 1) / 2
        aim = tf.cast(best, tf.float32) + half_ranges * self._process.sample(seed)
        choices = tf.range(self._actions.widest, dtype=tf.float32)
        return -tf.abs(choices - aim[..., None])
