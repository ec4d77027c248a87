"""An ensemble that predicts a log's steps: the reward, the ending, the next observation, and the log's own action.

It shares nothing with the models that agents learn from, whose faults their policies have learned to use.
"""

import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from scipy import special
from tensorflow import Tensor

from tfrl.core.devices.replicas import Replicas
from tfrl.core.graph.functions import graph_function
from tfrl.core.trainer import Trainer
from tfrl.envs.collection.rollout import Transition
from tfrl.envs.offline.entries import ActionEntries, StateEntries, one_hot
from tfrl.math.seeds import make_seed, random_rows
from tfrl.policies.networks import seeded_initializers
from tfrl.policies.task_spec import TaskSpec

MEMBERS = 5
_DYNAMICS_SIZES = (48, 48)
_HABIT_SIZES = (24,)
_BATCH = 96
_UPDATES = 2_000
_RATE = 1e-2
_DECAY = 0.1
#: A number's least or greatest value is a wall, as an empty store is, if the log is at it in such a share of its rows.
_WALL_SHARE = 0.01
#: A choice is rare if the log takes it with less than this share of an even chance.
_RARE = 0.03
#: A number is strange so far beyond its range in the log, as a share of that.
_STRANGE = 0.1
_LOG_DEVIATIONS = (-5.0, 2.0)
_MOST_INPUTS = 4096
#: The most rows that the linear part is fitted to.
_LINEAR_ROWS = 50_000


class Prediction(NamedTuple):
    """A drawn step for each of [row, member]."""

    state: np.ndarray
    reward: np.ndarray  # the expected one
    ending: np.ndarray  # the chance that the episode terminates
    is_unknown: np.ndarray  # whether the log all but lacks this state, or this choice in it


class _Examples(NamedTuple):
    """Each is [row, ...]. Numbers are what the linear part leaves of them, in units of its errors."""

    state: Tensor
    action: Tensor
    weight: Tensor  # [row, member]
    habit: Tensor
    reward: Tensor
    terminated: Tensor
    numbers: Tensor
    wall: Tensor  # -1 where a number is at its lower wall, 1 at its upper, and else 0
    classes: Tensor


