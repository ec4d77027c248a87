"""Exploration noise that is correlated in time."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.settings import Count, Natural, NonNegative, Positive, Range, checked
from tfrl.data.seeds import as_seed
from tfrl.math.seeds import fold, make_seed, normal
from tfrl.math.tensors import along_leading_axes


class OrnsteinUhlenbeck:
    """Noise that drifts back to its mean: x += theta (mean - x) dt + sigma sqrt(dt) N(0, 1). It compiles.

    Attributes:
        variables: All its state, by name, for checkpoints.
    """

    def __init__(
        self,
        shape: int | Sequence[int],
        *,
        theta: float = 0.15,
        sigma: ArrayLike = 0.2,
        mean: ArrayLike = 0.0,
        dt: float = 1.0,
        start: ArrayLike | None = None,
        seed: int = 0,
    ) -> None:
        """`sigma`, `mean` and `start` are numbers, or arrays that broadcast to `shape`: one for each dimension, say.

        Args:
            shape: Of a sample: [dimension], or [num_envs, dimension].
            theta: How strongly the noise is pulled to `mean`. It forgets its past in about 1 / (theta dt) steps.
            sigma: The size of the random kicks.
            mean: Where the noise settles.
            dt: The time between samples.
            start: The value after a reset; by default `mean`.
            seed: Starts the random stream of the calls that are given no seed of their own.
        """
        shape = checked("shape", shape, Count | tuple[Count, ...])
        self.shape: tuple[int, ...] = shape if isinstance(shape, tuple) else (shape,)
        checked("The number of elements in shape", math.prod(self.shape), Annotated[int, Range(1, 2**27)])
        dt = checked("dt", dt, Positive)
        self._pull = checked("theta", theta, NonNegative) * dt
        if self._pull >= 2:
            raise ValueError(f"theta * dt is {self._pull}, but from 2 on the noise grows without bound. Lower dt.")
        self._kick = self._parameter("sigma", sigma) * np.float32(math.sqrt(dt))
        if (self._kick < 0).any():
            raise ValueError(f"sigma must not be negative, not {sigma!r}.")
        self._mean = self._parameter("mean", mean)
        self._start = self._mean if start is None else self._parameter("start", start)
        self._seed = checked("seed", seed, Natural)
        self._value = tf.Variable(tf.broadcast_to(self._start, self.shape), trainable=False)
        self._draws = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.variables = {"value": self._value, "draws": self._draws}

    def sample(self, seed: Tensor | int | None = None) -> Tensor:
        """Takes one step and returns the new value, as float32.

        Args:
            seed: An integer or a stateless seed. By default the process's own stream advances.
        """
        if seed is None:
            seed = fold(make_seed(self._seed), self._draws.assign_add(1))
        value = self._value.read_value()
        drift = self._pull * (self._mean - value)
        value += drift + self._kick * normal(self.shape, as_seed(seed))
        self._value.assign(value)
        return value

    def reset(self, where: ArrayLike | None = None) -> None:
        """Goes back to the start value: everywhere, or for the environments where `where`, bool [num_envs], is true."""
        resets = tf.convert_to_tensor(True if where is None else where)
        if resets.dtype != tf.bool:
            raise TypeError(f"where must be a boolean for each environment, not {resets.dtype.name}.")
        if not resets.shape.is_compatible_with(self.shape[: resets.shape.rank]):
            raise ValueError(f"where has shape {resets.shape}, which is not how the noise's shape {self.shape} begins.")
        value = self._value.read_value()
        self._value.assign(tf.where(along_leading_axes(resets, value), self._start, value))

    def _parameter(self, name: str, value: ArrayLike) -> np.ndarray:
        try:
            array = np.array(value, np.float32)
            np.broadcast_to(array, self.shape)
        except ValueError:
            raise ValueError(f"{name} must be numbers that broadcast to shape {self.shape}, not {value!r}.") from None
        if not np.isfinite(array).all():
            raise ValueError(f"{name} must be finite, not {value!r}.")
        return array


def resized(noise: OrnsteinUhlenbeck, shape: tuple[int, ...]) -> OrnsteinUhlenbeck:
    """A new process with the settings of `noise`, which broadcast to `shape`."""
    return OrnsteinUhlenbeck(shape, theta=noise._pull, sigma=noise._kick, mean=noise._mean, start=noise._start)  # noqa: SLF001
