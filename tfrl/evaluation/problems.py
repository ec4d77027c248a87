"""Measuring a policy on a control problem, in continuous time."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.errors import SolverError
from tfrl.math.seeds import make_seed
from tfrl.ode.diagnostics import Diagnostics, solver_error
from tfrl.ode.forward import compiles, solve
from tfrl.ode.methods import Quadrature
from tfrl.ode.precision import full_precision
from tfrl.ode.solution import Status, epsilon
from tfrl.ode.steppers import MAX_BDF_STATES
from tfrl.policies.policy import Policy, decision_graph
from tfrl.problems.problem import ControlProblem, draw_states, final_cost, with_time
from tfrl.problems.system import closed_system

_EXPLICIT = Quadrature(rtol=1e-6, atol=1e-6, max_steps=5_000)
_STIFF = Quadrature(solver="bdf")
_LARGEST_BATCH = 1024
MAX_EPISODES = 10_000_000


def problem_returns(policy: Policy, problem: ControlProblem, episodes: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Minus the cost from each of `episodes` start states, and the steps that the solver took for it."""
    _require_fit(policy, problem)
    if episodes > MAX_EPISODES:
        raise ValueError(f"episodes must be at most {MAX_EPISODES:,} on a problem, not {episodes:,}.")
    act = decision_graph(policy, "action", ["observation"])

    timed = policy.observation_space.shape != (problem.state_size,)
    system = closed_system(
        problem, lambda t, x: tf.cast(act(tf.cast(with_time(t, x) if timed else x, tf.float32))[0], x.dtype)
    )

    def costs(x0: Tensor, method: Quadrature) -> tuple[Tensor, Tensor, Diagnostics]:
        path = solve(system, x0, method, capacity=0, input_epsilon=epsilon(tf.float32))
        state = path.solution.state
        return state[:, -1] + final_cost(problem, state[:, :-1]), path.solution.steps, path.diagnostics

    @functools.cache
    def graph(count: int, method: Quadrature) -> Any:
        """XLA would take longer to compile Dormand-Prince than a plain graph takes to run it."""
        spec = tf.TensorSpec([count, problem.state_size], problem.dtype)
        xla = method is _STIFF and compiles(system, problem.state_size, method)
        return tf.function(lambda x0: costs(x0, method), autograph=False, jit_compile=xla).get_concrete_function(spec)

    x0 = draw_states(problem, episodes, make_seed(seed))
    returns = np.zeros(episodes)
    lengths = np.zeros(episodes, int)
    method = _EXPLICIT
    done = 0
    while done < episodes:
        rows = slice(done, done + _LARGEST_BATCH)
        with full_precision():
            cost, steps, diagnostics = graph(len(returns[rows]), method)(x0[rows])
        if diagnostics.status == Status.TOO_MANY_STEPS and method is _EXPLICIT and problem.state_size < MAX_BDF_STATES:
            method = _STIFF
            continue
        if not diagnostics.ok:
            raise solver_error(diagnostics, method, problem.horizon, problem.events)
        if not np.isfinite(cost).all():
            raise SolverError(f"The terminal cost at t = {problem.horizon:g} is NaN or infinite. Check terminal_cost.")
        returns[rows] = -cost.numpy()
        lengths[rows] = steps.numpy()
        done = rows.stop
    return returns, lengths


def _require_fit(policy: Policy, problem: ControlProblem) -> None:
    observed = policy.observation_space.shape in [(problem.state_size,), (problem.state_size + 1,)]
    if not observed or policy.action_space.shape != (problem.action_size,):
        raise ValueError(
            f"The policy observes {policy.observation_space} and acts in {policy.action_space}, but this problem has "
            f"{problem.state_size} states and {problem.action_size} actions."
        )
    if policy.interface.actions.discrete:
        raise ValueError("A policy that jumps between discrete actions needs a time step: pass problem.as_env(step).")
