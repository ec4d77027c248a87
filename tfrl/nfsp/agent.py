"""Neural fictitious self-play."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import tensorflow as tf
from tensorflow import Tensor

from tfrl.errors import closed_on_error
from tfrl.games.batches import Hands
from tfrl.games.registry import open_hands
from tfrl.graphs import Deferred, compiled
from tfrl.math.seeds import fold, split
from tfrl.nfsp.config import NFSPConfig
from tfrl.nfsp.experience import Experience
from tfrl.nfsp.learners import AveragePolicy, BestResponse, Learner, Scores
from tfrl.nfsp.networks import joint_network
from tfrl.nfsp.players import AnticipatoryPlayers
from tfrl.nfsp.self_play import BAD_PLAYER, SelfPlay
from tfrl.policies.interface import Interface
from tfrl.policies.networks import MAX_BATCH_NUMBERS, Network
from tfrl.policies.policy import Policy
from tfrl.spaces.actions import DiscreteActions
from tfrl.training.agent import Agent
from tfrl.training.exploitability import exploitability, solvable_game
from tfrl.training.replicas import Shards
from tfrl.training.reports import Fault, Report
from tfrl.training.state import Local

DEFAULT_NUM_ENVS = 256
#: By default exploitability is logged every so many hands, or less often where it would slow training.
EXPLOITABILITY_PERIOD = 50_000


@dataclasses.dataclass
class _Local(Local):
    source: SelfPlay
    experience: list[Experience]  # for each seat, or one that all share


class NFSP(Agent[NFSPConfig, _Local]):
    """Self-play towards a Nash equilibrium in games of imperfect information (Heinrich and Silver 2016).

    The task is a `tfrl.games.Game`, an OpenSpiel game or its name, or a function that returns a PettingZoo AEC
    environment. `steps` counts hands, and `policy` is the average policy of all seats.
    """

    _config_class = NFSPConfig
    _reports_episodes = False

    def _open(self, task: Any, seed: Tensor) -> _Local:
        config = self.config
        hands = open_hands(task, config.num_envs or DEFAULT_NUM_ENVS)
        with closed_on_error(hands):
            _require_room(hands, config)
            self._exploitability_period = _exploitability_period(hands, config)
            owners = 1 if config.share_networks else hands.num_players
            return _Local(SelfPlay(hands), [Experience(hands.record_specs(), config) for _ in range(owners)])

    def _build(self, network: Network | None) -> Policy:
        local = self._locals.values[0]
        self._hands = hands = local.source.hands
        self._best_responses = [BestResponse(hands, network, self.config) for _ in local.experience]
        self._averages = [AveragePolicy(hands, network, self.config) for _ in local.experience]
        actions = DiscreteActions(gymnasium.spaces.Discrete(hands.num_actions))
        interface = Interface(hands.observations, actions, stochastic=True, masked=True, players=hands.num_players)
        return Policy(interface, joint_network([each.model for each in self._averages]))

    def _shared_parts(self) -> dict[str, Any]:
        return {"best_response": self._best_responses, "average_policy": self._averages}

    def _collect(self, local: _Local, seed: Deferred[Tensor]) -> Deferred[tuple[Tensor, Report]]:
        hands = local.source.hands
        players_seed, play_seed = split(compiled(seed), 2)
        players = AnticipatoryPlayers(
            hands,
            self._best_responses,
            self._averages,
            local.experience,
            anticipation=self.config.anticipation,
            epsilon=self._epsilon(),
            seed=players_seed,
        )
        decisions, fault = local.source.play(players, play_seed)
        report = Report.of(hands.num_envs, episodes=hands.num_envs, total_length=decisions, fault=fault)
        return lambda: (decisions, report)

    def _update(self, data: Shards[Tensor], report: Report, seed: Tensor) -> dict[str, Tensor]:
        steps = tf.cast(self._steps.read_value(), tf.float64)
        span = tf.stack([steps - report.steps, steps])
        best = self._fit(self._best_responses, span, fold(seed, 0))
        average = self._fit(self._averages, span, fold(seed, 1))
        return {
            **_descent_metrics(best, prefix=""),
            **_descent_metrics(average, prefix="average_"),
            "memory_size": best.rows,
            "reservoir_size": average.rows,
            "epsilon": self._epsilon(),
            "episode_length": report.total_length / report.episodes,
        }

    def _on_metrics(self, metrics: dict[str, float]) -> None:
        for prefix in ("", "average_"):
            if not metrics[f"{prefix}updates"]:
                metrics[f"{prefix}loss"] = metrics[f"{prefix}gradient_norm"] = math.nan
        if period := self._exploitability_period:
            due = metrics["steps"] % period < metrics["new_steps"] or metrics["steps"] == metrics["new_steps"]
            metrics["exploitability"] = exploitability(self.policy, self._hands.game) if due else math.nan

    def _explain(self, fault: Fault) -> Exception:
        if fault.code != BAD_PLAYER:
            return super()._explain(fault)
        return ValueError(
            f"The player to move in environment {fault.place:.0f} at step {fault.time:.0f} is not a seat from 0 to "
            f"{self._hands.num_players - 1}. Play chance inside reset() and step()."
        )

    def _fit(self, learners: Sequence[Learner], span: Tensor, seed: Tensor) -> Scores:
        """Trains each seat's learner, and sums their scores."""
        hands = Shards([local.source.hands for local in self._locals.values])
        scores = []
        for index, learner in enumerate(learners):
            experience = Shards([local.experience[index] for local in self._locals.values])
            scores.append(learner.fit(self._replicas, hands, experience, span, fold(seed, index)))
        return Scores(*map(tf.add_n, zip(*scores, strict=True)))

    def _epsilon(self) -> Tensor:
        time = tf.cast(self._steps.read_value(), tf.float32) / (self.config.epsilon_decay_steps or math.inf)
        return self.config.epsilon * tf.math.rsqrt(1 + time)


def _descent_metrics(scores: Scores, prefix: str) -> dict[str, Tensor]:
    count = tf.maximum(scores.updates, 1)
    metrics = {"loss": scores.loss / count, "gradient_norm": scores.gradient_norm / count, "updates": scores.updates}
    return {prefix + name: value for name, value in metrics.items()}


def _exploitability_period(hands: Hands, config: NFSPConfig) -> int:
    """The hands between two measurements, or 0 for none."""
    if config.exploitability_period == 0:
        return 0
    try:
        game = solvable_game(hands.game)
    except ValueError as error:
        if config.exploitability_period is None:
            return 0
        raise ValueError(f"Leave exploitability_period at None. {error}") from None
    return config.exploitability_period or max(EXPLOITABILITY_PERIOD, len(game._tree.parent))


def _require_room(hands: Hands, config: NFSPConfig) -> None:
    row = sum(leaf.size for leaf in hands.observations.leaves) + hands.num_actions + sum(config.hidden_sizes)
    batches = {name: getattr(config, name) for name in ("batch_size", "average_batch_size")}
    for name, rows in (batches | {"num_envs": hands.num_envs * hands.num_players}).items():
        if rows * row > MAX_BATCH_NUMBERS:
            raise ValueError(
                f"{name} takes about {rows * row:,} numbers through the networks at once; the limit is "
                f"{MAX_BATCH_NUMBERS:,}. Lower it, or hidden_sizes."
            )
