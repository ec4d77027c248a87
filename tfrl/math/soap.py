"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradients."""

import math
from typing import NamedTuple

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


class _Slots(NamedTuple):
    """What is kept for a weight, seen as a matrix. The dicts have an entry for each axis that is rotated."""

    momentum: keras.Variable
    variance: keras.Variable  # in the eigenbasis
    covariances: dict[int, keras.Variable]
    bases: dict[int, keras.Variable]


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
        self._slots = [self._new_slots(variable, index) for index, variable in enumerate(variables)]

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        slots = self._slots[self._get_variable_index(variable)]
        steps = tf.cast(self.iterations + 1, gradient.dtype)
        gradient = tf.reshape(gradient, slots.momentum.shape)
        bases = {axis: tf.convert_to_tensor(basis) for axis, basis in slots.bases.items()}

        # Adam's step, in the eigenbasis.
        momentum = _moving_average(slots.momentum, gradient, _MOMENTUM)
        variance = _moving_average(slots.variance, tf.square(_rotated(gradient, bases)), _DECAY)
        size = tf.sqrt(variance / (1 - _DECAY**steps)) + _EPSILON
        rotated_step = _rotated(momentum, bases) / (1 - _MOMENTUM**steps) / size
        self.assign(slots.momentum, momentum)
        self.assign(slots.variance, variance)

        inverses = {axis: tf.transpose(basis) for axis, basis in bases.items()}
        step = _rotated(rotated_step, inverses)
        warmth = tf.minimum(steps / _WARM_UP, 1)
        rate = tf.cast(learning_rate, step.dtype) * step.shape.num_elements() ** 0.25 * warmth
        self.assign_sub(variable, rate * tf.reshape(step, variable.shape))
        if bases:
            self._follow_gradient(slots, gradient, bases, steps)

    def _follow_gradient(self, slots: _Slots, gradient: Tensor, bases: dict[int, Tensor], steps: Tensor) -> None:
        """Updates the covariances, and now and then their eigenvectors."""
        covariances = {}
        for axis, covariance in slots.covariances.items():
            product = tf.matmul(gradient, gradient, transpose_a=axis == 1, transpose_b=axis == 0)
            covariances[axis] = _moving_average(covariance, product, _DECAY)
            self.assign(covariance, covariances[axis])

        def eigenvectors() -> dict[int, Tensor]:
            # They come in the order of their values, and so keep their variances.
            return {axis: tf.linalg.eigh(covariance)[1] for axis, covariance in covariances.items()}

        # A failed round, which is undone later, has NaNs, on which the decomposition raises.
        is_due = (steps % _REFRESH == 1) & all_finite(gradient)
        for axis, basis in tf.cond(is_due, eigenvectors, lambda: bases).items():
            self.assign(slots.bases[axis], basis)

    def _new_slots(self, variable: keras.Variable, index: int) -> _Slots:
        def slot(shape: tuple[int, ...], name: str, initializer: str = "zeros") -> keras.Variable:
            return self.add_variable(shape, initializer, variable.dtype, name=f"{name}_{index}")

        columns = (1, *variable.shape)[-1]  # A scalar has one.
        shape = (math.prod(variable.shape) // columns, columns)
        momentum = slot(shape, "momentum")
        variance = slot(shape, "variance")
        covariances = {}
        bases = {}
        for axis, size in enumerate(shape):
            if 1 < size <= _LARGEST_BASIS:
                covariances[axis] = slot((size, size), f"covariance{axis}")
                bases[axis] = slot((size, size), f"basis{axis}", "identity")
        return _Slots(momentum, variance, covariances, bases)


def _moving_average(average: keras.Variable, new: Tensor, decay: float) -> Tensor:
    return decay * tf.convert_to_tensor(average) + (1 - decay) * new


def _rotated(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """`matrix` in the coordinates of a basis for its rows, for its columns, or for both."""
    if 0 in bases:
        matrix = tf.matmul(bases[0], matrix, transpose_a=True)
    if 1 in bases:
        matrix = tf.matmul(matrix, bases[1])
    return matrix
