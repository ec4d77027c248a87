"""Games as a kind of task."""

import math
from typing import Any, ClassVar, Protocol

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import closed_on_error
from tfrl.core.graph.functions import Deferred, compiled
from tfrl.core.reports import Report
from tfrl.core.spaces.actions import DiscreteActions
from tfrl.envs.actors import Playable
from tfrl.envs.task_kind import Score, ScoreOptions, TaskKind
from tfrl.envs.task_record import TaskRecord
from tfrl.games.batches import GameBatch
from tfrl.games.exploitability import exploitability, solvable_game
from tfrl.games.matches import match_returns
from tfrl.games.opponents.players import player_of
from tfrl.games.registry import GameTask, is_game, names_game, open_games
from tfrl.games.self_play import Players, SelfPlay
from tfrl.math.seeds import split
from tfrl.policies.evaluation import Evaluation
from tfrl.policies.policy import Policy
from tfrl.policies.task_spec import TaskSpec

#: By default exploitability is logged every so many hands, or less often where it would slow training.
_EXPLOITABILITY_PERIOD = 50_000


class GameLearner(Protocol):
    """What games ask of an agent. `GameAgent` explains each member, and `GameConfig` the settings."""

    default_num_envs: ClassVar[int]

    @property
    def config(self) -> Any: ...

    @property
    def policy(self) -> Policy: ...

    def build_local(self, games: GameBatch) -> Any: ...

    def players(self, steps: Tensor, seed: Tensor, local: Any) -> Players: ...


class GameKind(TaskKind[GameLearner, SelfPlay]):
    """A `Game`, an OpenSpiel game or its name, or a function that returns one of those or a PettingZoo environment.

    In a round, the agent's players play a batch of hands to the end. They keep what they saw, so it has no other data.
    """

    has_opponents = True

    @classmethod
    def recognizes(cls, task: object) -> bool:
        if isinstance(task, str):
            return task not in gymnasium.registry and names_game(task)
        return is_game(task)

    def open(self, seed: Tensor) -> SelfPlay:
        config = self.learner.config
        games = open_games(self.task, config.num_envs or self.learner.default_num_envs)
        with closed_on_error(games):
            self._game = games.game
            self._exploitability_period = _exploitability_period(games.game, config.exploitability_period)
        return SelfPlay(games)

    def describe(self, source: SelfPlay) -> TaskSpec:
        games = source.games
        actions = DiscreteActions(gymnasium.spaces.Discrete(games.num_actions))
        return TaskSpec(games.observations, actions, masked=True, players=games.num_players)

    def identify(self, source: SelfPlay) -> tuple[str, TaskRecord]:
        return source.name, source.record

    def build_local(self, source: SelfPlay) -> Any:
        return self.learner.build_local(source.games)

    def collect(
        self, source: SelfPlay, local: Any, steps: tf.Variable, seed: Deferred[Tensor]
    ) -> Deferred[tuple[tuple[()], Report]]:
        players_seed, play_seed = split(compiled(seed), 2)
        players = self.learner.players(steps.read_value(), players_seed, local)
        decisions, fault = source.play(players, play_seed)
        hands = source.games.num_envs
        report = Report.of(hands, episodes=hands, total_length=decisions, fault=fault)
        return lambda: ((), report)

    def conclude(self, metrics: dict[str, float], report: Report) -> dict[str, float]:
        metrics = metrics | {"episode_length": report.total_length / report.episodes}
        period = self._exploitability_period
        if period is None:
            return metrics

        is_first = metrics["steps"] == metrics["new_steps"]
        period_ended = metrics["steps"] % period < metrics["new_steps"]
        metrics["exploitability"] = math.nan
        if is_first or period_ended:
            metrics["exploitability"] = exploitability(self.learner.policy, self._game)
        return metrics

    @classmethod
    def can_score(cls, policy: Playable) -> bool:
        return not isinstance(policy, Policy) or policy.interface.plays_game

    @classmethod
    def score(cls, policy: Playable, task: GameTask, options: ScoreOptions) -> Score:
        player = player_of(policy, "policy", options.deterministic)
        opponent = player_of(options.opponent)
        returns, lengths, games = match_returns(player, task, options.episodes, options.seed, opponent)
        hands = np.arange(options.episodes)
        own_seats = hands % games.num_players
        evaluation = Evaluation(returns[hands, own_seats], lengths)
        return Score(evaluation, games.name, TaskRecord([games.game]))


def _exploitability_period(game: GameTask, wanted: int | None) -> int | None:
    """The hands between two measurements, or None for none. `wanted` is the setting, in which 0 means never."""
    if wanted == 0:
        return None
    try:
        solvable = solvable_game(game)
    except ValueError as error:
        if wanted is None:
            return None
        raise ValueError(f"Leave exploitability_period at None. {error}") from None
    nodes = len(solvable.tree.parent)
    return wanted or max(_EXPLOITABILITY_PERIOD, nodes)
