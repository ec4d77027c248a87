"""Steep stretches of a field that are no switches, such as a narrow tanh.

The state is accurate after any short step across one, but its gradient is made inside. So a step whose slopes leap is
taken in pieces. Where the time cannot resolve those, the solve goes on, and only its gradient is refused.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import overwrite, select
from tfrl.problems.ode.steppers import Trial

_LEAST_SHARE = 0.02  # Of an entry's top speed.
_PIECES = 5  # The fewest steps through a leap.
_FINEST = 8  # In resolutions of the time. The backward pass needs room for shorter steps still.
_SHRINKAGE = 0.4
_ROUGH_DETAIL = 8


class Leaps(NamedTuple):
    """What each row has seen of its slopes, [batch, size]."""

    top_speed: Tensor
    ahead: Tensor  # The leap that a rejected trial has met, or 0,
    until: Tensor  # [batch], and the time by which it is over.
    alarms: Tensor  # [batch], the trials that it has made to fail.
    is_rough: Tensor  # [batch]: whether the latest trial may hold a leap, or a part of one.
    blind: Tensor  # The largest leap inside a step that could be no shorter,
    blind_time: Tensor  # and when that was.

    @staticmethod
    def none(state: Tensor) -> "Leaps":
        zeros = tf.zeros_like(state)
        long_ago = zeros[:, 0] - np.inf
        alarms = tf.zeros_like(long_ago, tf.int32)
        return Leaps(
            top_speed=zeros,
            ahead=zeros,
            until=long_ago,
            alarms=alarms,
            is_rough=alarms > 0,
            blind=zeros,
            blind_time=zeros,
        )

    def judge(
        self, trial: Trial, start: Tensor, end: Tensor, resolution: Tensor, least_share: Tensor
    ) -> tuple["Leaps", Trial]:
        """Rejects a trial that takes too much of a leap at once."""
        if not trial.slopes:
            return self, trial
        # The slopes of a step that is far too long say nothing about the field.
        slopes = tf.stack(list(trial.slopes.values()))
        is_plausible = (trial.stable | (trial.error <= 1))[:, None] & tf.reduce_all(tf.math.is_finite(slopes), axis=0)
        slopes = tf.where(is_plausible, slopes, 0)
        top_speed = tf.maximum(self.top_speed, tf.reduce_max(tf.abs(slopes), axis=0))
        spread = tf.reduce_max(slopes, axis=0) - tf.reduce_min(slopes, axis=0)
        is_large = spread > least_share[:, None] * top_speed
        slowest, middle, fastest = _sorted_rates(slopes, list(trial.slopes))
        # A sample that falls inside a leap divides it between two parts of the step.
        is_leap = is_large & ((fastest > 5 * middle) | (fastest > 30 * slowest))
        is_uneven = is_large & (fastest > 5 * slowest)

        is_ahead = start < self.until
        known = tf.where(is_ahead[:, None], self.ahead, 0)
        alarms = tf.where(is_ahead, self.alarms, 0)
        ahead = tf.where(is_leap, tf.maximum(known, spread), known)
        # A leap that is still one in a shorter step is real, and is taken in pieces even once they look smooth.
        is_real = (alarms >= 2)[:, None] & (ahead > 0)
        too_much = (is_leap | is_real) & (spread > ahead / _PIECES)

        is_hasty = tf.reduce_any(too_much, axis=1)
        can_shrink = end - start > _FINEST * resolution
        rejected = is_hasty & can_shrink
        until = tf.where(rejected, end, self.until)
        # A step over more than half of what remains would most likely run into the leap again.
        halfway = tf.maximum(tf.math.divide_no_nan(until - end, 2 * (end - start)), 1)
        most_growth = overwrite(rejected, _SHRINKAGE, tf.where(end < until, halfway, np.inf))
        error = tf.where(rejected, tf.maximum(trial.error, 2), trial.error)
        judged = trial._replace(error=error, growth=tf.minimum(trial.growth, most_growth))

        is_blind = too_much & ~can_shrink[:, None] & (spread > self.blind)
        blind = tf.where(is_blind, spread, self.blind)
        blind_time = tf.where(is_blind, end[:, None], self.blind_time)
        alarms += tf.cast(rejected, tf.int32)
        is_rough = tf.reduce_any(is_uneven, axis=1) | (alarms == 1)
        return Leaps(top_speed, ahead, until, alarms, is_rough, blind, blind_time), judged

    def detail(self, pace: Tensor) -> Tensor:
        """The `pace` of the latest trial, as a measure of how fine the detail of the field is there."""
        return tf.where(self.is_rough, pace / _ROUGH_DETAIL, pace)

    def after_step(self, before: "Leaps", is_whole: Tensor) -> "Leaps":
        """What a trial met has not happened if it was rejected, or cut at a surface."""
        blind, blind_time = select(is_whole, (self.blind, self.blind_time), (before.blind, before.blind_time))
        return self._replace(blind=blind, blind_time=blind_time)

    def blind_jump(self) -> Tensor:
        """[batch], the time of a leap that no step could look into, or infinity."""
        matters = self.blind > _LEAST_SHARE * self.top_speed
        return tf.reduce_min(tf.where(matters, self.blind_time, np.inf), axis=1)


def least_leap(rtol: float, noise: Tensor) -> Tensor:
    """[batch], the share of an entry's top speed below which a leap is left to the tolerance.

    Args:
        noise: [batch], the share of an entry's motion that rounding makes.
    """
    return tf.maximum(tf.maximum(100 * noise, 600 * rtol), _LEAST_SHARE)


def _sorted_rates(slopes: Tensor, fractions: Sequence[float]) -> tuple[Tensor, Tensor, Tensor]:
    """How fast the slopes change in the three parts of a step between four samples, slowest first."""
    rates = tf.abs(slopes[1:] - slopes[:-1]) / np.diff(fractions)[:, None, None]
    slowest = tf.reduce_min(rates, axis=0)
    fastest = tf.reduce_max(rates, axis=0)
    return slowest, tf.reduce_sum(rates, axis=0) - slowest - fastest, fastest
