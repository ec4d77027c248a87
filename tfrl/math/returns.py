"""Returns and advantages. Every argument is [time, ...], and an episode may end at any step."""

import tensorflow as tf
from tensorflow import Tensor


def discounted_returns(
    reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, *, discount: float
) -> Tensor:
    """The discounted sum of the rewards from each step to the end of its episode.

    Args:
        reward: The reward for each step.
        next_value: The value of each step's real successor. It stands in for the rewards that a time limit, or the
            end of the data, cuts off.
        terminated: True where the episode is over, and nothing follows.
        truncated: True at a time limit.
        discount: Between 0 and 1.
    """
    reward, terminated, truncated = _tensors(reward, terminated, truncated)
    # The end of the data counts as a time limit.
    is_cut = tf.concat([truncated[:-1], tf.ones_like(truncated[-1:])], axis=0)
    bootstrap = _unless(terminated | ~is_cut, tf.cast(next_value, reward.dtype))
    return discounted_sums(reward + discount * bootstrap, terminated | is_cut, discount)


def generalized_advantages(
    reward: Tensor,
    value: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    *,
    discount: Tensor | float,
    gae_lambda: float,
) -> Tensor:
    """Generalised advantage estimates (Schulman et al. 2016).

    `value` is the value of each step's observation; the other tensors are those of `discounted_returns`.
    """
    reward, terminated, truncated = _tensors(reward, terminated, truncated)
    bootstrap = _unless(terminated, tf.cast(next_value, reward.dtype))
    error = reward + discount * bootstrap - tf.cast(value, reward.dtype)
    return discounted_sums(error, terminated | truncated, discount * gae_lambda)


def discounted_sums(values: Tensor, stop: Tensor, discount: Tensor | float) -> Tensor:
    """sums[t] = values[t] + discount * sums[t + 1], without the second term where `stop` is true."""

    def accumulate(later: Tensor, step: tuple[Tensor, Tensor]) -> Tensor:
        value, stops_here = step
        return value + discount * _unless(stops_here, later)

    return tf.scan(accumulate, (values, stop), tf.zeros_like(values[0]), reverse=True)


def _unless(condition: Tensor, values: Tensor) -> Tensor:
    # Select rather than multiply: a terminal state's value may be NaN.
    return tf.where(condition, tf.zeros_like(values), values)


def _tensors(reward: Tensor, terminated: Tensor, truncated: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    reward = tf.convert_to_tensor(reward)
    if not reward.dtype.is_floating:
        reward = tf.cast(reward, tf.float32)
    terminated = tf.cast(terminated, tf.bool)
    truncated = tf.cast(truncated, tf.bool)
    if not all(reward.shape.is_compatible_with(each.shape) for each in (terminated, truncated)):
        shapes = f"{reward.shape}, {terminated.shape} and {truncated.shape}"
        raise ValueError(f"reward, terminated and truncated need one shape, not {shapes}.")
    return reward, terminated, truncated
