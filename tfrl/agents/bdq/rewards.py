"""The units in which BDQ learns its values, and the way back to the task's."""

import tensorflow as tf
from tensorflow import Tensor

from tfrl import RunningNormalizer
from tfrl.agents.bdq.config import BDQConfig
from tfrl.extend import Distributed, RewardNormalizer, Transition


class RewardUnits:
    """Standardises rewards, or only scales them, or leaves them as they are, as the config says.

    The replay holds the task's own rewards, and they are converted when they are drawn, by the latest statistics.

    Attributes:
        state: The statistics, by their names in a checkpoint.
    """

    def __init__(self, config: BDQConfig) -> None:
        self._normalizer: RewardNormalizer | None = None
        self._scaler: RunningNormalizer | None = None
        if config.normalize_rewards:
            self._scaler = RunningNormalizer(center=False, clip=None)
        elif config.standardize_rewards:
            self._normalizer = RewardNormalizer(config.discount)
        self.state = {"reward_normalizer": self._normalizer, "reward_scaler": self._scaler}

    def update(self, data: Distributed[Transition]) -> None:
        """Takes new steps into the statistics."""
        if self._normalizer:
            self._normalizer.update(data)
        if self._scaler:
            moments = data.moments(lambda steps: (steps.reward, steps.valid))
            # Scaled by the root mean square, since a constant reward has no deviation.
            self._scaler.absorb(moments.about_zero())

    def learned_reward(self, reward: Tensor, terminated: Tensor, steps: Tensor) -> Tensor:
        """The discounted sum of the task's rewards over so many `steps`, in the network's units."""
        if self._normalizer:
            return self._normalizer.standardize(reward, terminated, steps)
        if self._scaler:
            return self._scaler(reward)
        return reward

    def may_end(self) -> Tensor:
        """False while the statistics show that episodes never terminate."""
        if self._normalizer:
            return self._normalizer.has_seen_endings()
        return tf.constant(True)

    def may_differ(self) -> Tensor:
        """False while the statistics show that no step is better than another."""
        if self._normalizer:
            return self._normalizer.has_seen_differences()
        return tf.constant(True)

    def ranking(self, values: Tensor) -> Tensor:
        """The network's values as the policy ranks them."""
        if self._normalizer:
            return self._normalizer(values)
        return values

    def ranking_in_task_units(self, ranking: Tensor) -> Tensor:
        """The policy's values as discounted sums of the task's rewards."""
        if self._normalizer:
            return ranking + self._normalizer.omitted_offset()
        if self._scaler:
            return ranking / self._scaler(tf.ones([]))
        return ranking

    def in_task_units(self, values: Tensor) -> Tensor:
        """The network's values as discounted sums of the task's rewards."""
        return self.ranking_in_task_units(self.ranking(values))
