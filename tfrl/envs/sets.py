"""The spaces for tasks with sets, under their public names."""

from tfrl.core.spaces.sets import Pick, Set

__all__ = ["Pick", "Set"]
