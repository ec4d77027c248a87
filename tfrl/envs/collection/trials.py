"""Greedy trials: episodes of training that take a stochastic policy's most likely actions, to see what those score."""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.seeds import integers, make_seed


class Trials(NamedTuple):
    """Where a batch of environments stands at one step. For a rollout, each field has a leading axis of time."""

    began: Tensor  # [batch], whether the episode began as a trial
    steps_left: Tensor  # [batch], of the trial, this one included. After them, the episode goes on with draws.
    credit: Tensor  # the greedy steps that the batch has earned, less those that it took

    @classmethod
    def none(cls, num_envs: int) -> "Trials":
        """A batch without a trial under way."""
        return cls(
            began=tf.zeros([num_envs], tf.bool),
            steps_left=tf.zeros([num_envs], tf.float64),
            credit=tf.zeros([], tf.float64),
        )

    @property
    def greedy(self) -> Tensor:
        """Whether the step takes the most likely action."""
        return self.steps_left > 0

    def advance(self, first: Tensor, clock: Tensor, share: float, step_limit: Tensor) -> "Trials":
        """Where the batch stands at the next step.

        Args:
            first: [batch], true where that step starts an episode.
            clock: The number of that step.
            share: Of the batch's steps, how many are greedy in the long run.
            step_limit: The most steps of a new trial, which may loop without end. At 0, none begins.
        """
        num_envs = first.shape[0]
        earnings = num_envs * share
        # The turn moves at random, since the environments may differ, and each must be both tried and learned from.
        offset = integers([], make_seed(clock), num_envs)
        places = (tf.range(num_envs, dtype=tf.int64) + offset) % num_envs
        has_turn = places < math.ceil(earnings)
        under_way = _count(self.greedy & ~first)
        has_room = under_way < max(num_envs // 2, 1)
        allowed = step_limit > 0
        may_begin = has_turn & has_room & allowed & (self.credit >= 0)
        began = tf.where(first, may_begin, self.began)

        # A step is paid for one step late. Else one that is spent on a reset could take the credit of each trial.
        earned = earnings * tf.cast(allowed, tf.float64)
        credit = self.credit + earned - _count(self.greedy)
        granted = step_limit * tf.cast(began, tf.float64)
        remaining = tf.maximum(self.steps_left - 1, 0)
        steps_left = tf.where(first, granted, remaining)
        return Trials(began, steps_left, credit)

    def concluded(self, ended: Tensor) -> Tensor:
        """Whether the step is a trial's last, given whether it is the episode's."""
        return self.greedy & (ended | (self.steps_left <= 1))


def _count(flags: Tensor) -> Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.float64))
