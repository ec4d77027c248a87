"""A problem under a policy, as the solvers take it."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow import Tensor

from tfrl.ode.events import Event
from tfrl.ode.system import System
from tfrl.problems.jump_times import present_jump_times
from tfrl.problems.problem import ControlProblem, rates, returned


def closed_system(
    problem: ControlProblem, policy: Callable[[Tensor, Tensor], Tensor], variables: Sequence[tf.Variable] = ()
) -> System:
    """`problem` with the actions `policy(t, x)`. All that its functions return is checked."""
    return System(
        rates=lambda t, x: rates(problem, t, x, policy(t, x)),
        jump_times=functools.partial(present_jump_times, problem.jump_times, problem.dtype),
        events=checked_events(problem),
        variables=list(variables),
        horizon=problem.horizon,
        dtype=problem.dtype,
    )


def checked_events(problem: ControlProblem) -> list[Event]:
    """The problem's events, with functions that check what they return."""

    def checking(name: str, event: Event) -> Event:
        def condition(t: Tensor, x: Tensor) -> Tensor:
            return returned(f"{name}.condition", event.condition(t, x), "[batch]", t.shape, problem.dtype)

        def reset(t: Tensor, x: Tensor) -> Tensor:
            assert event.reset is not None
            return returned(f"{name}.reset", event.reset(t, x), "[batch, n]", x.shape, problem.dtype)

        return Event(condition, reset if event.reset else None)

    return [checking(f"events[{index}]", event) for index, event in enumerate(problem.events)]
