"""The logs that TRPO imitates: what a policy should be where one shows an action, and whether a copy holds."""

import math
import zlib
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory
from tfrl.agents.trpo.rewards import RewardUnits
from tfrl.extend import Actions, Distributed, Encoder, Round, Transition
from tfrl.math.distributions import Distribution

# A copy as certain as its teacher could not explore, and so never improve.
_DEVIATION = 0.1
_ODDS = 50.0

_MOST_STRANGE_SHARE = 0.5
_MOST_SHORTFALL = 2.0  # In deviations of the log's rewards.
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


class Verdict(NamedTuple):
    """What a run's first rollout shows of its copy. Both are false in later rounds."""

    is_lost: Tensor  # The log showed only a corner of the task.
    has_failed: Tensor  # And outside it, the copy is of no use.


def judge(data: Distributed[Transition], round: Round, encoder: Encoder, rewards: RewardUnits) -> Verdict:
    """Call it before the statistics take the rollout in, while they are still the log's."""
    is_first = tf.cast(round.steps, tf.float64) == round.new_steps
    is_lost = is_first & (encoder.strange_share(data) > _MOST_STRANGE_SHARE)
    return Verdict(is_lost, has_failed=is_lost & rewards.fall_short(data, _MOST_SHORTFALL))


def loosen(actor: keras.Model, verdict: Verdict, initial_log_std: float) -> None:
    """Lets a copy that is lost explore as a new actor does, and shrinks the weights of one that has failed."""
    factor = tf.where(verdict.has_failed, _SHRINK, 1.0)
    for weight in actor.trainable_variables:
        held = weight.value.read_value()
        if weight.name == "log_std":
            weight.value.assign(tf.where(verdict.is_lost, initial_log_std, held))
        else:
            weight.value.assign(tf.cast(factor, held.dtype) * held)


def checksum(log: Memory) -> int:
    """A number that tells a log from a longer or a changed one."""
    total = 0
    for name in sorted(log.fields):
        total = zlib.crc32(log[name].tobytes(), total)
    return total
