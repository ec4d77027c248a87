"""Differentiating a control problem over short windows that end in a learned value (Xu et al. 2022)."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.devices.replicas import Distributed
from tfrl.core.reports import Mean
from tfrl.core.state import StoredNest
from tfrl.core.trainer import Trainer
from tfrl.data.replay.memory import Memory
from tfrl.math.tensors import select
from tfrl.problems.gradients.closed_loop import CheckedGradient, ClosedLoop, Window
from tfrl.problems.ode.methods import Method, step_count
from tfrl.problems.problem import ControlProblem
from tfrl.problems.scales import Scales

_UPDATES = 12  # Of the critic, for each of the policy.
_BATCH = 64
_KEPT_BATCHES = 16
_RATE = 5e-3


class _Rows(NamedTuple):
    """Where each row's trajectory stands."""

    x: Tensor
    number: Tensor  # Of its next window.
    staggered: Tensor  # Whether its first trajectory is over, which is cut short to spread the rows over the horizon.
    spent: Tensor
    whole: Tensor  # The cost of its latest whole trajectory, or NaN.


class Carried:
    """One device's trajectories, and the latest values that they showed."""

    def __init__(self, x0: tf.TensorSpec) -> None:
        batch, size = x0.shape
        zeros = tf.zeros([batch], x0.dtype)
        self.rows = StoredNest(
            _Rows(tf.zeros(x0.shape, x0.dtype), tf.zeros([batch], tf.int32), zeros > 0, zeros, zeros / 0)
        )
        shapes = {"t": [], "x": [size], "value": [], "slope": [size]}
        fields = {name: tf.TensorSpec(each, x0.dtype) for name, each in shapes.items()}
        self.memory = Memory(_KEPT_BATCHES * batch, fields)
        self.variables = {"rows": self.rows, "values": self.memory}


class Windows:
    """Cuts the horizon into equal windows of at most `longest`, and learns the cost to come at their ends.

    The adjoint gives each window's cost with its slope by the start state, and the critic is fitted to both: the slope
    is all that the policy's gradient sees of it.
    """

    def __init__(self, problem: ControlProblem, scales: Scales, longest: float) -> None:
        dtype = problem.dtype
        self._problem = problem
        self._count = step_count(problem.horizon, longest)
        self._is_angle = np.isin(np.arange(problem.state_size), problem.angles)
        self._center, self._size, self._unit = (
            tf.Variable(each, dtype=dtype, trainable=False) for each in (scales.state_center, scales.state, scales.cost)
        )
        inputs = keras.Input([problem.state_size + len(problem.angles) + 1], dtype=dtype.name)
        values = inputs
        for size, activation, start in [(64, "silu", "orthogonal"), (64, "silu", "orthogonal"), (1, None, "zeros")]:
            values = keras.layers.Dense(size, activation, kernel_initializer=start, dtype=dtype.name)(values)
        self._critic = keras.Model(inputs, values, name="critic")
        self._trainer = Trainer(self._critic, keras.optimizers.Adam())
        units = [self._center, self._size, self._unit]
        self.variables = {"critic": self._critic, "optimizer": self._trainer, "units": units}

    def gradient(
        self, loop: ClosedLoop, carried: Carried, x0: Tensor, method: Method, capacity: int
    ) -> CheckedGradient:
        """That of each row's next window. A row whose trajectory is over starts anew from its row of `x0`."""
        rows = carried.rows.read()
        x = select(rows.number == 0, x0, rows.x)
        times = tf.constant(np.linspace(0, self._problem.horizon, self._count + 1), x.dtype)
        start, end = (tf.gather(times, rows.number + each) for each in (0, 1))
        window = Window(start, end, self._problem.horizon / self._count, self._value)
        solved = loop.solve(x, method, capacity, window)
        gradient = loop.mean_gradient(solved, method, capacity, window)

        goes_on = loop.goes_on(solved.path)
        spent = rows.spent + tf.where(goes_on, solved.path.solution.state[:, -1], solved.cost)
        over = ~goes_on | (~rows.staggered & (rows.number >= np.arange(x.shape[0], dtype=np.int32) % self._count))
        number, kept = (tf.where(over, tf.zeros_like(each), each) for each in (rows.number + 1, spent))
        after = _Rows(solved.final_state, number, rows.staggered | over, kept, tf.where(goes_on, rows.whole, spent))
        ok = gradient.diagnostics.ok
        carried.rows.write(select(ok, after, rows))
        shown = {"t": start, "x": x, "value": solved.cost, "slope": x.shape[0] * gradient.result.x0_gradient}
        carried.memory.add(shown, where=tf.fill(start.shape, ok))
        return gradient

    def learn(self, carried: Distributed[Carried], seed: Tensor) -> dict[str, Any]:
        """Refits the critic. The metric `cost` is that of the rows' latest whole trajectories."""

        def costs(own: Carried) -> Mean:
            whole = own.rows.read().whole
            known = ~tf.math.is_nan(whole)
            return Mean(tf.reduce_sum(tf.where(known, whole, 0)), tf.reduce_sum(tf.cast(known, whole.dtype)))

        fit = self._trainer.fit(self._loss, carried, updates=_UPDATES, seed=seed, learning_rate=_RATE, anneal=True)
        return {"cost": carried.mean(costs), "value_loss": fit["loss"]}

    def _value(self, t: Tensor, x: Tensor) -> Tensor:
        cosines = [tf.cos(x[:, index : index + 1]) for index in self._problem.angles]
        standard = tf.where(self._is_angle, tf.sin(x), (x - self._center) / self._size)
        features = tf.concat([standard, *cosines, 2 * t[:, None] / self._problem.horizon - 1], axis=1)
        return self._unit * self._critic(features, training=False)[:, 0]

    def _loss(self, carried: Carried, seed: Tensor) -> Tensor:
        """The length of the error, not its square: slopes near a ridge are wild."""
        shown = carried.memory.sample(_BATCH, seed)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(shown["x"])
            value = self._value(shown["t"], shown["x"])
        slope_error = (tape.gradient(value, shown["x"]) - shown["slope"]) * self._size
        errors = tf.concat([slope_error, (value - shown["value"])[:, None]], axis=1) / self._unit
        return tf.reduce_mean(tf.sqrt(tf.reduce_sum(tf.square(errors), axis=1) + 1e-10))
