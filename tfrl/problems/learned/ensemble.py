"""Networks that each predict how a state changes and what that costs, and two for where episodes end and its price."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.policies.normalizer import RunningNormalizer
from tfrl.problems.learned.networks import EULER, Members, Stages, mean_rates

# Errors past this share of an entry's deviation count in proportion, so that a rare jump does not bend all else.
_ROBUST = 0.03
_MARGIN = 0.05  # Around the range of the logged states, as a share of it.
_FAR = 1e30  # Stands for infinity where a maximum has nothing to take.
_PRIOR_LOG_ODDS = -3  # Of an ending, before any training: most steps are none.


class EnsembleSteps(NamedTuple):
    """Steps to learn from, as float32 [row, ...]."""

    state: Tensor
    action: Tensor
    change: Tensor  # Of the state, and last the reward.
    terminated: Tensor


class Prediction(NamedTuple):
    """The members' mean, with a step as the unit of time."""

    slope: Tensor  # [batch, n]
    reward: Tensor  # [batch]
    doubt: Tensor  # [batch], their disagreement and the distance outside the log's range, as a share of its deviations.


class Ensemble(keras.layers.Layer):
    """An ODE and a reward rate in the log's own units. Each member is a linear map plus a network.

    Args:
        stages: The Runge-Kutta step through which it is fitted, with the action held.
    """

    def __init__(
        self,
        state_size: int,
        action_size: int,
        members: int,
        sizes: Sequence[int],
        stages: Stages = EULER,
    ) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.members = members
        self._stages = stages
        self._inputs = RunningNormalizer([state_size + action_size], epsilon=0)
        self._outputs = RunningNormalizer([state_size + 2])  # Of the change, and of termination.
        self._rates = Members(members, [state_size + action_size, *sizes, state_size + 1])
        self._ending = Members(1, [state_size, 32, 1])
        self._action_size = action_size
        # Minus the least state, and the greatest: so one maximum updates both, and their sum is the width.
        self._range = self.add_weight((2, state_size), "zeros", trainable=False, name="range")
        self.price = EndingPrice(state_size)
        self.built = True

    @property
    def deviations(self) -> Tensor:
        """The deviations of a step's change and reward. An entry that never varies has 0, and is predicted exactly."""
        return tf.cast(tf.sqrt(self._outputs.variance.value[:-1]), tf.float32)

    @property
    def has_endings(self) -> Tensor:
        return self._outputs.mean.value[-1] > 0

    def absorb(self, steps: Distributed, valid: Distributed) -> None:
        """Adds the steps that are `valid` to the statistics."""

        def farthest(own: EnsembleSteps, valid: Tensor) -> Tensor:
            states = tf.stack([own.state, own.state + own.change[:, :-1]])
            both_signs = tf.stack([-states, states])
            return tf.reduce_max(tf.where(valid[:, None], both_signs, -_FAR), axis=[1, 2])

        def inputs(own: EnsembleSteps, valid: Tensor) -> tuple[Tensor, Tensor]:
            return tf.concat([own.state, own.action], axis=1), valid

        def outcomes(own: EnsembleSteps, valid: Tensor) -> tuple[Tensor, Tensor]:
            reward = self.price.without_mean(own.change[:, -1], own.terminated)
            scalars = tf.stack([reward, own.terminated], axis=1)
            return tf.concat([own.change[:, :-1], scalars], axis=1), valid

        old_range = tf.where(self._inputs.count.value > 0, self._range.value, -_FAR)
        new_range = tf.reduce_max(steps.replicas.gather(farthest, steps, valid), axis=0)
        self._range.value.assign(tf.maximum(old_range, new_range))
        self._inputs.absorb(steps.moments(inputs, valid))
        self.price.absorb(steps, valid)  # Before the outcomes, which are taken without its mean.
        self._outputs.absorb(steps.moments(outcomes, valid))

    def predict(self, state: Tensor, action: Tensor) -> Prediction:
        inputs = self._inputs(tf.concat([state, action], axis=1))
        by_member = self._rates(inputs[None])
        mean = tf.reduce_mean(by_member, axis=0)
        rates = self._in_units(mean)

        varies = tf.cast(self.deviations > 0, tf.float32)
        variance = tf.reduce_mean(tf.square(by_member - mean), axis=0) * varies
        # A quarter of the range stands for a deviation.
        outside = tf.math.divide_no_nan(state - self.within(state), self._width / 4)
        squared_doubt = tf.reduce_mean(variance, axis=1) + tf.reduce_sum(tf.square(outside), axis=1)
        doubt = tf.sqrt(squared_doubt + 1e-8)  # A root has no finite gradient at zero.
        return Prediction(slope=rates[:, :-1], reward=rates[:, -1], doubt=doubt)

    def within(self, state: Tensor) -> Tensor:
        """The nearest state within the range of the log, and a margin."""
        minus_least, greatest = tf.unstack(self._range.value + _MARGIN * self._width)
        return tf.maximum(tf.minimum(state, greatest), -minus_least)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        """What a whole step does to the state, and last its reward if the episode goes on: [batch, n + 1]."""
        by_member = self._step(state[None], action[None])
        return self._in_units(tf.reduce_mean(by_member, axis=0))

    def ending(self, state: Tensor) -> Tensor:
        """For each row, the log odds that an episode terminates on reaching `state`."""
        return self._ending(self._standard(state)[None])[0, :, 0] + _PRIOR_LOG_ODDS

    def ending_reward(self, state: Tensor) -> Tensor:
        """For each row, what terminating on reaching `state` adds to the reward of that step."""
        return self.price.mean + self.price(self._standard(state))

    def loss(self, steps: EnsembleSteps) -> tuple[Tensor, dict[str, Tensor]]:
        """A robust error of the changes and rewards, plus the cross-entropy of the endings."""
        reached = steps.state + steps.change[:, :-1]
        running_reward = self.price.without_mean(steps.change[:, -1], steps.terminated)
        running_reward -= steps.terminated * self.price(self._standard(reached))
        change = tf.concat([steps.change[:, :-1], running_reward[:, None]], axis=1)

        def shared_out(rows: Tensor) -> Tensor:
            """Each member learns from its own share of the rows."""
            return tf.reshape(rows, [self.members, -1, *rows.shape[1:]])

        predicted = self._step(shared_out(steps.state), shared_out(steps.action))
        mean_change = self._in_units(0.0)
        target = tf.math.divide_no_nan(shared_out(change) - mean_change, self.deviations)
        squares = tf.square(predicted - target)
        robust_error = tf.reduce_mean(tf.sqrt(squares + _ROBUST**2))

        log_odds = self.ending(reached)
        cross_entropy = tf.reduce_mean(tf.nn.softplus(log_odds) - steps.terminated * log_odds)
        return robust_error + cross_entropy, {"model_error": tf.sqrt(tf.reduce_mean(squares))}

    @property
    def _width(self) -> Tensor:
        """The width of the range of the logged states."""
        return tf.reduce_sum(self._range.value, axis=0)

    def _step(self, state: Tensor, action: Tensor) -> Tensor:
        """Each member's standardised change, from [members or 1, batch, ...]."""

        def rates(stage: Tensor) -> Tensor:
            held = tf.broadcast_to(action, [*stage.shape[:-1], self._action_size])
            return self._rates(self._inputs(tf.concat([stage, held], axis=-1)))

        return mean_rates(rates, lambda rates: self._in_units(rates)[..., :-1], state, self._stages)

    def _standard(self, state: Tensor) -> Tensor:
        """The standardised state. Its statistics are kept together with the action's."""
        with_action = tf.pad(state, [[0, 0], [0, self._action_size]])
        return self._inputs(with_action)[:, : state.shape[1]]

    def _in_units(self, standard: Tensor | float) -> Tensor:
        return tf.cast(self._outputs.mean.value[:-1], tf.float32) + self.deviations * standard


