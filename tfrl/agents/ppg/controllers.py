"""PPG's controllers for a sampled loop: a PID, and a network with integral action.

Both work in the velocity form: they add a move to the last action that was really sent. So nothing can wind up, and
taking over is bumpless. Inside, signals are multiples of their typical sizes, and time counts samples.
"""

import abc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl import ControlLoop
from tfrl.extend import LoopScales, Tuning, first_tuning

#: A learned factor is the exponential of its weight times this, so that it can move by orders of magnitude.
_LOG_PACE = 8.0
#: The network can raise or lower an integral gain by this power of e, and so never turn it off or round.
_SCHEDULING = 2.0
#: Training can lengthen or shorten a filter's time by this power of e.
_FILTER_RANGE = 1.0
_FILTERS = 3
#: The band of errors within which the controller is linear is the widest of these multiples: of the usual error, of the
#: measurement's size, and of the noise.
_BAND = (0.2, 0.08, 3.0)
_MOST_REMEMBERED_MOVES = 16
_LIMITLESS = 1e30


class Signals(NamedTuple):
    """What a controller reads at a sample. Changes are since the sample before, and zero at the first."""

    levels: Tensor  # The last action, the measurements and the set points, side by side.
    changes: Tensor  # Of the same.
    error: Tensor  # [batch, j]
    has_started: Tensor  # [batch, 1], 0 at the first sample and then 1.


