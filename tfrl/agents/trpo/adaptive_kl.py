"""A KL bound that follows the returns."""

import tensorflow as tf
from tensorflow import Tensor

_WINDOW = 10
_CHANGE = 0.05
_FLOOR = 0.1


class AdaptiveKL:
    """A factor on the KL bound, after kvfrans/parallel-trpo.

    Every ten iterations it grows by 0.05 if the mean return rose, and otherwise shrinks by as much, within 0.1 to 1.
    A window in which no episode ended is extended.
    """

    def __init__(self) -> None:
        self._factor = _variable(1)
        # The sums over the window so far.
        self._iterations = _variable(0)
        self._episodes = _variable(0)
        self._total_return = _variable(0)
        # Any return beats this, so the first window counts as a rise.
        self._last_mean = _variable(tf.float32.min)
        self.variables = {
            "factor": self._factor,
            "iterations": self._iterations,
            "episodes": self._episodes,
            "total_return": self._total_return,
            "last_mean": self._last_mean,
        }

    def update(self, episodes: Tensor, total_return: Tensor) -> Tensor:
        """Counts an iteration in which so many episodes ended, and returns the factor."""
        iterations = self._iterations + 1
        episodes = self._episodes + episodes
        total_return = self._total_return + total_return
        window_ends = (iterations >= _WINDOW) & (episodes > 0)

        mean = tf.math.divide_no_nan(total_return, episodes)
        moved = tf.where(mean > self._last_mean, self._factor + _CHANGE, self._factor - _CHANGE)
        factor = tf.where(window_ends, tf.clip_by_value(moved, _FLOOR, 1), self._factor)
        self._factor.assign(factor)
        self._last_mean.assign(tf.where(window_ends, mean, self._last_mean))

        zero = tf.zeros([], tf.float64)
        self._iterations.assign(tf.where(window_ends, zero, iterations))
        self._episodes.assign(tf.where(window_ends, zero, episodes))
        self._total_return.assign(tf.where(window_ends, zero, total_return))
        return tf.cast(factor, tf.float32)


def _variable(start: float) -> tf.Variable:
    return tf.Variable(start, dtype=tf.float64, trainable=False)
