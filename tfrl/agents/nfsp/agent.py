"""Neural fictitious self-play (Heinrich and Silver 2016).

A best response is learned by Q-learning, and the average policy by imitating all its choices over the run.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.agents.nfsp.memories import Memories
from tfrl.agents.nfsp.networks import action_network, joint_network, outputs
from tfrl.agents.nfsp.players import AnticipatoryPlayers
from tfrl.extend import Distributed, GameAgent, GameBatch, Parts, Round, Schedule, TargetNetwork, TaskSpec, Trainer
from tfrl.games import Turn
from tfrl.math.distributions import Categorical, log_probabilities
from tfrl.math.q_learning import greedy_value, td_target
from tfrl.math.seeds import fold
from tfrl.math.tensors import entries

MOMENTUM = 0.9
_MOST_VIEWS = 1_000
#: An inherited average policy goes into the reservoir as so many rows for each view, and no fewer than these in all.
_INHERITED_ROWS_PER_VIEW = 200
_FEWEST_INHERITED_ROWS = 20_000


@dataclasses.dataclass
class _Learner:
    network: keras.Model
    optimizer: Trainer
    target: Any = None


class _Local:
    def __init__(self, games: GameBatch, memories: list[Memories]) -> None:
        self.games = games
        self.memories = memories
        self.variables = {"experience": memories}


class NFSP(GameAgent[NFSPConfig]):
    """Self-play towards a Nash equilibrium in games of imperfect information (Heinrich and Silver 2016).

    The task is a `tfrl.games.Game`, an OpenSpiel game or its name, or a function that returns a PettingZoo
    environment. `steps` counts hands, and `policy` is the average policy of all seats.
    """

    config_class = NFSPConfig

    def build(self, spec: TaskSpec) -> Parts:
        config = self.config
        assert spec.players
        rows = {
            "batch_size": config.batch_size,
            "average_batch_size": config.average_batch_size,
            "num_envs": (config.num_envs or self.default_num_envs) * spec.players,
        }
        for setting, count in rows.items():
            spec.check_batch(setting, count, spec.actions.size + sum(config.hidden_sizes))

        def learner(optimizer: keras.Optimizer, *, has_target: bool) -> _Learner:
            network = action_network(spec, config)
            target = None
            if has_target:
                target = TargetNetwork(network, action_network(spec, config), period=config.target_period)
            trainer = Trainer(network, optimizer, max_gradient_norm=config.max_gradient_norm, target=target)
            return _Learner(network, trainer, target)

        # One of each for every seat, or one that all seats share.
        owners = range(1 if config.share_networks else spec.players)
        self._best_responses = [learner(_optimizer(config.optimizer), has_target=True) for _ in owners]
        self._averages = [learner(_optimizer("adam"), has_target=False) for _ in owners]
        self._epsilon = Schedule("inverse_sqrt", config.epsilon, config.epsilon_decay_steps)
        policy = spec.policy(joint_network([each.network for each in self._averages]), stochastic=True)
        self._inherits = tf.Variable(0, dtype=tf.int64, trainable=False)  # 1 after start_from
        state = {"best_response": self._best_responses, "average_policy": self._averages, "inherits": self._inherits}
        return Parts(policy, state)

    def build_local(self, games: GameBatch) -> _Local:
        return _Local(games, [Memories(games.record_specs(), self.config) for _ in self._averages])

    def players(self, steps: Tensor, seed: Tensor, local: _Local) -> AnticipatoryPlayers:
        return AnticipatoryPlayers(
            local.games,
            [each.network for each in self._best_responses],
            [each.network for each in self._averages],
            local.memories,
            anticipation=self.config.anticipation,
            epsilon=self._epsilon(steps),
            seed=seed,
            inherited_rows=self._inherited_rows(local),
        )

    def update(self, data: Distributed[Any], round: Round) -> dict[str, Any]:
        owners = range(len(self._averages))
        best = _summed([self._fit_best_response(owner, round) for owner in owners])
        average = _summed([self._fit_average(owner, round) for owner in owners])
        sizes = {"memory_size": best.pop("rows"), "reservoir_size": average.pop("rows")}
        average = {f"average_{name}": value for name, value in average.items()}
        return best | average | sizes | {"epsilon": self._epsilon(round.steps)}

    def after_start_from(self) -> None:
        self._inherits.assign(1)

    def _inherited_rows(self, local: _Local) -> Tensor:
        """The rows that stand for an inherited average policy. Fitted to an empty reservoir, it would be forgotten."""
        rows = max(_INHERITED_ROWS_PER_VIEW * _views(local.games), _FEWEST_INHERITED_ROWS)
        return self._inherits * min(rows, local.memories[0].reservoir.capacity)

    def _fit_best_response(self, owner: int, round: Round) -> dict[str, Any]:
        config = self.config
        learner = self._best_responses[owner]
        size = config.batch_size

        def next_value(turn: Turn) -> Tensor:
            online = outputs(learner.network, turn) if config.double_q else None
            return greedy_value(outputs(learner.target.model, turn), turn.action_mask, online)

        def loss(local: _Local, seed: Tensor) -> Tensor:
            batch = local.memories[owner].transitions(size, self._age(local.games, round.steps), seed)
            next_values = local.games.of_records(next_value, size)(batch.next_record)
            # The discount applies once for each of the player's own decisions.
            targets = td_target(batch.reward, batch.terminated, next_values, config.discount)
            values = local.games.of_records(functools.partial(outputs, learner.network), size)(batch.record)
            return tf.reduce_mean(tf.square(entries(values, batch.action) - targets))

        rate = Schedule("inverse", config.learning_rate, config.learning_rate_decay_steps)(round.steps)
        updates, rows = _updates(
            round, config.updates_per_step, lambda _: config.learning_starts, lambda own: own[owner].memory
        )
        seed = fold(fold(round.seed, 0), owner)
        return learner.optimizer.fit(loss, round.local, updates=updates, seed=seed, learning_rate=rate) | {"rows": rows}

    def _age(self, games: GameBatch, steps: Tensor) -> Tensor | None:
        """The mean age of replayed rows. Too low an age gives noisy values, and too high a stale opponent."""
        if self.config.replay_growth is None:
            return None
        return self.config.replay_growth * tf.sqrt(_views(games) * tf.cast(steps, tf.float64))

    def _fit_average(self, owner: int, round: Round) -> dict[str, Any]:
        config = self.config
        learner = self._averages[owner]
        size = config.average_batch_size

        def log_policy(turn: Turn) -> Tensor:
            return log_probabilities(Categorical(outputs(learner.network, turn), turn.action_mask))

        def loss(local: _Local, seed: Tensor) -> Tensor:
            batch = local.memories[owner].choices(size, seed)
            return -tf.reduce_mean(entries(local.games.of_records(log_policy, size)(batch.record), batch.action))

        def starts(local: _Local) -> Tensor:
            return tf.maximum(self._inherited_rows(local), config.average_learning_starts)

        rate = Schedule("inverse", config.average_learning_rate, config.average_learning_rate_decay_steps)(round.steps)
        updates, rows = _updates(round, config.average_updates_per_step, starts, lambda own: own[owner].reservoir)
        seed = fold(fold(round.seed, 1), owner)
        return learner.optimizer.fit(loss, round.local, updates=updates, seed=seed, learning_rate=rate) | {"rows": rows}


def _views(games: GameBatch) -> int:
    return min(games.num_views or _MOST_VIEWS, _MOST_VIEWS)


def _optimizer(name: str) -> keras.Optimizer:
    return keras.optimizers.SGD(momentum=MOMENTUM) if name == "sgd" else keras.optimizers.Adam()


def _updates(
    round: Round, per_step: float, starts: Callable[[_Local], Tensor | int], pick: Callable[[list[Memories]], Any]
) -> tuple[Tensor, Tensor]:
    """The gradient steps that are due, which are none until a memory has `starts` rows, and its rows."""

    def fill(local: _Local) -> tuple[Tensor, Tensor]:
        memory = pick(local.memories)
        needed = tf.clip_by_value(tf.cast(starts(local), tf.int64), 1, memory.capacity)
        return tf.cast(memory.size, tf.float32), tf.cast(memory.size < needed, tf.float32)

    rows, lacking = round.local.mean(fill)
    return round.updates_due(per_step) * tf.cast(lacking == 0, tf.int64), rows


def _summed(metrics: list[dict[str, Any]]) -> dict[str, Any]:
    return tf.nest.map_structure(lambda *values: tf.add_n(values), *metrics)
