"""What a run remembers of a control loop."""

import numpy as np
import tensorflow as tf

from tfrl.envs.task_record import TaskRecord
from tfrl.problems.loops.definition import (
    EXAMPLES,
    LoopDefinition,
    end_cost,
    loop_constraints,
    loop_rates,
    measured,
    set_points,
)
from tfrl.problems.record import summary

_POINTS = [5, 32, 58]


def loop_record(loop: LoopDefinition) -> TaskRecord:
    """Its settings, and the values of its functions."""
    return TaskRecord([loop], probe=_probe)


def _probe(loop: LoopDefinition) -> dict[str, list[float]]:
    """A loop's functions at a few fixed points."""
    x0, u0, p = loop.examples
    # Moved off the starts, where a plant at rest would hide a parameter.
    jitter = np.random.default_rng(0).uniform(size=x0.shape)
    x = x0 * (1 + 0.01 * jitter) + 0.01 * jitter
    u = 1.01 * u0 + 0.01
    t = tf.constant(np.linspace(0, loop.horizon, EXAMPLES), loop.dtype)
    dynamics, cost = loop_rates(loop, t, x, u, p)
    values = {
        "scenarios": tf.concat([x0, u0], axis=1),
        "dynamics": dynamics,
        "cost": cost,
        "measure": measured(loop, t, x, p),
        "terminal_cost": end_cost(loop, x, p),
    }
    if loop.set_point is not None:
        values["set_point"] = set_points(loop, t, p)
    if loop.constraints is not None:
        values["constraints"] = loop_constraints(loop, t, x, u, p)
    return {name: summary(tf.gather(value, _POINTS)) for name, value in values.items()}
