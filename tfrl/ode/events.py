"""Events, and where in a step one fires."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import entries, select
from tfrl.ode.solution import own

_BITS = 4
_SAMPLES = 2**_BITS

#: (fractions of a step [samples, batch]) -> the events' conditions there [samples, batch, events].
Conditions = Callable[[Tensor], Tensor]


@dataclasses.dataclass(frozen=True)
class Event:
    """Something that happens to a trajectory where a condition falls through zero, such as an impact.

    Attributes:
        condition: (t [batch], x [batch, n]) -> [batch], continuous along a trajectory.
        reset: (t, x) -> [batch, n], the state to go on from. None ends that trajectory, and the terminal cost applies.
    """

    condition: Callable[[Tensor, Tensor], Tensor]
    reset: Callable[[Tensor, Tensor], Tensor] | None = None

    def __post_init__(self) -> None:
        if not callable(self.condition):
            raise TypeError(f"An event's condition must be a function (t, x) -> [batch], not {self.condition!r}.")
        if not (self.reset is None or callable(self.reset)):
            raise TypeError(f"An event's reset must be a function (t, x) -> [batch, n] or None, not {self.reset!r}.")


class Watch(NamedTuple):
    """The conditions at one time, [batch, events]."""

    values: Tensor
    touching: Tensor  # Whether a value that is below zero only by rounding stands for zero, as after a bounce.


class Bracket(NamedTuple):
    """Two fractions of a step, between which the first event fires, if any does."""

    low: Tensor  # [batch]
    high: Tensor
    before: Watch  # At `low`.
    after: Tensor  # [batch, events], the conditions at `high`.
    firing: Tensor  # [batch, events]


def search(conditions: Conditions, watch: Watch) -> tuple[Bracket, Watch]:
    """The first crossing in a step, to a sixteenth of it, and the watch at the step's end."""
    fractions = _spread(tf.zeros_like(watch.values[:, 0]), tf.ones_like(watch.values[:, 0]))
    values = tf.concat([watch.values[None], conditions(fractions[1:])], axis=0)
    bracket, touching = _first_crossing(fractions, values, watch.touching)

    # A grazing touch may lie between two samples. A parabola through three says where to look.
    slope = (values[2:] - values[:-2]) / 2
    bend = values[2:] - 2 * values[1:-1] + values[:-2]
    offset = -tf.math.divide_no_nan(slope, bend)
    clear = tf.minimum(tf.minimum(values[2:], values[:-2]), values[1:-1]) >= 0
    dips = clear & (bend > 0) & (tf.abs(offset) < 1) & (values[1:-1] + slope * offset / 2 < bend / 4)
    place = tf.reduce_min(tf.where(dips, offset + np.arange(1, _SAMPLES)[:, None, None], _SAMPLES), [0, 2]) / _SAMPLES
    index = tf.minimum(tf.cast(place * _SAMPLES, tf.int32), _SAMPLES - 1)
    before = Watch(own(values, index), tf.zeros_like(watch.touching))
    after = conditions(place[None])[0]
    graze = Bracket(own(fractions, index), place, before, after, (before.values >= 0) & (after < 0))
    sooner = tf.reduce_any(graze.firing, axis=1) & (place < bracket.high)
    return select(sooner, graze, bracket), Watch(values[-1], touching)


def refine(conditions: Conditions, bracket: Bracket) -> Bracket:
    """Narrows a bracket until rounding ends that."""

    def narrow(old: Bracket) -> tuple[Bracket]:
        fractions = _spread(old.low, old.high)
        values = tf.concat([old.before.values[None], conditions(fractions[1:-1]), old.after[None]], axis=0)
        return (_first_crossing(fractions, values, old.before.touching)[0],)

    rounds = np.finfo(bracket.low.dtype.as_numpy_dtype).nmant // _BITS + 1
    return tf.while_loop(lambda _: True, narrow, (bracket,), maximum_iterations=rounds)[0]


def first_firing(bracket: Bracket) -> tuple[Tensor, Tensor]:
    """[batch], the first event in the list that fires, and whether its condition had been above zero."""
    which = tf.cast(tf.argmax(tf.cast(bracket.firing, tf.float32), axis=1), tf.int32) % bracket.firing.shape[1]
    return which, entries(bracket.before.values, which) >= 0


def _spread(low: Tensor, high: Tensor) -> Tensor:
    inner = low + tf.constant(np.arange(_SAMPLES)[:, None] / _SAMPLES, low.dtype) * (high - low)
    return tf.concat([inner, high[None]], axis=0)


def _first_crossing(fractions: Tensor, values: Tensor, touching: Tensor) -> tuple[Bracket, Tensor]:
    """The first interval between samples in which an event fires, or else the last, and `touching` after all."""
    count = np.arange(_SAMPLES + 1, dtype=np.float32)[:, None, None]
    risen = tf.reduce_min(tf.where(values >= 0, count, np.inf), axis=0)
    touching &= count < risen
    firing = (values[1:] < 0) & ((values[:-1] >= 0) | (touching[:-1] & (values[1:] < values[0])))
    index = tf.cast(tf.reduce_min(tf.where(firing, count[:-1], _SAMPLES - 1), axis=[0, 2]), tf.int32)
    before = Watch(own(values, index), own(touching, index))
    high = own(fractions, index + 1)
    return Bracket(own(fractions, index), high, before, own(values, index + 1), own(firing, index)), touching[-1]
