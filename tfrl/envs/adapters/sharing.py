"""Environment objects that an agent is training on while something else plays them."""

import contextlib
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

from tfrl.envs.adapters.vector import objects_of

_training: weakref.WeakSet[Any] = weakref.WeakSet()


def hold(batch: Any) -> None:
    """Notes that an agent trains on a batch of Python environments, until `release`."""
    _training.add(batch)


def release(batch: Any) -> None:
    _training.discard(batch)


def holders(objects: list[Any]) -> list[Any]:
    """The batches that train on any of these unwrapped environments."""
    wanted = set(map(id, objects))
    return [batch for batch in _training if not wanted.isdisjoint(map(id, batch.objects))]


@contextlib.contextmanager
def borrowed(env: Any) -> Iterator[None]:
    """Where to play `env`. An agent that trains on it goes on where it was if it can, and else with new episodes."""
    saved = [(batch, batch.snapshot()) for batch in holders(objects_of(env))]
    try:
        yield
    finally:
        for batch, snapshot in saved:
            if not (snapshot and batch.resume(snapshot)):
                batch.disturbed = True
    for name in {batch.name for batch, _ in saved if batch.disturbed}:
        warnings.warn(
            f"An agent trains on this very {name}, whose state cannot be saved, so playing it ends the agent's "
            "episodes under way. To leave them be, evaluate on another environment.",
            stacklevel=2,
        )
