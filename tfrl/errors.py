"""The errors that tfrl raises, besides `ValueError` and `TypeError` for a bad argument."""

import difflib
from collections.abc import Iterable


class NonFiniteError(ArithmeticError):
    """A NaN or an infinity appeared. It was stopped before it reached weights, statistics or memories."""


class SolverError(RuntimeError):
    """An ODE could not be solved to the end, or its gradient cannot be trusted."""


class CheckpointError(RuntimeError):
    """A checkpoint, run folder, memory file or export is missing, damaged, in use or meant for something else."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or else all of them."""
    by_folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."
