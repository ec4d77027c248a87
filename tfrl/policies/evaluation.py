"""What a policy scored on a task."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np

#: Below this share of a limit, an excess is the rounding of float32 costs.
COST_ROUNDING = 1e-6


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """What was measured. Each array has a value for each episode.

    Attributes:
        returns: The sum of its rewards.
        lengths: Its steps.
        info: For each info key, the value at its last step, or NaN.
        totals: For each info key, the sum over the steps that have a value, or NaN if none has.
        violation: On a problem with constraints, their largest value on the way: above 0, one was broken. Else None.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    totals: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    violation: np.ndarray | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        """The population's standard deviation of the returns: it divides by their number, not by one less."""
        return float(self.returns.std())

    @property
    def confidence_interval(self) -> tuple[float, float]:
        """A 95% interval for the expected return, by Student's t."""
        from scipy import special  # Slow to import, and seldom needed.

        freedom = len(self.returns) - 1
        margin = float(special.stdtrit(freedom, 0.975)) * self.std / math.sqrt(freedom) if freedom else math.inf
        return self.mean - margin, self.mean + margin

    def excess(self, limits: Mapping[str, float]) -> float:
        """The most by which a mean of `totals` is over its limit, as a share of any limit but 0. It is 0 if none is."""
        worst = 0.0
        for key, limit in limits.items():
            if key not in self.totals or np.isnan(self.totals[key]).any():
                raise ValueError(
                    f"{key!r} has a limit, but an evaluated episode has no total of it. Give it as a finite number in "
                    "the info of every step, and to evaluate, name it in info_keys."
                )
            over = float(self.totals[key].mean()) - limit
            if over > COST_ROUNDING * abs(limit):
                worst = max(worst, over / (abs(limit) or 1.0))
        return worst

    def __repr__(self) -> str:
        violation = "" if self.violation is None else f", worst_violation={self.violation.max():.6g}"
        return f"Evaluation(mean={self.mean:.6g}, std={self.std:.6g}, episodes={len(self.returns)}{violation})"
