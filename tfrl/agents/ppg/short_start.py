"""A short horizon for the first updates, which teaches the direct way to the goal."""

from typing import NamedTuple

import numpy as np

from tfrl import ControlLoop, ControlProblem
from tfrl.extend import ProblemConfig
from tfrl.math.seeds import make_seed

_SHARE_OF_HORIZON = 1 / 8
_UPDATES = 100
_STARTS = 256


class ShortStart(NamedTuple):
    """Trajectories end at `horizon` in the first so many `updates`."""

    horizon: float
    updates: int


def short_start(problem: ControlProblem | ControlLoop, config: ProblemConfig) -> ShortStart | None:
    """The config's, or if it leaves that open, the one that the problem calls for.

    From starts all round a circle, the whole horizon teaches a policy to turn one way from all of them. No gradient
    leads from there to the shorter way round.
    """
    if config.short_until != "auto":
        if config.short_horizon is None:
            return None
        return ShortStart(config.short_horizon, config.short_until)
    if isinstance(problem, ControlLoop):
        return None
    if not _may_be_shortened(problem, config) or not _starts_all_round(problem):
        return None
    updates = _UPDATES
    if config.hold_time:
        updates = min(updates, config.hold_after)
    return ShortStart(_SHARE_OF_HORIZON * problem.horizon, updates)


def _may_be_shortened(problem: ControlProblem, config: ProblemConfig) -> bool:
    """Whether the start of the horizon poses the same task as all of it."""
    follows_the_clock = config.observe_time or problem.jump_times or problem.terminal_cost is not None
    has_later_hazards = problem.events or problem.constraints is not None
    return not (follows_the_clock or has_later_hazards or config.window)


def _starts_all_round(problem: ControlProblem) -> bool:
    """Whether some angle's starts have next to no mean direction."""
    if not problem.angles:
        return False
    starts = np.asarray(problem.initial_states(_STARTS, make_seed(0)))
    directions = np.exp(1j * starts[:, list(problem.angles)])
    resultant_lengths = np.abs(directions.mean(axis=0))
    return bool(resultant_lengths.min() < 0.5)
