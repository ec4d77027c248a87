"""Neural fictitious self-play (Heinrich and Silver 2016).

A best response is learned by Q-learning, and the average policy by imitating all its choices over the run.
"""

import dataclasses
import functools
from collections.abc import Callable

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import Memory, Reservoir, RunningNormalizer
from tfrl.agents.nfsp.config import NFSPConfig
from tfrl.agents.nfsp.memories import Memories
from tfrl.agents.nfsp.networks import action_network, joint_network, outputs
from tfrl.agents.nfsp.pace import pace_of
from tfrl.agents.nfsp.players import AnticipatoryPlayers
from tfrl.extend import (
    Distributed,
    GameAgent,
    GameBatch,
    Metrics,
    Parts,
    Round,
    Schedule,
    TargetNetwork,
    TaskSpec,
    Trainer,
)
from tfrl.games import Turn
from tfrl.math.distributions import Categorical, log_probabilities
from tfrl.math.q_learning import greedy_value, td_target
from tfrl.math.seeds import fold, split
from tfrl.math.tensors import entries

MOMENTUM = 0.9
_MOST_VIEWS = 1_000
#: The root mean square of the normalised rewards that are not zero, and the rows from which each round estimates it.
_REWARD_SIZE = 3.0
_REWARD_SAMPLE = 256
#: An inherited average policy goes into the reservoir as so many rows for each view, and no fewer than these in all.
_INHERITED_ROWS_PER_VIEW = 200
_FEWEST_INHERITED_ROWS = 20_000


# Checkpoints keep the names of the fields of these two.
@dataclasses.dataclass
class _BestResponse:
    network: keras.Model
    optimizer: Trainer
    target: TargetNetwork
    reward_scaler: RunningNormalizer | None


@dataclasses.dataclass
class _AveragePolicy:
    network: keras.Model
    optimizer: Trainer


class _Local:
    """What each device keeps for itself: its games, and the memories of each owner of networks."""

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
        self._check_batch = functools.partial(spec.check_batch, units=spec.actions.size + sum(config.hidden_sizes))
        num_envs = config.num_envs or self.default_num_envs
        self._check_batch("num_envs", num_envs * spec.players)

        # An owner of networks is a seat, or all seats together.
        self._owners = range(1 if config.share_networks else spec.players)
        self._best_responses = [_new_best_response(spec, config) for _ in self._owners]
        self._averages = [_new_average_policy(spec, config) for _ in self._owners]
        self._epsilon = Schedule("inverse_sqrt", config.epsilon, config.epsilon_decay_steps)
        # Whether it started from a trained average policy.
        self._inherits = tf.Variable(False, trainable=False)

        model = joint_network([average.network for average in self._averages])
        state = {"best_response": self._best_responses, "average_policy": self._averages, "inherits": self._inherits}
        return Parts(spec.policy(model, stochastic=True), state)

    def build_local(self, games: GameBatch) -> _Local:
        self._pace = pace_of(self.config, games)
        self._check_batch("batch_size", self._pace.batch_size)
        self._check_batch("average_batch_size", self._pace.average_batch_size)
        return _Local(games, [Memories(games.record_specs(), self.config) for _ in self._owners])

    def players(self, steps: Tensor, seed: Tensor, local: _Local) -> AnticipatoryPlayers:
        return AnticipatoryPlayers(
            local.games,
            [best_response.network for best_response in self._best_responses],
            [average.network for average in self._averages],
            local.memories,
            anticipation=self.config.anticipation,
            epsilon=self._epsilon(steps),
            seed=seed,
            inherited_rows=self._inherited_rows(local),
        )

    def update(self, data: Distributed[object], round: Round) -> Metrics:
        # The players have stored this round's transitions and choices as they played.
        best_seed, average_seed = split(round.seed, 2)
        best = [self._fit_best_response(owner, round, fold(best_seed, owner)) for owner in self._owners]
        average = [self._fit_average(owner, round, fold(average_seed, owner)) for owner in self._owners]

        metrics = _summed(best)
        for name, value in _summed(average).items():
            metrics[f"average_{name}"] = value
        metrics["memory_size"], metrics["reservoir_size"] = round.local.mean(_stored_rows)
        metrics["epsilon"] = self._epsilon(round.steps)
        return metrics

    def after_start_from(self) -> None:
        self._inherits.assign(True)

    def _fit_best_response(self, owner: int, round: Round, seed: Tensor) -> Metrics:
        """Q-learning from the memory of transitions."""
        config = self.config
        learner = self._best_responses[owner]
        size = self._pace.batch_size
        scaler = learner.reward_scaler

        def next_value(turn: Turn) -> Tensor:
            target_values = outputs(learner.target.model, turn)
            if config.double_q:
                return greedy_value(target_values, turn.action_mask, outputs(learner.network, turn))
            return greedy_value(target_values, turn.action_mask)

        def loss(local: _Local, seed: Tensor) -> Tensor:
            values_of = local.games.of_records(functools.partial(outputs, learner.network), size)
            next_value_of = local.games.of_records(next_value, size)
            batch = local.memories[owner].transitions(size, self._age(local.games, round.steps), seed)
            reward = batch.reward
            if scaler:
                reward = _REWARD_SIZE * scaler(reward)
            # The discount applies once for each of the player's own decisions.
            targets = td_target(reward, batch.terminated, next_value_of(batch.next_record), config.discount)
            chosen = entries(values_of(batch.record), batch.action)
            return tf.reduce_mean(tf.square(chosen - targets))

        def is_ready(local: _Local) -> Tensor:
            return _holds(local.memories[owner].memory, config.learning_starts)

        if scaler:
            moments = round.local.moments(lambda local: _some_rewards(local.memories[owner], fold(seed, -1)))
            scaler.absorb(moments.about_zero())
        updates = _updates_due(round, self._pace.updates_per_step, is_ready)
        rate = Schedule("inverse", config.learning_rate, config.learning_rate_decay_steps)
        return learner.optimizer.fit(loss, round.local, updates=updates, seed=seed, learning_rate=rate(round.steps))

    def _fit_average(self, owner: int, round: Round, seed: Tensor) -> Metrics:
        """Supervised learning from the reservoir of the best response's choices."""
        config = self.config
        learner = self._averages[owner]
        size = self._pace.average_batch_size

        def log_policy(turn: Turn) -> Tensor:
            logits = outputs(learner.network, turn)
            return log_probabilities(Categorical(logits, turn.action_mask))

        def loss(local: _Local, seed: Tensor) -> Tensor:
            log_policy_of = local.games.of_records(log_policy, size)
            batch = local.memories[owner].choices(size, seed)
            log_likelihoods = entries(log_policy_of(batch.record), batch.action)
            return -tf.reduce_mean(log_likelihoods)

        def is_ready(local: _Local) -> Tensor:
            needed = tf.maximum(self._inherited_rows(local), config.average_learning_starts)
            return _holds(local.memories[owner].reservoir, needed)

        updates = _updates_due(round, self._pace.average_updates_per_step, is_ready)
        rate = Schedule("inverse", config.average_learning_rate, config.average_learning_rate_decay_steps)
        return learner.optimizer.fit(loss, round.local, updates=updates, seed=seed, learning_rate=rate(round.steps))

    def _age(self, games: GameBatch, steps: Tensor) -> Tensor | None:
        """The mean age of replayed rows. Too low an age gives noisy values, and too high a stale opponent."""
        if self.config.replay_growth is None:
            return None
        return self.config.replay_growth * tf.sqrt(_views(games) * tf.cast(steps, tf.float64))

    def _inherited_rows(self, local: _Local) -> Tensor:
        """The rows that stand for an inherited average policy. Fitted to an empty reservoir, it would be forgotten."""
        wanted = max(_INHERITED_ROWS_PER_VIEW * _views(local.games), _FEWEST_INHERITED_ROWS)
        rows = tf.constant(min(wanted, local.memories[0].reservoir.capacity), tf.int64)
        return tf.where(self._inherits, rows, tf.zeros_like(rows))


