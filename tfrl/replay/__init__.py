"""Replay memories: typed, preallocated tables that work eagerly and inside XLA."""

from tfrl.replay.memory import Memory
from tfrl.replay.prioritized import PrioritizedMemory
from tfrl.replay.reservoir import Reservoir

__all__ = ["Memory", "PrioritizedMemory", "Reservoir"]
