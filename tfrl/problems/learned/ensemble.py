"""Several networks that each predict how a state changes and what that costs, and two for where episodes end, and at
what price."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.policies.normalizer import RunningNormalizer

# Errors past this share of an entry's deviation count in proportion, so that a rare jump does not bend all else.
_ROBUST = 0.03
_MARGIN = 0.05
_FAR = 1e30
# The nodes and weights of explicit Runge-Kutta steps in which each stage starts from the one before.
EULER = ((0.0, 1.0),)
CLASSICAL = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))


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
        stages: Sequence[tuple[float, float]] = EULER,
    ) -> None:
        super().__init__(dtype="float32", autocast=False)
        self.members = members
        self._stages = stages
        self._inputs = RunningNormalizer([state_size + action_size], epsilon=0)
        self._outputs = RunningNormalizer([state_size + 2])  # Of the change, and of termination.
        self._rates = Members(members, [state_size + action_size, *sizes, state_size + 1])
        self._ending = Members(1, [state_size, 32, 1])
        self._action_size = action_size
        self._range = self.add_weight(
            (2, state_size), "zeros", trainable=False, name="range"
        )  # Minus the least; the most.
        self.price = EndingPrice(state_size)
        self.built = True

    @property
    def deviations(self) -> Tensor:
        """[n + 1], those of a step's change and reward. An entry that never varies has 0, and is predicted exactly."""
        return tf.cast(tf.sqrt(self._outputs.variance.value[:-1]), tf.float32)

    @property
    def has_endings(self) -> Tensor:
        return self._outputs.mean.value[-1] > 0

    def absorb(self, steps: Any, valid: Any) -> None:
        """Adds `Distributed` steps to the statistics."""

        def farthest(own: EnsembleSteps, valid: Tensor) -> Tensor:
            states = tf.stack([own.state, own.state + own.change[:, :-1]])
            return tf.reduce_max(tf.where(valid[:, None], tf.stack([-states, states]), -_FAR), axis=[1, 2])

        def outcomes(own: EnsembleSteps, valid: Tensor) -> tuple[Tensor, Tensor]:
            reward = self.price.without_mean(own.change[:, -1], own.terminated)
            return tf.concat([own.change[:, :-1], tf.stack([reward, own.terminated], 1)], 1), valid

        known = tf.where(self._inputs.count.value > 0, self._range.value, -_FAR)
        self._range.value.assign(
            tf.maximum(known, tf.reduce_max(steps.replicas.gather(farthest, steps, valid), axis=0))
        )
        self._inputs.absorb(steps.moments(lambda own, valid: (tf.concat(own[:2], 1), valid), valid))
        self.price.absorb(steps, valid)
        self._outputs.absorb(steps.moments(outcomes, valid))

    def predict(self, state: Tensor, action: Tensor) -> Prediction:
        each = self._rates(self._inputs(tf.concat([state, action], axis=1))[None])
        mean = tf.reduce_mean(each, axis=0)
        spread = tf.reduce_mean(tf.square(each - mean), axis=0) * tf.cast(self.deviations > 0, tf.float32)
        rates = self._in_units(mean)
        outside = tf.math.divide_no_nan(state - self.within(state), tf.reduce_sum(self._range.value, axis=0) / 4)
        doubt = tf.sqrt(tf.reduce_mean(spread, axis=1) + tf.reduce_sum(tf.square(outside), axis=1) + 1e-8)
        return Prediction(rates[:, :-1], rates[:, -1], doubt)

    def within(self, state: Tensor) -> Tensor:
        """The nearest state within the range of the log, and a margin."""
        below, above = tf.unstack(self._range.value + _MARGIN * tf.reduce_sum(self._range.value, axis=0))
        return tf.maximum(tf.minimum(state, above), -below)

    def change(self, state: Tensor, action: Tensor) -> Tensor:
        """[batch, n + 1], what a whole step does to the state, and its reward if the episode goes on."""
        return self._in_units(tf.reduce_mean(self._step(state[None], action[None]), axis=0))

    def ending(self, state: Tensor) -> Tensor:
        """[batch], the log odds that an episode terminates on reaching `state`."""
        return self._ending(self._standard(state)[None])[0, :, 0] - 3

    def ending_reward(self, state: Tensor) -> Tensor:
        """[batch], what terminating on reaching `state` adds to the reward of that step."""
        return self.price.mean + self.price(self._standard(state))

    def loss(self, steps: EnsembleSteps) -> tuple[Tensor, dict[str, Tensor]]:
        """Each member learns from its own share of the rows."""
        reached = steps.state + steps.change[:, :-1]
        reward = self.price.without_mean(steps.change[:, -1], steps.terminated)
        reward -= steps.terminated * self.price(self._standard(reached))
        running = steps._replace(change=tf.concat([steps.change[:, :-1], reward[:, None]], axis=1))
        state, action, change, _ = (tf.reshape(each, [self.members, -1, *each.shape[1:]]) for each in running)
        total = self._step(state, action)
        wanted = tf.math.divide_no_nan(change - self._in_units(0.0), self.deviations)
        squares = tf.square(total - wanted)
        odds = self.ending(reached)
        surprise = tf.reduce_mean(tf.nn.softplus(odds) - steps.terminated * odds)
        loss = tf.reduce_mean(tf.sqrt(squares + _ROBUST**2)) + surprise
        return loss, {"model_error": tf.sqrt(tf.reduce_mean(squares))}

    def _step(self, state: Tensor, action: Tensor) -> Tensor:
        """Each member's standardised change, from [members or 1, batch, ...]."""
        total = 0.0
        reached = state
        for (_, weight), (node, _) in zip(self._stages, [*self._stages[1:], (0, 0)], strict=True):
            held = tf.broadcast_to(action, [*reached.shape[:-1], self._action_size])
            rates = self._rates(self._inputs(tf.concat([reached, held], axis=-1)))
            total += weight * rates
            reached = state + node * self._in_units(rates)[..., :-1]
        return total

    def _standard(self, state: Tensor) -> Tensor:
        return self._inputs(tf.pad(state, [[0, 0], [0, self._action_size]]))[:, : state.shape[1]]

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

    def absorb(self, steps: Any, valid: Any) -> None:
        """Adds `Distributed` steps to the statistics."""
        self._last.absorb(steps.moments(lambda own, valid: (own.change[:, -1], valid & (own.terminated > 0)), valid))
        self._others.absorb(steps.moments(lambda own, valid: (own.change[:, -1], valid & (own.terminated == 0)), valid))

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


