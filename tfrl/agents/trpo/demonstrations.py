"""What a policy should be where a log shows one action."""

import math
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

# A copy as certain as its teacher could not explore, and so never improve.
_DEVIATION = 0.1
_ODDS = 50.0


def demonstrated(actions: Any, choice: Tensor, mask: Tensor) -> Any:
    """A narrow distribution around each row of `choice`."""
    size = actions.continuous.size if actions.continuous else 0
    outputs = [choice[:, :size], math.log(_DEVIATION) + 0 * choice[:, :size]] if size else []
    if branches := actions.branches:
        chosen = tf.one_hot(tf.cast(choice[:, size:], tf.int32), branches.widest)
        outputs.append(branches.unpad(math.log(_ODDS * (branches.widest - 1) + 1) * chosen))
    return actions.distribution(outputs if size else outputs[0], mask)
