"""The forward course of a system that has no surfaces."""

from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.ode.adaptive import Arrival, Course, Step
from tfrl.problems.ode.system import System


class Smooth(Course[Any]):
    """Stops at the jump times, and at each row's `end`."""

    def __init__(self, system: System, end: Tensor) -> None:
        self.horizon = system.horizon
        self._system = system
        self._jumps = system.jumps()
        self._end = end

    def begin(self, time: Tensor, x: Tensor) -> Any:
        """The first carry."""
        return ()

    def limit(self, carry: Any, time: Tensor) -> Tensor:
        return self._next_stop(time)

    def inputs(self, carry: Any, time: Tensor, nodes: Tensor) -> Tensor:
        return self._jumps.beside(time, nodes, after=True)

    def field(self, inputs: Tensor, state: Tensor) -> Tensor:
        return self._system.field(inputs, state)

    def arrive(self, carry: Any, step: Step) -> Arrival[Any]:
        stopped = step.taken & (step.end >= self._next_stop(step.start))
        done = step.taken & (step.end >= self._end)
        ok = tf.zeros_like(step.taken, tf.int32)
        return Arrival(carry, step, fresh=stopped, done=done, status=ok)

    def _next_stop(self, time: Tensor) -> Tensor:
        next_jump = self._jumps.around(time, after=True).high
        return tf.minimum(next_jump, self._end)
