"""Whether reaching a goal ends an episode, as the task's real steps show."""

import math

import tensorflow as tf
from tensorflow import Tensor

#: Two steps are equally close to their goals if they differ by less than this share of the furthest step.
_ROUNDING = 1e-4


class GoalEndings:
    """Learns how close to its goal a step must come to end its episode, if any closeness does.

    Closeness is a `Verdict`'s: 0 at the goal, and negative elsewhere. Reaching a goal ends an episode if some real step
    has ended one from closer than any that went on. Where all steps that miss are equally far, as with a sparse reward,
    that is presumed from the start, since a real success may be long in coming. Real hits that go on overrule both.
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
        votes = tf.where(terminated, -1, 1) * tf.cast(is_hit, tf.int32)
        self._hits_going_on.assign_add(tf.cast(tf.reduce_sum(votes), tf.int64))

    def ends(self, closeness: Tensor) -> Tensor:
        """Whether steps that are so close to their goals end their episodes for that reason."""
        closest_miss, furthest_distance, closest_ending = tf.unstack(self._extremes())
        margin = _ROUNDING * tf.maximum(furthest_distance, 0.0)
        threshold = closest_miss + margin

        is_sparse = -furthest_distance >= closest_miss - margin
        goals_end = (is_sparse | (closest_ending > threshold)) & (self._hits_going_on <= 0)
        return goals_end & ((closeness > threshold) | (closeness >= 0))

    def _extremes(self) -> Tensor:
        return tf.where(self._is_seen, self._largest, -math.inf)
