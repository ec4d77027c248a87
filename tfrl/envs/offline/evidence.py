"""What an estimate of a policy's value is made from, and what it finds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfrl.envs.collection.rollout import Transition


class Evidence(NamedTuple):
    """Logged episodes, and the policy.

    Attributes:
        steps: Arrays of [row, ...], in the order of time.
        choose: Gives the policy's choices, as `steps.action` has the log's, from observations' leaves and masks.
        horizons: For each episode, the most steps that count from its start.
    """

    steps: Transition
    choose: Callable[[Sequence[np.ndarray], np.ndarray], np.ndarray]
    horizons: np.ndarray
    discount: float

    @property
    def episode_of_row(self) -> np.ndarray:
        return np.cumsum(self.steps.first) - 1


class Finding(NamedTuple):
    """What a model of the log says of the policy. Counts of decisions are an episode's, and are discounted.

    Attributes:
        mean: The expected return.
        standard_error: By which other episodes would have moved it.
        freedom: The degrees of freedom of that.
        doubt: How far the model's own faults may have moved it.
        decisions: How many the policy takes.
        unsupported: How many of those the scored episodes do not show.
        unknown: How many nothing in the log shows.
        stake: What one such decision may change.
    """

    mean: float
    standard_error: float
    freedom: int
    doubt: float
    decisions: float
    unsupported: float
    unknown: float
    stake: float
