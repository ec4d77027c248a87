"""The base of agents that play games against themselves."""

import abc
import math
from typing import Any, ClassVar, TypeVar

import gymnasium
from tensorflow import Tensor

from tfrl.core.errors import closed_on_error
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.reports import Report
from tfrl.core.spaces.actions import DiscreteActions
from tfrl.core.state import Local
from tfrl.extend.agent import Agent
from tfrl.extend.config import GameConfig
from tfrl.extend.task_spec import TaskSpec
from tfrl.games.batches import GameBatch
from tfrl.games.exploitability import exploitability, solvable_game
from tfrl.games.registry import open_games
from tfrl.games.self_play import Players, SelfPlay
from tfrl.math.seeds import split

ConfigT = TypeVar("ConfigT", bound=GameConfig)

#: By default exploitability is logged every so many hands, or less often where it would slow training.
_EXPLOITABILITY_PERIOD = 50_000


class GameAgent(Agent[ConfigT]):
    """An agent whose `players` play a batch of hands in each round. `update` finds their records in `round.local`.

    The task is a `tfrl.games.Game`, an OpenSpiel game or its name, or a function that returns a PettingZoo
    environment. `steps` counts hands.

    Attributes:
        default_num_envs: The hands of a round on each device, when the config's `num_envs` is None.
    """

    default_num_envs: ClassVar[int] = 256

    @abc.abstractmethod
    def build_local(self, games: GameBatch) -> Any:
        """Makes what one device keeps of its hands, such as memories, as a dict or a dataclass of state."""

    @abc.abstractmethod
    def players(self, steps: Tensor, seed: Tensor, local: Any) -> Players:
        """Who plays all seats of one device's next hands, after `steps` hands in all."""

    def _open(self, task: Any, seed: Tensor) -> SelfPlay:
        games = open_games(task, self.config.num_envs or self.default_num_envs)
        with closed_on_error(games):
            self._game = games.game
            self._exploitability_period = _exploitability_period(games.game, self.config.exploitability_period)
        return SelfPlay(games)

    def _describe(self, source: SelfPlay) -> TaskSpec:
        games = source.games
        actions = DiscreteActions(gymnasium.spaces.Discrete(games.num_actions))
        return TaskSpec(games.observations, actions, masked=True, players=games.num_players)

    def _local_state(self, source: SelfPlay) -> Any:
        return self.build_local(source.games)

    def _collect(self, local: Local, seed: Deferred[Tensor]) -> Deferred[tuple[Any, Report]]:
        players_seed, play_seed = split(compiled(seed), 2)
        players = self.players(self._engine.steps.read_value(), players_seed, local.state)
        decisions, fault = local.source.play(players, play_seed)
        hands = local.source.games.num_envs
        report = Report.of(hands, episodes=hands, total_length=decisions, fault=fault)
        return lambda: ((), report)

    def _task_metrics(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        added = {"episode_length": report.total_length / report.episodes}
        if period := self._exploitability_period:
            due = metrics["steps"] % period < metrics["new_steps"] or metrics["steps"] == metrics["new_steps"]
            added["exploitability"] = exploitability(self.policy, self._game) if due else math.nan
        return added


def _exploitability_period(game: Any, wanted: int | None) -> int:
    """The hands between two measurements, or 0 for none."""
    if wanted == 0:
        return 0
    try:
        solvable = solvable_game(game)
    except ValueError as error:
        if wanted is None:
            return 0
        raise ValueError(f"Leave exploitability_period at None. {error}") from None
    return wanted or max(_EXPLOITABILITY_PERIOD, len(solvable.tree.parent))
