"""Finding variables that a problem reads in a way that has no gradient."""

import warnings
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.gradients.closed_loop import ClosedLoop
from tfrl.problems.problem import final_cost


def warn_of_missing_paths(loop: ClosedLoop, batch: int) -> None:
    """Warns of a variable that a function only compares or rounds, unless it sets a jump time or an event."""
    system = loop.system
    specs = [tf.TensorSpec(shape, system.dtype) for shape in ([batch], [batch, loop.problem.state_size])]

    def uses(function: Callable[[Tensor, Tensor], Any]) -> tuple[set[int], set[int]]:
        """The places of the variables that `function` reads, and of those with a gradient."""
        connected: set[int] = set()

        def traced(t: Tensor, x: Tensor) -> None:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(system.variables)
                result = function(t, x)
            gradients = tape.gradient(result, system.variables)
            connected.update(index for index, each in enumerate(gradients) if each is not None)

        ids = set(map(id, tf.function(function, autograph=False).get_concrete_function(*specs).variables))
        read = {index for index, each in enumerate(system.variables) if id(each) in ids}
        if read:
            tf.function(traced, autograph=False).get_concrete_function(*specs)
        return read, connected

    if not system.variables:
        return
    timings = [lambda t, x: system.jump_times(), *(each.condition for each in system.events)]
    others = [
        system.rates,
        lambda t, x: final_cost(loop.problem, x),
        *(each.reset for each in system.events if each.reset),
    ]
    found = [uses(each) for each in timings + others]
    declared = set().union(*(connected for _, connected in found[: len(timings)]))
    for index in sorted(set().union(*(read - connected for read, connected in found)) - declared):
        warnings.warn(
            f"variables[{index}] ({system.variables[index].name}) is read in a way that has no gradient, such as a "
            "comparison, so its gradient leaves that out. If it is a switching time, add it to jump_times; if it is a "
            "threshold on the state, add an Event with that condition.",
            RuntimeWarning,
            stacklevel=4,
        )
