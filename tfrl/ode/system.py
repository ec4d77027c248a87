"""A batch of ODEs with a running cost, and the derivatives of its Hamiltonian."""

from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.flat import flatten, unflatten


class System:
    """x' = f(t, x) with a running cost c(t, x), both of which may depend on variables.

    With an adjoint `a` [batch, n] and a `weight` [batch] on each row's cost, the Hamiltonian H is the sum over the
    batch of `weight * c + a . f`. Gradients by the variables are joined into one vector.

    Args:
        rates: (t [batch], x [batch, n]) -> f [batch, n] and c [batch]. It must treat each row separately.
    """

    def __init__(
        self,
        rates: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
        variables: Sequence[tf.Variable],
        horizon: float,
        dtype: tf.DType,
    ) -> None:
        self.rates = rates
        self.variables = list(variables)
        self.horizon = horizon
        self.dtype = dtype

    def field(self, time: Tensor, state: Tensor) -> Tensor:
        """The derivative of [batch, n + 1]: the state, and in the last column the cost so far."""
        slope, cost = self.rates(tf.fill(state.shape[:1], time), state[:, :-1])
        return tf.concat([slope, cost[:, None]], axis=1)

    def state_gradient(self, time: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor) -> Tensor:
        """dH/dx at a scalar time."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            rates = self.rates(tf.fill(x.shape[:1], time), x)
        return tape.gradient(rates, x, (adjoint, weight), unconnected_gradients="zero")

    def gradients(self, time: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """f, dH/dx and dH/dθ at a scalar time."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([x, *self.variables])
            rates = self.rates(tf.fill(x.shape[:1], time), x)
        by_x, *by_variables = tape.gradient(
            rates, [x, *self.variables], (adjoint, weight), unconnected_gradients="zero"
        )
        return rates[0], by_x, self.join(by_variables)

    def summed_gradients(
        self, times: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor, rules: Sequence[Tensor]
    ) -> list[Tensor]:
        """Weighted sums of dH/dθ over several times, which all go through the system as one batch.

        Args:
            times: [nodes].
            x, adjoint: [nodes, batch, n].
            rules: For each sum, its weights [nodes].
        """
        _, batch, size = x.shape
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            rates = self.rates(tf.reshape(tf.tile(times[:, None], [1, batch]), [-1]), tf.reshape(x, [-1, size]))

        def summed(rule: Tensor) -> Tensor:
            cotangents = tf.reshape(rule[:, None, None] * adjoint, [-1, size]), tf.reshape(rule[:, None] * weight, [-1])
            return self.join(tape.gradient(rates, self.variables, cotangents, unconnected_gradients="zero"))

        return [summed(rule) if self.variables else self.zeros() for rule in rules]

    def zeros(self) -> Tensor:
        """A joined gradient of zeros."""
        return tf.zeros([sum(each.shape.num_elements() for each in self.variables)], self.dtype)

    def join(self, gradients: Sequence[Tensor]) -> Tensor:
        """One vector from a gradient for each variable."""
        return flatten(gradients) if gradients else self.zeros()

    def separate(self, joined: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        return unflatten(joined, self.variables) if self.variables else []
