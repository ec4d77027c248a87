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
# The steps to spare at first, whatever their bytes. BDF takes many more of them.
_LEAST_SPARE = {"dormand_prince": 64, "bdf": 512}
_MOST_SPARE = 1024


def first_capacity(x0: tf.TensorSpec, method: Method, horizon: float, stops: int = 0) -> int:
    """The capacity to try first: as much as costs nothing to clear, since each change compiles again.

    Args:
        stops: The times at which a step must end.
    """
    if isinstance(method, Euler):
        return _affordable(step_count(horizon, method.step), x0, coefficients=2)
    longest_step = forward_accuracy(method).longest_step(horizon)
    least = math.ceil(horizon / longest_step) + stops
    cheap = _FIRST_BYTES // _step_bytes(x0)
    spare = min(max(cheap, _LEAST_SPARE[method.solver]), _MOST_SPARE)
    return _affordable(min(least + spare, method.max_steps), x0)


def full_capacity(x0: tf.TensorSpec, method: Method, horizon: float) -> int:
    """A capacity for every step that is allowed, for a solve that cannot be repeated."""
    if isinstance(method, Euler):
        return first_capacity(x0, method, horizon)
    return _affordable(method.max_steps, x0)


def capacity_for(steps: int, x0: tf.TensorSpec, method: Method) -> int:
    """A capacity for `steps` and some to spare, within `max_steps`."""
    assert not isinstance(method, Euler)
    needed = _affordable(steps, x0)
    generous = min(3 * steps, method.max_steps, MAX_BYTES // _step_bytes(x0))
    return max(needed, generous)


def _step_bytes(x0: tf.TensorSpec, coefficients: int = 5) -> int:
    batch, size = x0.shape
    entries = size + 1  # With the cost.
    return coefficients * batch * entries * x0.dtype.size


def _affordable(steps: int, x0: tf.TensorSpec, coefficients: int = 5) -> int:
    """`steps`, or an error if their dense output would be too large."""
    size = steps * _step_bytes(x0, coefficients)
    if size > MAX_BYTES:
        raise SolverError(
            f"Storing {steps:,} steps of {x0.shape[0]:,} start states takes {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_BYTES // 2**30} GiB. Use a smaller batch or fewer steps."
        )
    return steps
