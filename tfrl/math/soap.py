"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradients."""

import math
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import all_finite

_MOMENTUM = 0.95
_DECAY = 0.99
_EPSILON = 1e-6
_WARM_UP = 30
_REFRESH = 10
_LARGEST_BASIS = 256


class SOAP(keras.optimizers.Optimizer):
    """For gradients whose norm is about 1.

    A stiff direction, such as a penalty makes, spreads over all weights. Adam then shortens every weight's step for it.
    In the eigenbasis it is one coordinate, and the others keep their pace. Since few of those coordinates are in use at
    a time, a matrix's step is scaled by the fourth root of its size, so that Adam's learning rates suit it.
    """

    def __init__(self, learning_rate: float = 1e-3) -> None:
        super().__init__(learning_rate=learning_rate, name="soap")

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._slots = []
        for index, variable in enumerate(variables):

            def slot(shape: tuple[int, ...], name: str, initializer: str = "zeros") -> keras.Variable:
                return self.add_variable(shape, initializer, variable.dtype, name=f"{name}_{index}")  # noqa: B023

            columns = (1, *variable.shape)[-1]
            shape = math.prod(variable.shape) // columns, columns
            slots = {"momentum": slot(shape, "momentum"), "variance": slot(shape, "variance")}
            for axis, size in enumerate(shape):
                if 1 < size <= _LARGEST_BASIS:
                    slots[f"covariance{axis}"] = slot((size, size), f"covariance{axis}")
                    slots[f"basis{axis}"] = slot((size, size), f"basis{axis}", "identity")
            self._slots.append(slots)

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Any) -> None:
        slots = self._slots[self._get_variable_index(variable)]
        old = {name: tf.convert_to_tensor(each) for name, each in slots.items()}
        steps = tf.cast(self.iterations + 1, gradient.dtype)
        gradient = tf.reshape(gradient, old["momentum"].shape)
        axes = [axis for axis in (0, 1) if f"basis{axis}" in old]
        bases = {axis: old[f"basis{axis}"] for axis in axes}

        momentum = _MOMENTUM * old["momentum"] + (1 - _MOMENTUM) * gradient
        variance = _DECAY * old["variance"] + (1 - _DECAY) * tf.square(_rotated(gradient, bases))
        size = tf.sqrt(variance / (1 - _DECAY**steps)) + _EPSILON
        step = _rotated(momentum, bases) / (1 - _MOMENTUM**steps) / size
        step = _rotated(step, {axis: tf.transpose(basis) for axis, basis in bases.items()})
        rate = tf.cast(learning_rate, step.dtype) * step.shape.num_elements() ** 0.25 * tf.minimum(steps / _WARM_UP, 1)
        self.assign_sub(variable, rate * tf.reshape(step, variable.shape))

        products = {axis: tf.matmul(gradient, gradient, axis == 1, axis == 0) for axis in axes}
        covariances = {axis: _DECAY * old[f"covariance{axis}"] + (1 - _DECAY) * products[axis] for axis in axes}

        def refreshed() -> dict[int, Tensor]:
            return {axis: tf.linalg.eigh(covariances[axis])[1] for axis in axes}

        if axes:  # The eigenvectors come in the order of their values, and so keep their variances.
            # A failed round, which is undone later, has NaNs, on which the decomposition raises.
            bases = tf.cond((steps % _REFRESH == 1) & all_finite(gradient), refreshed, lambda: bases)
        new = {"momentum": momentum, "variance": variance}
        new |= {f"covariance{axis}": covariances[axis] for axis in axes} | {
            f"basis{axis}": bases[axis] for axis in axes
        }
        for name, value in new.items():
            self.assign(slots[name], value)


def _rotated(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """`matrix` in the coordinates of a basis for its rows, for its columns, or for both."""
    if 0 in bases:
        matrix = tf.matmul(bases[0], matrix, transpose_a=True)
    return matrix @ bases[1] if 1 in bases else matrix
