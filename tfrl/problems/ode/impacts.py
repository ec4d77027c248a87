"""Carrying the adjoint back through an act: through its reset, and through its time, which keeps it on its surface.

An act that comes later leaves the earlier Hamiltonian in force for longer, at a price: its delay. When several act at
one instant, each one's time follows from its own surface and the motion before any of them.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import overwrite, select
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.hybrid import Impact, probes
from tfrl.problems.ode.solution import epsilon, own
from tfrl.problems.ode.system import System, borrowed_rows, dot

_BLURS = 8  # A jump counts if it is larger than the effect of so many tolerances.


class Owed(NamedTuple):
    """What the later acts of an instant hand to the earlier ones."""

    delay: Tensor  # [batch], of those whose time is that of their cause.
    adjoint: Tensor  # [batch, n], for the state before the instant.


class Crossing(NamedTuple):
    adjoint: Tensor
    gradient: Tensor  # By the variables.
    owed: Owed


def cross(
    system: System, path: Path, step: Tensor, hit: Tensor, adjoint: Tensor, weight: Tensor, owed: Owed
) -> Crossing:
    """Goes back through the act that ends each row's `step`, in the rows that `hit` marks."""
    assert path.impacts is not None
    rows = borrowed_rows(hit)

    def recorded(steps: Tensor) -> Impact:
        return Impact(*(tf.gather(own(each, steps), rows) for each in path.impacts or ()))

    anchor_step = own(path.impacts.anchor, step)
    impact = recorded(step)
    anchor = recorded(anchor_step)
    which = tf.where(hit, impact.which, -1)
    t, x = _split(impact.after)
    ends = system.ends(impact.which)
    modes_after = select(ends, impact.modes, recorded(step + 1).modes)

    by_time, through_reset, by_reset = system.pull_reset(which, t, x, adjoint)
    points = {
        "anchor": (*_split(anchor.before), anchor.modes, adjoint),
        "arriving": (*_split(impact.before), impact.modes, through_reset),
        "leaving": (t, system.reset(impact.which, t, x), modes_after, adjoint),
    }
    if system.switches.count:
        nudged = x + _BLURS * probes(x.shape[1])[0] * (path.tolerance + epsilon(x.dtype) * tf.abs(x))
        points |= {"old": (t, nudged, impact.modes, adjoint), "new": (t, nudged, modes_after, adjoint)}
    stacked = (tf.concat(each, axis=0) for each in zip(*points.values(), strict=True))
    times, states, modes, adjoints = stacked
    slopes, values = system.hamiltonian(times, states, modes, adjoints, tf.tile(weight, [len(points)]))
    hamiltonian = dict(zip(points, tf.split(values, len(points)), strict=True))

    delay = hamiltonian["arriving"] + by_time - overwrite(ends, 0, hamiltonian["leaving"])
    is_switch = impact.which < len(system.switches.lines)
    if system.switches.count:
        # Where nothing jumps, the delay is noise. So may the speed be that it is divided by, near an equilibrium.
        noise = tf.abs(hamiltonian["old"] - hamiltonian["new"] - delay)
        delay = overwrite(is_switch & (tf.abs(delay) <= noise), 0, delay)
    delay = tf.where(hit, delay + owed.delay, 0)

    by_state, by_surface = _through_time(
        system, which, anchor, slopes[: t.shape[0]], overwrite(impact.follows, 0, delay)
    )
    is_first = step == anchor_step
    later = owed.adjoint + by_state
    after = Owed(tf.where(impact.follows, delay, 0), select(is_first, tf.zeros_like(later), later))
    earlier = select(is_first, through_reset + later, through_reset)
    return Crossing(select(hit, earlier, adjoint), by_reset + by_surface, select(hit, after, owed))


def _through_time(system: System, which: Tensor, anchor: Impact, slope: Tensor, delay: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `delay` times the time of the crossing, by the state and by the variables."""

    def normal(point: Tensor) -> tuple[Tensor, Tensor]:
        by_t, by_x, _ = system.pull_surface(which, *_split(point), anchor.modes, tf.ones_like(delay))
        return by_x, by_t + dot(by_x, slope)

    point = anchor.before
    by_x, speed = normal(point)
    is_switch = which < len(system.switches.lines)
    if system.switches.count:
        # A gap may be flat on one side, as that of `relu(x) > 0` is.
        past = normal(anchor.after)
        point, by_x, speed = select(is_switch & (speed == 0), (anchor.after, *past), (point, by_x, speed))
    multiplier = overwrite((delay == 0) | (is_switch & (speed == 0)), 0, -delay / speed)
    by_variables = system.pull_surface(which, *_split(point), anchor.modes, multiplier)[2]
    return select(multiplier == 0, tf.zeros_like(by_x), multiplier[:, None] * by_x), by_variables


def _split(point: Tensor) -> tuple[Tensor, Tensor]:
    return point[:, 0], point[:, 1:]
