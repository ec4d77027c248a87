"""What a solve remembers of its surfaces, for its next step and for the backward pass.

The surfaces are numbered: first the gaps of the switches, then the conditions of the events.
"""

from typing import NamedTuple

import numpy as np
from tensorflow import Tensor


class Impact(NamedTuple):
    """For each row, the modes during a step and the act that ends it."""

    modes: Tensor
    which: Tensor  # The surface, or -1.
    previous: Tensor  # The row's latest step before this one that ended in an act, or -1.
    anchor: Tensor  # The step that reached this instant.
    follows: Tensor  # Whether the surface was jumped across, so that its time is that of the cause.
    before: Tensor  # [batch, 1 + n], the time and the state just before the surface,
    after: Tensor  # and just past it, before any reset.


class Instant(NamedTuple):
    """The surfaces that were crossed together. Masks are [batch, surfaces]."""

    due: Tensor
    waiting: Tensor  # Those that have yet to act.
    follows: Tensor  # As in `Impact`.
    met: Tensor  # Their margins then, which only rounding keeps from zero.
    anchor: Tensor  # As in `Impact`.


class Watch(NamedTuple):
    """What each row carries from step to step."""

    modes: Tensor
    armed: Tensor  # [batch, events]
    touching: Tensor  # [batch, surfaces]: whether it has not left the surface since it crossed it.
    instant: Instant
    dip_end: Tensor  # Where the next step must end, to look closely at a dip.
    stride: Tensor  # The longest step in which the margins can be followed.
    stalls: Tensor  # Acts in a row that made no progress.
    which: Tensor  # The latest surface to act,
    latest: Tensor  # and its step.


def probes(size: int) -> np.ndarray:
    """[2, size], two directions in which to move the state by its tolerance, unlikely both to lie along a surface."""
    lengths = np.random.default_rng(0).uniform(1, 2, [2, size])
    alternating = (-1) ** np.arange(1, size + 1)
    return lengths * np.stack([np.ones(size), alternating])
