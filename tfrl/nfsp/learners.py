"""NFSP's two halves: a best response learned by Q-learning, and an average policy learned by imitating it."""

import abc
import math
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.games.batches import Hands
from tfrl.games.game import Turn
from tfrl.graphs import entries
from tfrl.math.distributions import Categorical
from tfrl.math.seeds import fold
from tfrl.nfsp.config import NFSPConfig
from tfrl.nfsp.experience import Experience, Transition
from tfrl.nfsp.networks import action_network
from tfrl.policies.networks import Network
from tfrl.replay.table import Table
from tfrl.training.replicas import Replicas, Shards

MOMENTUM = 0.9


class Pace(NamedTuple):
    """The settings that each half has its own of."""

    learning_rate: float
    decay_steps: int | None
    updates_per_step: float
    learning_starts: int


class Scores(NamedTuple):
    """The metrics of one half: sums over its updates, and the rows that it learns from."""

    updates: Tensor
    loss: Tensor
    gradient_norm: Tensor
    rows: Tensor


class Learner(abc.ABC):
    """A network that descends a loss on samples of one table."""

    def __init__(self, model: keras.Model, optimizer: keras.Optimizer, pace: Pace, config: NFSPConfig) -> None:
        self.model = model
        self._optimizer = optimizer
        self._pace = pace
        self._config = config
        optimizer.build(model.trainable_variables)
        self.variables = {"network": model, "optimizer": optimizer}

    def outputs(self, turn: Turn) -> Tensor:
        """[batch, action]."""
        return _apply(self.model, turn)

    def fit(
        self, replicas: Replicas, hands: Shards[Hands], experience: Shards[Experience], span: Tensor, seed: Tensor
    ) -> Scores:
        """Takes the gradient steps that fall due between the two step counts in `span`, once there is enough data."""
        pace = self._pace
        weights = self.model.trainable_variables
        rows, lacking = replicas.mean(self._fill, experience)
        # Counted from the start of the run, so that fractions of an update carry over.
        before, after = tf.unstack(tf.floor(span / replicas.count * pace.updates_per_step + 1e-6))
        updates = tf.where(lacking > 0, 0, tf.cast(after - before, tf.int32))
        rate = tf.cast(pace.learning_rate / (1 + span[1] / (pace.decay_steps or math.inf)), tf.float32)

        def gradients_of(hands: Hands, experience: Experience, seed: Tensor) -> tuple[Tensor, list[Tensor]]:
            with tf.GradientTape() as tape:
                loss = self.loss(hands, experience, seed)
            gradients = tape.gradient(loss, [each.value for each in weights], unconnected_gradients="zero")
            return loss, [tf.convert_to_tensor(each) for each in gradients]

        def descend(update: Tensor, losses: Tensor, norms: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            loss, gradients = replicas.mean(gradients_of, hands, experience, replicas.seeds(fold(seed, update)))
            norm = replicas.descend(self._optimizer, gradients, weights, self._config.max_gradient_norm)
            self._after_step()
            return update + 1, losses + loss, norms + norm

        self._optimizer.learning_rate.value.assign(rate)
        _, losses, norms = tf.while_loop(lambda at, *_: at < updates, descend, (0, 0.0, 0.0), parallel_iterations=1)
        return Scores(tf.cast(updates, tf.float32), losses, norms, rows)

    @abc.abstractmethod
    def loss(self, hands: Hands, experience: Experience, seed: Tensor) -> Tensor:
        """The mean loss on a fresh sample."""

    @abc.abstractmethod
    def _table(self, experience: Experience) -> Table:
        """What the samples come from."""

    def _after_step(self) -> None:  # noqa: B027
        """Follows each gradient step."""

    def _fill(self, experience: Experience) -> tuple[Tensor, Tensor]:
        """The number of rows, and 1 if they are too few to learn from."""
        table = self._table(experience)
        needed = min(max(self._pace.learning_starts, 1), table.capacity)
        return tf.cast(table.size, tf.float32), tf.cast(table.size < needed, tf.float32)


class BestResponse(Learner):
    """Action values against the other players' anticipatory mixtures."""

    def __init__(self, hands: Hands, network: Network | None, config: NFSPConfig) -> None:
        pace = Pace(
            config.learning_rate, config.learning_rate_decay_steps, config.updates_per_step, config.learning_starts
        )
        optimizer = keras.optimizers.SGD(momentum=MOMENTUM) if config.optimizer == "sgd" else keras.optimizers.Adam()
        super().__init__(action_network(hands, network, config), optimizer, pace, config)
        self.target = self.variables["target"] = action_network(hands, network, config)
        self.target.set_weights(self.model.get_weights())

    def loss(self, hands: Hands, experience: Experience, seed: Tensor) -> Tensor:
        size = self._config.batch_size
        batch = experience.transitions(size, seed)
        targets = q_targets(batch, hands.of_records(self._value, size)(batch.next_record), self._config.discount)
        values = entries(hands.of_records(self.outputs, size)(batch.record), batch.action)
        return tf.reduce_mean(tf.square(values - tf.stop_gradient(targets)))

    def _value(self, turn: Turn) -> Tensor:
        judge = _apply(self.target, turn)
        return best_values(judge, self.outputs(turn) if self._config.double_q else judge, turn.action_mask)

    def _table(self, experience: Experience) -> Table:
        return experience.memory

    def _after_step(self) -> None:
        due = self._optimizer.iterations.value.read_value() % self._config.target_period == 0
        for old, new in zip(self.target.trainable_variables, self.model.trainable_variables, strict=True):
            old.value.assign(tf.where(due, new.value, old.value))


class AveragePolicy(Learner):
    """The logits of how often the best response has chosen each action, over the whole run."""

    def __init__(self, hands: Hands, network: Network | None, config: NFSPConfig) -> None:
        pace = Pace(
            config.average_learning_rate,
            config.average_learning_rate_decay_steps,
            config.average_updates_per_step,
            config.average_learning_starts,
        )
        super().__init__(action_network(hands, network, config), keras.optimizers.Adam(), pace, config)

    def loss(self, hands: Hands, experience: Experience, seed: Tensor) -> Tensor:
        def log_probabilities(turn: Turn) -> Tensor:
            return Categorical(self.outputs(turn), turn.action_mask)._log_probabilities()

        size = self._config.average_batch_size
        batch = experience.choices(size, seed)
        return -tf.reduce_mean(entries(hands.of_records(log_probabilities, size)(batch.record), batch.action))

    def _table(self, experience: Experience) -> Table:
        return experience.reservoir


def best_values(judge: Tensor, chooser: Tensor, mask: Tensor) -> Tensor:
    """[batch]: the value in `judge` of the legal action that is best in `chooser`. All three are [batch, action]."""
    legal = tf.where(mask, chooser, -math.inf)
    return tf.reduce_max(legal, axis=-1) if judge is chooser else entries(judge, tf.argmax(legal, axis=-1))


def q_targets(batch: Transition, next_values: Tensor, discount: float) -> Tensor:
    """[batch]. The discount applies once for each of the player's own decisions."""
    return batch.reward + discount * tf.where(batch.terminated, 0.0, next_values)


def _apply(model: keras.Model, turn: Turn) -> Tensor:
    return model([*turn.observation, turn.player], training=False)
