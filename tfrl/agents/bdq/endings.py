"""Whether reaching a goal ends an episode, as the task's real steps show."""

import math

import tensorflow as tf
from tensorflow import Tensor

from tfrl.extend import GoalSteps, Verdict

#: Two steps are equally close to their goals if they differ by less than this share of the furthest step.
_ROUNDING = 1e-4


class Endings:
    """Ends relabelled steps where the task would have.

    `compute_terminated` may not be the whole truth, since a wrapper can end episodes at the goal, or let them go on.
    """

    def __init__(self) -> None:
        self._untold = GoalEndings()
        # The real steps that `compute_terminated` ends: those that went on, less those that did end.
        self._told_going_on = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = self._untold.variables | {"told_going_on": self._told_going_on}

    def of_relabeled(self, steps: GoalSteps, verdict: Verdict) -> Tensor:
        """Learns from the real steps, and gives whether each ends its episode for its other goal."""
        presumes = verdict.terminated is None
        never = tf.zeros_like(steps.terminated)
        told = never if verdict.terminated is None else verdict.terminated
        real_told = never if verdict.real_terminated is None else verdict.real_terminated
        self._told_going_on.assign_add(_going_on_less_ended(steps.terminated, steps.valid & real_told))
        self._untold.observe(verdict.real_closeness, steps.terminated, steps.valid & ~real_told)

        def ends(is_told: Tensor, closeness: Tensor) -> Tensor:
            return tf.where(is_told, self._told_going_on <= 0, self._untold.ends(closeness, presumes=presumes))

        # An ending that was not for the real goal, such as a crash, happens whatever the goal.
        ends_anyway = steps.terminated & ~ends(real_told, verdict.real_closeness)
        return ends_anyway | ends(told, verdict.closeness)


class GoalEndings:
    """Learns how close to its goal a step must come to end its episode, if any closeness does.

    Closeness is a `Verdict`'s: 0 at the goal, and negative elsewhere. Reaching a goal ends an episode if some real step
    has ended one from closer than any that went on. Where all steps that miss are equally far, as with a sparse reward,
    that may be presumed from the start, since a real success may be long in coming. Real hits that go on overrule both.
    """

    def __init__(self) -> None:
        # The largest value so far of: a miss that went on, the negative of that, and a step that ended its episode.
        self._largest = tf.Variable(tf.zeros([3]), trainable=False)
        self._is_seen = tf.Variable(tf.zeros([3], tf.bool), trainable=False)
        # The hits that went on, less those that ended. A count, since rounding may make a hit of a rare near miss.
        self._hits_going_on = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {"largest": self._largest, "is_seen": self._is_seen, "hits_going_on": self._hits_going_on}

    def observe(self, closeness: Tensor, terminated: Tensor, valid: Tensor) -> None:
        """Takes in real steps, [row]."""
        is_hit = valid & (closeness >= 0)
        went_on = valid & ~is_hit & ~terminated
        values = tf.stack([closeness, -closeness, closeness])
        counts = tf.stack([went_on, went_on, valid & terminated])
        largest = tf.reduce_max(tf.where(counts, values, -math.inf), axis=1)
        largest = tf.maximum(largest, self._extremes())

        is_seen = largest > -math.inf
        self._largest.assign(tf.where(is_seen, largest, 0.0))
        self._is_seen.assign(is_seen)
        self._hits_going_on.assign_add(_going_on_less_ended(terminated, is_hit))

    def ends(self, closeness: Tensor, *, presumes: bool = True) -> Tensor:
        """Whether steps that are so close to their goals end their episodes for that reason."""
        closest_miss, furthest_distance, closest_ending = tf.unstack(self._extremes())
        margin = _ROUNDING * tf.maximum(furthest_distance, 0.0)
        threshold = closest_miss + margin

        is_sparse = -furthest_distance >= closest_miss - margin
        goals_end = ((is_sparse & presumes) | (closest_ending > threshold)) & (self._hits_going_on <= 0)
        return goals_end & ((closeness > threshold) | (closeness >= 0))

    def _extremes(self) -> Tensor:
        return tf.where(self._is_seen, self._largest, -math.inf)


def _going_on_less_ended(terminated: Tensor, counts: Tensor) -> Tensor:
    votes = tf.where(terminated, -1, 1) * tf.cast(counts, tf.int32)
    return tf.cast(tf.reduce_sum(votes), tf.int64)
