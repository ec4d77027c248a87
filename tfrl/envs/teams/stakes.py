"""Telling members that cooperate from opponents, by their rewards. Nothing here needs TensorFlow."""

import math

import numpy as np

#: Below this share of the rewards' sizes, their sum is rounding.
_ROUNDING = 1e-6
#: Rewards are taken to cancel always after so many such steps, or so many at the end of an episode, and no other.
_CANCELLING_STEPS = 30
_CANCELLING_ENDINGS = 3
#: Their sum is taken for a constant after so many equal episodes, in which the members' shares differed.
_EQUAL_EPISODES = 30


class Stakes:
    """Watches whether anything changes the sum of the members' rewards, which is all that a team learns from.

    Attributes:
        cooperates: Whether something has.
    """

    def __init__(self) -> None:
        self.cooperates = False
        self._has_summed = False
        self._cancelling_steps = 0
        self._cancelling_endings = 0
        self._episodes = 0
        self._first: tuple[list[float], np.ndarray] | None = None
        self._shares_differ = False
        self.begin()

    @property
    def in_doubt(self) -> bool:
        """Whether more episodes may show a game between opponents."""
        if self._has_summed:
            return self._shares_differ and self._episodes < _EQUAL_EPISODES
        return not self._episodes or self._cancelling_steps > 0

    def begin(self) -> None:
        """Starts an episode."""
        self._steps = 0
        self._timing = 0.0
        self._shares = np.zeros(())

    def add(self, rewards: np.ndarray, *, final: bool) -> None:
        """Takes each member's reward for a step. At the end of an episode, it raises if they always cancel."""
        if self.cooperates:
            return
        total = rewards.sum()
        size = np.abs(rewards).sum()
        if not math.isfinite(total):  # Training explains that.
            self.cooperates = True
            return
        if abs(total) > _ROUNDING * size:
            self._has_summed = True
        elif size:
            self._cancelling_steps += 1
            self._cancelling_endings += final
        self._steps += 1
        self._timing += self._steps * total
        self._shares = self._shares + rewards
        if final:
            self._end()

    def require_no_fixed_prize(self) -> None:
        """Raises if the members only vie for one. That is for random play: a good team may win the same each time."""
        if self.cooperates or not self._first or not self._shares_differ or self._episodes < _EQUAL_EPISODES:
            return
        (prize, _), _ = self._first
        if prize > 0:
            raise _opponents(f"add up to {prize:g} in every episode, whoever gets them")

    def _end(self) -> None:
        self._episodes += 1
        if not self._has_summed:
            self._first = ([0.0, 0.0], self._shares)
            if self._cancelling_steps >= _CANCELLING_STEPS or self._cancelling_endings >= _CANCELLING_ENDINGS:
                raise _opponents("always cancel")
            return

        outcome = [self._shares.sum(), self._timing]  # The same pay, but sooner, is better.
        self._first = self._first or (outcome, self._shares)
        first_outcome, first_shares = self._first
        self.cooperates = not np.allclose(outcome, first_outcome, rtol=_ROUNDING, atol=0)
        self._shares_differ |= not np.allclose(self._shares, first_shares, rtol=_ROUNDING, atol=0)


def _opponents(finding: str) -> ValueError:
    return ValueError(
        f"The members' rewards {finding}, and a team learns only from their sum. For a game between opponents use "
        "NFSP, or tfrl.games.game_as_env to train one side."
    )
