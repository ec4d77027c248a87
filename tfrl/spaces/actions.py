"""What a network chooses, and the action of the environment that it stands for."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces
from tensorflow import Tensor

from tfrl.math.distributions import Gaussian, MultiCategorical, gumbel
from tfrl.math.seeds import normal, uniform

MAX_CHOICES = 2**20

Bins = int | Sequence[int] | None


class ContinuousActions:
    """A Box, chosen as a float32 vector of `size` entries that may lie outside its bounds."""

    discrete = False
    sizes: tuple[int, ...] = ()
    bins = None

    def __init__(self, space: spaces.Box) -> None:
        self.space = space
        self.size = math.prod(space.shape)
        self.noise_shape: tuple[int, ...] = (self.size,)
        self._low, self._high = _float32_bounds(space)

    def distribution(self, outputs: Any, mask: Tensor | None) -> Gaussian:
        """The distribution that a mean and a log standard deviation stand for."""
        return Gaussian(*outputs)

    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        """What turns that distribution into draws."""
        return normal([*batch_shape, self.size], seed)

    def decode(self, choice: Tensor) -> Tensor:
        """Valid actions [batch, *space.shape] for choices [batch, size]."""
        action = tf.reshape(tf.maximum(tf.minimum(choice, self._high), self._low), [-1, *self.space.shape])
        return action if served_dtype(self.space).is_floating else tf.cast(tf.round(action), tf.int32)


class DiscreteActions:
    """Branches that each offer a few choices: a Discrete, MultiDiscrete or MultiBinary space, or a Box cut into bins.

    A choice is int32 [batch, branch], counted from zero. Values for all choices are either flat, [..., size], or
    padded, [..., branch, widest].
    """

    discrete = True

    def __init__(self, space: Any, bins: Bins = None) -> None:
        self.space = space
        self.sizes = _branch_sizes(space, bins)
        self.bins = self.sizes if isinstance(space, spaces.Box) else None
        self.size = sum(self.sizes)
        self.widest = max(self.sizes)
        self.noise_shape: tuple[int, ...] = (len(self.sizes), self.widest)
        if math.prod(self.noise_shape) > MAX_CHOICES:
            raise ValueError(
                f"{len(self.sizes):,} branches of up to {self.widest:,} choices exceed the limit of {MAX_CHOICES:,} in "
                "all. Use fewer bins, or split a large Discrete space into a MultiDiscrete one."
            )
        self._real = np.arange(self.widest) < np.array(self.sizes)[:, None]
        self._starts = np.cumsum([0, *self.sizes[:-1]])

    def pad(self, flat: Tensor) -> Tensor:
        """[batch, size] as [batch, branch, widest]. The padding holds finite values that `legal` rules out."""
        if not self._real.all():
            flat = tf.gather(flat, (self._starts[:, None] + np.arange(self.widest) * self._real).ravel(), axis=1)
        return tf.reshape(flat, [-1, *self.noise_shape])

    def unpad(self, padded: Tensor) -> Tensor:
        """The inverse of `pad`."""
        flat = tf.reshape(padded, [-1, self._real.size])
        return flat if self._real.all() else tf.gather(flat, np.flatnonzero(self._real), axis=1)

    def legal(self, mask: Tensor | None = None) -> Tensor:
        """Which padded entries are real and allowed. A mask that is None or has no columns allows all."""
        real = tf.constant(self._real)
        return real if mask is None or mask.shape[-1] == 0 else real & self.pad(mask)

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> MultiCategorical:
        """The distribution that flat logits stand for."""
        return MultiCategorical(self.pad(outputs), self.legal(mask))

    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        """What turns that distribution into draws."""
        return gumbel(uniform([*batch_shape, *self.noise_shape], seed))

    def decode(self, choice: Tensor) -> Tensor:
        """Valid actions [batch, *space.shape] for choices [batch, branch]."""
        if self.bins:
            box = ContinuousActions(self.space)
            ends = zip(self.space.low.ravel(), self.space.high.ravel(), self.sizes, strict=True)
            values = np.concatenate([np.linspace(float(low), float(high), size) for low, high, size in ends])
            return box.decode(tf.gather(values.astype(np.float32), choice + self._starts.astype(np.int32)))
        start = np.reshape(getattr(self.space, "start", 0), -1).astype(np.int32)
        return tf.reshape(choice + start, [-1, *self.space.shape])


Actions = ContinuousActions | DiscreteActions


def actions_of(space: Space, bins: Bins = None) -> Actions:
    """How to choose from `space`. A Box is continuous unless `bins` is given; other spaces have no use for it."""
    if not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise TypeError(
            f"{type(space).__name__} actions are not supported ({space}). "
            "Wrap the environment so that it takes Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary."
        )
    if 0 in (space.shape or ()):
        raise ValueError(f"The action space {space} is empty. It needs at least one entry.")
    return ContinuousActions(space) if isinstance(space, spaces.Box) and bins is None else DiscreteActions(space, bins)


def served_dtype(space: Any) -> tf.DType:
    """The dtype of actions as tensors."""
    return tf.float32 if np.issubdtype(space.dtype, np.floating) else tf.int32


def native_actions(space: Any, actions: np.ndarray) -> np.ndarray:
    """A batch of decoded actions in the dtype of `space`."""
    native = actions.astype(space.dtype)
    return np.clip(native, space.low, space.high) if space.dtype == np.float64 else native


def _branch_sizes(space: Any, bins: Bins) -> tuple[int, ...]:
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    count = math.prod(space.shape)
    if isinstance(space, spaces.MultiBinary):
        return (2,) * count
    if not space.is_bounded():
        raise ValueError(f"Bins need bounds, but the action space {space} is unbounded. Give it finite bounds.")
    sizes = (bins,) * count if isinstance(bins, int) else tuple(bins or ())
    if len(sizes) != count or min(sizes) < 2:
        raise ValueError(f"bins must be at least 2, given once or for each of the {count} dimensions, not {bins}.")
    return sizes


def _float32_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """The bounds rounded inwards, since float32(0.1) lies above a float64 bound of 0.1."""
    limit = np.finfo(np.float32).max if served_dtype(space).is_floating else 2**31 - 128
    exact_low, exact_high = (
        np.clip(each.ravel().astype(np.float64), -limit, limit) for each in (space.low, space.high)
    )
    low = exact_low.astype(np.float32)
    high = exact_high.astype(np.float32)
    low = np.where(low < exact_low, np.nextafter(low, high), low)
    return low, np.where(high > exact_high, np.nextafter(high, low), high)
