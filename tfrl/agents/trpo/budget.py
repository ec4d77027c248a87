"""How far each step may raise each cost, under proportional and integral control (after Stooke et al. 2020).

A linear model of a cost comes from the same few steps as the update, and flatters it. Feedback from the totals of real
episodes makes up for that. Errors are measured against what one step can change, so the gains have no units.
"""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.trpo.bounded_step import Bounds
from tfrl.extend import Distributed, Metrics, StoredNest, Transition, WeightAverage
from tfrl.math.moments import Moments

_PROPORTIONAL_GAIN = 0.5
_INTEGRAL_GAIN = 0.06
#: The most that a step is to lower a cost, in units of its reach. Past 1, the return's share of the step shrinks,
#: which a cost with a noisy gradient needs.
_MOST_EFFORT = 3.0
_LEAST_INTEGRAL = -0.9
#: The unit of error includes so many standard errors of the measured mean, so that noise never saturates the control.
_NOISE_WEIGHT = 2.0
#: The aim is under the limit by this share of that standard error, but by no more than the next share of the limit.
_MARGIN_OF_NOISE = 1 / 8
_LARGEST_MARGIN = 0.02
#: The error that a rollout without any cost stands for. Under a limit of 0, nothing else would ever ease the effort.
_ERROR_WITHOUT_COST = -0.1
#: What is left, at the least, of earlier episodes' weight.
_LEAST_MEMORY = 1e-3
#: A limit counts as binding for so many updates after it last changed a step.
_BINDING_UPDATES = 20
#: A limit that binds keeps the weights moving about it, so their mean then reaches so many times as far back.
_AVERAGING_AT_A_LIMIT = 3.0
#: A mean that older weights hold over a limit must forget them.
_AVERAGING_OVER_A_LIMIT = 0.2


class Budget:
    """Steers the mean total of each key to its limit, or leaves it alone below that.

    An update calls `measure`, takes a step within the control's `allowance`, and calls `settle` and `average`.
    """

    def __init__(self, limits: Mapping[str, float]) -> None:
        self._limits = limits
        zeros = tf.zeros([len(limits)], tf.float64)
        columns = tf.zeros([len(limits) + 1], tf.float64)
        # Of the latest episodes: each key's total, and the length.
        self._episodes = StoredNest(Moments(tf.zeros([], tf.float64), columns, columns))
        self._integral = tf.Variable(zeros, trainable=False)
        self._binding_updates = tf.Variable(0.0, trainable=False)
        self._averaged_totals = tf.Variable(zeros, trainable=False)
        self.variables = {
            "averaged_totals": self._averaged_totals,
            "episodes": self._episodes,
            "integral": self._integral,
            "binding_updates": self._binding_updates,
        }

    def measure(self, data: Distributed[Transition], cost_units: Tensor) -> "Control":
        """Takes in the episodes that ended in a rollout, and gives the control of the step that learns from it."""
        rollout_length = data.values[0].reward.shape[0]
        before = self._episodes.read()
        new = data.moments(_totals_and_lengths)
        memory = tf.maximum(1 - _pace(before, rollout_length), _LEAST_MEMORY)
        # Until the next episode ends, the last ones stand.
        faded_size = tf.where(new.size > 0, memory * before.size, before.size)
        episodes = before._replace(size=faded_size).merged(new)
        self._episodes.write(episodes)
        return Control(
            limits=self._limit_values(),
            cost_units=cost_units,
            episodes=episodes,
            pace=_pace(episodes, rollout_length),
            spent=data.mean(_amount_spent) > 0,
            integral=self._integral.read_value(),
        )

    def settle(self, control: "Control", bounds: Bounds) -> Metrics:
        """Ends an update, and returns its metrics."""
        is_active = bounds.multipliers > 0
        self._integral.assign(control.next_integral(bounds.reach, is_active))
        countdown = tf.maximum(self._binding_updates - 1, 0.0)
        self._binding_updates.assign(tf.where(tf.reduce_any(is_active), float(_BINDING_UPDATES), countdown))
        return {f"multiplier/{key}": bounds.multipliers[column] for column, key in enumerate(self._limits)}

    def average(self, weights: WeightAverage, updates: Tensor) -> None:
        """Moves the policy's mean of weights. What that spends is taken to be the same mean of the totals."""
        episodes = self._episodes.read()
        latest = episodes.mean[:-1]
        averaged = self._averaged_totals.read_value()
        limits = self._limit_values()
        is_over = averaged > limits + tf.maximum(_LARGEST_MARGIN * tf.abs(limits), _standard_error(episodes))
        is_stale = tf.reduce_any(is_over & (latest < averaged))
        usual = tf.where(self._binding_updates > 0, _AVERAGING_AT_A_LIMIT, 1.0)
        share = weights.follow(updates, tf.where(is_stale, _AVERAGING_OVER_A_LIMIT, usual))
        self._averaged_totals.assign(averaged + tf.cast(share, tf.float64) * (latest - averaged))

    def _limit_values(self) -> Tensor:
        return tf.constant(list(self._limits.values()), tf.float64)


