"""Finding out in training whether a policy keeps its limits, and whether it would keep them without its draws."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.envs.collection.own_way import OwnWay, Returns, kept_share, standard_error
from tfrl.policies.evaluation import COST_ROUNDING

#: By how many standard errors greedy trials must stay under a limit.
_TO_BE_SAFE = 2.0
#: Fewer trials than this say too little of their own spread.
_TRIALS_FOR_A_SPREAD = 5
#: Within this share of a limit, a total counts as being at it, as far as noise allows.
_NEAR = 0.05
#: A mean that is over its limit by the first number of standard errors may be noise. By the second, it is not.
_NOISE_RANGE = (0.5, 2.0)
#: The check is made at every iteration, so it takes so many standard errors to give up return for a limit.
_BEYOND_DOUBT = 3.0


class _Account(NamedTuple):
    """One key's limit, and its totals in recent episodes."""

    limit: float
    drawn: Returns
    greedy: Returns

    def is_broken_by(self, episodes: Returns) -> bool:
        """Training holds the mean at a limit that binds, so a mean that is a little over it proves nothing."""
        error = episodes.standard_error
        least, most = _NOISE_RANGE
        allowance = min(max(_NEAR * abs(self.limit), least * error), most * error)
        return episodes.mean > self._ceiling + allowance

    @property
    def draws_overspend(self) -> bool:
        """Whether drawn episodes are over the limit beyond all doubt."""
        return self.drawn.mean > self._ceiling + _NEAR * abs(self.limit) + _BEYOND_DOUBT * self.drawn.standard_error

    @property
    def greedy_is_safe(self) -> bool:
        """Whether greedy trials clearly keep the limit, or at least cost less than the draws that break it."""
        variance = self.greedy.variance
        if self.greedy.effective_count < _TRIALS_FOR_A_SPREAD:
            variance = self.greedy.joined(self.drawn).variance
        highest = self.greedy.mean + _TO_BE_SAFE * math.sqrt(variance / self.greedy.effective_count)
        return highest <= max(self._ceiling, self.drawn.mean)

    @property
    def binds(self) -> bool:
        margin = _NEAR * abs(self.limit) + _TO_BE_SAFE * standard_error(self.greedy, self.drawn)
        return self.drawn.mean + margin > self.limit

    @property
    def _ceiling(self) -> float:
        return self.limit + COST_ROUNDING * abs(self.limit)


class Spending:
    """The recent totals of each limited key, in drawn episodes and in greedy trials.

    Training holds the drawn policy to the limits. The best policy under a limit often has to mix its actions, so the
    greedy one takes its place only on evidence.

    Attributes:
        draws: The verdict, which takes the place of that of `own_way`.
        variables: All zero before training.
    """

    def __init__(self, limits: Mapping[str, float], own_way: OwnWay) -> None:
        self._limits = limits
        self._own_way = own_way
        nothing = np.zeros([len(limits), 2, len(Returns._fields)])
        self.variables = {"totals": tf.Variable(nothing, trainable=False)}
        self.reload()

    def reload(self) -> None:
        """Takes on what the variables were restored to."""
        stored = self.variables["totals"].numpy().tolist()
        self._accounts = {}
        for (key, limit), (drawn, greedy) in zip(self._limits.items(), stored, strict=True):
            self._accounts[key] = _Account(limit, Returns(*drawn), Returns(*greedy))
        self.draws = self._must_draw()

    def observe(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Counts an iteration's episodes. Returns its metrics, with `broken_limits` in place of those of `Costs`."""
        metrics = dict(metrics)
        counts = {way: metrics.pop(f"{way}_costs/count") for way in ("drawn", "greedy")}

        def new(way: str, key: str) -> Returns:
            mean = metrics.pop(f"{way}_costs/mean/{key}")
            mean_square = metrics.pop(f"{way}_costs/square/{key}")
            return Returns.of(counts[way], mean, mean_square)

        kept = kept_share(metrics["steps"], metrics["new_steps"], counts["greedy"])
        for key, account in self._accounts.items():
            drawn = account.drawn.faded(kept).joined(new("drawn", key))
            greedy = account.greedy.faded(kept).joined(new("greedy", key))
            self._accounts[key] = _Account(account.limit, drawn, greedy)
        totals = [[account.drawn, account.greedy] for account in self._accounts.values()]
        self.variables["totals"].assign(np.array(totals, np.float64), read_value=False)
        self.draws = self._must_draw()
        return metrics | {"broken_limits": len(self.broken())}

    def broken(self) -> dict[str, float]:
        """The recent mean total of each key whose limit the policy does not keep. It is NaN if no episode has ended."""
        means = {}
        for key, account in self._accounts.items():
            episodes = account.drawn if self.draws else account.greedy
            if not episodes.squared_weight:
                means[key] = math.nan
            elif account.is_broken_by(episodes):
                means[key] = episodes.mean
        return means

    def _must_draw(self) -> bool:
        accounts = self._accounts.values()
        if not all(each.drawn.squared_weight and each.greedy.squared_weight for each in accounts):
            return True
        if not all(each.greedy_is_safe for each in accounts):
            return True
        if any(each.is_broken_by(each.drawn) for each in accounts):
            return self._own_way.draws and not any(each.draws_overspend for each in accounts)
        # Greedy actions that spend less than the limit allows are likely to earn less too.
        if any(each.binds for each in accounts):
            return not self._own_way.greedy_earns_more
        return self._own_way.draws


def complaint(key: str, limit: float, mean: float) -> str:
    """What to tell the user of a limit that `Spending.broken` lists."""
    if math.isnan(mean):
        return (
            f"The limit of {limit:g} on {key!r} is not known to be met: no episode has ended. Train for longer, or "
            "give the task a time limit."
        )
    return (
        f"The limit of {limit:g} on {key!r} is not met: the policy's recent episodes total {mean:.5g} on average. "
        "Train for longer, or raise cost_limits if no policy can meet it."
    )
