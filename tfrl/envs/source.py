"""What a round collects from: environments, or the hands of a game."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.graph.bridge import Bridge
from tfrl.envs.task_record import TaskRecord


class Source:
    """Where a replica's experience comes from. As it stands here, it has no episodes under way between rounds."""

    name: str  # of the task
    compiled: bool  # whether stepping it compiles with XLA
    bridge: Bridge
    record: TaskRecord
    variables: Mapping[str, tf.Variable] = {}

    @property
    def disturbed(self) -> bool:
        """Whether something else has ended the episodes under way."""
        return False

    def restart(self, seed: Tensor) -> None:
        """Drops the episodes under way and begins new ones. It is called eagerly."""

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """The state that `variables` leaves out, or None if it cannot be saved."""
        return {}

    def resume(self, snapshot: dict[str, np.ndarray]) -> bool:
        """The inverse of `snapshot`. Returns False if the state does not fit."""
        return True

    def close(self) -> None:
        """Releases what it holds."""
