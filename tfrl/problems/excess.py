"""Constraints as the costs of an environment."""

import tensorflow as tf
from tensorflow import Tensor

#: What an agent without limits says of such an environment.
UNLIMITED_ADVICE = (
    "Nothing enforces this task's constraints. Its info gives them as costs: train it with "
    'TRPOConfig(cost_limits={"cost": 0.0}), or add them to its cost.'
)


def excess_costs(at_start: Tensor, at_end: Tensor, duration: Tensor) -> dict[str, Tensor]:
    """Each constraint's excess over 0 times the time, by the trapezoid rule: `cost_0` and on, and their sum, `cost`.

    Args:
        at_start: [batch, k], the constraints' values where a step starts.
        at_end: [batch, k], where it ends.
        duration: [batch].
    """
    values = tf.stack([at_start, at_end])
    excess = tf.where(values <= 0, tf.zeros_like(values), values)  # A maximum under XLA may drop a NaN.
    integrals = duration[:, None] * tf.reduce_mean(excess, axis=0)
    costs = {f"cost_{index}": each for index, each in enumerate(tf.unstack(integrals, axis=1))}
    return {"cost": tf.reduce_sum(integrals, axis=1), **costs}
