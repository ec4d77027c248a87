"""Carrying the adjoint back through an act: through its reset, and through its time, which keeps it on its surface.

An act that comes later leaves the earlier Hamiltonian in force for longer, at a price: its delay. When several act at
one instant, each one's time follows from its own surface and the motion before any of them.
"""

from typing import NamedTuple

import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import overwrite, select
from tfrl.problems.ode.forward import Path
from tfrl.problems.ode.solution import epsilon, own
from tfrl.problems.ode.system import System, borrowed_rows, dot
from tfrl.problems.ode.watch import Impact, probes

_BLURS = 8  # A jump counts if it is larger than the effect of so many tolerances.


class Owed(NamedTuple):
    """What the later acts of an instant hand to the earlier ones."""

    delay: Tensor  # [batch], of those whose time is that of their cause.
    adjoint: Tensor  # [batch, n], for the state before the instant.


class Crossing(NamedTuple):
    adjoint: Tensor
    gradient: Tensor  # By the variables.
    owed: Owed


class _Point(NamedTuple):
    """A place at which to evaluate the Hamiltonian."""

    t: Tensor
    x: Tensor
    modes: Tensor
    adjoint: Tensor


def cross(
    system: System, path: Path, step: Tensor, hit: Tensor, adjoint: Tensor, weight: Tensor, owed: Owed
) -> Crossing:
    """Goes back through the act that ends each row's `step`, in the rows that `hit` marks."""
    impacts = path.impacts
    assert impacts is not None
    rows = borrowed_rows(hit)

    def recorded(steps: Tensor) -> Impact:
        return Impact(*(tf.gather(own(each, steps), rows) for each in impacts))

    anchor_step = own(impacts.anchor, step)
    impact = recorded(step)
    anchor = recorded(anchor_step)
    which = tf.where(hit, impact.which, -1)
    t, x = _split(impact.after)
    ends = system.ends(impact.which)
    modes_after = select(ends, impact.modes, recorded(step + 1).modes)

    by_time, through_reset, by_reset = system.pull_reset(which, t, x, adjoint)
    is_switch = impact.which < len(system.switches.lines)
    points = {
        "anchor": _Point(*_split(anchor.before), anchor.modes, adjoint),
        "arriving": _Point(*_split(impact.before), impact.modes, through_reset),
        "leaving": _Point(t, system.reset(impact.which, t, x), modes_after, adjoint),
    }
    is_doubtful = is_switch
    if system.switches.count:
        tolerance = path.tolerance + epsilon(x.dtype) * tf.abs(x)
        nudge = _BLURS * probes(x.shape[1])[0] * tolerance
        points["old"] = _Point(t, x + nudge, impact.modes, adjoint)
        points["new"] = _Point(t, x + nudge, modes_after, adjoint)
        if system.switches.is_partial:
            points, comparable = _where_defined(system, points, is_switch, x - nudge)
            is_doubtful &= comparable
    slope, hamiltonian = _hamiltonians(system, points, weight)

    delay = hamiltonian["arriving"] + by_time - overwrite(ends, 0, hamiltonian["leaving"])
    if system.switches.count:
        # Where nothing jumps, the delay is noise. So may the speed be that it is divided by, near an equilibrium.
        noise = tf.abs(hamiltonian["old"] - hamiltonian["new"] - delay)
        delay = overwrite(is_doubtful & (tf.abs(delay) <= noise), 0, delay)
    delay = tf.where(hit, delay + owed.delay, 0)

    # An act that follows from an earlier one has no time of its own, and hands its delay on.
    own_delay = overwrite(impact.follows, 0, delay)
    handed_on = tf.where(impact.follows, delay, 0)
    by_state, by_surface = _through_time(system, which, anchor, slope["anchor"], own_delay)

    # The times depend on the state before the instant, which is reached with its first act.
    is_first = step == anchor_step
    through_times = owed.adjoint + by_state
    still_owed = Owed(handed_on, select(is_first, tf.zeros_like(through_times), through_times))
    earlier = select(is_first, through_reset + through_times, through_reset)
    return Crossing(select(hit, earlier, adjoint), by_reset + by_surface, select(hit, still_owed, owed))


def _where_defined(
    system: System, points: dict[str, _Point], is_switch: Tensor, other_way: Tensor
) -> tuple[dict[str, _Point], Tensor]:
    """Moves the points at which a held piece has no value to the other side of the surface.

    Also returns whether the old and the new modes both have a value at their nudged state.
    """

    def is_defined(point: _Point) -> Tensor:
        return system.switches.is_defined(system.flow, point.t, point.x, point.modes)

    anchor = points["anchor"]
    moved = dict(points)
    for name in ("arriving", "leaving"):
        point = points[name]
        moved[name] = select(is_switch & ~is_defined(point), point._replace(t=anchor.t, x=anchor.x), point)
    stays = is_defined(points["old"]) & is_defined(points["new"])
    for name in ("old", "new"):
        moved[name] = points[name]._replace(x=select(stays, points[name].x, other_way))
    return moved, is_defined(moved["old"]) & is_defined(moved["new"])


def _hamiltonians(
    system: System, points: dict[str, _Point], weight: Tensor
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The slope of the state and the Hamiltonian at each point, from one call of the system."""
    count = len(points)
    stacked = _Point(*(tf.concat(each, axis=0) for each in zip(*points.values(), strict=True)))
    slopes, values = system.hamiltonian(*stacked, tf.tile(weight, [count]))
    slope = dict(zip(points, tf.split(slopes, count), strict=True))
    hamiltonian = dict(zip(points, tf.split(values, count), strict=True))
    return slope, hamiltonian


def _through_time(system: System, which: Tensor, anchor: Impact, slope: Tensor, delay: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of `delay` times the time of the crossing, by the state and by the variables.

    The surface g(t, x) = 0 is met at a time that moves by -dg / speed, where the speed is dg/dt along the trajectory.
    """

    def normal_and_speed(point: Tensor) -> tuple[Tensor, Tensor]:
        by_t, by_x, _ = system.pull_surface(which, *_split(point), anchor.modes, tf.ones_like(delay))
        return by_x, by_t + dot(by_x, slope)

    point = anchor.before
    normal, speed = normal_and_speed(point)
    is_switch = which < len(system.switches.lines)
    if system.switches.count:
        # A gap may be flat on one side, as that of `relu(x) > 0` is.
        past = (anchor.after, *normal_and_speed(anchor.after))
        point, normal, speed = select(is_switch & (speed == 0), past, (point, normal, speed))
    has_no_effect = (delay == 0) | (is_switch & (speed == 0))
    multiplier = overwrite(has_no_effect, 0, -delay / speed)
    _, _, by_variables = system.pull_surface(which, *_split(point), anchor.modes, multiplier)
    by_state = select(multiplier == 0, tf.zeros_like(normal), multiplier[:, None] * normal)
    return by_state, by_variables


def _split(point: Tensor) -> tuple[Tensor, Tensor]:
    return point[:, 0], point[:, 1:]
