"""A batch of ODEs with costs, jumps, switches and events, and the derivatives of its functions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.flat import flatten, unflatten
from tfrl.math.tensors import select
from tfrl.problems.ode.boundaries import Jumps
from tfrl.problems.ode.events import Event
from tfrl.problems.ode.switches.held import Switches


@dataclasses.dataclass(frozen=True)
class System:
    """x' = f(t, x) with a running cost c(t, x). Any of its functions may depend on the variables.

    With an adjoint `a` [batch, n] and a `weight` [batch] on each row's cost, a row's Hamiltonian H is
    `weight * c + a . f`. Gradients by the variables are summed over the rows, and joined into one vector.

    `modes` hold the switches, and None holds none. Surfaces are numbered: the switches' gaps, and then the events.

    Attributes:
        flow: (t [batch], x [batch, n]) -> f [batch, n] and c [batch]. It must treat each row separately.
        jump_times: () -> [jumps], the times at which any function may jump.
        find_switches: Traces the functions when it is first called.
    """

    flow: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
    jump_times: Callable[[], Tensor]
    events: Sequence[Event]
    find_switches: Callable[[], Switches]
    variables: Sequence[tf.Variable]
    horizon: float
    dtype: tf.DType

    @property
    def switches(self) -> Switches:
        return self.find_switches()

    @property
    def has_surfaces(self) -> bool:
        return bool(self.switches.count or self.events)

    def jumps(self) -> Jumps:
        return Jumps(self.jump_times(), self.horizon)

    def rates(self, t: Tensor, x: Tensor, modes: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """f and c."""
        return self.flow(t, x) if modes is None else self.switches.call(self.flow, t, x, modes)

    def field(self, t: Tensor, state: Tensor, modes: Tensor | None = None) -> Tensor:
        """The derivative of [batch, n + 1]: the state, and in the last column the cost so far."""
        slope, cost = self.rates(t, state[:, :-1], modes)
        return tf.concat([slope, cost[:, None]], axis=1)

    def conditions(self, t: Tensor, x: Tensor, modes: Tensor) -> Tensor:
        """[batch, events]."""
        values = [self.switches.call(event.condition, t, x, modes) for event in self.events]
        return tf.stack(values, axis=1) if values else x[:, :0]

    def reset(self, which: Tensor, t: Tensor, x: Tensor) -> Tensor:
        """[batch, n], the state after each row's surface has acted. `which` is -1 for none."""
        after = x
        for index, event in self._numbered_events():
            after = select(which == index, event.reset(t, x), after) if event.reset else after
        return after

    def ends(self, which: Tensor) -> Tensor:
        """[batch]: whether a row's surface ends its trajectory."""
        ending = [which == index for index, event in self._numbered_events() if event.reset is None]
        return functools.reduce(tf.logical_or, ending, tf.zeros_like(which, tf.bool))

    def hamiltonian(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """f and H."""
        slope, cost = self.rates(t, x, modes)
        return slope, weight * cost + dot(adjoint, slope)

    def state_gradient(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """f and dH/dx."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            rates = self.rates(t, x, modes)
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

    def pull_condition(self, event: Event, t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> list[Tensor]:
        """`pull` through one event's condition, by t and x."""
        return self.pull(lambda t, x: self.switches.call(event.condition, t, x, modes), [t, x], cotangent)

    def pull_surface(self, which: Tensor, t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> list[Tensor]:
        """`pull` through each row's own gap or condition."""

        def through_gaps(t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> list[Tensor]:
            on_gaps = cotangent[:, None] * tf.one_hot(which, gaps, dtype=self.dtype)
            return self.pull(lambda t, x: self.switches.gaps(t, x, modes), [t, x], on_gaps)

        gaps = len(self.switches.lines)
        parts: list[tuple[Tensor, Callable[..., list[Tensor]]]] = [
            (which == index, functools.partial(self.pull_condition, each)) for index, each in self._numbered_events()
        ]
        if gaps:
            parts.append(((which >= 0) & (which < gaps), through_gaps))
        pulled = [self._pull_rows(mine, through, [t, x, modes], cotangent) for mine, through in parts]
        return list(map(tf.add_n, zip(*pulled, strict=True)))

    def pull_reset(self, which: Tensor, t: Tensor, x: Tensor, cotangent: Tensor) -> list[Tensor]:
        """`pull` through the reset of each row's surface. One that has none leaves the state."""

        def through(reset: Callable[..., Tensor], t: Tensor, x: Tensor, cotangent: Tensor) -> list[Tensor]:
            return self.pull(reset, [t, x], cotangent)

        resets = [(which == index, event.reset) for index, event in self._numbered_events() if event.reset]
        pulled = [self._pull_rows(mine, functools.partial(through, each), [t, x], cotangent) for mine, each in resets]
        is_reset = functools.reduce(tf.logical_or, [mine for mine, _ in resets], tf.zeros_like(which, tf.bool))
        left = [tf.zeros_like(t), select(is_reset, tf.zeros_like(cotangent), cotangent), self.zeros()]
        return list(map(tf.add_n, zip(left, *pulled, strict=True)))

    def summed_gradients(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor, rules: Sequence[Tensor]
    ) -> list[Tensor]:
        """Weighted sums of dH/dθ over several nodes, which all go through the system as one batch.

        Args:
            t: [nodes, batch].
            x, modes, adjoint: [nodes, batch, ...].
            rules: For each sum, its weights [nodes, batch].
        """
        size = x.shape[-1]
        modes = None if modes is None else tf.reshape(modes, [-1, modes.shape[-1]])
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            rates = self.rates(tf.reshape(t, [-1]), tf.reshape(x, [-1, size]), modes)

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

    def _numbered_events(self) -> list[tuple[int, Event]]:
        return list(enumerate(self.events, len(self.switches.lines)))

    def _pull_rows(
        self, mine: Tensor, through: Callable[..., list[Tensor]], inputs: Sequence[Tensor], cotangent: Tensor
    ) -> list[Tensor]:
        """`through(*inputs, cotangent)` for the marked rows alone. The inputs begin with t and x."""
        rows = borrowed_rows(mine)
        borrowed = [tf.gather(each, rows) for each in inputs]
        masked = select(mine, cotangent, tf.zeros_like(cotangent))
        zeros = [tf.zeros_like(inputs[0]), tf.zeros_like(inputs[1]), self.zeros()]
        return tf.cond(tf.reduce_any(mine), lambda: through(*borrowed, masked), lambda: zeros)


def borrowed_rows(mine: Tensor) -> Tensor:
    """Each marked row, and one of them for any other, at whose own state a gradient may be NaN even times zero."""
    rows = tf.range(mine.shape[0])
    return tf.where(mine, rows, tf.reduce_max(tf.where(mine, rows, 0)))


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of each row."""
    return tf.reduce_sum(first * second, axis=-1)
