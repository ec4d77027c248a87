"""Finding out in training whether a stochastic policy relies on its draws."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

#: No trial begins before so many steps of the run.
_FIRST_STEPS = 1_000
#: A trial is cut short at this multiple of a drawn episode's length, though not before so many steps.
_LENGTH_MULTIPLE = 10
_LEAST_STEP_LIMIT = 100
#: An episode's weight grows with this power of its time in the run, and fades over so many later trials.
_RECENCY = 6
_TRIALS_REMEMBERED = 64
#: By how many standard errors greedy returns must fall short for the policy to take up drawing, and to keep to it.
_TO_DRAW = 2.5
_TO_KEEP_DRAWING = 1.5
#: Below this share of the returns' size, a difference is float64's rounding.
_ROUNDING = 1e-9


class Returns(NamedTuple):
    """Weighted sums over episodes."""

    weight: float
    squared_weight: float
    total: float
    squares: float
    steps: float

    @classmethod
    def of(cls, count: float, mean: float, mean_square: float, length: float = 0.0) -> "Returns":
        """So many episodes, each of weight 1. If there are none, their means may be NaN."""
        if not count:
            return cls(0.0, 0.0, 0.0, 0.0, 0.0)
        return cls(count, count, count * mean, count * mean_square, count * length)

    @property
    def mean(self) -> float:
        return self.total / self.weight

    @property
    def variance(self) -> float:
        return max(self.squares / self.weight - self.mean**2, 0.0)

    @property
    def effective_count(self) -> float:
        """The number of equal episodes whose mean is as precise (Kish 1965)."""
        return self.weight**2 / self.squared_weight

    @property
    def standard_error(self) -> float:
        """That of the mean."""
        return math.sqrt(self.variance / self.effective_count)

    def faded(self, factor: float) -> "Returns":
        """The same episodes, with each weight multiplied."""
        return Returns(
            weight=factor * self.weight,
            squared_weight=factor**2 * self.squared_weight,
            total=factor * self.total,
            squares=factor * self.squares,
            steps=factor * self.steps,
        )

    def joined(self, other: "Returns") -> "Returns":
        return Returns(*(own + others for own, others in zip(self, other, strict=True)))


class OwnWay:
    """Compares recent greedy trials with recent drawn episodes. The policy draws while they clearly score less.

    Attributes:
        draws: The verdict.
        variables: All zero before training, and in a checkpoint that lacks them.
    """

    def __init__(self) -> None:
        # The state is worked on in Python, where it costs least, and written through to the variables.
        self.draws = False
        self._drawn = self._greedy = Returns.of(0, math.nan, math.nan)
        start = {"draws": 0.0, "step_limit": 0.0, "returns": np.array([self._drawn, self._greedy])}
        self.variables = {name: tf.Variable(each, dtype=tf.float64, trainable=False) for name, each in start.items()}

    @property
    def step_limit(self) -> tf.Variable:
        """The most steps that a new trial may take. It is 0 while there is nothing to compare one with."""
        return self.variables["step_limit"]

    @property
    def greedy_earns_more(self) -> bool:
        """Whether recent trials have clearly scored more than drawn episodes."""
        has_both = bool(self._greedy.squared_weight and self._drawn.squared_weight)
        return has_both and _falls_short(self._drawn, self._greedy, _TO_DRAW)

    def decide(self, draws: bool) -> None:
        """Sets the verdict, which stands until the next trial ends."""
        if draws != self.draws:
            self.draws = draws
            self.variables["draws"].assign(float(draws))

    def reload(self) -> None:
        """Takes on what the variables were restored to."""
        self.draws = bool(self.variables["draws"].numpy())
        self._drawn, self._greedy = map(Returns._make, self.variables["returns"].numpy().tolist())

    def observe(self, new_drawn: Returns, new_greedy: Returns, steps: float, new_steps: float) -> None:
        """Counts the episodes and trials that ended in the last `new_steps` of a run's `steps`."""
        kept = kept_share(steps, new_steps, new_greedy.weight)
        drawn = self._drawn.faded(kept).joined(new_drawn)
        greedy = self._greedy.faded(kept).joined(new_greedy)
        self._drawn = drawn
        self._greedy = greedy
        self.variables["returns"].assign(np.array([drawn, greedy], np.float64), read_value=False)
        if not drawn.squared_weight:
            return
        if steps >= _FIRST_STEPS:
            limit = max(_LEAST_STEP_LIMIT, round(_LENGTH_MULTIPLE * drawn.steps / drawn.weight))
            self.step_limit.assign(np.float64(limit), read_value=False)
        # Between trials the policy goes on learning, so drawn episodes would be compared with an older policy's.
        if new_greedy.weight:
            standard_errors = _TO_KEEP_DRAWING if self.draws else _TO_DRAW
            self.decide(_falls_short(greedy, drawn, standard_errors))


def kept_share(steps: float, new_steps: float, new_trials: float) -> float:
    """What earlier episodes keep of their weight, over the last `new_steps` of a run's `steps`."""
    kept_for_age = (1 - new_steps / steps) ** _RECENCY
    kept_for_trials = math.exp(-new_trials / _TRIALS_REMEMBERED)
    return kept_for_age * kept_for_trials


def standard_error(first: Returns, second: Returns) -> float:
    """That of a difference of two means. The variance is that of all episodes together, so that one trial suffices."""
    variance = first.joined(second).variance
    return math.sqrt(variance * (1 / first.effective_count + 1 / second.effective_count))


def _falls_short(own: Returns, rival: Returns, standard_errors: float) -> bool:
    """A test of two means."""
    shortfall = rival.mean - own.mean
    rounding = _ROUNDING * abs(own.joined(rival).mean)
    return shortfall > standard_errors * standard_error(own, rival) + rounding
