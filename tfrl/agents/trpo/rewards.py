"""The units in which TRPO's critic learns: rewards over the deviation of their discounted sums."""

import dataclasses
from collections.abc import Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl import RunningNormalizer
from tfrl.agents.trpo.config import TRPOConfig
from tfrl.extend import Distributed, RewardNormalizer, Transition
from tfrl.math.returns import discounted_sums

#: Rewards that are not standardised are cut off at so many deviations.
_CLIP = 10.0


@dataclasses.dataclass
class Local:
    """What each device carries from one rollout to the next."""

    trailing_return: tf.Variable  # [batch], the discounted sum of the rewards in each episode under way
    costs: Sequence["Local"] = ()  # The same for each cost.


class RewardUnits:
    """Standardises rewards and scales them, as far as the config says (Engstrom et al. 2020).

    Args:
        cost: The place of the cost that stands in for the reward, if one does.

    Attributes:
        state: The statistics, by their names in a checkpoint.
    """

    def __init__(self, config: TRPOConfig, cost: int | None = None) -> None:
        self._cost = cost
        self._scales = config.scale_returns
        self._normalizer: RewardNormalizer | None = None
        clip: float | None = _CLIP
        if config.scale_returns and config.standardize_rewards:
            self._normalizer = RewardNormalizer(discount=1.0)  # Each call says the present one.
            clip = None
        self._scaler = RunningNormalizer(center=False, clip=clip)
        self.state = {"reward_normalizer": self._normalizer, "reward_scaler": self._scaler}

    @property
    def variables(self) -> list[keras.Variable]:
        """Those of `state`."""
        return [variable for layer in self.state.values() if layer for variable in layer.variables]

    @property
    def unit(self) -> Tensor:
        """What a difference of 1 in these units is in the task's."""
        unit = 1 / self._scaler.scale
        if self._normalizer:
            unit *= self._normalizer.scale
        return unit

    @property
    def have_varied(self) -> Tensor:
        """False while the statistics show no step to be better than another."""
        return self._scaler.variance.value > 0

    def fall_short(self, data: Distributed[Transition], deviations: float) -> Tensor:
        """Whether new steps are known to earn so many deviations less than those in the statistics."""
        if not self._normalizer:
            return tf.constant(False)
        return self._normalizer.shortfall(data) > deviations

    def of_rollout(
        self, data: Distributed[Transition], local: Distributed[Local], discount: Tensor
    ) -> Distributed[Transition]:
        """Takes new steps into the statistics, and gives them with rewards in these units."""
        if not self._scales:
            return data
        data = self._standardized(data, discount)
        self._scaler.absorb(data.moments(self._carried_sums, local, discount))
        return data.map(self._scaled)

    def of_log(self, data: Distributed[Transition], discount: Tensor) -> Distributed[Transition]:
        """The same for a log, which goes on from nothing."""
        if not self._scales:
            return data
        data = self._standardized(data, discount)
        self._scaler.absorb(data.moments(lambda steps: (_sums_so_far(steps, 0.0, discount), steps.valid)))
        return data.map(self._scaled)

    def _standardized(self, data: Distributed[Transition], discount: Tensor) -> Distributed[Transition]:
        if self._normalizer:
            return self._normalizer.standardized(data, discount)
        return data

    def _scaled(self, steps: Transition) -> Transition:
        return steps._replace(reward=self._scaler(steps.reward))

    def _carried_sums(self, steps: Transition, local: Local, discount: Tensor) -> tuple[Tensor, Tensor]:
        if self._cost is not None:
            local = local.costs[self._cost]
        sums = _sums_so_far(steps, local.trailing_return, discount)
        is_over = steps.terminated[-1] | steps.truncated[-1] | ~steps.valid[-1]
        local.trailing_return.assign(tf.where(is_over, 0.0, sums[-1]))
        return sums, steps.valid


def _sums_so_far(steps: Transition, carried: tf.Variable | float, discount: Tensor) -> Tensor:
    """The discounted sum of each episode's rewards up to each step, in which the latest counts most."""
    discount = tf.cast(discount, steps.reward.dtype)
    first_reward = steps.reward[:1] + discount * carried
    rewards = tf.concat([first_reward, steps.reward[1:]], axis=0)
    follows_end = tf.roll(steps.terminated | steps.truncated, 1, axis=0)
    # These are returns with time reversed.
    return discounted_sums(rewards[::-1], follows_end[::-1], discount)[::-1]
