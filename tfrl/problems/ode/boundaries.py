"""Times that all rows share, at which a solve must stop."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.solution import count_below, resolution


class Stops:
    """Some times, [count], in any order. Those outside the horizon are never reached."""

    def __init__(self, times: Tensor) -> None:
        self.count: int = times.shape[0]
        self.order = tf.argsort(times, stable=True) if self.count > 1 else tf.zeros([self.count], tf.int32)
        infinity = tf.constant([np.inf], times.dtype)
        self._padded = tf.concat([-infinity, tf.gather(times, self.order), infinity], axis=0)

    def below(self, time: Tensor, *, inclusive: bool = False) -> Tensor:
        """How many lie before each time."""
        if not self.count:
            return tf.zeros_like(time, tf.int32)
        return count_below(self._padded[1:-1, None], time[..., None], inclusive=inclusive)[..., 0]

    def around(self, time: Tensor, *, after: bool) -> tuple[Tensor, Tensor]:
        """The two, perhaps infinite, between which a row is just after `time`, or just before it."""
        if not self.count:
            return tf.fill(time.shape, self._padded[0]), tf.fill(time.shape, self._padded[1])
        index = self.below(time, inclusive=after)
        return tf.gather(self._padded, index), tf.gather(self._padded, index + 1)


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
