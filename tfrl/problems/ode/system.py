"""A batch of ODEs with costs, jumps, switches and events, and the derivatives of its functions."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.flat import flatten, unflatten
from tfrl.math.tensors import select
from tfrl.problems.ode.boundaries import Jumps
from tfrl.problems.ode.events import Event
from tfrl.problems.ode.switches.held import Switches

#: What a function returns: one tensor, or a pair such as f and c.
Outputs: TypeAlias = Tensor | tuple[Tensor, Tensor]


class Pulled(NamedTuple):
    """The gradients of a weighted sum of a function of (t, x)."""

    by_time: Tensor  # [batch]
    by_state: Tensor  # [batch, n]
    by_variables: Tensor  # Joined.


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
        """The rates of the state and of the cost: f and c."""
        if modes is None:
            return self.flow(t, x)
        return self.switches.call(self.flow, t, x, modes)

    def field(self, t: Tensor, state: Tensor, modes: Tensor | None = None) -> Tensor:
        """The derivative of [batch, n + 1]: the state, and in the last column the cost so far."""
        slope, cost = self.rates(t, state[:, :-1], modes)
        return tf.concat([slope, cost[:, None]], axis=1)

    def conditions(self, t: Tensor, x: Tensor, modes: Tensor) -> Tensor:
        """The value of each event's condition, [batch, events]."""
        if not self.events:
            return x[:, :0]
        values = [self.switches.call(event.condition, t, x, modes) for event in self.events]
        return tf.stack(values, axis=1)

    def reset(self, which: Tensor, t: Tensor, x: Tensor) -> Tensor:
        """[batch, n], the state after each row's surface has acted. `which` is -1 for none."""
        after = x
        for index, event in self._numbered_events():
            if event.reset is not None:
                after = select(which == index, event.reset(t, x), after)
        return after

    def ends(self, which: Tensor) -> Tensor:
        """[batch]: whether a row's surface ends its trajectory."""
        ended = tf.zeros_like(which, tf.bool)
        for index, event in self._numbered_events():
            if event.reset is None:
                ended |= which == index
        return ended

    def hamiltonian(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The state's rate f, and the Hamiltonian H."""
        slope, cost = self.rates(t, x, modes)
        return slope, weight * cost + dot(adjoint, slope)

    def state_gradient(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The state's rate f, and dH/dx."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            slope, cost = self.rates(t, x, modes)
        by_state = tape.gradient((slope, cost), x, (adjoint, weight), unconnected_gradients="zero")
        return slope, by_state

    def pull(self, function: Callable[..., Outputs], arguments: Sequence[Tensor], cotangent: Outputs) -> list[Tensor]:
        """The gradients of `sum(cotangent * function(*arguments))` by each argument, and last by the variables."""
        # Copies, so that the tape sees no other way from an argument to the result.
        copies = [tf.identity(argument) for argument in arguments]
        sources = [*copies, *self.variables]
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            result = function(*copies)
        if not sources:
            return [self.zeros()]
        gradients = tape.gradient(result, sources, cotangent, unconnected_gradients="zero")
        # The gradient of a gather comes as slices.
        by_arguments = [tf.convert_to_tensor(gradient) for gradient in gradients[: len(copies)]]
        by_variables = self.join(gradients[len(copies) :])
        return [*by_arguments, by_variables]

    def pull_condition(self, event: Event, t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> Pulled:
        """`pull` through one event's condition."""

        def condition(t: Tensor, x: Tensor) -> Tensor:
            return self.switches.call(event.condition, t, x, modes)

        return Pulled(*self.pull(condition, [t, x], cotangent))

    def pull_surface(self, which: Tensor, t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> Pulled:
        """`pull` through each row's own gap or condition."""
        gap_count = len(self.switches.lines)

        def through_gaps(t: Tensor, x: Tensor, modes: Tensor, cotangent: Tensor) -> Pulled:
            on_gaps = cotangent[:, None] * tf.one_hot(which, gap_count, dtype=self.dtype)
            return Pulled(*self.pull(lambda t, x: self.switches.gaps(t, x, modes), [t, x], on_gaps))

        parts = []
        for index, event in self._numbered_events():
            through_condition = functools.partial(self.pull_condition, event)
            parts.append(self._pull_rows(which == index, through_condition, [t, x, modes], cotangent))
        if gap_count:
            at_gap = (which >= 0) & (which < gap_count)
            parts.append(self._pull_rows(at_gap, through_gaps, [t, x, modes], cotangent))
        return _total(parts)

    def pull_reset(self, which: Tensor, t: Tensor, x: Tensor, cotangent: Tensor) -> Pulled:
        """`pull` through the reset of each row's surface. One that has none leaves the state."""

        def through(reset: Callable[[Tensor, Tensor], Tensor], t: Tensor, x: Tensor, cotangent: Tensor) -> Pulled:
            return Pulled(*self.pull(reset, [t, x], cotangent))

        parts = []
        is_reset = tf.zeros_like(which, tf.bool)
        for index, event in self._numbered_events():
            if event.reset is not None:
                mine = which == index
                is_reset |= mine
                parts.append(self._pull_rows(mine, functools.partial(through, event.reset), [t, x], cotangent))
        passed_on = select(is_reset, tf.zeros_like(cotangent), cotangent)
        unchanged = Pulled(tf.zeros_like(t), passed_on, self.zeros())
        return _total([unchanged, *parts])

    def summed_gradients(
        self, t: Tensor, x: Tensor, modes: Tensor | None, adjoint: Tensor, weight: Tensor, rules: Sequence[Tensor]
    ) -> list[Tensor]:
        """Weighted sums of dH/dθ over several nodes, which all go through the system as one batch.

        Args:
            t: [nodes, batch].
            x, modes, adjoint: [nodes, batch, ...].
            rules: For each sum, its weights [nodes, batch].
        """
        if not self.variables:
            return [self.zeros() for _ in rules]
        size = x.shape[-1]
        t = tf.reshape(t, [-1])
        x = tf.reshape(x, [-1, size])
        if modes is not None:
            modes = tf.reshape(modes, [-1, modes.shape[-1]])
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(self.variables)
            rates = self.rates(t, x, modes)

        def summed(rule: Tensor) -> Tensor:
            on_slope = tf.reshape(rule[..., None] * adjoint, [-1, size])
            on_cost = tf.reshape(rule * weight, [-1])
            gradients = tape.gradient(rates, self.variables, (on_slope, on_cost), unconnected_gradients="zero")
            return self.join(gradients)

        return [summed(rule) for rule in rules]

    def zeros(self) -> Tensor:
        """A joined gradient of zeros."""
        size = sum(variable.shape.num_elements() for variable in self.variables)
        return tf.zeros([size], self.dtype)

    def magnitudes(self) -> Tensor:
        """Like a joined gradient: for each entry, the mean size of its variable."""
        sizes = []
        for variable in self.variables:
            mean_size = tf.reduce_mean(tf.abs(variable))
            sizes.append(tf.fill(variable.shape, mean_size))
        return self.join(sizes)

    def join(self, gradients: Sequence[Tensor]) -> Tensor:
        """One vector from a gradient for each variable."""
        return flatten(gradients) if gradients else self.zeros()

    def separate(self, joined: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        return unflatten(joined, self.variables) if self.variables else []

    def _numbered_events(self) -> list[tuple[int, Event]]:
        """Each event with its number as a surface."""
        return list(enumerate(self.events, start=len(self.switches.lines)))

    def _pull_rows(
        self, mine: Tensor, through: Callable[..., Pulled], inputs: Sequence[Tensor], cotangent: Tensor
    ) -> Pulled:
        """`through(*inputs, cotangent)` for the marked rows alone. The inputs begin with t and x."""
        rows = borrowed_rows(mine)
        borrowed = [tf.gather(each, rows) for each in inputs]
        masked = select(mine, cotangent, tf.zeros_like(cotangent))
        t, x, *_ = inputs
        zeros = Pulled(tf.zeros_like(t), tf.zeros_like(x), self.zeros())
        return tf.cond(tf.reduce_any(mine), lambda: through(*borrowed, masked), lambda: zeros)


def _total(parts: Sequence[Pulled]) -> Pulled:
    return tf.nest.map_structure(lambda *terms: tf.add_n(terms), *parts)


def borrowed_rows(mine: Tensor) -> Tensor:
    """The index of each row that `mine` marks, and that of one marked row in place of every other.

    At an unmarked row's own state a gradient may be NaN, which a weight of zero would not remove.
    """
    rows = tf.range(mine.shape[0])
    last_marked = tf.reduce_max(tf.where(mine, rows, 0))
    return tf.where(mine, rows, last_marked)


def dot(first: Tensor, second: Tensor) -> Tensor:
    """The inner product of each row."""
    return tf.reduce_sum(first * second, axis=-1)