class Controller(keras.layers.Layer, abc.ABC):
    """From the observation's leaves and a state to the action and the next state.

    The state holds whether there has been a sample, its levels, and the memory of the subclass.
    """

    memory_size: int

    def __init__(self, loop: ControlLoop, scales: LoopScales) -> None:
        super().__init__(dtype="float32")
        self._actions = loop.action_size
        self._tracked = loop.set_point_size
        self._measurements = slice(self._actions, self._actions + loop.measurement_size)
        self._controlled = slice(self._actions, self._actions + self._tracked)
        limits = np.clip([loop.max_move, *loop.action_bounds], -_LIMITLESS, _LIMITLESS)
        self._max_move, self._low, self._high = limits.astype(np.float32)

        centers = [scales.plant.action_center, scales.measurement_center, scales.measurement_center[: self._tracked]]
        sizes = [scales.plant.action, scales.measurement, scales.measurement[: self._tracked]]
        self.center = self._weight("center", np.concatenate(centers), trainable=False)
        self.size = self._weight("size", np.concatenate(sizes), trainable=False)
        self._levels: int = self.size.shape[0]

    @property
    def state_size(self) -> int:
        return 1 + self._levels + self.memory_size

    @abc.abstractmethod
    def move(self, signals: Signals, memory: Tensor) -> tuple[Tensor, Tensor]:
        """The change of the action, as a multiple of its size, and the next memory."""

    def limited(self, move: Tensor) -> Tensor:
        """A move in the plant's units, within the rate limit."""
        return _clipped(move, -self._max_move, self._max_move)

    def call(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        *leaves, state = inputs
        has_started = state[:, :1]
        earlier_levels = state[:, 1 : 1 + self._levels]
        memory = state[:, 1 + self._levels :]

        raw = tf.concat(leaves, axis=1)
        size = self.size.value
        levels = (raw - self.center.value) / size
        error = (raw[:, self._measurements.stop :] - raw[:, self._controlled]) / size[self._controlled]
        signals = Signals(levels, has_started * (levels - earlier_levels), error, has_started)
        move, memory = self.move(signals, memory)

        action = leaves[0] + self.limited(move * size[: self._actions])
        state = tf.concat([0 * has_started + 1, levels, memory], axis=1)
        return _clipped(action, self._low, self._high), state

    def compute_output_shape(self, shapes: Sequence[tuple[int | None, int]]) -> tuple[tuple[int | None, int], ...]:
        return shapes[0], shapes[-1]

    def _weight(self, name: str, values: ArrayLike, *, trainable: bool = True) -> keras.Variable:
        """What comes from the loop is a weight too, so that a checkpoint keeps its own."""
        array = np.asarray(values, np.float32)
        return self.add_weight(array.shape, lambda shape, dtype: array, trainable=trainable, name=name)


class PID(Controller):
    """One PID loop for each action, on the error of the measurement in the same place.

    The derivative is that of the measurement, through a first-order filter. Both use backward differences.
    """

    def __init__(self, loop: ControlLoop, scales: LoopScales) -> None:
        if loop.set_point_size != loop.action_size:
            raise ValueError(
                f'controller="pid" pairs action i with measurement i, so set_point must have a column for each of the '
                f'{loop.action_size} actions, not {loop.set_point_size}. Give it those, or use controller="network".'
            )
        super().__init__(loop, scales)
        self.memory_size = loop.action_size
        self._sample_time = loop.sample_time

        tuning = first_tuning(loop, scales, paired=True)
        gain = np.diagonal(tuning.gain)
        filter_time = np.full_like(gain, tuning.filter_time)
        first = [gain, gain / tuning.integral_time, gain * tuning.derivative_time, filter_time]
        self.first_gains = self._weight("first_gains", first, trainable=False)
        self.log_factors = self._weight("log_factors", np.zeros(np.size(first)))
        self.built = True

    def move(self, signals: Signals, memory: Tensor) -> tuple[Tensor, Tensor]:
        proportional, integral, derivative, filter_time = tf.unstack(self._gains())
        error_change = signals.changes[:, self._measurements.stop :] - signals.changes[:, self._controlled]
        slope_change = (signals.changes[:, self._controlled] - memory) / (1 + filter_time)
        move = proportional * error_change + integral * signals.error - derivative * slope_change
        return move, memory + slope_change

    def plant_gains(self) -> dict[str, np.ndarray]:
        """u = kp e + ki (integral of e) - kd s / (filter_time s + 1) y, in the plant's units."""
        proportional, integral, derivative, filter_time = self._gains().numpy().astype(np.float64)
        size = self.size.numpy().astype(np.float64)
        unit = size[: self._actions] / size[self._controlled]
        return {
            "kp": proportional * unit,
            "ki": integral * unit / self._sample_time,
            "kd": derivative * unit * self._sample_time,
            "filter_time": filter_time * self._sample_time,
        }

    def _gains(self) -> Tensor:
        factors = tf.exp(_LOG_PACE * self.log_factors.value)
        return self.first_gains.value * tf.reshape(factors, self.first_gains.shape)


class NetworkController(Controller):
    """move = K (g * error, spare) + W(h) transients, where a network h of all signals gives g, W and the spare drives.

    The transients are the signals' changes, as they are and through filters, so they vanish at rest. The gains g stay
    positive, and K is a constant square matrix. So while K is regular the loop can rest only where the error is zero,
    whatever the network has learned. Each action beyond the set points has a spare drive, which leads it to a level of
    the network's choice. Training starts from a PID controller.

    Within a band of small errors, h reads only the set points, so the controller is linear there. A network that could
    act at rest would learn when the scenarios' set points change, and keep the loop swinging to tell the time.
    """

    def __init__(
        self,
        loop: ControlLoop,
        scales: LoopScales,
        hidden_sizes: Sequence[int],
        activation: str,
        network: Callable[[], keras.Layer] | None,
    ) -> None:
        if loop.set_point_size > loop.action_size:
            raise ValueError(
                f"set_point has {loop.set_point_size} columns, and {loop.action_size} actions cannot hold so many "
                "without offset. Keep one for each action at most, and leave the other measurements to the cost."
            )
        super().__init__(loop, scales)
        self._spare = loop.action_size - loop.set_point_size
        self._is_rate_limited = np.isfinite(loop.max_move)
        # The latest move is among the changes. These are the earlier ones that have yet to reach the plant.
        self._pending = loop.action_size * int(np.clip(loop.delay - 1, 0, _MOST_REMEMBERED_MOVES))
        self.memory_size = _FILTERS * self._levels + self._pending
        transients = self._levels + self.memory_size

        tuning = Tuning(np.zeros([loop.action_size, 0]), np.array(loop.samples / 16), np.array(0.0))
        if self._tracked:
            tuning = first_tuning(loop, scales, paired=False)
        self._start_as(tuning, loop, transients)

        features = keras.Input([self._levels + self._tracked + transients], dtype="float32")
        hidden = features
        if network:
            hidden = keras.layers.Flatten(dtype="float32")(network()(hidden, training=False))
        for units in hidden_sizes:
            hidden = keras.layers.Dense(units, activation, kernel_initializer="orthogonal", dtype="float32")(hidden)
        self.body = keras.Model(features, hidden, name="body")
        width = hidden.shape[1]
        if self._tracked:
            tracked = slice(self._tracked)
            sizes = [scales.error, scales.measurement[tracked], loop.noise[tracked]]
            band = np.max(np.array(_BAND)[:, None] * sizes, axis=0)
            self.band = self._weight("band", band / scales.measurement[tracked], trainable=False)
            self.at_rest = self.add_weight((self._tracked, width), "orthogonal", name="at_rest")
        self.gated = self.add_weight((transients, width), "orthogonal", name="gated")
        self.mixing = self._weight("mixing", np.zeros([width, loop.action_size]))
        self.scheduling = self._weight("scheduling", np.zeros([width, loop.action_size]))
        self.built = True

    def _start_as(self, tuning: Tuning, loop: ControlLoop, transients: int) -> None:
        """Makes the linear weights, with which the controller is that PID. Units keep each of them near 1."""
        actions = loop.action_size
        # The samples that the loop takes to answer. Transients are changes over that time.
        response = float(np.clip(tuning.integral_time, 1, max(loop.samples / 8, 1)))
        fastest = float(tuning.filter_time)
        filter_times = np.geomspace(fastest, max(2 * response, 9 * fastest), _FILTERS)

        # The spare drives move the actions in the directions that the errors leave alone.
        complete_basis, _ = np.linalg.qr(tuning.gain, mode="complete")
        spare_directions = complete_basis[:, self._tracked :]
        spare_rate = 1 / response if self._tracked else 0.5
        drives = np.hstack([tuning.gain / tuning.integral_time, spare_rate * spare_directions])
        drive_unit = np.linalg.norm(drives, axis=1)
        transient_unit = np.linalg.norm(np.hstack([tuning.gain, spare_directions]), axis=1)

        linear = np.zeros([transients, actions])
        derivative = tuning.gain.T * tuning.derivative_time / fastest
        first_filter = slice(self._levels + self._controlled.start, self._levels + self._controlled.stop)
        linear[self._controlled] = -tuning.gain.T - derivative
        linear[first_filter] = derivative
        linear[self._measurements.stop : self._levels] = tuning.gain.T / 2

        units = [drive_unit, transient_unit / response]
        self.units = self._weight("units", units, trainable=False)
        self.response = self._weight("response", [response], trainable=False)
        self.filter_times = self._weight("filter_times", np.repeat(filter_times, self._levels), trainable=False)
        self.log_factors = self._weight("log_factors", np.zeros(2 * actions + _FILTERS * self._levels))
        self.drives = self._weight("drives", drives.T / drive_unit)
        self.linear = self._weight("linear", linear / transient_unit)
        if self._spare:
            self.spare_directions = self._weight("spare_directions", spare_directions, trainable=False)
            # From a constant and the levels of the measurements and the set points.
            self.spare_linear = self._weight("spare_linear", np.zeros([1 + self._levels - actions, self._spare]))

    def move(self, signals: Signals, memory: Tensor) -> tuple[Tensor, Tensor]:
        actions = self._actions
        logarithms = _LOG_PACE * self.log_factors.value
        unit_factors = tf.reshape(tf.exp(logarithms[: 2 * actions]), [2, actions])
        drive_unit, transient_unit = tf.unstack(self.units.value * unit_factors)
        filter_times = self.filter_times.value * tf.exp(_FILTER_RANGE * tf.tanh(logarithms[2 * actions :]))

        changes = self.response.value * signals.changes
        filtered = memory[:, : _FILTERS * self._levels]
        filtered += (tf.concat([changes] * _FILTERS, axis=1) - filtered) / (1 + filter_times)
        transients = tf.concat([changes, filtered], axis=1)
        next_memory = filtered
        if self._pending:
            pending = memory[:, -self._pending :]
            transients = tf.concat([transients, pending], axis=1)
            next_memory = tf.concat([filtered, changes[:, :actions], pending], axis=1)[:, : self.memory_size]

        hidden = self._hidden(signals, transients)
        drives = self._drives(signals, hidden @ self.scheduling.value)
        gated = hidden * (transients @ self.gated.value)
        transient_move = transients @ self.linear.value + gated @ self.mixing.value
        return drive_unit * (drives @ self.drives.value) + transient_unit * transient_move, next_memory

    def limited(self, move: Tensor) -> Tensor:
        """Bends into the rate limit, where a clip would leave no gradient."""
        if not self._is_rate_limited.any():
            return move
        limit = np.where(self._is_rate_limited, self._max_move, 1).astype(np.float32)
        return tf.where(self._is_rate_limited, limit * tf.tanh(move / limit), move)

    def _hidden(self, signals: Signals, transients: Tensor) -> Tensor:
        """The network's units. Towards the band they fade into a layer of the set points alone."""
        if not self._tracked:
            return self.body(tf.concat([signals.levels, transients], axis=1), training=False)
        in_bands = signals.error / self.band.value
        features = tf.concat([signals.levels, _BAND[0] * in_bands, transients], axis=1)
        far = self.body(features, training=False)
        near = tf.tanh(signals.levels[:, self._measurements.stop :] @ self.at_rest.value)
        # From 0 at the edge of the band to 1 at twice as far.
        squared = tf.reduce_sum(tf.square(in_bands), axis=1, keepdims=True)
        share = tf.minimum(tf.nn.relu(squared - 1) / 3, 1.0)
        return near + share * (far - near)

    def _drives(self, signals: Signals, outputs: Tensor) -> Tensor:
        """[batch, m]: the errors times their scheduled gains, and then the spare drives."""
        actions = self._actions
        drives = []
        if self._tracked:
            gains = tf.exp(_SCHEDULING * tf.tanh(outputs[:, : self._tracked]))
            drives.append(gains * signals.error)
        if self._spare:
            weights = self.spare_linear.value
            wanted = outputs[:, self._tracked :] + weights[0] + signals.levels[:, actions:] @ weights[1:]
            spare = wanted - signals.levels[:, :actions] @ self.spare_directions.value
            # With set points, a takeover at zero error is not to move anything.
            drives.append(signals.has_started * spare if self._tracked else spare)
        return tf.concat(drives, axis=1)


def controller_model(controller: Controller, loop: ControlLoop) -> keras.Model:
    """The model of a policy: it takes the observation's leaves, which are in the order of their keys, and the state."""
    leaves = sorted(loop.observation_space.items())
    inputs = [keras.Input(space.shape, dtype="float32", name=key) for key, space in leaves]
    inputs.append(keras.Input([controller.state_size], dtype="float32", name="state"))
    return keras.Model(inputs, controller(inputs), name="policy")


def _clipped(values: Tensor, low: np.ndarray, high: np.ndarray) -> Tensor:
    # A selection keeps a NaN, and the whole gradient on the limit itself, where a plant may well start.
    return tf.where(values < low, low, tf.where(values > high, high, values))
