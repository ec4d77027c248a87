"""The PPG agent's network: from a state to an action within the problem's bounds, in the problem's dtype."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.agents.ppg.config import PPGConfig


def policy_model(
    problem: ControlProblem, network: Callable[[], keras.Layer] | None, config: PPGConfig, scales: Any
) -> keras.Model:
    """`scales` are the problem's, or None to leave states and actions in their own units."""
    dtype = problem.dtype.name

    def dense(size: int, gain: float, activation: str | None, bias: float = 0) -> keras.layers.Dense:
        kernels = keras.initializers.Orthogonal(gain)
        biases = keras.initializers.RandomNormal(0, bias) if bias else "zeros"
        return keras.layers.Dense(size, activation, True, kernels, biases, dtype=dtype)

    values = observation = keras.Input([problem.state_size + config.observe_time], dtype=dtype, name="observation")
    is_angle = np.isin(np.arange(observation.shape[1]), problem.angles)
    if scales:
        center = np.append(scales.state_center, problem.horizon / 2)[: len(is_angle)]
        size = np.append(scales.state, problem.horizon / 4)[: len(is_angle)]
        values = Standardize(np.where(is_angle, 0, center), np.where(is_angle, 1, size), dtype)(values)
    if problem.angles:
        values = AngleFeatures(is_angle, dtype)(values)
    if network:
        values = keras.layers.Flatten(dtype=dtype)(network()(values, training=False))
    for index, units in enumerate(config.hidden_sizes):
        # Once the inputs have a known size, the first units can bend at different places among them.
        gain, bias = (0.5, 0) if not scales else (1, 0) if index else (2, 0.5)
        values = dense(units, gain, config.activation, bias)(values)
    # A first policy that does next to nothing cannot make the system blow up.
    values = dense(problem.action_size, 0.01, None)(values)
    if scales:
        values = ToActions(scales.action_center, scales.action, problem)(values)
    elif np.isfinite(problem.action_bounds).any():
        values = Squash(problem)(values)
    return keras.Model(observation, values, name="policy")


class _Units(keras.layers.Layer):
    """A centre and a size for each entry. They are weights, so that a checkpoint keeps its own."""

    def __init__(self, center: np.ndarray, size: np.ndarray, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.center = self.add_weight(
            center.shape, lambda shape, dtype: center.astype(dtype), trainable=False, name="center"
        )
        self.size = self.add_weight(size.shape, lambda shape, dtype: size.astype(dtype), trainable=False, name="size")
        self.built = True

    def compute_output_shape(self, shape: Any) -> Any:
        return shape


class Standardize(_Units):
    """From the problem's units to entries of about 1."""

    def call(self, x: Tensor) -> Tensor:
        return (x - self.center.value) / self.size.value


class ToActions(_Units):
    """From entries of about 1 to actions, which bend smoothly into a bound as they come within their size of it.

    The size is only an estimate, so a factor on it is learned, from a cautious start.
    """

    def __init__(self, center: np.ndarray, size: np.ndarray, problem: ControlProblem) -> None:
        super().__init__(center, size, problem.dtype.name)
        self.log_gain = self.add_weight(size.shape, keras.initializers.Constant(-1.2), name="log_gain")
        self._bounded = np.isfinite(problem.action_bounds).any()
        self._low, self._high = np.clip(problem.action_bounds, -1e36, 1e36).astype(self.dtype)

    def call(self, z: Tensor) -> Tensor:
        u = self.center.value + z * (self.size.value * tf.exp(self.log_gain.value))
        if not self._bounded:
            return u
        bend = self.size.value / 2
        above, below = (tf.nn.softplus(-tf.abs(u - bound) / bend) for bound in (self._low, self._high))
        return tf.minimum(tf.maximum(u, self._low), self._high) + bend * (above - below)


class AngleFeatures(keras.layers.Layer):
    """Replaces each angle by its sine, and appends the cosines."""

    def __init__(self, is_angle: np.ndarray, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self._is_angle = is_angle

    def call(self, x: Tensor) -> Tensor:
        cosines = [tf.cos(x[:, index : index + 1]) for index in np.flatnonzero(self._is_angle).tolist()]
        return tf.concat([tf.where(self._is_angle, tf.sin(x), x), *cosines], axis=1)

    def compute_output_shape(self, shape: Any) -> Any:
        return shape[0], shape[1] + int(self._is_angle.sum())


class Squash(keras.layers.Layer):
    """Without normalising, maps smoothly into the action bounds: by tanh between two, and by softplus beside one.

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
