"""A solved batch of trajectories."""

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.gradients.closed_loop import Forward
from tfrl.ode.adjoints import Evaluations


class Trajectory:
    """The states of a batch at every time up to the horizon, as `PolicyGradient.solve` returns them.

    Attributes:
        cost: [batch], terminal cost included.
        final_state: [batch, n].
        evaluations: The work of the forward solve.
    """

    def __init__(self, forward: Forward) -> None:
        assert forward.path is not None
        self._path = forward.path
        self._steps = forward.diagnostics.steps
        self.cost: Tensor = forward.cost
        self.final_state: Tensor = forward.final_state
        self.evaluations = as_integers(forward.evaluations)

    @property
    def times(self) -> Tensor:
        """The ends of the solver's steps, from 0 to the horizon."""
        return self._path.times[: self._steps + 1]

    def __call__(self, time: ArrayLike) -> Tensor:
        """The states [batch, n] at one time, or [times, batch, n] at a vector of them."""
        horizon = self._path.times[-1]
        times = tf.cast(tf.convert_to_tensor(time, dtype_hint=horizon.dtype), horizon.dtype)
        inside = (times >= 0) & (times <= horizon)
        if tf.executing_eagerly() and not np.all(inside):
            raise ValueError(f"The trajectory covers [0, {float(horizon):g}], not t = {times.numpy()[~inside][0]:g}.")
        states = self._path.at(tf.where(inside, times, 0))[..., :-1]
        return tf.where(inside[..., None, None], states, np.nan)


def as_integers(evaluations: Evaluations) -> Evaluations:
    """The counts as Python integers, unless a `tf.function` is being traced."""
    return Evaluations(*map(int, evaluations)) if tf.executing_eagerly() else evaluations
