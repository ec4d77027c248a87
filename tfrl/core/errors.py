"""The errors that tfrl raises, besides `ValueError` and `TypeError` for a bad argument."""

import contextlib
import difflib
import enum
from collections.abc import Iterable, Iterator
from typing import Protocol

_MOST_NAMES_LISTED = 40


class NonFiniteError(ArithmeticError):
    """A NaN or an infinity appeared. It was stopped before it reached weights, statistics or memories."""


class SolverError(RuntimeError):
    """An ODE could not be solved to the end, or its gradient cannot be trusted."""


class CheckpointError(RuntimeError):
    """A checkpoint, run folder, memory file or export is missing, damaged, in use or meant for something else."""


class Flaw(enum.IntEnum):
    """What can be wrong with a value that a task gave. Compiled code reports it by number."""

    OBSERVATION = 1
    REWARD = 2
    MASK = 3
    PLAYER = 4
    OUTSIDE = 5  # An observation that is not among the values of its discrete space.
    COST = 6

    def error(self, environment: int, step: int, field: str | None = None, players: int = 0) -> Exception:
        """The exception for this flaw. `step` counts the steps of that environment."""
        where = f"of environment {environment} at step {step}"
        if self is Flaw.MASK:
            return ValueError(
                f"The action mask {where} is missing or leaves no legal action. Each branch needs one, marked by 1 or "
                "True, with 0 or False for the rest."
            )
        if self is Flaw.OUTSIDE:
            return ValueError(
                f"The {field or 'observation'} {where} is outside its Discrete, MultiDiscrete or MultiBinary space, "
                "or is a set whose count is past its limit, most. Mend the value, or widen the space."
            )
        if self is Flaw.COST:
            return ValueError(
                f"cost_limits names {field!r}, but in the info {where} it is missing, NaN or infinite. Nothing was "
                "learned from it. Check the name, and give a finite number at every step: 0 where there is no cost."
            )
        if self is Flaw.PLAYER:
            return ValueError(
                f"The player to move {where} is not a seat from 0 to {players - 1}. "
                "Play chance inside reset() and step()."
            )
        return NonFiniteError(
            f"The {field or self.name.lower()} {where} is NaN or infinite. Nothing was learned from it. "
            "Mend the environment, or end its episode before its values blow up."
        )


class _Closable(Protocol):
    def close(self) -> object: ...


@contextlib.contextmanager
def closed_on_error(resource: _Closable) -> Iterator[None]:
    """Closes `resource` if the block raises, and otherwise leaves it open for its new owner."""
    try:
        yield
    except BaseException:
        resource.close()
        raise


def missing_extra(purpose: str, extra: str) -> ImportError:
    """The error for an optional dependency that is not installed."""
    return ImportError(f'{purpose} needs the {extra} extra. In the tfrl checkout, run: pip install ".[{extra}]"')


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one, or else all of them."""
    by_folded = {each.casefold(): each for each in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if len(by_folded) > _MOST_NAMES_LISTED:
        return "No known name is near it."
    return f"Choose from: {', '.join(sorted(by_folded.values()))}."
