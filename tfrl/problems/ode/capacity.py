"""How many steps of dense output to allocate.

XLA needs the size before the solve starts, and `max_steps` is far too much. So a solve starts with a small capacity,
counts on when that is full, and is then repeated with one for the steps that it took.
"""

import math

import tensorflow as tf

from tfrl.core.errors import SolverError
from tfrl.problems.ode.methods import Euler, Method, forward_accuracy, step_count

MAX_BYTES = 2**32
_FIRST_BYTES = 2**18


def first_capacity(x0: tf.TensorSpec, method: Method, horizon: float, stops: int = 0) -> int:
    """The capacity to try first: as much as costs nothing to clear, since each change compiles again.

    Args:
        stops: The times at which a step must end.
    """
    if isinstance(method, Euler):
        return _affordable(step_count(horizon, method.step), x0, coefficients=2)
    least = math.ceil(horizon / forward_accuracy(method).longest_step(horizon)) + stops
    spare = min(max(_FIRST_BYTES // _step_bytes(x0), 64 if method.solver == "dormand_prince" else 512), 1024)
    return _affordable(min(least + spare, method.max_steps), x0)


def full_capacity(x0: tf.TensorSpec, method: Method, horizon: float) -> int:
    """A capacity for every step that is allowed, for a solve that cannot be repeated."""
    return first_capacity(x0, method, horizon) if isinstance(method, Euler) else _affordable(method.max_steps, x0)


def capacity_for(steps: int, x0: tf.TensorSpec, method: Method) -> int:
    """A capacity for `steps` and some to spare, within `max_steps`."""
    assert not isinstance(method, Euler)
    return max(_affordable(steps, x0), min(3 * steps, method.max_steps, MAX_BYTES // _step_bytes(x0)))


def _step_bytes(x0: tf.TensorSpec, coefficients: int = 5) -> int:
    return coefficients * x0.shape[0] * (x0.shape[1] + 1) * x0.dtype.size


def _affordable(steps: int, x0: tf.TensorSpec, coefficients: int = 5) -> int:
    size = steps * _step_bytes(x0, coefficients)
    if size > MAX_BYTES:
        raise SolverError(
            f"Storing {steps:,} steps of {x0.shape[0]:,} start states takes {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. Use a smaller batch or fewer steps."
        )
    return steps
