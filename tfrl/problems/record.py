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
    x = starts * (1 + 0.1 * tf.cast(normal(starts.shape, make_seed(1)), problem.dtype)) + 0.01
    u = tf.cast(normal([count, problem.action_size], make_seed(2)), problem.dtype)
    t = tf.constant([0.1, 0.5, 0.9], problem.dtype) * problem.horizon
    system = closed_system(problem, lambda t, x: u)
    t = system.jumps().beside(t, t, after=True)
    dynamics, cost = rates(problem, t, x, u)
    values = {"initial_states": starts, "dynamics": dynamics, "cost": cost, "terminal_cost": final_cost(problem, x)}
    values |= {f"events[{index}].condition": each.condition(t, x) for index, each in enumerate(system.events)}
    values |= {f"events[{index}].reset": each.reset(t, x) for index, each in enumerate(system.events) if each.reset}
    values |= {"constraints": constraint_values(problem, t, x, u)} if problem.constraints else {}
    # Sums over the states, with unequal weights, keep the record small.
    weighted = {name: np.reshape(each, [count, -1]) for name, each in values.items()}
    return {name: np.nan_to_num(each @ np.linspace(1, 2, each.shape[1])).tolist() for name, each in weighted.items()}
