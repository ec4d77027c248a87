"""A problem under a policy, as the solvers take it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.functions import Problem, constraint_values, final_cost, rates, returned
from tfrl.problems.jump_times import present_jump_times
from tfrl.problems.ode.events import Event
from tfrl.problems.ode.switches.held import Function, Switches
from tfrl.problems.ode.system import System

#: A policy: (t [batch], x [batch, n]) -> u [batch, m].
Feedback = Callable[[Tensor, Tensor], Tensor]


def closed_system(problem: Problem, policy: Feedback, variables: Sequence[tf.Variable] = ()) -> System:
    """`problem` with the actions `policy(t, x)`. All that its functions return is checked."""

    def constraints(t: Tensor, x: Tensor) -> Tensor:
        return constraint_values(problem, t, x, policy(t, x))

    others = [] if problem.constraints is None else [constraints]
    return _system(problem, policy, variables, others)


def penalised_systems(
    problem: Problem, policy: Feedback, variables: Sequence[tf.Variable], penalty: Callable[[Tensor], Tensor]
) -> tuple[System, System]:
    """The closed system, and one with the same switches whose running cost has the `penalty` on the constraints too."""

    def penalised(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        u = policy(t, x)
        slope, cost = rates(problem, t, x, u)
        return slope, cost + penalty(constraint_values(problem, t, x, u))

    system = _system(problem, policy, variables, [penalised])
    return system, dataclasses.replace(system, flow=penalised)


def _system(problem: Problem, policy: Feedback, variables: Sequence[tf.Variable], others: Sequence[Function]) -> System:
    """The closed system. `others` are further functions of (t, x) whose switches count."""

    def flow(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return rates(problem, t, x, policy(t, x))

    def terminal_cost(t: Tensor, x: Tensor) -> Tensor:
        return final_cost(problem, x)

    events = _checked_events(problem)
    conditions = [event.condition for event in events]
    resets = [event.reset for event in events if event.reset is not None]

    @functools.cache
    def find_switches() -> Switches:
        along_the_way = [flow, *others, *conditions]
        at_instants = [terminal_cost, *resets]
        return Switches(along_the_way, at_instants, variables, problem.state_size, problem.dtype)

    return System(
        flow=flow,
        jump_times=functools.partial(present_jump_times, problem.jump_times, problem.dtype),
        events=events,
        find_switches=find_switches,
        variables=list(variables),
        horizon=problem.horizon,
        dtype=problem.dtype,
    )


def _checked_events(problem: Problem) -> list[Event]:
    """The problem's events, with functions that check what they return."""

    def checking(name: str, event: Event) -> Event:
        def condition(t: Tensor, x: Tensor) -> Tensor:
            return returned(f"{name}.condition", event.condition(t, x), "[batch]", t.shape, problem.dtype)

        def reset(t: Tensor, x: Tensor) -> Tensor:
            assert event.reset is not None
            return returned(f"{name}.reset", event.reset(t, x), "[batch, n]", x.shape, problem.dtype)

        # An error names the event by its condition.
        condition.__name__ = getattr(event.condition, "__name__", "<lambda>")
        return Event(condition, reset if event.reset else None)

    return [checking(f"events[{index}]", event) for index, event in enumerate(problem.events)]
