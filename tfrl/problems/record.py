"""What a run remembers of a control problem."""

import numpy as np
import tensorflow as tf

from tfrl.envs.task_record import TaskRecord
from tfrl.math.seeds import make_seed, normal
from tfrl.problems.functions import constraint_values, draw_states, final_cost, rates
from tfrl.problems.problem import ControlProblem
from tfrl.problems.system import closed_system


def problem_record(problem: ControlProblem) -> TaskRecord:
    """Its parameters, and the values of its functions."""
    return TaskRecord([problem], probe=_probe)


def _probe(problem: ControlProblem) -> dict[str, list[float]]:
    """A control problem's functions at a few fixed points."""
    count = 3
    starts = draw_states(problem, count, make_seed(0))
    # Moved off the start states, where entries are often zero and would hide a parameter.
    jitter = tf.cast(normal(starts.shape, make_seed(1)), problem.dtype)
    x = starts * (1 + 0.1 * jitter) + 0.01
    u = tf.cast(normal([count, problem.action_size], make_seed(2)), problem.dtype)
    t = tf.constant([0.1, 0.5, 0.9], problem.dtype) * problem.horizon
    system = closed_system(problem, lambda t, x: u)
    t = system.jumps().beside(t, t, after=True)
    dynamics, cost = rates(problem, t, x, u)
    values = {"initial_states": starts, "dynamics": dynamics, "cost": cost, "terminal_cost": final_cost(problem, x)}
    for index, event in enumerate(system.events):
        values[f"events[{index}].condition"] = event.condition(t, x)
        if event.reset is not None:
            values[f"events[{index}].reset"] = event.reset(t, x)
    if problem.constraints is not None:
        values["constraints"] = constraint_values(problem, t, x, u)
    return {name: summary(value) for name, value in values.items()}


def summary(values: tf.Tensor) -> list[float]:
    """One number for each point, to keep the record small: a sum with unequal weights, so that a swap shows."""
    rows = np.reshape(values, [len(values), -1])
    weights = np.linspace(1, 2, rows.shape[1])
    return np.nan_to_num(rows @ weights).tolist()
