"""Noticing values whose differences float32 rounds away."""

import warnings

import numpy as np

_WATCHED_STEPS = 100


class ResolutionCheck:
    """Watches a task's first rewards, and warns if they differ only in digits that float32 lacks."""

    def __init__(self) -> None:
        self._seen: list[np.ndarray] = []

    def rounded(self, rewards: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """One step's float64 rewards as float32."""
        if len(self._seen) < _WATCHED_STEPS:
            self._seen.append(rewards[valid])
            if len(self._seen) == _WATCHED_STEPS:
                _check(np.concatenate(self._seen))
        return rewards.astype(np.float32)


def _check(rewards: np.ndarray) -> None:
    size = np.abs(rewards).max(initial=0)
    # Smaller differences still are the environment's own rounding.
    if size and 1e-13 * size < np.ptp(rewards) < np.finfo(np.float32).eps * size:
        warnings.warn(
            f"The rewards so far lie between {rewards.min():.15g} and {rewards.max():.15g}. tfrl keeps them as "
            "float32, which cannot tell those apart. Subtract their offset in the environment.",
            stacklevel=2,
        )
