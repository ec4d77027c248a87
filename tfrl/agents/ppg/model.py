"""The PPG agent's network: from a state to an action within the problem's bounds, in the problem's dtype."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem
from tfrl.agents.ppg.config import PPGConfig
from tfrl.extend import Scales

Shape = tuple[int | None, ...]


class _Start(NamedTuple):
    """How a dense layer's first weights are drawn."""

    gain: float
    bias_deviation: float = 0.0


_HIDDEN_SIZES = (64, 64)
_IN_UNKNOWN_UNITS = _Start(0.5)
#: Once the inputs have a known size, the first layer's units can bend at different places among them.
_FIRST_LAYER = _Start(2, bias_deviation=0.5)
_LATER_LAYER = _Start(1)
#: A first policy that does next to nothing cannot make the system blow up.
_OUTPUT_LAYER = _Start(0.01)


def policy_model(
    problem: ControlProblem, network: Callable[[], keras.Layer] | None, config: PPGConfig, scales: Scales | None
) -> keras.Model:
    """The policy. `scales` are the problem's, or None to leave states and actions in their own units."""
    dtype = problem.dtype.name
    width = problem.state_size
    if config.observe_time:
        width += 1
    observation = keras.Input([width], dtype=dtype, name="observation")
    is_angle = np.isin(np.arange(width), problem.angles)

    values = observation
    if scales:
        center = scales.state_center
        size = scales.state
        if config.observe_time:
            center = np.append(center, problem.horizon / 2)
            size = np.append(size, problem.horizon / 4)
        # Angles stay in radians, for their sines and cosines.
        values = Standardize(np.where(is_angle, 0, center), np.where(is_angle, 1, size), dtype)(values)
    if problem.angles:
        values = AngleFeatures(is_angle, dtype)(values)
    if network:
        values = network()(values, training=False)
        values = keras.layers.Flatten(dtype=dtype)(values)

    hidden_sizes = _HIDDEN_SIZES if config.hidden_sizes is None else config.hidden_sizes
    for depth, units in enumerate(hidden_sizes):
        if scales is None:
            start = _IN_UNKNOWN_UNITS
        elif depth == 0:
            start = _FIRST_LAYER
        else:
            start = _LATER_LAYER
        values = _dense(units, config.activation, start, dtype)(values)
    values = _dense(problem.action_size, None, _OUTPUT_LAYER, dtype)(values)

    if scales:
        values = ToActions(scales.action_center, scales.action, problem)(values)
    elif np.isfinite(problem.action_bounds).any():
        values = Squash(problem)(values)
    return keras.Model(observation, values, name="policy")


def _dense(units: int, activation: str | None, start: _Start, dtype: str) -> keras.layers.Dense:
    kernel = keras.initializers.Orthogonal(start.gain)
    bias = keras.initializers.Zeros()
    if start.bias_deviation:
        bias = keras.initializers.RandomNormal(0, start.bias_deviation)
    return keras.layers.Dense(units, activation, kernel_initializer=kernel, bias_initializer=bias, dtype=dtype)


class _Units(keras.layers.Layer):
    """A centre and a size for each entry. They are weights, so that a checkpoint keeps its own."""

    def __init__(self, center: np.ndarray, size: np.ndarray, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.center = self._constant(center, "center")
        self.size = self._constant(size, "size")
        self.built = True

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape

    def _constant(self, values: np.ndarray, name: str) -> keras.Variable:
        return self.add_weight(values.shape, lambda shape, dtype: values.astype(dtype), trainable=False, name=name)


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
        # An infinite bound would make the gradient NaN.
        self._low, self._high = np.clip(problem.action_bounds, -1e36, 1e36).astype(self.dtype)

    def call(self, z: Tensor) -> Tensor:
        size = self.size.value
        u = self.center.value + z * (size * tf.exp(self.log_gain.value))
        if not self._bounded:
            return u
        # A softplus at each bound, written as the clip and a correction, which keeps its precision far from both.
        clipped = tf.minimum(tf.maximum(u, self._low), self._high)
        width = size / 2
        above_low = tf.nn.softplus(-tf.abs(u - self._low) / width)
        below_high = tf.nn.softplus(-tf.abs(u - self._high) / width)
        return clipped + width * (above_low - below_high)


class AngleFeatures(keras.layers.Layer):
    """Replaces each angle by its sine, and appends the cosines."""

    def __init__(self, is_angle: np.ndarray, dtype: str) -> None:
        super().__init__(dtype=dtype)
        self._is_angle = is_angle

    def call(self, x: Tensor) -> Tensor:
        angles = np.flatnonzero(self._is_angle).tolist()
        cosines = [tf.cos(x[:, index : index + 1]) for index in angles]
        with_sines = tf.where(self._is_angle, tf.sin(x), x)
        return tf.concat([with_sines, *cosines], axis=1)

    def compute_output_shape(self, shape: tuple[int | None, int]) -> Shape:
        batch_size, width = shape
        return batch_size, width + int(self._is_angle.sum())


class Squash(keras.layers.Layer):
    """Without normalising, maps smoothly into the action bounds: by tanh between two, and by softplus beside one.

    Clipping alone would leave an action that starts outside its bounds without a gradient.
    """

    def __init__(self, problem: ControlProblem) -> None:
        super().__init__(dtype=problem.dtype.name)
        self._has_low, self._has_high = np.isfinite(problem.action_bounds)
        self._low, self._high = np.nan_to_num(problem.action_bounds, posinf=0, neginf=0).astype(self.dtype)

    def call(self, u: Tensor) -> Tensor:
        has_both = self._has_low & self._has_high
        middle = (self._low + self._high) / 2
        half_width = (self._high - self._low) / 2
        between = middle + tf.tanh(u) * half_width
        if has_both.all():
            return between

        above_low = tf.nn.softplus(u) + self._low
        below_high = self._high - tf.nn.softplus(-u)
        beside_one = tf.where(self._has_low, above_low, below_high)
        has_any = self._has_low | self._has_high
        return tf.where(has_both, between, tf.where(has_any, beside_one, u))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape
