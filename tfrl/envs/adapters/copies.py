"""Making many copies of an environment without running out of memory. Nothing here needs TensorFlow."""

import contextlib
from collections.abc import Callable

import gymnasium
import psutil

#: The memory of a copy is measured over so many, since the process grows in steps.
_SAMPLE = 64


def make_copies(make: Callable[[], gymnasium.Env], count: int) -> list[gymnasium.Env]:
    """`count` new environments. If the first few show that the rest would not fit, they are closed, and this raises."""
    process = psutil.Process()
    before = process.memory_info().rss
    copies = []
    with contextlib.ExitStack() as made:
        for _ in range(count):
            copies.append(make())
            made.callback(copies[-1].close)
            if len(copies) == _SAMPLE:
                size = (process.memory_info().rss - before) / _SAMPLE
                _require_room(size, count - _SAMPLE)
        made.pop_all()
    return copies


def _require_room(size: float, count: int) -> None:
    available = psutil.virtual_memory().available
    if size * count > available:
        raise ValueError(
            f"Each environment takes about {size / 2**20:,.1f} MiB, so {count:,} more would not fit in the "
            f"{available / 2**30:,.1f} GiB of memory that is free. Lower num_envs."
        )