def _new_best_response(spec: TaskSpec, config: NFSPConfig) -> _BestResponse:
    network = action_network(spec, config)
    target = TargetNetwork(network, action_network(spec, config), period=config.target_period)
    optimizer = keras.optimizers.SGD(momentum=MOMENTUM) if config.optimizer == "sgd" else keras.optimizers.Adam()
    trainer = Trainer(network, optimizer, max_gradient_norm=config.max_gradient_norm, target=target)
    scaler = None
    if config.normalize_rewards:
        scaler = RunningNormalizer(center=False, clip=None, epsilon=0)
    return _BestResponse(network, trainer, target, scaler)


def _new_average_policy(spec: TaskSpec, config: NFSPConfig) -> _AveragePolicy:
    network = action_network(spec, config)
    trainer = Trainer(network, keras.optimizers.Adam(), max_gradient_norm=config.max_gradient_norm)
    return _AveragePolicy(network, trainer)


def _some_rewards(memories: Memories, seed: Tensor) -> tuple[Tensor, Tensor]:
    """A sample of the stored rewards, and which of them count. Zeros would make the scale follow a hand's length."""
    rewards = tf.cond(
        memories.memory.size > 0,
        lambda: memories.transitions(_REWARD_SAMPLE, None, seed).reward,
        lambda: tf.zeros([_REWARD_SAMPLE]),
    )
    return rewards, rewards != 0


def _views(games: GameBatch) -> int:
    """How many situations the players can tell apart. A game that does not say is taken to be large."""
    return min(games.num_views or _MOST_VIEWS, _MOST_VIEWS)


def _holds(memory: Memory | Reservoir, rows: Tensor | int) -> Tensor:
    """Whether a memory has so many rows, or is full. An empty one never has enough."""
    needed = tf.clip_by_value(tf.cast(rows, tf.int64), 1, memory.capacity)
    return memory.size >= needed


def _updates_due(round: Round, per_step: float, is_ready: Callable[[_Local], Tensor]) -> Tensor:
    """The gradient steps of this round, which are none until every device is ready."""
    share_waiting = round.local.mean(lambda local: tf.cast(~is_ready(local), tf.float32))
    due = round.updates_due(per_step)
    return tf.where(share_waiting == 0, due, tf.zeros_like(due))


def _stored_rows(local: _Local) -> tuple[Tensor, Tensor]:
    """The rows in all memories, and those in all reservoirs."""
    transitions = tf.add_n([own.memory.size for own in local.memories])
    choices = tf.add_n([own.reservoir.size for own in local.memories])
    return tf.cast(transitions, tf.float32), tf.cast(choices, tf.float32)


def _summed(metrics: list[Metrics]) -> Metrics:
    """The metrics of all owners together. A `Mean` stays one, since its total and its count both add up."""
    return tf.nest.map_structure(lambda *values: tf.add_n(values), *metrics)
