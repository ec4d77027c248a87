"""Where in a step a surface is first crossed. A surface's margin is negative once it has been."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import overwrite, select
from tfrl.problems.ode.solution import epsilon, own

#: (fractions of a step [samples, batch]) -> the margins there [samples, batch, surfaces].
MarginsAt = Callable[[Tensor], Tensor]

# Uneven, so that no period of a margin looks like a constant.
_INNER_FRACTIONS = [0.093, 0.226, 0.371, 0.494, 0.641, 0.763, 0.897]
# A margin that starts so many blurs below zero has jumped there, even if it has just been crossed.
_JUMP = 64


class Bracket(NamedTuple):
    """Two fractions of a step, between which the first surface is crossed. Without a crossing they are equal."""

    low: Tensor  # [batch]
    high: Tensor
    before: Tensor  # [batch, surfaces], the margins at `low`,
    after: Tensor  # and at `high`.
    peak: Tensor  # The largest margins that were seen up to `low`.


class Survey(NamedTuple):
    """What the samples of a step show."""

    crossed: Tensor  # [batch]
    bracket: Bracket
    lift: Tensor  # [batch, surfaces], what has been added to the margins.
    falling: Tensor  # [batch, surfaces], within the bracket.
    doubted: Tensor  # [batch]: whether the samples cannot be trusted beyond `bracket.low`.
    dip_end: Tensor  # [batch], the fraction before which a margin may dip below zero unseen, or infinity.
    turns: Tensor  # [batch], how often a margin near zero turns, if that is too often to follow, or else 0.


def edge(dtype: tf.DType) -> float:
    """The fraction of a step over which the slope at each of its ends is measured."""
    return epsilon(dtype) ** 0.4


def sample_fractions(dtype: tf.DType) -> np.ndarray:
    return np.array([0, edge(dtype), *_INNER_FRACTIONS, 1 - edge(dtype), 1], dtype.as_numpy_dtype)


def survey(margins: Tensor, blur: Tensor, touching: Tensor, shortest: Tensor) -> Survey:
    """Reads the `margins` [samples, batch, surfaces] at the `sample_fractions`.

    Args:
        blur: [batch, surfaces], how far the solver's tolerance leaves each margin in doubt.
        touching: Whether a margin has stayed within its blur since it was last crossed.
        shortest: [batch], the resolution of the time, as a fraction of the step.
    """
    fractions = sample_fractions(margins.dtype)
    count = len(fractions)
    places = np.arange(count, dtype=np.int32)[:, None]
    values, lift = _lifted(margins, blur, touching)
    is_past = tf.reduce_any(values < 0, axis=2)
    first = tf.reduce_min(tf.where(is_past, places, count), axis=0)

    widths = np.diff(fractions)[:, None, None]
    slopes = (margins[1:] - margins[:-1]) / widths
    # A doubt is only worth a shorter step if the time can resolve one.
    dips = tf.reduce_any(_dips(values, slopes, widths, blur), axis=2) & (widths[1:-1, 0] > 16 * shortest)
    dip = tf.reduce_min(tf.where(dips, places[1:-2], count), axis=0)
    turns = tf.where(64 * shortest < 1, _turns(values, slopes, blur), 0)
    swings = turns > 0
    dipped = ~swings & (dip < first)
    crossed = ~swings & ~dipped & (first < count)

    low = overwrite(swings, 0, tf.where(dipped, dip, tf.maximum(first - 1, 0)))
    high = tf.where(crossed, first, low)
    peak = tf.reduce_max(tf.where((places <= low)[..., None], margins, -np.inf), axis=0)
    bracket = Bracket(
        low=tf.gather(fractions, low),
        high=tf.gather(fractions, high),
        before=own(values, low),
        after=own(values, high),
        peak=peak,
    )
    after_dip = tf.gather(fractions, tf.minimum(dip + 1, count - 1))
    return Survey(
        crossed=crossed,
        bracket=bracket,
        lift=lift,
        falling=own(slopes, low) < 0,
        doubted=swings | dipped,
        dip_end=tf.where(dipped, after_dip, np.inf),
        turns=turns,
    )


def refine(margins_at: MarginsAt, found: Survey, shortest: Tensor) -> Bracket:
    """Narrows a bracket to the rounding of the time, by secants around which it samples."""
    dtype = shortest.dtype
    narrowest = tf.maximum(shortest / 4, epsilon(dtype))
    halves = tf.constant(0.5 ** np.arange(1, 6)[:, None], dtype)
    # The crossing is put past the surface and not on it, so that `x < 1` and `x > 1` change together.
    tiny = np.finfo(dtype.as_numpy_dtype).tiny
    lift = found.lift + tf.where(found.bracket.after < -tiny, tiny, 0)

    def narrow(old: Bracket) -> tuple[Bracket]:
        width = old.high - old.low
        crossing = old.after < 0
        shares = old.before / (old.before - old.after)
        earliest = tf.reduce_min(tf.where(crossing & (shares < 1), shares, 1), axis=1)
        guess = old.low + width * earliest
        # A secant misses by about the square of the width. The middle is there in case it misses by more.
        wide = width * width / 2
        close = narrowest / 2
        around = tf.stack([guess - wide, guess - close, guess + close, guess + wide, old.low + width / 2])
        # A margin that starts at zero may rise before it falls, and rounding decides its sign at the very start.
        from_zero = tf.reduce_any(crossing & (old.before <= 0), axis=1)
        proposed = tf.where(from_zero, old.low + halves * width, around)
        fractions = tf.clip_by_value(proposed, old.low, old.high)
        return (_narrowed(old, fractions, margins_at(fractions) + lift),)

    def is_wide(bracket: Bracket) -> Tensor:
        return tf.reduce_any(bracket.high - bracket.low > narrowest)

    rounds = np.finfo(dtype.as_numpy_dtype).nmant
    (bracket,) = tf.while_loop(is_wide, narrow, (found.bracket,), maximum_iterations=rounds)

    # Nor is the low end left on the surface, where a function such as `v / abs(v)` has no value.
    is_on_surface = tf.reduce_any((bracket.after < 0) & (bracket.before <= tiny), axis=1)
    earlier = tf.maximum(bracket.low - 8 * narrowest, found.bracket.low)
    return bracket._replace(low=tf.where(is_on_surface, earlier, bracket.low))


def _lifted(margins: Tensor, blur: Tensor, touching: Tensor) -> tuple[Tensor, Tensor]:
    """The margins without the rounding noise that follows a crossing, and what was added to each."""
    start = margins[0]
    at_surface = touching & (start >= -_JUMP * blur) & (start <= blur)
    rests = touching & tf.reduce_all(tf.abs(margins) <= blur, axis=0)
    lift = overwrite(rests, np.inf, tf.where(at_surface, tf.maximum(-start, 0), 0))
    values = margins + lift
    first = overwrite(at_surface & ~rests, 0, values[0])
    second = tf.where(at_surface & (values[1] < 0), values[1] + blur, values[1])
    return tf.concat([first[None], second[None], values[2:]], axis=0), lift


def _dips(values: Tensor, slopes: Tensor, widths: np.ndarray, blur: Tensor) -> Tensor:
    """For each inner interval, whether a margin may go below zero and come back.

    A convex one stays above the lines through the neighbouring intervals. Twice their depth allows for others.
    """
    left = slopes[:-2]
    right = slopes[2:]
    meeting = widths[1:-1] * tf.clip_by_value((right - slopes[1:-1]) / (right - left), 0, 1)
    lowest = values[1:-2] + 2 * left * meeting
    return (left < 0) & (right > 0) & (values[2:-1] >= 0) & (lowest < -blur)


def _turns(values: Tensor, slopes: Tensor, blur: Tensor) -> Tensor:
    """[batch], the most turns of a margin that comes near zero, if they are more than one."""
    rising = slopes > 10 * blur
    falling = slopes < -10 * blur
    turning = (rising[:-1] & falling[1:]) | (falling[:-1] & rising[1:])
    turns = tf.reduce_sum(tf.cast(turning, values.dtype), axis=0)
    least = tf.reduce_min(values, axis=0)
    is_near = least < 2 * (tf.reduce_max(values, axis=0) - least)
    return tf.reduce_max(tf.where(is_near & (turns > 1), turns, 0), axis=1)


def _narrowed(old: Bracket, fractions: Tensor, values: Tensor) -> Bracket:
    """The first interval with a crossing, among fractions in any order."""
    crossed = tf.reduce_any(values < 0, axis=2)
    inside = (fractions > old.low) & (fractions < old.high)
    high = tf.reduce_min(tf.where(inside & crossed, fractions, old.high), axis=0)
    low = tf.reduce_max(tf.where(inside & ~crossed & (fractions < high), fractions, old.low), axis=0)

    def at(fraction: Tensor) -> Tensor:
        return tf.reduce_min(tf.where((fractions == fraction)[..., None], values, np.inf), axis=0)

    before = select(low > old.low, at(low), old.before)
    after = select(high < old.high, at(high), old.after)
    return Bracket(low, high, before, after, tf.maximum(old.peak, before))
