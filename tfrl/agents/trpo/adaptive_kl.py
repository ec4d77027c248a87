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
        start = {"factor": 1, "iterations": 0, "episodes": 0, "total_return": 0, "last_mean": tf.float32.min}
        self.variables = {name: tf.Variable(each, dtype=tf.float64, trainable=False) for name, each in start.items()}

    def update(self, episodes: Tensor, total_return: Tensor) -> Tensor:
        """Counts an iteration in which so many episodes ended, and returns the factor."""
        state = self.variables
        window = {
            "iterations": state["iterations"] + 1,
            "episodes": state["episodes"] + episodes,
            "total_return": state["total_return"] + total_return,
        }
        due = (window["iterations"] >= _WINDOW) & (window["episodes"] > 0)
        mean = tf.math.divide_no_nan(window["total_return"], window["episodes"])
        change = _CHANGE * (2 * tf.cast(mean > state["last_mean"], tf.float64) - 1)
        factor = tf.where(due, tf.clip_by_value(state["factor"] + change, _FLOOR, 1), state["factor"])
        state["factor"].assign(factor)
        state["last_mean"].assign(tf.where(due, mean, state["last_mean"]))
        for name, value in window.items():
            state[name].assign(tf.where(due, tf.zeros_like(value), value))
        return tf.cast(factor, tf.float32)
