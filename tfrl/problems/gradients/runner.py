"""Running a closed loop's passes: compiled, with the capacity that they turn out to need, and raising if they fail."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import Tensor
from tensorflow.python.eager import record

from tfrl.problems.gradients.closed_loop import ClosedLoop
from tfrl.problems.ode.capacity import capacity_for, first_capacity, full_capacity
from tfrl.problems.ode.diagnostics import solver_error
from tfrl.problems.ode.forward import compiles
from tfrl.problems.ode.methods import Method
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status


class Runner:
    def __init__(self, loop: ClosedLoop, jit_compile: bool) -> None:
        self._problem = loop.problem
        self._system = loop.system
        self._compiles = functools.cache(
            lambda method: jit_compile and compiles(loop.system, loop.problem.state_size, method)
        )
        self._capacities: dict[tuple[Any, ...], int] = {}
        self._graphs: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(
        self, function: Callable[..., Any], method: Method, x0: Tensor, *arguments: Any, saves: int = 0
    ) -> Any:
        """`function(*arguments, method, capacity)`."""
        problem = self._problem
        with full_precision():
            if not tf.executing_eagerly():
                return function(*arguments, method, full_capacity(x0, method, problem.horizon))
            key = (function.__name__, method, x0.shape[0], saves)
            stops = len(problem.jump_times) + saves
            capacity = self._capacities.get(key) or first_capacity(x0, method, problem.horizon, stops)
            while True:
                output = self._graph(function, method, capacity, arguments)(*arguments)
                status = int(output.diagnostics.status)
                if status == Status.OK:
                    return output
                if status != Status.FULL:
                    raise solver_error(output.diagnostics, method, self._system)
                capacity = self._capacities[key] = capacity_for(int(output.diagnostics.steps), x0, method)

    def _graph(self, function: Callable[..., Any], method: Method, capacity: int, arguments: Any) -> Callable[..., Any]:
        def bound(*arguments: Any) -> Any:
            return function(*arguments, method, capacity)

        if tf.config.functions_run_eagerly():
            return bound
        shapes = (tuple(each.shape) for each in tf.nest.flatten(arguments) if each is not None)
        key = (function.__name__, method, capacity, *shapes)
        if key not in self._graphs:
            # A concrete function costs less to call. A user's tape must not try to differentiate the solver's loops.
            traced = tf.function(bound, autograph=False, jit_compile=self._compiles(method))
            self._graphs[key] = record.stop_recording()(traced.get_concrete_function(*arguments))
        return self._graphs[key]
