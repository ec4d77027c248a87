"""The logs that TRPO imitates: what a policy should be where one shows an action, and which log it was."""

import math
import zlib

import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory
from tfrl.extend import Actions
from tfrl.math.distributions import Distribution

# A copy as certain as its teacher could not explore, and so never improve.
_DEVIATION = 0.1
_ODDS = 50.0


def demonstrated(actions: Actions, choice: Tensor, mask: Tensor) -> Distribution:
    """A narrow distribution around each row of `choice`, in which the continuous entries come first."""
    outputs = []  # As an actor gives them.
    continuous_size = 0
    if actions.continuous:
        continuous_size = actions.continuous.size
        mean = choice[:, :continuous_size]
        log_std = tf.fill(tf.shape(mean), math.log(_DEVIATION))
        outputs += [mean, log_std]
    if branches := actions.branches:
        is_chosen = tf.one_hot(tf.cast(choice[:, continuous_size:], tf.int32), branches.widest)
        # With this lead, the choice has about `_ODDS` to 1 against all others of its branch together.
        lead = math.log(_ODDS * (branches.widest - 1) + 1)
        outputs.append(branches.unpad(lead * is_chosen))
    if actions.continuous:
        return actions.distribution(outputs, mask)
    (logits,) = outputs
    return actions.distribution(logits, mask)


def checksum(log: Memory) -> int:
    """A number that tells a log from a longer or a changed one."""
    total = 0
    for name in sorted(log.fields):
        total = zlib.crc32(log[name].tobytes(), total)
    return total