class StepModel:
    """Each member is a linear fit and a small network, and learns from a resample of the episodes.

    Args:
        weights: How much each member makes of each step, [row, member].
    """

    def __init__(self, steps: Transition, spec: TaskSpec, weights: np.ndarray, seed: int) -> None:
        self.states = StateEntries(spec)
        self._actions = ActionEntries(spec, steps.action)
        inputs = self.states.numbers + self.states.sizes.sum() + self._actions.sizes.sum()
        if inputs > _MOST_INPUTS:
            raise ValueError(
                f"A model of this log would have {inputs:,} inputs, and the limit is {_MOST_INPUTS:,}. Leave out "
                "columns, or merge categories."
            )
        examples = self._prepare(steps, weights)
        with seeded_initializers(seed):
            outputs = 2 + 2 * self.states.numbers + int(self.states.sizes.sum())
            state_size = examples.state.shape[1]
            self._dynamics = _members(state_size + examples.action.shape[1], _DYNAMICS_SIZES, outputs)
            self._habits = _members(state_size, _HABIT_SIZES, int(self._actions.sizes.sum()))
        trainer = Trainer([self._dynamics, self._habits], keras.optimizers.AdamW(_RATE, weight_decay=_DECAY))

        def fit(examples: _Examples) -> None:
            data = Replicas(None).distribute([examples])
            trainer.fit(self._loss, data, updates=_UPDATES, seed=make_seed(seed), learning_rate=_RATE, anneal=True)

        graph_function(fit, xla=True)(tf.nest.map_structure(lambda each: tf.constant(each, tf.float32), examples))
        self._run = graph_function(self._outputs, xla=False)

    def step(self, states: np.ndarray, choices: np.ndarray, generator: np.random.Generator) -> Prediction:
        """Takes each member a step on from its own states and choices, [row, member, entry]."""
        count = self.states.numbers
        batch_shape = states.shape[:2]
        states = states.reshape(-1, states.shape[-1])
        choices = choices.reshape(-1, choices.shape[-1])
        state_inputs, action_inputs = self._inputs(states, choices)
        by_member = [tf.constant(each.reshape(*batch_shape, -1)) for each in (state_inputs, action_inputs)]
        outputs = [each.numpy().reshape(len(states), -1) for each in self._run(*by_member)]
        reward, ending_logit, mean, log_deviation, logits, chances = outputs

        leftover = mean + np.exp(log_deviation) * generator.standard_normal(mean.shape)
        numbers = states[:, :count] + _with_ones(state_inputs, action_inputs) @ self._linear + self._unit * leftover
        numbers = np.clip(np.where(self._is_whole, np.round(numbers), numbers), *self._walls)
        scores = logits + generator.gumbel(size=logits.shape)
        classes = [each.argmax(axis=1) for each in np.split(scores, np.cumsum(self.states.sizes), axis=1)[:-1]]

        is_rare = chances < _RARE / np.repeat(self._actions.sizes, self._actions.sizes)
        takes_rare = (is_rare & (self._actions.one_hot(choices) > 0)).any(axis=1)
        is_strange = ((states[:, :count] < self._familiar[0]) | (states[:, :count] > self._familiar[1])).any(axis=1)
        prediction = Prediction(
            state=np.column_stack([numbers, *classes]),
            reward=self._reward_mean + self._reward_unit * reward[:, 0].astype(np.float64),
            ending=special.expit(ending_logit[:, 0] + self._ending_logit),
            is_unknown=takes_rare | is_strange | self._actions.is_never_shown(choices),
        )
        return Prediction(*(each.reshape(*batch_shape, *each.shape[1:]) for each in prediction))

    def _prepare(self, steps: Transition, weights: np.ndarray) -> _Examples:
        """Takes the log's statistics, and fits the linear part."""
        count = self.states.numbers
        states = self.states.flat(steps.observation, steps.action_mask)
        successors = self.states.flat(steps.next_observation, steps.next_action_mask)
        goes_on = ~steps.terminated
        self._state_scale = _Scale.of(states[:, :count])
        self._action_scale = _Scale.of(steps.action)
        self._reward_mean = steps.reward.mean(dtype=np.float64)
        self._reward_unit = steps.reward.std(dtype=np.float64)
        self._ending_logit = special.logit(steps.terminated.mean())

        met = np.concatenate([states, successors[goes_on]])[:, :count]
        least = met.min(axis=0)
        greatest = met.max(axis=0)
        low = np.where((met == least).mean(axis=0) > _WALL_SHARE, least, self.states.low)
        high = np.where((met == greatest).mean(axis=0) > _WALL_SHARE, greatest, self.states.high)
        self._walls = (np.minimum(low, least), np.maximum(high, greatest))
        self._familiar = (least - _STRANGE * (greatest - least), greatest + _STRANGE * (greatest - least))
        self._is_whole = (met % 1 == 0).all(axis=0)

        # What follows an ending is never used, and a table does not even tell it.
        state_inputs, action_inputs = self._inputs(states, steps.action)
        inputs = _with_ones(state_inputs, action_inputs)
        changes = np.where(goes_on[:, None], (successors - states)[:, :count], 0)
        fitted = np.flatnonzero(goes_on)[:: math.ceil(len(goes_on) / _LINEAR_ROWS)]
        self._linear, *_ = np.linalg.lstsq(inputs[fitted], changes[fitted], rcond=1e-6)
        leftover = np.where(goes_on[:, None], changes - inputs @ self._linear, 0)
        self._unit = np.maximum(leftover.std(axis=0), 1e-6 * self._state_scale.deviation)
        wall = (successors[:, :count] >= self._walls[1]).astype(int) - (successors[:, :count] <= self._walls[0])
        return _Examples(
            state=state_inputs,
            action=action_inputs,
            weight=weights,
            habit=self._actions.one_hot(steps.action),
            reward=(steps.reward - self._reward_mean) / (self._reward_unit or 1),
            terminated=steps.terminated.astype(np.float32),
            numbers=leftover / self._unit,
            wall=wall,
            classes=one_hot(successors[:, count:], self.states.sizes),
        )

    def _inputs(self, states: np.ndarray, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A branch's choice is also given as a number, since choices often lie in order."""
        count = self.states.numbers
        state = [self._state_scale.standard(states[:, :count]), one_hot(states[:, count:], self.states.sizes)]
        action = [self._action_scale.standard(choices), self._actions.branches(choices)]
        return np.hstack(state, dtype=np.float32), np.hstack(action, dtype=np.float32)

    def _heads(self, state: Tensor, action: Tensor) -> list[Tensor]:
        count = self.states.numbers
        outputs = self._dynamics(tf.concat([state, action], axis=-1))
        reward, ending, mean, log_deviation, logits = tf.split(outputs, [1, 1, count, count, -1], axis=-1)
        least, greatest = _LOG_DEVIATIONS
        log_deviation = least + (greatest - least) * tf.sigmoid(log_deviation + 1)
        # Endings are often sharp, which takes large logits.
        return [reward, 4 * ending, mean, log_deviation, 4 * logits]

    def _outputs(self, state: Tensor, action: Tensor) -> list[Tensor]:
        """The heads, and the chances of the log's choices by all members together."""
        everywhere = tf.repeat(tf.reshape(state, [-1, 1, state.shape[-1]]), MEMBERS, axis=1)
        chances = tf.exp(_log_chances(2 * self._habits(everywhere), self._actions.sizes))
        return [*self._heads(state, action), tf.reduce_mean(chances, axis=1)]

    def _loss(self, examples: _Examples, seed: Tensor) -> Tensor:
        rows = random_rows(examples, _BATCH, seed)
        state = tf.repeat(rows.state[:, None], MEMBERS, axis=1)
        action = tf.repeat(rows.action[:, None], MEMBERS, axis=1)
        reward, ending, mean, log_deviation, logits = self._heads(state, action)
        terminated = tf.repeat(rows.terminated[:, None], MEMBERS, axis=1)

        # At a wall, the log only says that a number would have been there or beyond (Tobin 1958).
        errors = (rows.numbers[:, None] - mean) * tf.exp(-log_deviation)
        wall = rows.wall[:, None]
        of_numbers = tf.where(wall == 0, 0.5 * tf.square(errors) + log_deviation, _tail_loss(wall * errors))
        # Weighted by the deviation, so that what is certain does not drown the rest (Seitzer et al. 2022).
        of_numbers *= tf.stop_gradient(tf.exp(log_deviation))
        of_successor = tf.reduce_sum(of_numbers, axis=-1)
        if len(self.states.sizes):
            of_successor -= tf.reduce_sum(rows.classes[:, None] * _log_chances(logits, self.states.sizes), axis=-1)

        losses = (1 - terminated) * of_successor + 2 * tf.square(rows.reward[:, None] - reward[..., 0])
        if math.isfinite(self._ending_logit):
            losses += 4 * tf.nn.sigmoid_cross_entropy_with_logits(terminated, ending[..., 0] + self._ending_logit)
        log_chances = _log_chances(2 * self._habits(state), self._actions.sizes)
        losses -= tf.reduce_sum(rows.habit[:, None] * log_chances, axis=-1)
        return tf.reduce_mean(rows.weight * losses)


class _Scale(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "_Scale":
        varies = np.ptp(values, axis=0) > 0
        return cls(values.mean(axis=0, dtype=np.float64), np.where(varies, values.std(axis=0, dtype=np.float64), 1))

    def standard(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.deviation


def _members(inputs: int, sizes: tuple[int, ...], outputs: int) -> keras.Model:
    """Networks side by side, from [row, member, inputs] to [row, member, outputs], each with a linear bypass."""

    def layer(values: keras.KerasTensor, size: int, activation: str | None, gain: float) -> keras.KerasTensor:
        start = keras.initializers.RandomNormal(stddev=gain / math.sqrt(values.shape[-1]))
        options = {"activation": activation, "kernel_initializer": start, "bias_axes": "mo", "dtype": "float32"}
        return keras.layers.EinsumDense("bmi,mio->bmo", (MEMBERS, size), **options)(values)

    given = keras.Input([MEMBERS, inputs], dtype="float32")
    values = given
    for size in sizes:
        values = layer(values, size, "relu", gain=1.0)
    both = keras.layers.Concatenate(dtype="float32")([values, given])
    return keras.Model(given, layer(both, outputs, None, gain=0.1))


def _log_chances(logits: Tensor, sizes: np.ndarray) -> Tensor:
    """A log-softmax over each entry's classes."""
    return tf.concat([tf.nn.log_softmax(each) for each in tf.split(logits, sizes.tolist(), axis=-1)], axis=-1)


def _tail_loss(distance: Tensor) -> Tensor:
    """Minus the log of the chance that a standard normal exceeds `distance`, by the logistic curve that is nearest."""
    return tf.nn.softplus(1.702 * distance)


def _with_ones(state_inputs: np.ndarray, action_inputs: np.ndarray) -> np.ndarray:
    return np.hstack([state_inputs, action_inputs, np.ones([len(state_inputs), 1])])
