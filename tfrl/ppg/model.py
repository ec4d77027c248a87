"""The PPG agent's network: from a state to an action within the problem's bounds, in the problem's dtype."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.ppg.config import PPGConfig


def policy_model(problem: ControlProblem, network: Callable[[], keras.Layer] | None, config: PPGConfig) -> keras.Model:
    dtype = problem.dtype.name

    def dense(size: int, gain: float, activation: str | None) -> keras.layers.Dense:
        return keras.layers.Dense(size, activation, kernel_initializer=keras.initializers.Orthogonal(gain), dtype=dtype)

    values = state = keras.Input([problem.state_size], dtype=dtype, name="observation")
    if problem.angles:
        values = AngleFeatures(problem)(values)
    if network:
        values = keras.layers.Flatten(dtype=dtype)(network()(values, training=False))
    for size in config.hidden_sizes:
        values = dense(size, 0.5, config.activation)(values)
    # A first policy that does next to nothing cannot make the system blow up.
    values = dense(problem.action_size, 0.01, None)(values)
    if np.isfinite(problem.action_bounds).any():
        values = Squash(problem)(values)
    return keras.Model(state, values, name="policy")


class AngleFeatures(keras.layers.Layer):
    """Replaces each angle by its sine, and appends the cosines."""

    def __init__(self, problem: ControlProblem) -> None:
        super().__init__(dtype=problem.dtype.name)
        self._is_angle = np.isin(np.arange(problem.state_size), problem.angles)

    def call(self, x: Tensor) -> Tensor:
        cosines = [tf.cos(x[:, index : index + 1]) for index in np.flatnonzero(self._is_angle).tolist()]
        return tf.concat([tf.where(self._is_angle, tf.sin(x), x), *cosines], axis=1)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], shape[1] + int(self._is_angle.sum())


class Squash(keras.layers.Layer):
    """Maps smoothly into the action bounds: by tanh between two, and by softplus beside one.

    Clipping alone would leave an action that starts outside its bounds without a gradient.
    """

    def __init__(self, problem: ControlProblem) -> None:
        super().__init__(dtype=problem.dtype.name)
        self._has_low, self._has_high = np.isfinite(problem.action_bounds)
        self._low, self._high = np.nan_to_num(problem.action_bounds, posinf=0, neginf=0).astype(self.dtype)

    def call(self, u: Tensor) -> Tensor:
        between = (self._low + self._high) / 2 + tf.tanh(u) * ((self._high - self._low) / 2)
        if (self._has_low & self._has_high).all():
            return between
        beside = tf.where(self._has_low, tf.nn.softplus(u) + self._low, self._high - tf.nn.softplus(-u))
        return tf.where(self._has_low & self._has_high, between, tf.where(self._has_low | self._has_high, beside, u))

    def compute_output_shape(self, shape: Any) -> Any:
        return shape
