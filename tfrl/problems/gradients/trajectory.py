"""A solved batch of trajectories."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.problems.gradients.closed_loop import Forward
from tfrl.problems.ode.adjoints import Evaluations
from tfrl.problems.ode.solution import epsilon


class Trajectory:
    """The states of a batch at every time up to the horizon, as `PolicyGradient.solve` returns them.

    Attributes:
        cost: [batch], terminal cost included.
        final_state: [batch, n].
        end_time: [batch], the horizon, or when an event ended the trajectory. Its state stays as it is from then on.
        violation: [batch], the largest entry of the problem's `constraints` along the trajectory, or None.
        evaluations: The work of the forward solve.
    """

    def __init__(self, forward: Forward) -> None:
        solution = forward.path.solution
        assert solution.dense is not None
        self._dense = solution.dense
        self._steps = solution.steps
        self._horizon = forward.horizon
        self._diagnostics = forward.diagnostics
        self.end_time: Tensor = solution.time
        self.violation: Tensor | None = None
        if forward.worst is not None:
            self.violation = tf.reduce_max(forward.worst, axis=1)
        self.cost: Tensor = forward.cost
        self.final_state: Tensor = forward.final_state
        self.evaluations = as_integers(forward.evaluations)

    @property
    def times(self) -> Tensor:
        """The ends of the solver's steps, from 0 on, for the trajectory that took the most."""
        busiest = tf.argmax(tf.cast(self._steps, tf.float32))
        knots = tf.gather(self._dense.knots, busiest, axis=1)
        # A rejected step repeats its knot.
        distinct, _ = tf.unique(knots[: self._dense.used + 1])
        return distinct

    def __call__(self, time: ArrayLike) -> Tensor:
        """The states [batch, n] at one time, or [times, batch, n] at a vector of them. At an event, after its reset."""
        dtype = self.cost.dtype
        times = tf.cast(tf.convert_to_tensor(time, dtype_hint=dtype), dtype)
        # A time that was summed up, or rounded to float32, may be past the horizon by that much.
        latest = self._horizon * (1 + 2 * epsilon(tf.float32))
        inside = (times >= 0) & (times <= latest)
        if tf.executing_eagerly() and not np.all(inside):
            outside = times.numpy()[~inside]
            raise ValueError(f"The trajectory covers [0, {float(self._horizon):g}], not t = {outside[0]:g}.")

        row_times = tf.where(inside, times, 0)[..., None] + tf.zeros_like(self.end_time)
        states = self._dense.at(row_times, self._dense.piece_after(row_times))[..., :-1]
        # A graph cannot raise, so it gives NaN.
        known = inside[..., None, None] & self._diagnostics.ok
        return tf.where(known, states, np.nan)


def as_integers(evaluations: Evaluations) -> Evaluations:
    """The counts as Python integers, unless a `tf.function` is being traced."""
    if not tf.executing_eagerly():
        return evaluations
    return Evaluations(*map(int, evaluations))
