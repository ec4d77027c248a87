"""Measuring a policy on a control problem, in continuous time."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.core.errors import SolverError
from tfrl.core.spaces.actions import ContinuousActions
from tfrl.core.spaces.observations import Observations
from tfrl.math.seeds import make_seed
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, decision_graph
from tfrl.problems.functions import constraint_values, draw_states, final_cost, observes_time, with_time
from tfrl.problems.gradients.constraints import worst_values
from tfrl.problems.ode.capacity import capacity_for, first_capacity
from tfrl.problems.ode.diagnostics import Diagnostics, solver_error
from tfrl.problems.ode.forward import compiles, solve
from tfrl.problems.ode.methods import Quadrature
from tfrl.problems.ode.precision import full_precision
from tfrl.problems.ode.solution import Status, epsilon
from tfrl.problems.ode.steppers import MAX_BDF_STATES
from tfrl.problems.problem import ControlProblem
from tfrl.problems.system import Feedback, closed_system

_EXPLICIT = Quadrature(rtol=1e-6, atol=1e-6, max_steps=5_000)
_STIFF = Quadrature(solver="bdf")
_LARGEST_BATCH = 1024
MAX_EPISODES = 10_000_000


class _Episodes(NamedTuple):
    cost: Tensor
    steps: Tensor
    violation: Tensor  # Zeros if the problem has no constraints.


def problem_returns(
    policy: Policy | Callable[..., Any], problem: ControlProblem, episodes: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """From each of `episodes` start states: minus the cost, the solver's steps, and the constraints' largest value."""
    if episodes > MAX_EPISODES:
        raise ValueError(f"episodes must be at most {MAX_EPISODES:,} on a problem, not {episodes:,}.")
    is_plain = not isinstance(policy, Policy)
    if isinstance(policy, Policy):
        act = _feedback_of_policy(policy, problem)
    else:
        act = _feedback_of_function(policy, problem)
    system = closed_system(problem, act)

    def play(x0: Tensor, method: Quadrature, capacity: int) -> tuple[_Episodes, Diagnostics]:
        # A policy sees the state as float32, whatever the problem's dtype.
        path = solve(system, x0, method, capacity, input_epsilon=epsilon(tf.float32))
        state = path.solution.state
        cost = state[:, -1] + final_cost(problem, state[:, :-1])
        violation = tf.zeros_like(cost)
        if problem.constraints is not None:
            worst = worst_values(lambda t, x: constraint_values(problem, t, x, act(t, x)), system, path)
            violation = tf.reduce_max(worst, axis=1)
        return _Episodes(cost, path.solution.steps, violation), path.diagnostics

    @functools.cache
    def graph(
        spec: tf.TensorSpec, method: Quadrature, capacity: int
    ) -> Callable[[Tensor], tuple[_Episodes, Diagnostics]]:
        # XLA would take longer to compile Dormand-Prince than a plain graph takes to run it.
        xla = method is _STIFF and compiles(system, problem.state_size, method)
        traced = tf.function(lambda x0: play(x0, method, capacity), autograph=False, jit_compile=xla)
        return traced.get_concrete_function(spec)

    x0 = draw_states(problem, episodes, make_seed(seed))
    # BDF needs the policy's derivatives.
    may_be_stiff = not is_plain and problem.state_size < MAX_BDF_STATES
    method = _EXPLICIT
    needed = 0
    batches: list[_Episodes] = []
    done = 0
    while done < episodes:
        starts = x0[done : done + _LARGEST_BATCH]
        spec = tf.TensorSpec.from_tensor(starts)
        capacity = 0
        if problem.constraints is not None:  # Only they are read from the dense output.
            capacity = max(needed, first_capacity(spec, method, problem.horizon))
        with full_precision():
            played, diagnostics = graph(spec, method, capacity)(starts)
        if diagnostics.status == Status.FULL:
            needed = capacity_for(int(diagnostics.steps), spec, method)
        elif diagnostics.status == Status.TOO_MANY_STEPS and method is _EXPLICIT and may_be_stiff:
            method = _STIFF
        elif not diagnostics.ok:
            error = solver_error(diagnostics, method, system)
            if is_plain:
                error.add_note("If the function switches to and fro, give it a time step: pass problem.as_env(step).")
            raise error
        elif not np.isfinite(played.cost).all():
            raise SolverError(f"The terminal cost at t = {problem.horizon:g} is NaN or infinite. Check terminal_cost.")
        else:
            batches.append(played)
            done += _LARGEST_BATCH

    cost, steps, violation = map(np.concatenate, zip(*batches, strict=True))
    violations = None if problem.constraints is None else violation.astype(float)
    return -cost.astype(float), steps.astype(int), violations


def _feedback_of_policy(policy: Policy, problem: ControlProblem) -> Feedback:
    _require_fit(policy, problem)
    decide = decision_graph(policy, "action", ["observation"])
    timed = observes_time(problem, policy.observation_space.shape)

    def act(t: Tensor, x: Tensor) -> Tensor:
        observation = with_time(t, x) if timed else x
        action = decide(tf.cast(observation, tf.float32))[0]
        return tf.cast(action, x.dtype)

    return act


def _feedback_of_function(function: Callable[..., Any], problem: ControlProblem) -> Feedback:
    """The function sees one state at a time, in NumPy, as it would in `problem.as_env`."""
    states = gymnasium.spaces.Box(-np.inf, np.inf, (problem.state_size,), np.float32)
    actions = gymnasium.spaces.Box(-np.inf, np.inf, (problem.action_size,), np.float32)
    rule = PlainFunction(function, Observations(states), ContinuousActions(actions))
    no_mask = np.zeros([0], bool)

    def actions_at(x: np.ndarray) -> np.ndarray:
        u = np.full([len(x), problem.action_size], np.nan, x.dtype)
        for row in np.flatnonzero(np.isfinite(x).all(axis=1)):  # A trial step may have overflowed.
            u[row] = rule.act_once([x[row]], no_mask)[0]
        return u

    actions_at(draw_states(problem, 1, make_seed(0)).numpy())  # Names a faulty function with a plain traceback.

    def act(t: Tensor, x: Tensor) -> Tensor:
        u = tf.numpy_function(actions_at, [x], x.dtype, stateful=False)
        return tf.ensure_shape(u, [x.shape[0], problem.action_size])

    return act


def _require_fit(policy: Policy, problem: ControlProblem) -> None:
    shape = policy.observation_space.shape
    observed = shape == (problem.state_size,) or observes_time(problem, shape)
    if not observed or policy.action_space.shape != (problem.action_size,):
        raise ValueError(
            f"The policy observes {policy.observation_space} and acts in {policy.action_space}, but this problem has "
            f"{problem.state_size} states and {problem.action_size} actions."
        )
    if policy.interface.actions.discrete:
        raise ValueError("A policy that jumps between discrete actions needs a time step: pass problem.as_env(step).")


def require_continuous_time(policy: Policy, deterministic: bool | None) -> None:
    """Raises unless the policy's action is a function of the present state alone."""
    if policy.interface.state_size:
        raise ValueError("A recurrent policy needs a time step: pass problem.as_env(step).")
    if deterministic is None:
        deterministic = policy.deterministic
    if policy.interface.stochastic and not deterministic:
        raise ValueError(
            "A policy that draws its actions needs a time step: pass problem.as_env(step), or deterministic=True."
        )
