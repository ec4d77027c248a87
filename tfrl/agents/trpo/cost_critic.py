"""The advantages of each cost, from a critic of their own."""

import dataclasses

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.agents.trpo.config import TRPOConfig
from tfrl.agents.trpo.rewards import Local, RewardUnits
from tfrl.agents.trpo.samples import Samples, advantages
from tfrl.extend import Distributed, Encoder, Metrics, Trainer, Transition


class CostCritic:
    """Learns the discounted sum of each cost, in the standard units of a reward.

    Args:
        model: From features to a value for each key of `cost_limits`.

    Attributes:
        variables: Plain ones and no layers, so that `start_from` takes a run with other limits, or with none.
    """

    def __init__(self, config: TRPOConfig, encoder: Encoder, model: keras.Model, gae_lambda: float) -> None:
        self._gae_lambda = gae_lambda
        self._config = config
        self._encoder = encoder
        self._model = model
        self._trainer = Trainer(model, keras.optimizers.Adam(config.value_learning_rate))
        # The switches for rewards are not for costs, whose units must never matter.
        standard = dataclasses.replace(config, scale_returns=True, standardize_rewards=True)
        self._units = [RewardUnits(standard, cost=column) for column in range(model.output_shape[1])]
        self.variables = {
            "model": model.variables,
            "optimizer": self._trainer.variables,
            "units": [units.variables for units in self._units],
        }

    def with_advantages(
        self, samples: Distributed[Samples], data: Distributed[Transition], local: Distributed[Local], discount: Tensor
    ) -> tuple[Distributed[Samples], Tensor]:
        """The samples with the costs' targets and standardised advantages, and those advantages' units, [key]."""
        if not data.values[0].costs:
            raise ValueError("cost_limits is for the environments of one agent. This task gives no costs.")
        scaled = []
        for column, units in enumerate(self._units):
            as_rewards = data.map(_with_cost_as_reward, column)
            scaled.append(units.of_rollout(as_rewards, local, discount))
        samples = samples.map(self._estimate, discount, *scaled)

        spread = samples.moments(lambda rows: (rows.cost_advantage, rows.weight))
        mean = tf.cast(spread.mean, tf.float32)
        deviation = tf.cast(tf.sqrt(spread.variance), tf.float32)
        unit = tf.stack([units.unit for units in self._units])
        return samples.map(_standardized, mean, deviation), deviation * unit

    def fit(self, samples: Distributed[Samples], seed: Tensor) -> Metrics:
        config = self._config
        regression = self._trainer.fit_epochs(
            self._loss, samples, epochs=config.value_epochs, batch_size=config.value_batch_size, seed=seed
        )
        return {"cost_value_loss": regression["loss"]}

    def _estimate(self, rows: Samples, discount: Tensor, *steps_by_key: Transition) -> Samples:
        next_features = self._encoder(steps_by_key[0].rows().next_observation)
        value = self._model(rows.features, training=False)
        next_value = self._model(next_features, training=False)
        columns = []
        for column, steps in enumerate(steps_by_key):
            columns.append(advantages(steps, value[:, column], next_value[:, column], discount, self._gae_lambda))
        advantage = tf.stack(columns, axis=1)
        return rows._replace(cost_advantage=advantage, cost_target=advantage + value)

    def _loss(self, rows: Samples) -> Tensor:
        errors = self._model(rows.features, training=False) - rows.cost_target
        return tf.reduce_mean(rows.weight[:, None] * tf.square(errors))


def _with_cost_as_reward(steps: Transition, column: int) -> Transition:
    return steps._replace(reward=steps.costs.amount[..., column])


def _standardized(rows: Samples, mean: Tensor, deviation: Tensor) -> Samples:
    return rows._replace(cost_advantage=tf.math.divide_no_nan(rows.cost_advantage - mean, deviation))
