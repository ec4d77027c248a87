"""Times that all rows share, at which a solve must stop."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.solution import count_below, resolution


class Interval(NamedTuple):
    """Two neighbouring stops. Before the first and after the last, one is infinite."""

    low: Tensor
    high: Tensor


class Stops:
    """Some times, [count], in any order. Those outside the horizon are never reached."""

    def __init__(self, times: Tensor) -> None:
        self.count: int = times.shape[0]
        self.order = tf.argsort(times, stable=True) if self.count > 1 else tf.zeros([self.count], tf.int32)
        infinity = tf.constant([np.inf], times.dtype)
        rising = tf.gather(times, self.order)
        self._padded = tf.concat([-infinity, rising, infinity], axis=0)

    def below(self, time: Tensor, *, inclusive: bool = False) -> Tensor:
        """How many lie before each time."""
        if not self.count:
            return tf.zeros_like(time, tf.int32)
        # As a batch of one row, since all rows share the times.
        rising = self._padded[1:-1, None]
        return count_below(rising, time[..., None], inclusive=inclusive)[..., 0]

    def around(self, time: Tensor, *, after: bool) -> Interval:
        """The stops between which a row is just after `time`, or just before it."""
        if not self.count:
            return Interval(tf.fill(time.shape, self._padded[0]), tf.fill(time.shape, self._padded[1]))
        index = self.below(time, inclusive=after)
        return Interval(tf.gather(self._padded, index), tf.gather(self._padded, index + 1))


class Jumps(Stops):
    """The times at which the functions of a system jump."""

    def __init__(self, times: Tensor, horizon: float) -> None:
        super().__init__(times)
        self._horizon = horizon

    def beside(self, time: Tensor, nodes: Tensor, *, after: bool) -> Tensor:
        """`nodes` [..., batch], kept within the horizon, and strictly between the jumps around `time` [batch].

        A function then takes the right side of a jump whether it tests with < or with <=.
        """
        if self.count:
            low, high = self.around(time, after=after)
            margin = tf.minimum(resolution(nodes, self._horizon) / 2, (high - low) / 2)
            nodes = tf.minimum(tf.maximum(nodes, low + margin), high - margin)
        return tf.clip_by_value(nodes, 0, self._horizon)
