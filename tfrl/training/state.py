"""The one list of everything that an agent must remember."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor


class Source(Protocol):
    """Where a replica's experience comes from: environments or games with episodes under way."""

    name: str  # of the task
    compiled: bool  # whether stepping it compiles with XLA
    variables: dict[str, tf.Variable]

    def restart(self, seed: Tensor) -> None:
        """Drops the episodes under way and begins new ones. It is called eagerly."""

    def snapshot(self) -> dict[str, np.ndarray] | None:
        """The state that `variables` leaves out, or None if it cannot be saved."""

    def resume(self, snapshot: dict[str, np.ndarray]) -> bool:
        """The inverse of `snapshot`. Returns False, and changes nothing, if the state does not fit."""

    def close(self) -> None:
        """Releases what it holds."""


@dataclasses.dataclass
class Local:
    """The state that is one replica's own. An agent's subclass adds fields, each a part for `named_variables`."""

    source: Source | None

    #: The variables that are zero if a checkpoint lacks them.
    optional: ClassVar[tuple[str, ...]] = ()

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return named_variables({field.name: getattr(self, field.name) for field in dataclasses.fields(self)})


def named_variables(part: Any, prefix: str = "") -> dict[str, tf.Variable]:
    """The variables of a part, by the names that checkpoints store them under.

    A part is None, a variable, a built optimiser, anything with `variables`, or a dict or list of parts.
    """
    if isinstance(part, tf.Variable | keras.Variable):
        return {prefix.rstrip("/"): part if isinstance(part, tf.Variable) else part.value}
    if part is None:
        return {}
    if isinstance(part, keras.Optimizer):
        # The learning rate is a setting: restoring it would override the config.
        return named_variables([each for each in part.variables if each.name != "learning_rate"], prefix)
    if not isinstance(part, Mapping | list | tuple):
        return named_variables(part.variables, prefix)
    members = part.items() if isinstance(part, Mapping) else enumerate(part)
    return {name: each for key, member in members for name, each in named_variables(member, f"{prefix}{key}/").items()}
