"""The base of agents that play games against themselves."""

import abc
from typing import Any, ClassVar, TypeVar

from tensorflow import Tensor

from tfrl.extend.agent import Agent
from tfrl.extend.config import GameConfig
from tfrl.games.batches import GameBatch
from tfrl.games.kind import GameKind
from tfrl.games.self_play import Players

ConfigT = TypeVar("ConfigT", bound=GameConfig)


class GameAgent(Agent[ConfigT]):
    """An agent whose `players` play a batch of hands in each round. `update` finds their records in `round.local`.

    The task is a `tfrl.games.Game`, an OpenSpiel game or its name, or a function that returns a PettingZoo
    environment. `steps` counts hands.

    Attributes:
        default_num_envs: The hands of a round on each device, when the config's `num_envs` is None.
    """

    task_kinds = (GameKind,)
    default_num_envs: ClassVar[int] = 256

    @abc.abstractmethod
    def build_local(self, games: GameBatch) -> Any:
        """Makes what one device keeps of its hands, such as memories, as a dict or a dataclass of state."""

    @abc.abstractmethod
    def players(self, steps: Tensor, seed: Tensor, local: Any) -> Players:
        """Who plays all seats of one device's next hands, after `steps` hands in all."""
