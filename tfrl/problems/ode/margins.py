"""How far a trajectory is from each of its surfaces, anywhere in a step. A margin is negative once it is crossed."""

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.adaptive import Step
from tfrl.problems.ode.crossings import sample_fractions
from tfrl.problems.ode.solution import polynomial, resolution
from tfrl.problems.ode.system import System
from tfrl.problems.ode.watch import Watch, probes


class Margins:
    """Reads the surfaces of a `system` whose rows are solved up to the times `end`."""

    def __init__(self, system: System, end: Tensor) -> None:
        self._system = system
        self._jumps = system.jumps()
        # A table that ends with the horizon has no entry for that last instant.
        last = tf.maximum(end, system.horizon)
        self._latest = last - resolution(last, 0) / 2

    def seen(self, start: Tensor, times: Tensor) -> Tensor:
        """The `times` of a step from `start`, as the surfaces see them: on the step's own side of a jump time."""
        return tf.minimum(self._jumps.beside(start, times, after=True), self._latest)

    def point(self, step: Step, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """The time and the state at `fractions` of a step."""
        t = self.seen(step.start, time_at(step, fractions))
        x = state_at(step, fractions)[..., :-1]
        return t, x

    def at(self, watch: Watch, t: Tensor, x: Tensor) -> Tensor:
        """[samples, batch, surfaces] at t [samples, batch] and x [samples, batch, n]."""
        samples = t.shape[0]
        times = tf.reshape(t, [-1])
        states = tf.reshape(x, [-1, x.shape[-1]])
        modes = tf.tile(watch.modes, [samples, 1])
        parts = []
        if self._system.switches.count:
            parts.append(self._system.switches.margins(times, states, modes))
        if self._system.events:
            conditions = self._system.conditions(times, states, modes)
            armed = tf.tile(watch.armed, [samples, 1])
            parts.append(tf.where(armed, conditions, _until_risen(conditions)))
        return tf.reshape(tf.concat(parts, axis=1), [*t.shape, -1])

    def sampled(self, watch: Watch, step: Step) -> tuple[Tensor, Tensor]:
        """The margins at the survey's samples, and their blur: how much the solver's tolerance could change them."""
        fractions = tf.constant(sample_fractions(step.end.dtype)[:, None])
        t, x = self.point(step, fractions)

        # Two more samples lie beside the first, by what the state and the time leave in doubt.
        instant = resolution(step.start, self._system.horizon)
        speed = tf.math.divide_no_nan(tf.abs(x[-1] - x[0]), (step.end - step.start)[:, None])
        doubt = step.tolerance[:, :-1] + speed * instant[:, None]
        nudged_states = x[0] + probes(x.shape[-1])[:, None] * doubt
        nudged_times = [t[0], self.seen(step.start, t[0] + 2 * instant)]
        both = self.at(watch, tf.concat([t, nudged_times], axis=0), tf.concat([x, nudged_states], axis=0))
        margins = both[:-2]
        changes = tf.abs(both[-2:] - both[0])

        blur = tf.reduce_max(tf.where(tf.math.is_finite(changes), changes, 0), axis=0)
        # A surface that has just been crossed is known no better than it was met.
        return margins, blur + tf.where(watch.touching, tf.abs(watch.instant.met), 0)


def time_at(step: Step, fractions: Tensor) -> Tensor:
    return tf.minimum(step.start + fractions * (step.end - step.start), step.end)


def state_at(step: Step, fractions: Tensor) -> Tensor:
    """At the very end it is the state that the solve goes on from, so that no crossing falls between two solves."""
    return tf.where((fractions < 1)[..., None], polynomial(step.coefficients, fractions), step.state)


def _until_risen(conditions: Tensor) -> Tensor:
    """The margin of an event that is not armed: negative as soon as its condition is not."""
    tiny = np.finfo(conditions.dtype.as_numpy_dtype).tiny
    return tf.where(conditions >= 0, tf.minimum(-conditions, -tiny), -conditions)
