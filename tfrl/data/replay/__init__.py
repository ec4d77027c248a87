"""Replay memories: typed, preallocated tables that work eagerly and inside XLA."""

from tfrl.data.replay.memory import Memory
from tfrl.data.replay.prioritized import PrioritizedMemory
from tfrl.data.replay.reservoir import Reservoir

__all__ = ["Memory", "PrioritizedMemory", "Reservoir"]