class EndingPrice(keras.layers.Layer):
    """What the end of an episode adds to a step's reward, such as the price of a crash.

    To a smooth model of all steps it would be an outlier. So its mean comes from statistics. Called as a layer, it
    gives the rest, [batch], from the standardised states where episodes end.
    """

    def __init__(self, state_size: int) -> None:
        super().__init__(dtype="float32", autocast=False)
        self._last = RunningNormalizer()  # Of the rewards of steps that terminate.
        self._others = RunningNormalizer()
        self._network = Members(1, [state_size, 32, 1])
        self.built = True

    @property
    def mean(self) -> Tensor:
        last, others = self._means()
        return last - others

    def absorb(self, steps: Distributed, valid: Distributed) -> None:
        """Adds the steps that are `valid` to the statistics."""

        def last_rewards(own: EnsembleSteps, valid: Tensor) -> tuple[Tensor, Tensor]:
            return own.change[:, -1], valid & (own.terminated > 0)

        def other_rewards(own: EnsembleSteps, valid: Tensor) -> tuple[Tensor, Tensor]:
            return own.change[:, -1], valid & (own.terminated == 0)

        self._last.absorb(steps.moments(last_rewards, valid))
        self._others.absorb(steps.moments(other_rewards, valid))

    def without_mean(self, reward: Tensor, terminated: Tensor) -> Tensor:
        """Rewards less the mean price. In this order, constant ones come out exactly constant."""
        last, others = self._means()
        return tf.where(terminated > 0, (reward - last) + others, reward)

    def call(self, standard: Tensor) -> Tensor:
        deviation = tf.cast(tf.sqrt(self._last.variance.value + self._others.variance.value), tf.float32)
        return tf.where(self._is_known(), deviation, 0) * self._network(standard[None])[0, :, 0]

    def _is_known(self) -> Tensor:
        """A price shows only beside steps that do not pay it."""
        return (self._last.count.value > 0) & (self._others.count.value > 0)

    def _means(self) -> list[Tensor]:
        means = [tf.cast(each.mean.value, tf.float32) for each in (self._last, self._others)]
        return [tf.where(self._is_known(), each, 0) for each in means]
