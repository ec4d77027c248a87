"""The linear-quadratic regulator."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.math.seeds import normal
from tfrl.problems.problem import ControlProblem


class LQR(ControlProblem):
    """x' = Ax + Bu at the cost x'Qx + u'Ru.

    The default is the problem of Ainsworth et al. (2021): x' = u in two dimensions, whose best policy is u = -x.

    Args:
        A: [n, n]. Zero by default.
        B: [n, m]. The identity by default, as are Q and R.
        Q: [n, n], positive semidefinite.
        R: [m, m], positive definite.
        initial_states: As for `ControlProblem`. Standard normal by default.
    """

    def __init__(
        self,
        A: ArrayLike | None = None,
        B: ArrayLike | None = None,
        Q: ArrayLike | None = None,
        R: ArrayLike | None = None,
        *,
        horizon: float = 10.0,
        initial_states: Callable[[int, Tensor], Tensor] | None = None,
        dtype: tf.DType | str = "float32",
    ) -> None:
        arguments = {"A": A, "B": B, "Q": Q, "R": R}
        given = {name: _matrix(name, value) for name, value in arguments.items() if value is not None}
        # The first matrix that is given sets the number of states.
        row_counts = [len(matrix) for matrix in given.values()]
        n = row_counts[0] if row_counts else 2
        m = given["B"].shape[1] if "B" in given else n
        defaults = {"A": np.zeros((n, n)), "B": np.eye(n, m), "Q": np.eye(n), "R": np.eye(m)}
        for name, matrix in given.items():
            if matrix.shape != defaults[name].shape:
                raise ValueError(
                    f"With n = {n} and m = {m}, {name} must have shape {defaults[name].shape}, not {matrix.shape}."
                )
        self.A, self.B, self.Q, self.R = (defaults | given).values()
        # Only a matrix's symmetric part counts in the cost. Rounding may push a zero eigenvalue just below zero.
        if np.linalg.eigvalsh(self.Q + self.Q.T)[0] < -1e-6 * np.abs(self.Q).max():
            raise ValueError("Q must be positive semidefinite, or the cost may have no minimum.")
        if np.linalg.eigvalsh(self.R + self.R.T)[0] <= 0:
            raise ValueError("R must be positive definite, or the cost may have no minimum.")
        starts = self._normal_states if initial_states is None else initial_states
        super().__init__(self._dynamics, self._cost, starts, horizon, action_size=m, dtype=dtype)

    def _dynamics(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return x @ tf.constant(self.A.T, x.dtype) + u @ tf.constant(self.B.T, x.dtype)

    def _cost(self, t: Tensor, x: Tensor, u: Tensor) -> Tensor:
        return _quadratic(x, self.Q) + _quadratic(u, self.R)

    def _normal_states(self, count: int, seed: Tensor) -> Tensor:
        return normal([count, len(self.A)], seed)


def _quadratic(vectors: Tensor, matrix: np.ndarray) -> Tensor:
    return tf.reduce_sum(vectors * (vectors @ tf.constant(matrix, vectors.dtype)), axis=-1)


def _matrix(name: str, value: ArrayLike) -> np.ndarray:
    message = f"{name} must be a matrix of finite numbers, not {value!r}."
    try:
        matrix = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    if matrix.ndim not in (0, 2) or not matrix.size or not np.isfinite(matrix).all():
        raise ValueError(message)
    return np.atleast_2d(matrix)
