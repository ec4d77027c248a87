"""Returns of several steps (Sutton and Barto 2018, section 7.1)."""

from typing import Generic, NamedTuple, TypeVar

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import select

T = TypeVar("T")
Nest = TypeVar("Nest")


class NStepReturn(NamedTuple, Generic[T]):
    """The rewards from each step on, up to where a value must stand in for the rest. All are [time, batch]."""

    reward: Tensor  # their discounted sum
    steps: Tensor  # how many there are, as float32
    last: T  # what was given for the last of those steps


def n_step_returns(reward: Tensor, stops: Tensor, per_step: T, *, steps: int, discount: float) -> NStepReturn[T]:
    """The return of up to `steps` steps from each step. It has fewer where it meets a stop, or the end of the data.

    Args:
        reward: [time, batch].
        stops: [time, batch], true for a step after which no return goes on.
        per_step: A nest of [time, batch, ...], such as the value of each step's successor.
    """
    length = reward.shape[0]
    stops |= tf.equal(tf.range(length), length - 1)[:, None]

    def ahead(values: Nest, distance: int) -> Nest:
        later = tf.minimum(tf.range(length) + distance, length - 1)
        return tf.nest.map_structure(lambda each: tf.gather(each, later), values)

    total = NStepReturn(reward, tf.ones_like(reward), per_step)
    goes_on = ~stops
    for distance in range(1, steps):
        longer = NStepReturn(
            reward=total.reward + discount**distance * ahead(reward, distance),
            steps=total.steps + 1,
            last=ahead(per_step, distance),
        )
        total = select(goes_on, longer, total)
        goes_on &= ~ahead(stops, distance)
    return total
