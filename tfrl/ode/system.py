"""A batch of ODEs with costs, jumps and events, and the derivatives of its functions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.flat import flatten, unflatten
from tfrl.math.tensors import select
from tfrl.ode.boundaries import Jumps
from tfrl.ode.events import Event


@dataclasses.dataclass(frozen=True)
class System:
    """x' = f(t, x) with a running cost c(t, x). Any of its functions may depend on the variables.

    With an adjoint `a` [batch, n] and a `weight` [batch] on each row's cost, a row's Hamiltonian H is
    `weight * c + a . f`. Gradients by the variables are summed over the rows, and joined into one vector.

    Attributes:
        rates: (t [batch], x [batch, n]) -> f [batch, n] and c [batch]. It must treat each row separately.
        jump_times: () -> [jumps], the times at which any function may jump.
    """

    rates: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    jump_times: Callable[[], Tensor]
    events: Sequence[Event]
    variables: Sequence[tf.Variable]
    horizon: float
    dtype: tf.DType

    def jumps(self) -> Jumps:
        return Jumps(self.jump_times(), self.horizon)

    def field(self, t: Tensor, state: Tensor) -> Tensor:
        """The derivative of [batch, n + 1]: the state, and in the last column the cost so far."""
        slope, cost = self.rates(t, state[:, :-1])
        return tf.concat([slope, cost[:, None]], axis=1)

    def conditions(self, t: Tensor, x: Tensor) -> Tensor:
        """[batch, events]."""
        return tf.stack([event.condition(t, x) for event in self.events], axis=1)

    def reset(self, which: Tensor, t: Tensor, x: Tensor) -> Tensor:
        """[batch, n], the state after each row's event. `which` is -1 for none."""
        after = x
        for index, event in enumerate(self.events):
            after = select(which == index, event.reset(t, x), after) if event.reset else after
        return after

    def ends(self, which: Tensor) -> Tensor:
        """[batch]: whether a row's event ends its trajectory."""
        return tf.reduce_any([(which == index) & (event.reset is None) for index, event in enumerate(self.events)], 0)

    def hamiltonian(self, t: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """f and H."""
        slope, cost = self.rates(t, x)
        return slope, weight * cost + dot(adjoint, slope)

    def state_gradient(self, t: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """f and dH/dx."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            rates = self.rates(t, x)
        return rates[0], tape.gradient(rates, x, (adjoint, weight), unconnected_gradients="zero")

    def pull(self, function: Callable[..., Any], arguments: Sequence[Tensor], cotangent: Any) -> list[Tensor]:
        """The gradients of `sum(cotangent * function(*arguments))` by each argument, and last by the variables."""
        # Copies, so that the tape sees no other way from an argument to the result.
        sources = [*map(tf.identity, arguments), *self.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            result = function(*sources[: len(arguments)])
        gradients = tape.gradient(result, sources, cotangent, unconnected_gradients="zero") if sources else []
        return [*map(tf.convert_to_tensor, gradients[: len(arguments)]), self.join(gradients[len(arguments) :])]

    def pull_condition(self, which: Tensor, t: Tensor, x: Tensor, cotangent: Tensor) -> list[Tensor]:
        """`pull` through the condition of each row's event."""
        return self._pull_own([event.condition for event in self.events], which, t, x, cotangent)

    def pull_reset(self, which: Tensor, t: Tensor, x: Tensor, cotangent: Tensor) -> list[Tensor]:
        """`pull` through the reset of each row's event. One that ends the trajectory leaves the state."""
        return self._pull_own([event.reset or (lambda t, x: x) for event in self.events], which, t, x, cotangent)

    def summed_gradients(
        self, t: Tensor, x: Tensor, adjoint: Tensor, weight: Tensor, rules: Sequence[Tensor]
    ) -> list[Tensor]:
        """Weighted sums of dH/dθ over several nodes, which all go through the system as one batch.

        Args:
            t: [nodes, batch].
            x, adjoint: [nodes, batch, n].
            rules: For each sum, its weights [nodes, batch].
        """
        size = x.shape[-1]
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            rates = self.rates(tf.reshape(t, [-1]), tf.reshape(x, [-1, size]))

        def summed(rule: Tensor) -> Tensor:
            cotangents = tf.reshape(rule[..., None] * adjoint, [-1, size]), tf.reshape(rule * weight, [-1])
            return self.join(tape.gradient(rates, self.variables, cotangents, unconnected_gradients="zero"))

        return [summed(rule) if self.variables else self.zeros() for rule in rules]

    def zeros(self) -> Tensor:
        """A joined gradient of zeros."""
        return tf.zeros([sum(each.shape.num_elements() for each in self.variables)], self.dtype)

    def magnitudes(self) -> Tensor:
        """Like a joined gradient: for each entry, the mean size of its variable."""
        return self.join([tf.fill(each.shape, tf.reduce_mean(tf.abs(each))) for each in self.variables])

    def join(self, gradients: Sequence[Tensor]) -> Tensor:
        """One vector from a gradient for each variable."""
        return flatten(gradients) if gradients else self.zeros()

    def separate(self, joined: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        return unflatten(joined, self.variables) if self.variables else []

    def _pull_own(self, functions: Sequence[Callable[..., Tensor]], which: Tensor, *tensors: Tensor) -> list[Tensor]:
        """`pull` through each row's own function of (t, x). The tensors are t, x and the cotangent."""
        t, x, cotangent = tensors
        zeros = [tf.zeros_like(t), tf.zeros_like(x), self.zeros()]

        def through(index: int) -> list[Tensor]:
            mine = which == index
            # Other rows borrow a state of this event: at their own, its gradient may be NaN even times zero.
            rows = tf.where(mine, tf.range(t.shape[0]), tf.cast(tf.argmax(tf.cast(mine, tf.float32)), tf.int32))
            arguments = [tf.gather(t, rows), tf.gather(x, rows)]
            masked = select(mine, cotangent, tf.zeros_like(cotangent))
            return tf.cond(tf.reduce_any(mine), lambda: self.pull(functions[index], arguments, masked), lambda: zeros)

        return list(map(tf.add_n, zip(*map(through, range(len(functions))), strict=True)))


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of each row."""
    return tf.reduce_sum(first * second, axis=-1)
