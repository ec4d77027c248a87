"""The seeds that users give to memories and noise."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.settings import Natural, checked
from tfrl.math.seeds import make_seed


def as_seed(seed: Tensor | int | None) -> Tensor | None:
    """A stateless seed for a user's integer; anything else as it is."""
    if seed is None or tf.is_tensor(seed):
        return seed
    return make_seed(checked("seed", seed, Natural))
