"""Refusing sizes that no run could bear, before anything of that size is made."""

import itertools
from collections.abc import Sequence

MAX_LAYERS = 256
#: 2 GiB as float32. Training keeps several more copies: gradients, an optimiser's moments, a target or a critic.
MAX_WEIGHTS = 2**29


def require_at_most(what: str, amount: int, limit: int, remedy: str) -> None:
    """Raises a `ValueError` if `amount` is over `limit`.

    Args:
        what: What is counted, as the start of a sentence, such as "The number of jobs".
        remedy: A sentence that names the setting to change.
    """
    if amount > limit:
        raise ValueError(f"{what} is {amount:,}; the limit is {limit:,}. {remedy}")


def require_layers(name: str, widths: Sequence[int]) -> None:
    """Raises if dense layers that lead from each of `widths` to the next are too many or too large."""
    require_at_most(f"The number of layers in {name}", len(widths), MAX_LAYERS, "Use fewer.")
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
    require_at_most(f"The number of weights in {name}", weights, MAX_WEIGHTS, "Use fewer or narrower layers.")
