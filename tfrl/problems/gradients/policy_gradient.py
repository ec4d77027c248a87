"""`PolicyGradient`: the gradient of a control problem as users call it."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.settings import checked
from tfrl.problems.gradients.closed_loop import (
    CheckedGradient,
    ClosedLoop,
    Forward,
    GradientResult,
    at_the_end,
    require_support,
)
from tfrl.problems.gradients.policy_function import policy_function
from tfrl.problems.gradients.runner import Runner
from tfrl.problems.gradients.trajectory import Trajectory, as_integers
from tfrl.problems.ode.backward import Cotangents
from tfrl.problems.ode.diagnostics import Diagnostics
from tfrl.problems.ode.methods import Euler, Interpolating, Method
from tfrl.problems.problem import ControlProblem, require_problem


class Pullback(Protocol):
    """Differentiates solved trajectories. See `PolicyGradient.solve`."""

    def __call__(
        self, cost_cotangent: ArrayLike, state_cotangent: ArrayLike, method: Method | None = None
    ) -> GradientResult: ...


class _Simulated(NamedTuple):
    forward: Forward
    states: Tensor
    diagnostics: Diagnostics


class PolicyGradient:
    """The gradient of a control problem's cost by a policy's variables, and by the start states.

    A failed solve raises `SolverError`. Inside a `tf.function` of your own, where nothing can be raised, the gradients
    are NaN instead.

    Args:
        policy: A Keras model of `x`, or of `x` with the time appended, or a function `(t, x) -> u`. Its output is
            clipped to the problem's bounds.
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
        require_support(problem, self._method)
        act, self._variables = policy_function(problem, policy, variables)
        self._loop = ClosedLoop(problem, act, self._variables)
        self._run = Runner(self._loop, checked("jit_compile", jit_compile, bool))

    def __call__(self, x0: ArrayLike) -> GradientResult:
        """The mean cost from the start states `x0` [batch, n], and its gradients."""
        x0 = self._start_states(x0)
        checked_gradient = self._run(self._loop.gradient, self._method, x0, x0)
        return _result(checked_gradient)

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

    def simulate(self, x0: ArrayLike, times: ArrayLike) -> tuple[Tensor, Tensor]:
        """The costs [batch] from `x0` [batch, n], and the states [times, batch, n] at `times`, in any order.

        A `tf.GradientTape` differentiates both by the variables and by `x0`, once.
        """
        require_support(self._problem, self._method, saved_times=True)
        return self._seen_by_tapes(self._start_states(x0), _tensor("times", times, self._problem.dtype))

    def _seen_by_tapes(self, x0: Tensor, times: Tensor) -> tuple[Tensor, Tensor]:
        if times.shape.rank != 1 or times.shape[0] is None:
            raise ValueError(f"times must be a vector of a known length, not of shape {times.shape}.")
        forward, states, _ = self._run(self._simulate, self._method, x0, x0, times)
        if tf.executing_eagerly() and not np.isfinite(states).all():
            Trajectory(forward)(times)  # Names the time that is outside.

        values = [tf.convert_to_tensor(variable) for variable in self._variables]

        def once_each(tensors: Sequence[Tensor]) -> list[Tensor]:
            """A variable that is listed twice must not count twice."""
            references = [variable.ref() for variable in self._variables]
            return list(dict(zip(references, tensors, strict=True)).values())

        def pull(on_cost: Tensor, on_states: Tensor) -> list[Tensor]:
            self._require_unchanged(values, "Take the gradient before you change them")
            cotangents = Cotangents(on_cost, tf.zeros_like(x0), times, tf.convert_to_tensor(on_states))
            result = self._run(self._loop.pull, self._method, x0, forward, cotangents, saves=times.shape[0]).result
            return [result.x0_gradient, *once_each(result.gradients)]

        # The solve is done. This only tells a tape what its results depend on, and how.
        @tf.custom_gradient
        def seen_through(*_: Tensor) -> tuple[tuple[Tensor, Tensor], Callable[..., list[Tensor]]]:
            return (tf.identity(forward.cost), tf.identity(states)), pull

        return tuple(seen_through(x0, *once_each(values)))

    def _simulate(self, x0: Tensor, times: Tensor, method: Method, capacity: int) -> _Simulated:
        forward = self._loop.solve(x0, method, capacity)
        return _Simulated(forward, Trajectory(forward)(times), forward.diagnostics)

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
        require_support(self._problem, method)
        self._require_unchanged(values, "Call solve again")
        on_cost = _cotangent("cost_cotangent", cost_cotangent, forward.cost)
        on_final_state = _cotangent("state_cotangent", state_cotangent, forward.final_state)
        cotangents = at_the_end(on_cost, on_final_state)
        return _result(self._run(self._loop.pull, method, forward.x0, forward, cotangents))

    def _require_unchanged(self, values: Sequence[Tensor], remedy: str) -> None:
        known = tf.executing_eagerly() and not any(map(tf.is_symbolic_tensor, values))
        if known and not all(map(np.array_equal, values, self._variables)):
            raise ValueError(f"The variables have changed since this trajectory was solved. {remedy}.")

    def _start_states(self, x0: ArrayLike) -> Tensor:
        states = _tensor("x0", x0, self._problem.dtype)
        size = self._problem.state_size
        if states.shape.rank != 2 or not states.shape[0] or states.shape[1] != size:
            raise ValueError(f"x0 must have shape [batch, {size}], with a known batch above 0, not {states.shape}.")
        return states


def _result(checked_gradient: CheckedGradient) -> GradientResult:
    """The result for the user. If Backsolve missed its start this warns, or in a graph makes the gradients NaN."""
    result = checked_gradient.result
    trusted = checked_gradient.trusted
    if trusted is not None and not tf.executing_eagerly():
        return result._replace(
            gradients=[tf.where(trusted, gradient, np.nan) for gradient in result.gradients],
            x0_gradient=tf.where(trusted, result.x0_gradient, np.nan),
        )
    if trusted is not None and not trusted:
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


def _tensor(name: str, value: ArrayLike, dtype: tf.DType) -> Tensor:
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=dtype)
    except (TypeError, ValueError):
        tensor = None
    if tensor is None or not (tensor.dtype.is_floating or tensor.dtype.is_integer):
        raise TypeError(f"{name} must be an array of real numbers, not {value!r}.")
    return tensor if tensor.dtype == dtype else tf.cast(tensor, dtype)
