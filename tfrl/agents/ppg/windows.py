"""Differentiating a control problem over short windows that end in a learned value (Xu et al. 2022)."""

import math
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl import ControlProblem, Memory
from tfrl.extend import AdjointSolver, CheckedGradient, Distributed, Mean, Metrics, Scales, StoredNest, Trainer, Window
from tfrl.math.tensors import select

_CRITIC_SIZES = (64, 64)
_CRITIC_UPDATES = 12  # For each update of the policy.
_CRITIC_BATCH = 64
_CRITIC_RATE = 5e-3
_KEPT_BATCHES = 16


class _Rows(NamedTuple):
    """Where each row's trajectory stands. Each field is [batch, ...]."""

    x: Tensor
    next_window: Tensor
    staggered: Tensor  # Whether its first trajectory is over, which is cut short to spread the rows over the horizon.
    cost_so_far: Tensor
    last_cost: Tensor  # Of its latest whole trajectory, or NaN.


class Trajectories:
    """One device's trajectories under way, and a memory of the latest values that they showed."""

    def __init__(self, x0: tf.TensorSpec) -> None:
        batch_size, state_size = x0.shape
        dtype = x0.dtype
        start = _Rows(
            x=tf.zeros(x0.shape, dtype),
            next_window=tf.zeros([batch_size], tf.int32),
            staggered=tf.zeros([batch_size], tf.bool),
            cost_so_far=tf.zeros([batch_size], dtype),
            last_cost=tf.constant(math.nan, dtype, [batch_size]),
        )
        self.rows = StoredNest(start)

        scalar = tf.TensorSpec([], dtype)
        vector = tf.TensorSpec([state_size], dtype)
        self.memory = Memory(_KEPT_BATCHES * batch_size, {"t": scalar, "x": vector, "value": scalar, "slope": vector})
        self.variables = {"rows": self.rows, "values": self.memory}


class Windows:
    """Cuts the horizon into equal windows of at most `longest`, and learns the cost to come at their ends.

    The adjoint gives each window's cost with its slope by the start state, and the critic is fitted to both: the slope
    is all that the policy's gradient sees of it.
    """

    def __init__(self, problem: ControlProblem, scales: Scales, longest: float) -> None:
        self._problem = problem
        self._longest = longest
        self._is_angle = np.isin(np.arange(problem.state_size), problem.angles)
        # Variables, so that a checkpoint keeps the units that its critic learned in.
        self._state_center = tf.Variable(scales.state_center, dtype=problem.dtype, trainable=False)
        self._state_size = tf.Variable(scales.state, dtype=problem.dtype, trainable=False)
        self._cost_size = tf.Variable(scales.cost, dtype=problem.dtype, trainable=False)
        self._critic = _critic(problem)
        self._trainer = Trainer(self._critic, keras.optimizers.Adam())
        units = [self._state_center, self._state_size, self._cost_size]
        self.variables = {"critic": self._critic, "optimizer": self._trainer, "units": units}

    def gradient(self, solver: AdjointSolver, x0: Tensor, trajectories: Trajectories) -> CheckedGradient:
        """The gradient over each row's next window. A row whose trajectory is over starts anew from its row of `x0`."""
        rows = trajectories.rows.read()
        x = select(rows.next_window == 0, x0, rows.x)
        batch_size = x.shape[0]

        # Play one window, let the critic stand for all that follows, and differentiate the sum.
        edges = tf.constant(solver.window_edges(self._longest), x.dtype)
        count = edges.shape[0] - 1
        start = tf.gather(edges, rows.next_window)
        end = tf.gather(edges, rows.next_window + 1)
        window = Window(start, end, self._problem.horizon / count, self._value)
        solved = solver.forward(x, window)
        gradient = solver.backward(solved, window)

        # Move each row on. Its first trajectory ends after as many windows as its place in the batch says.
        goes_on = solver.goes_on(solved)
        cost_so_far = rows.cost_so_far + tf.where(goes_on, solver.running_cost(solved), solved.cost)
        first_ending = np.arange(batch_size, dtype=np.int32) % count
        cut_short = ~rows.staggered & (rows.next_window >= first_ending)
        over = ~goes_on | cut_short
        moved = _Rows(
            x=solved.final_state,
            next_window=tf.where(over, 0, rows.next_window + 1),
            staggered=rows.staggered | over,
            cost_so_far=tf.where(over, tf.zeros_like(cost_so_far), cost_so_far),
            last_cost=tf.where(goes_on, rows.last_cost, cost_so_far),
        )
        # Undoing a failed round leaves a device's own state alone, so a failure must not change it.
        succeeded = gradient.diagnostics.ok
        trajectories.rows.write(select(succeeded, moved, rows))

        # Keep the critic's lesson. The gradient is that of the batch's mean, and the lesson is each row's own.
        slope = batch_size * gradient.result.x0_gradient
        lesson = {"t": start, "x": x, "value": solved.cost, "slope": slope}
        trajectories.memory.add(lesson, where=tf.fill([batch_size], succeeded))
        return gradient

    def fit_critic(self, trajectories: Distributed[Trajectories], seed: Tensor) -> Metrics:
        """Refits the critic to the latest lessons. The metric `cost` is that of the rows' latest whole trajectories."""
        fit = self._trainer.fit(
            self._critic_loss, trajectories, updates=_CRITIC_UPDATES, seed=seed, learning_rate=_CRITIC_RATE, anneal=True
        )
        return {"cost": trajectories.mean(_last_cost), "value_loss": fit["loss"]}

    def _value(self, t: Tensor, x: Tensor) -> Tensor:
        """The cost to come, [batch]."""
        standard = tf.where(self._is_angle, tf.sin(x), (x - self._state_center) / self._state_size)
        cosines = [tf.cos(x[:, index : index + 1]) for index in self._problem.angles]
        time = 2 * t[:, None] / self._problem.horizon - 1
        features = tf.concat([standard, *cosines, time], axis=1)
        return self._cost_size * self._critic(features, training=False)[:, 0]

    def _critic_loss(self, trajectories: Trajectories, seed: Tensor) -> Tensor:
        lesson = trajectories.memory.sample(_CRITIC_BATCH, seed)
        x = lesson["x"]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            value = self._value(lesson["t"], x)
        slope = tape.gradient(value, x)

        slope_error = (slope - lesson["slope"]) * self._state_size
        value_error = value - lesson["value"]
        errors = tf.concat([slope_error, value_error[:, None]], axis=1) / self._cost_size
        # The length of the error, not its square: slopes near a ridge are wild.
        lengths = tf.sqrt(tf.reduce_sum(tf.square(errors), axis=1) + 1e-10)
        return tf.reduce_mean(lengths)


def _critic(problem: ControlProblem) -> keras.Model:
    """From the state, the angles' cosines and the time, to a value that starts at zero."""
    dtype = problem.dtype.name
    inputs = keras.Input([problem.state_size + len(problem.angles) + 1], dtype=dtype)
    hidden = inputs
    for size in _CRITIC_SIZES:
        hidden = keras.layers.Dense(size, "silu", kernel_initializer="orthogonal", dtype=dtype)(hidden)
    value = keras.layers.Dense(1, kernel_initializer="zeros", dtype=dtype)(hidden)
    return keras.Model(inputs, value, name="critic")


def _last_cost(trajectories: Trajectories) -> Mean:
    """The mean cost of the rows that have had a whole trajectory."""
    costs = trajectories.rows.read().last_cost
    known = ~tf.math.is_nan(costs)
    total = tf.reduce_sum(tf.where(known, costs, 0))
    return Mean(total, tf.reduce_sum(tf.cast(known, costs.dtype)))
