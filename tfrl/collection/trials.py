"""Greedy trials: episodes of training that take a stochastic policy's most likely actions, to see what those score."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor


class Trials(NamedTuple):
    """Where each environment of a batch stands at one step. Each field is [batch], or [time, batch] for a rollout."""

    began: Tensor  # whether its episode began as a trial
    steps_left: Tensor  # of the trial, this one included. After them, the episode goes on with drawn actions.
    credit: Tensor  # the greedy steps that it has earned, less those that it took

    @classmethod
    def none(cls, num_envs: int) -> "Trials":
        """A batch without a trial under way."""
        zeros = tf.zeros([num_envs], tf.float64)
        return cls(tf.zeros([num_envs], tf.bool), zeros, zeros)

    @property
    def greedy(self) -> Tensor:
        """Whether the step takes the most likely action."""
        return self.steps_left > 0

    def advance(self, first: Tensor, share: float, step_limit: Tensor) -> "Trials":
        """Where the batch stands at the next step.

        Args:
            first: [batch], true where that step starts an episode.
            share: Of the batch's steps, how many are greedy in the long run.
            step_limit: The most steps of a new trial, which may loop without end. At 0, none begins.
        """
        earnings = _earnings(first.shape[0], share)
        allowed = (earnings > 0) & (step_limit > 0)
        # A step is paid for one step late. Else one that is spent on a reset could take the credit of each trial.
        began = tf.where(first, allowed & (self.credit >= 0), self.began)
        credit = self.credit + earnings * tf.cast(allowed, tf.float64) - tf.cast(self.greedy, tf.float64)
        steps_left = tf.where(first, step_limit * tf.cast(began, tf.float64), tf.maximum(self.steps_left - 1, 0))
        return Trials(began, steps_left, credit)

    def concluded(self, ended: Tensor) -> Tensor:
        """Whether the step is a trial's last, given whether it is the episode's."""
        return self.greedy & (ended | (self.steps_left <= 1))


def _earnings(num_envs: int, share: float) -> np.ndarray:
    """The credit that each environment earns in a step. As few as possible share it, so that trials end early."""
    total = num_envs * share
    count = math.ceil(total)
    return np.where(np.arange(num_envs) < count, total / count, 0.0)
