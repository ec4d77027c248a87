"""The logs that TRPO imitates: what a policy should be where one shows an action, and whether a copy holds."""

import math
import zlib

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory
from tfrl.agents.trpo.rewards import RewardUnits
from tfrl.extend import Actions, Distributed, Encoder, Transition
from tfrl.math.distributions import Distribution

# A copy as certain as its teacher could not explore, and so never improve.
_DEVIATION = 0.1
_ODDS = 50.0

# A copy has failed if most of what it meets is unlike its log, and it earns so many deviations less than the log did.
_MOST_STRANGE_SHARE = 0.5
_MOST_SHORTFALL = 2.0
# Shrunken weights keep their direction, and learn as readily as new ones (Ash and Adams 2020).
_SHRINK = 0.3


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


def copy_fails(first_rollout: Distributed[Transition], encoder: Encoder, rewards: RewardUnits) -> Tensor:
    """Whether the log showed only a corner of the task. The statistics must still be the log's."""
    is_lost = encoder.strange_share(first_rollout) > _MOST_STRANGE_SHARE
    return is_lost & rewards.fall_short(first_rollout, _MOST_SHORTFALL)


def loosen(actor: keras.Model, when: Tensor) -> None:
    """Under a condition, shrinks a copy's weights. That also brings its deviation near 1, and its odds near even."""
    factor = tf.where(when, _SHRINK, 1.0)
    for weight in actor.trainable_variables:
        weight.value.assign(tf.cast(factor, weight.dtype) * weight.value)


def checksum(log: Memory) -> int:
    """A number that tells a log from a longer or a changed one."""
    total = 0
    for name in sorted(log.fields):
        total = zlib.crc32(log[name].tobytes(), total)
    return total
