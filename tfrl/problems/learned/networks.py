"""What all learned ODEs are made of: networks side by side, and the Runge-Kutta step through which they are fitted."""

import itertools
import math
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf
from tensorflow import Tensor

#: The nodes and weights of an explicit Runge-Kutta step in which each stage starts from the one before.
Stages = Sequence[tuple[float, float]]

EULER = ((0.0, 1.0),)
MIDPOINT = ((0.0, 0.0), (0.5, 1.0))
CLASSICAL = ((0.0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1.0, 1 / 6))


def mean_rates(
    rates_at: Callable[[Tensor], Tensor], change: Callable[[Tensor], Tensor], state: Tensor, stages: Stages
) -> Tensor:
    """The weighted mean of the rates over one step from `state`.

    Args:
        change: What some rates would do to the state in a whole step.
    """
    total = 0.0
    rates = None
    for node, weight in stages:
        stage = state
        if rates is not None:
            stage = state + node * change(rates)
        rates = rates_at(stage)
        if weight:
            total += weight * rates
    return total


def _smooth_ramp(values: Tensor) -> Tensor:
    """SiLU, by tanh, which is quicker than a sigmoid on a CPU."""
    return values * (0.5 + 0.5 * tf.tanh(0.5 * values))


class Members(keras.layers.Layer):
    """Networks side by side: from [members or 1, batch, inputs] to [members, batch, outputs]."""

    def __init__(
        self, members: int, sizes: Sequence[int], activation: Callable[[Tensor], Tensor] = _smooth_ramp
    ) -> None:
        super().__init__(dtype="float32")
        self._activation = activation

        def kernel(rows: int, columns: int, gain: float) -> keras.Variable:
            initializer = keras.initializers.RandomNormal(0, gain / math.sqrt(rows))
            return self.add_weight((members, rows, columns), initializer)

        gains = [1.0] * (len(sizes) - 2) + [0.3]
        self._kernels = [kernel(*shape, gain) for shape, gain in zip(itertools.pairwise(sizes), gains, strict=True)]
        self._biases = [
            self.add_weight((members, 1, size), keras.initializers.RandomNormal(0, 0.3 * gain))
            for size, gain in zip(sizes[1:], gains, strict=True)
        ]
        self._linear = kernel(sizes[0], sizes[-1], 0.01)
        self.built = True

    def squared_weights(self) -> Tensor:
        """The sum of squares of the network's kernels, without the linear map, as a mean over the members."""
        return tf.add_n([tf.reduce_sum(tf.square(kernel.value)) for kernel in self._kernels]) / self._linear.shape[0]

    def call(self, inputs: Tensor) -> Tensor:
        values = inputs
        for depth, (kernel, bias) in enumerate(zip(self._kernels, self._biases, strict=True)):
            if depth > 0:
                values = self._activation(values)
            values = values @ kernel.value + bias.value
        return values + inputs @ self._linear.value
