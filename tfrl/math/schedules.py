"""Numbers that follow the step count."""

import math
from typing import Literal, NamedTuple

import tensorflow as tf
from tensorflow import Tensor


class Schedule(NamedTuple):
    """A learning rate or an epsilon as a function of the steps taken.

    Attributes:
        shape: After one `period`, "linear" has reached `end` and stays there; "exponential" and "inverse" have halved;
            and "inverse_sqrt" has fallen by the square root of two.
        start: The value at step 0.
        period: In steps. With None, the value stays at `start`.
        end: Where a linear schedule ends.
    """

    shape: Literal["linear", "exponential", "inverse", "inverse_sqrt"]
    start: float
    period: float | None
    end: float = 0.0

    def __call__(self, steps: Tensor) -> Tensor:
        """The value after `steps` steps, as float32."""
        period = self.period or math.inf
        time = tf.cast(steps, tf.float32) / period
        match self.shape:
            case "linear":
                progress = tf.minimum(time, 1.0)
                return (1 - progress) * self.start + progress * self.end
            case "exponential":
                return self.start * 0.5**time
            case "inverse":
                return tf.cast(self.start / (1 + tf.cast(steps, tf.float64) / period), tf.float32)
            case "inverse_sqrt":
                return self.start * tf.math.rsqrt(1 + time)
        raise ValueError(f"A schedule is linear, exponential, inverse or inverse_sqrt, not {self.shape!r}.")
