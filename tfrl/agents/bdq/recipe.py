"""What BDQ's settings stand for when they are "auto". They follow the kind of the action and the steps so far."""

import math

from gymnasium import spaces

from tfrl.agents.bdq.config import BDQConfig, Boltzmann, EpsilonGreedy, Exploration
from tfrl.agents.bdq.network import branches_of
from tfrl.extend import DiscreteActions, Schedule, TaskSpec

#: From so many dimensions of a Box on, the branches must work together, as a body's joints do.
_MANY_DIMENSIONS = 3

_MOST_ROWS = 300_000
_MOST_ROWS_OF_MANY_DIMENSIONS = 1_000_000
_MOST_BYTES = 2**31
_RECENCY_OF_MANY_DIMENSIONS = 2.0

#: The steps in which the learning rate first halves.
_FIRST_HALVING = 100_000


def bins_for(dimensions: int) -> int:
    """Fine steps pay where a few actions must be exact, and many need few bins to tell apart."""
    if dimensions < _MANY_DIMENSIONS:
        return 17
    return 7


def exploration(config: BDQConfig, actions: DiscreteActions) -> Exploration:
    """Among many dimensions, a value at random for one mostly upsets what the others are doing."""
    if config.exploration != "auto":
        return config.exploration
    if _has_many_dimensions(actions):
        return Boltzmann()
    return EpsilonGreedy()


def double_q(config: BDQConfig, actions: DiscreteActions) -> bool:
    """Among many dimensions two networks always disagree on some, and a double estimate is too low to try anything."""
    if config.double_q != "auto":
        return config.double_q
    return not _has_many_dimensions(actions)


def recency(config: BDQConfig, spec: TaskSpec) -> float:
    """A sum over branches fits only near the policy, so the more they work together, the sooner a row misleads."""
    if config.recency != "auto":
        return config.recency
    # Priorities are a rule of their own, and hindsight and sequences need the steps that follow a row.
    if config.prioritized or spec.goals or spec.recurrence:
        return 0.0
    if _has_many_dimensions(branches_of(spec)):
        return _RECENCY_OF_MANY_DIMENSIONS
    return 0.0


def memory_capacity(config: BDQConfig, actions: DiscreteActions, row_bytes: int) -> int:
    """A body that has learned not to fall makes no rows of falls, and falls again once the last are forgotten."""
    if config.memory_capacity != "auto":
        return config.memory_capacity
    rows = _MOST_ROWS
    if _has_many_dimensions(actions):
        rows = _MOST_ROWS_OF_MANY_DIMENSIONS
    return min(rows, _MOST_BYTES // row_bytes)


def learning_rate(config: BDQConfig) -> Schedule:
    """The length of the run is unknown. This steadies a short one, and never brings a long one to a halt."""
    if config.learning_rate_half_life == "auto":
        return Schedule("inverse", config.learning_rate, _FIRST_HALVING)
    return Schedule("exponential", config.learning_rate, config.learning_rate_half_life)


def _has_many_dimensions(actions: DiscreteActions) -> bool:
    boxes = [part for part in actions.parts.values() if isinstance(part, spaces.Box)]
    return sum(math.prod(box.shape) for box in boxes) >= _MANY_DIMENSIONS
