"""`PolicyGradient`: checks the arguments, compiles the closed loop, and turns its failures into errors."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor
from tensorflow.python.eager import record

from tfrl.gradients.closed_loop import CheckedGradient, ClosedLoop, Forward, GradientResult
from tfrl.gradients.policy_function import policy_function
from tfrl.gradients.trajectory import Trajectory, as_integers
from tfrl.ode.capacity import capacity_for, first_capacity, full_capacity
from tfrl.ode.diagnostics import solver_error
from tfrl.ode.methods import Euler, Interpolating, Method, compiles
from tfrl.ode.solution import Status
from tfrl.problems.problem import ControlProblem, require_problem
from tfrl.settings import checked


class Pullback(Protocol):
    def __call__(
        self, cost_cotangent: ArrayLike, state_cotangent: ArrayLike, method: Method | None = None
    ) -> GradientResult: ...


class PolicyGradient:
    """The gradient of a control problem's cost by a policy's variables, and by the start states.

    A failed solve raises `SolverError`. Inside a `tf.function` of your own, where nothing can be raised, the gradients
    are NaN instead.

    Args:
        policy: A Keras model of `x`, or a function `(t, x) -> u`. Its output is clipped to the problem's bounds.
        variables: What to differentiate by. A model's trainable variables by default; required with a function.
            The dynamics and the costs may use them too.
        method: `Interpolating()` by default, `Quadrature`, `Backsolve` or `Euler`.
        jit_compile: False runs a plain graph, for functions that XLA cannot compile.
    """

    def __init__(
        self,
        problem: ControlProblem,
        policy: keras.Layer | Callable[[Tensor, Tensor], Tensor],
        variables: Sequence[tf.Variable | keras.Variable] | None = None,
        method: Method | None = None,
        *,
        jit_compile: bool = True,
    ) -> None:
        self._problem = require_problem(problem)
        self._method = checked("method", Interpolating() if method is None else method, Method)
        self._jit_compile = checked("jit_compile", jit_compile, bool)
        act, self._variables = policy_function(problem, policy, variables)
        self._loop = ClosedLoop(problem, act, self._variables)
        self._capacities: dict[tuple[Any, ...], int] = {}
        self._compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, x0: ArrayLike) -> GradientResult:
        """The mean cost from the start states `x0` [batch, n], and its gradients."""
        x0 = self._start_states(x0)
        return _result(self._run(self._loop.gradient, self._method, x0, x0))

    def solve(self, x0: ArrayLike) -> tuple[Trajectory, Pullback]:
        """The trajectories from `x0` [batch, n], and a function that differentiates them without solving again.

        `pullback(cost_cotangent, state_cotangent, method=None)` gives the gradients of
        `sum(cost_cotangent * trajectory.cost) + sum(state_cotangent * trajectory.final_state)`. Call it any number of
        times, with any adaptive method, until the variables change.
        """
        x0 = self._start_states(x0)
        forward = self._run(self._loop.solve, self._method, x0, x0)
        values = [tf.convert_to_tensor(variable) for variable in self._variables]
        return Trajectory(forward), functools.partial(self._pull, forward, values)

    def _pull(
        self,
        forward: Forward,
        values: list[Tensor],
        cost_cotangent: ArrayLike,
        state_cotangent: ArrayLike,
        method: Method | None = None,
    ) -> GradientResult:
        method = self._method if method is None else checked("method", method, Method)
        if method != self._method and Euler in (type(method), type(self._method)):
            raise ValueError(
                f"Euler backpropagates through its own steps, so a solve with {self._method} cannot be pulled back "
                f"with {method}. Make another PolicyGradient."
            )
        if tf.executing_eagerly() and not all(map(np.array_equal, values, self._variables)):
            raise ValueError("The variables have changed since this trajectory was solved. Call solve again.")
        weight = _cotangent("cost_cotangent", cost_cotangent, forward.cost)
        cotangent = _cotangent("state_cotangent", state_cotangent, forward.final_state)
        return _result(self._run(self._loop.pull, method, forward.x0, forward, weight, cotangent))

    def _run(self, function: Callable[..., Any], method: Method, x0: Tensor, *arguments: Any) -> Any:
        """`function(*arguments, method, capacity)`, with the capacity that it turns out to need. Raises if it fails."""
        horizon = self._problem.horizon
        if not tf.executing_eagerly():
            return function(*arguments, method, full_capacity(x0, method, horizon))
        key = (function.__name__, method, x0.shape[0])
        capacity = self._capacities.get(key) or first_capacity(x0, method, horizon)
        while True:
            output = self._compile(function, method, capacity, arguments)(*arguments)
            status = int(output.diagnostics.status)
            if status == Status.OK:
                return output
            if status != Status.FULL:
                raise solver_error(output.diagnostics, method, horizon)
            capacity = self._capacities[key] = capacity_for(int(output.diagnostics.steps), x0, method)

    def _compile(
        self, function: Callable[..., Any], method: Method, capacity: int, arguments: Any
    ) -> Callable[..., Any]:
        def bound(*arguments: Any) -> Any:
            return function(*arguments, method, capacity)

        if tf.config.functions_run_eagerly():
            return bound
        if isinstance(arguments[0], Forward) and not compiles(self._method):
            arguments = (_of_any_length(arguments[0]), *arguments[1:])
        key = (function.__name__, method, capacity, *(tuple(each.shape) for each in tf.nest.flatten(arguments)))
        if key not in self._compiled:
            jit_compile = self._jit_compile and compiles(method) and compiles(self._method)
            traced = tf.function(bound, autograph=False, jit_compile=jit_compile)
            # A concrete function costs less to call. A user's tape must not try to differentiate the solver's loops.
            self._compiled[key] = record.stop_recording()(traced.get_concrete_function(*arguments))
        return self._compiled[key]

    def _start_states(self, x0: ArrayLike) -> Tensor:
        states = _tensor("x0", x0, self._problem.dtype)
        size = self._problem.state_size
        if states.shape.rank != 2 or not states.shape[0] or states.shape[1] != size:
            raise ValueError(f"x0 must have shape [batch, {size}], with a known batch above 0, not {states.shape}.")
        return states


def _of_any_length(forward: Forward) -> Forward:
    """The signature of a BDF solve, whose dense output is as long as its steps."""
    return forward._replace(
        path=tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), forward.path)
    )


def _result(checked_gradient: CheckedGradient) -> GradientResult:
    result = checked_gradient.result
    if checked_gradient.trusted is not None and not tf.executing_eagerly():
        nan_if_failed = lambda values: tf.where(checked_gradient.trusted, values, np.nan)  # noqa: E731
        return result._replace(
            gradients=list(map(nan_if_failed, result.gradients)), x0_gradient=nan_if_failed(result.x0_gradient)
        )
    if checked_gradient.trusted is not None and not checked_gradient.trusted:
        warn_of_miss(result.error_estimate)
    return result._replace(evaluations=as_integers(result.evaluations))


def warn_of_miss(miss: Tensor) -> None:
    warnings.warn(
        f"Backsolve missed the start state by {float(miss):.0e}, so its gradient cannot be trusted. "
        "Use Interpolating or Quadrature.",
        RuntimeWarning,
        stacklevel=4,
    )


def _cotangent(name: str, value: ArrayLike, like: Tensor) -> Tensor:
    cotangent = _tensor(name, value, like.dtype)
    if cotangent.shape != like.shape:
        raise ValueError(f"{name} must have shape {like.shape}, not {cotangent.shape}.")
    if tf.executing_eagerly() and not np.isfinite(cotangent).all():
        raise ValueError(f"{name} must be finite.")
    return cotangent


def _tensor(name: str, value: Any, dtype: tf.DType) -> Tensor:
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=dtype)
    except (TypeError, ValueError):
        tensor = None
    if tensor is None or not (tensor.dtype.is_floating or tensor.dtype.is_integer):
        raise TypeError(f"{name} must be an array of real numbers, not {value!r}.")
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)
