"""Running a closed loop's passes: compiled, with the capacity that they turn out to need, and raising if they fail."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar

import tensorflow as tf
from tensorflow import Tensor
from tensorflow.python.eager import record

from tfrl.problems.gradients.closed_loop import ClosedLoop
from tfrl.problems.ode.capacity import capacity_for, first_capacity, full_capacity
from tfrl.problems.ode.diagnostics import Diagnostics, solver_error
from tfrl.problems.ode.forward import compiles
from tfrl.problems.ode.methods import Method
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status


class _Diagnosed(Protocol):
    @property
    def diagnostics(self) -> Diagnostics: ...


Output = TypeVar("Output", bound=_Diagnosed)


class Runner:
    """Keeps a graph for each pass, method and shape, and remembers the capacity that each has needed."""

    def __init__(self, loop: ClosedLoop, jit_compile: bool) -> None:
        self._problem = loop.problem
        self._system = loop.system
        self._compiles = functools.cache(
            lambda method: jit_compile and compiles(loop.system, loop.problem.state_size, method)
        )
        self._capacities: dict[Hashable, int] = {}
        self._graphs: dict[Hashable, Callable[..., Any]] = {}

    def __call__(
        self, function: Callable[..., Output], method: Method, x0: Tensor, *arguments: object, saves: int = 0
    ) -> Output:
        """Calls `function(*arguments, method, capacity)`, again with a larger capacity if that was too small.

        Args:
            x0: The start states, whose size sets the capacity.
            saves: The number of saved times, at each of which a step must end.
        """
        problem = self._problem
        with full_precision():
            if not tf.executing_eagerly():
                # Inside a graph of the user's there is no second try.
                return function(*arguments, method, full_capacity(x0, method, problem.horizon))
            key = (function.__name__, method, x0.shape[0], saves)
            stops = len(problem.jump_times) + saves
            capacity = self._capacities.get(key) or first_capacity(x0, method, problem.horizon, stops)
            while True:
                graph = self._graph(function, method, capacity, arguments)
                output = graph(*arguments)
                status = int(output.diagnostics.status)
                if status == Status.OK:
                    return output
                if status != Status.FULL:
                    raise solver_error(output.diagnostics, method, self._system)
                capacity = capacity_for(int(output.diagnostics.steps), x0, method)
                self._capacities[key] = capacity

    def _graph(
        self, function: Callable[..., Output], method: Method, capacity: int, arguments: tuple[object, ...]
    ) -> Callable[..., Output]:
        def bound(*arguments: object) -> Output:
            return function(*arguments, method, capacity)

        if tf.config.functions_run_eagerly():
            return bound
        shapes = (tuple(each.shape) for each in tf.nest.flatten(arguments) if each is not None)
        key = (function.__name__, method, capacity, *shapes)
        if key not in self._graphs:
            traced = tf.function(bound, autograph=False, jit_compile=self._compiles(method))
            concrete = traced.get_concrete_function(*arguments)  # It costs less to call.
            # A user's tape must not try to differentiate the solver's loops.
            self._graphs[key] = record.stop_recording()(concrete)
        return self._graphs[key]