class Control(NamedTuple):
    """Where the costs stand before a step. A `reach`, [key], is that of `Bounds`."""

    limits: Tensor
    cost_units: Tensor  # What 1 of each surrogate is, as the cost of one step in the user's units.
    episodes: Moments
    pace: Tensor  # The share of an episode that a rollout covers. The lower, the later a step's effect shows.
    spent: Tensor  # [key], whether any step of the rollout had a cost
    integral: Tensor

    def allowance(self, reach: Tensor) -> Tensor:
        """The most that the step may raise each cost, as a share of its reach. Below 0, it has to lower the cost."""
        effort = _PROPORTIONAL_GAIN * tf.sqrt(self.pace) * self._error(reach) + self.integral
        allowance = -tf.clip_by_value(effort, -2, _MOST_EFFORT)
        # The model of a cost that has not arisen, and has never had to be held, is only its critic's noise.
        is_idle = ~self.spent & (self.integral <= 0) & (self._totals <= self.limits)
        is_free = is_idle | (self.episodes.size == 0)
        return tf.where(is_free, 2.0, tf.cast(allowance, tf.float32))

    def next_integral(self, reach: Tensor, is_active: Tensor) -> Tensor:
        error = tf.clip_by_value(self._error(reach), -1, 1)
        eases = ~self.spent & (self._totals <= self.limits)
        error = tf.where(eases, tf.minimum(error, _ERROR_WITHOUT_COST), error)
        error *= tf.cast(self.episodes.size > 0, tf.float64)
        # A limit that leaves the step alone builds up no credit.
        floor = tf.where(is_active, tf.constant(_LEAST_INTEGRAL, tf.float64), tf.minimum(self.integral, 0))
        return tf.clip_by_value(self.integral + _INTEGRAL_GAIN * self.pace * error, floor, _MOST_EFFORT)

    @property
    def _totals(self) -> Tensor:
        return self.episodes.mean[:-1]

    def _error(self, reach: Tensor) -> Tensor:
        """How far each total is over its aim."""
        noise = _standard_error(self.episodes)
        aim = self.limits - tf.minimum(_MARGIN_OF_NOISE * noise, _LARGEST_MARGIN * tf.abs(self.limits))
        reach_in_episode = tf.cast(reach * self.cost_units, tf.float64) * self.episodes.mean[-1]
        # Over a long episode, the model promises to change a total by more than its whole size.
        size = tf.maximum(tf.abs(self._totals), tf.abs(self.limits))
        unit = tf.minimum(reach_in_episode, size) + _NOISE_WEIGHT * noise
        return tf.math.divide_no_nan(self._totals - aim, unit)


def _standard_error(episodes: Moments) -> Tensor:
    """[key], of the mean totals."""
    return tf.sqrt(tf.math.divide_no_nan(episodes.variance[:-1], episodes.size))


def _pace(episodes: Moments, rollout_length: int) -> Tensor:
    return rollout_length / tf.maximum(episodes.mean[-1], rollout_length)


def _totals_and_lengths(steps: Transition) -> tuple[Tensor, Tensor]:
    costs = steps.costs
    return tf.concat([costs.total, costs.length[..., None]], axis=-1), costs.complete


def _amount_spent(steps: Transition) -> Tensor:
    return tf.reduce_max(tf.where(steps.valid[..., None], tf.abs(steps.costs.amount), 0.0), axis=[0, 1])