class Members(keras.layers.Layer):
    """Networks side by side: from [members or 1, batch, inputs] to [members, batch, outputs]."""

    def __init__(self, members: int, sizes: Sequence[int]) -> None:
        super().__init__(dtype="float32")

        def kernel(rows: int, columns: int, gain: float) -> keras.Variable:
            return self.add_weight((members, rows, columns), keras.initializers.RandomNormal(0, gain / math.sqrt(rows)))

        gains = [1.0] * (len(sizes) - 2) + [0.3]
        self._kernels = [kernel(*shape, gain) for shape, gain in zip(itertools.pairwise(sizes), gains, strict=True)]
        self._biases = [
            self.add_weight((members, 1, size), keras.initializers.RandomNormal(0, 0.3 * gain))
            for size, gain in zip(sizes[1:], gains, strict=True)
        ]
        self._linear = kernel(sizes[0], sizes[-1], 0.01)
        self.built = True

    def call(self, inputs: Tensor) -> Tensor:
        values = inputs
        for depth, (kernel, bias) in enumerate(zip(self._kernels, self._biases, strict=True)):
            values = (_smooth_ramp(values) if depth else values) @ kernel.value + bias.value
        return values + inputs @ self._linear.value


def _smooth_ramp(values: Tensor) -> Tensor:
    """SiLU, by tanh, which is quicker than a sigmoid on a CPU."""
    return values * (0.5 + 0.5 * tf.tanh(0.5 * values))
