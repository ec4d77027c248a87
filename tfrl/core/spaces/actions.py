"""What a network chooses, and the action of the environment that it stands for."""

import abc
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from gymnasium import Space, spaces
from tensorflow import Tensor

from tfrl.core.sizes import require_at_most
from tfrl.core.spaces.bounds import center_and_unit, float32_bounds
from tfrl.core.spaces.masks import branch_sizes
from tfrl.core.spaces.nests import (
    SIMPLE_SPACES,
    Nest,
    Path,
    export_name,
    map_parts,
    nested,
    parts_of,
    require_small_nest,
)
from tfrl.core.spaces.sets import Pick
from tfrl.math.distributions import Distribution, Gaussian, Joint, MultiCategorical, gumbel, sample_with
from tfrl.math.seeds import normal, split, uniform

MAX_CHOICES = 2**20

#: One count for all entries of the Boxes, one for each, or a function from the number of entries to one for all.
Bins = int | Sequence[int] | Callable[[int], int] | None
Parts = dict[Path, Any]
#: What an actor gives: flat logits, a Gaussian's mean and log standard deviation, or all three with the logits last.
Outputs: TypeAlias = Any


class Actions(abc.ABC):
    """How a network chooses from a space, or from some of the parts of a Dict or Tuple.

    A choice is one tensor, [batch, entries], whatever the structure of the space.

    Attributes:
        parts: The simple spaces that are chosen from, by their keys, in the space's order.
        discrete: Whether all choices are. They are then int32, and otherwise float32.
        size: The number of outputs that a network needs, besides a standard deviation for each continuous one.
        sizes: The number of choices in each discrete branch.
        mask_sizes: Those of the branches that an action mask covers.
        bins: The number of choices for each entry of the Boxes, if they are cut into bins.
        continuous: How the continuous entries are chosen, if there are any.
        branches: How the discrete ones are, if there are any.
    """

    discrete = False
    size: int
    sizes: tuple[int, ...] = ()
    mask_sizes: tuple[int, ...] = ()
    bins: tuple[int, ...] | None = None
    noise_shape: tuple[int, ...]
    continuous: "ContinuousActions | None" = None
    branches: "DiscreteActions | None" = None

    def __init__(self, space: Any, parts: Parts | None) -> None:
        self.space = space
        self.parts = parts or dict(parts_of(space))
        self.names = [export_name("action", path) for path in self.parts]
        self._counts = [math.prod(part.shape) for part in self.parts.values()]
        dtype = tf.int32 if self.discrete else tf.float32
        self.choice_spec = tf.TensorSpec([sum(self._counts)], dtype)

    @abc.abstractmethod
    def distribution(self, outputs: Outputs, mask: Tensor | None) -> Distribution:
        """The distribution over choices that an actor's outputs stand for."""

    @abc.abstractmethod
    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        """What turns that distribution into draws."""

    @abc.abstractmethod
    def numpy_noise(self, count: int, generator: np.random.Generator) -> np.ndarray:
        """What `noise` gives, for `count` rows and from NumPy."""

    @abc.abstractmethod
    def decode_parts(self, choice: Tensor) -> list[Tensor]:
        """Valid actions for a batch of choices: [batch, *part.shape] for each of the parts."""

    @abc.abstractmethod
    def encode(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `decode_parts`, in NumPy. An action between two bins takes the nearer."""

    def allows(self, mask: np.ndarray, parts: Sequence[np.ndarray]) -> np.ndarray:
        """For each branch of each row, whether a flat mask allows the action."""
        assert self.branches
        branch_count = len(self.sizes)
        chosen = self.encode(parts)[:, -branch_count:].astype(int)  # Continuous entries come first.
        legal = self.branches.legal(tf.constant(mask)).numpy()
        return np.take_along_axis(legal, chosen[..., None], axis=-1)

    def decode(self, choice: Tensor) -> Nest:
        """What `decode_parts` gives, in the structure of the space."""
        return self.join(self.decode_parts(choice))

    def random_choice(self, mask: Tensor | np.ndarray, seed: Tensor) -> Tensor:
        """For each row of `mask`, legal choices with equal chances, and standard normal continuous entries."""
        count = mask.shape[0]
        outputs: Outputs = []
        if self.continuous:
            zeros = tf.zeros([count, self.continuous.size])
            outputs += [zeros, zeros]  # The mean and the log standard deviation.
        if self.branches:
            outputs.append(tf.zeros([count, self.branches.size]))
        if self.discrete:
            (outputs,) = outputs
        distribution = self.distribution(outputs, tf.convert_to_tensor(mask))
        return sample_with(distribution, self.noise([count], seed))

    def join(self, values: Sequence[object]) -> Nest:
        """A value for each of the parts, in the structure of the space."""
        if () in self.parts:  # The space is no Dict or Tuple.
            return values[0]
        by_path = dict(zip(self.parts, values, strict=True))
        return nested(self.space, by_path)

    def _split(self, entries: Tensor) -> list[Tensor]:
        """The columns of each part."""
        if len(self._counts) == 1:
            return [entries]
        return tf.split(entries, self._counts, axis=1)


class ContinuousActions(Actions):
    """Boxes, chosen as a vector that may lie outside their bounds. If `normalized`, the bounds lie at -1 and 1."""

    def __init__(self, space: Space, *, normalized: bool = False, parts: Parts | None = None) -> None:
        super().__init__(space, parts)
        self.continuous = self
        self.size = sum(self._counts)
        self.noise_shape = (self.size,)
        if normalized:
            by_part = [center_and_unit(part) for part in self.parts.values()]
            self._center, self.unit = np.concatenate(by_part, axis=1)
        else:
            self._center = np.zeros(self.size, np.float32)
            self.unit = np.ones(self.size, np.float32)

    def distribution(self, outputs: Outputs, mask: Tensor | None) -> Gaussian:
        return Gaussian(*outputs)

    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        return normal([*batch_shape, self.size], seed)

    def numpy_noise(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.normal(size=(count, self.size))

    def in_task_units(self, choice: Tensor) -> Tensor:
        """Choices as the environment measures them, not yet clipped."""
        is_identity = not self._center.any() and (self.unit == 1).all()
        if is_identity:  # An export is spared two operations.
            return choice
        return self._center + self.unit * choice

    def decode_parts(self, choice: Tensor) -> list[Tensor]:
        entries = self._split(self.in_task_units(choice))
        return list(map(_within, self.parts.values(), entries))

    def encode(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        flat_parts = [np.reshape(part, [len(part), -1]) for part in parts]
        entries = np.concatenate(flat_parts, axis=1, dtype=np.float64)
        unit = np.where(self.unit > 0, self.unit, 1)  # An entry with equal bounds has a unit of 0.
        choice = (entries - self._center) / unit
        return choice.astype(np.float32)

    def choice_bounds(self) -> np.ndarray:
        """The least and the greatest choices that are not clipped, as [2, size]."""
        return self.encode([np.stack(float32_bounds(part)) for part in self.parts.values()])


class DiscreteActions(Actions):
    """Branches that each offer a few choices: Discrete, MultiDiscrete and MultiBinary spaces, and Boxes cut into bins.

    A choice is [batch, branch], counted from zero. Values for all choices are either flat, [..., size], or padded,
    [..., branch, widest].

    Attributes:
        unpicked_sizes: The `sizes` of the branches that are no Pick.
    """

    discrete = True

    def __init__(self, space: Space, bins: Bins = None, *, parts: Parts | None = None) -> None:
        super().__init__(space, parts)
        self.branches = self
        boxes = [part for part in self.parts.values() if isinstance(part, spaces.Box)]
        self.bins = _bin_counts(space, boxes, bins)
        self._part_sizes = _sizes_by_part(self.parts, self.bins or ())
        self.sizes = tuple(size for sizes in self._part_sizes for size in sizes)
        self.size = sum(self.sizes)
        self.widest = max(self.sizes)
        unpicked = [not isinstance(part, Pick) for part in self.parts.values()]
        self.unpicked_sizes = tuple(np.compress(np.repeat(unpicked, self._counts), self.sizes).tolist())
        self.noise_shape = (len(self.sizes), self.widest)
        if math.prod(self.noise_shape) > MAX_CHOICES:
            raise ValueError(
                f"{len(self.sizes):,} branches of up to {self.widest:,} choices exceed the limit of {MAX_CHOICES:,} in "
                "all. Use fewer bins, or split a large Discrete space into a MultiDiscrete one."
            )
        # Which entries of [branch, widest] are choices, and not padding.
        self._real = np.arange(self.widest) < np.array(self.sizes)[:, None]
        # A task cannot know how its Boxes are cut, so in a Dict or Tuple its mask leaves them out.
        masked = [not (path and isinstance(part, spaces.Box)) for path, part in self.parts.items()]
        self._masked = np.repeat(masked, self._counts)
        self.mask_sizes = tuple(np.compress(self._masked, self.sizes).tolist())

    def pad(self, flat: Tensor) -> Tensor:
        """[batch, size] as [batch, branch, widest]. The padding holds finite values that `legal` rules out."""
        return self._padded(flat, self._real)

    def unpad(self, padded: Tensor) -> Tensor:
        """The inverse of `pad`."""
        flat = tf.reshape(padded, [-1, self._real.size])
        if self._real.all():
            return flat
        return tf.gather(flat, np.flatnonzero(self._real), axis=1)

    def legal(self, mask: Tensor | None = None) -> Tensor:
        """Which padded entries are real and allowed. A mask that is None or has no columns allows all."""
        real = tf.constant(self._real)
        if mask is None or mask.shape[-1] == 0:
            return real
        allowed = self._padded(mask, self._real & self._masked[:, None])
        if not self._masked.all():
            allowed |= ~self._masked[:, None]
        return real & allowed

    def mask_of(self, legal: Tensor) -> Tensor:
        """The inverse of `legal`."""
        columns = np.flatnonzero(self._real & self._masked[:, None])
        return tf.gather(tf.reshape(legal, [-1, self._real.size]), columns, axis=1)

    def distribution(self, outputs: Tensor, mask: Tensor | None) -> MultiCategorical:
        return MultiCategorical(self.pad(outputs), self.legal(mask))

    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        return gumbel(uniform([*batch_shape, *self.noise_shape], seed))

    def numpy_noise(self, count: int, generator: np.random.Generator) -> np.ndarray:
        return generator.gumbel(size=(count, *self.noise_shape))

    def decode_parts(self, choice: Tensor) -> list[Tensor]:
        return list(map(_chosen, self.parts.values(), self._part_sizes, self._split(choice)))

    def encode(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        choices = list(map(_nearest, self.parts.values(), self._part_sizes, parts))
        return np.concatenate(choices, axis=1)

    def _padded(self, flat: Tensor, places: np.ndarray) -> Tensor:
        """The columns of `flat` in the given places of [branch, widest], with copies of them in the rest."""
        if not places.all():
            latest_column = np.maximum(np.cumsum(places) - 1, 0)
            flat = tf.gather(flat, latest_column, axis=1)
        return tf.reshape(flat, [-1, *self.noise_shape])


class MixedActions(Actions):
    """A Dict or Tuple with continuous and discrete parts. A choice holds the continuous entries, then the branches."""

    continuous: ContinuousActions
    branches: DiscreteActions

    def __init__(self, space: Space, *, normalized: bool = False) -> None:
        super().__init__(space, None)
        boxes = {path: part for path, part in self.parts.items() if isinstance(part, spaces.Box)}
        others = {path: part for path, part in self.parts.items() if path not in boxes}
        self.continuous = ContinuousActions(space, normalized=normalized, parts=boxes)
        self.branches = DiscreteActions(space, parts=others)
        self.size = self.continuous.size + self.branches.size
        self.sizes = self.branches.sizes
        self.mask_sizes = self.branches.sizes
        self.noise_shape = (self.continuous.size + math.prod(self.branches.noise_shape),)

    def distribution(self, outputs: Outputs, mask: Tensor | None) -> Joint:
        mean, log_std, logits = outputs
        return Joint(Gaussian(mean, log_std), self.branches.distribution(logits, mask))

    def noise(self, batch_shape: Sequence[int], seed: Tensor) -> Tensor:
        continuous_seed, branch_seed = split(seed, 2)
        for_branches = tf.reshape(self.branches.noise(batch_shape, branch_seed), [*batch_shape, -1])
        for_continuous = self.continuous.noise(batch_shape, continuous_seed)
        return tf.concat([for_continuous, for_branches], axis=-1)

    def numpy_noise(self, count: int, generator: np.random.Generator) -> np.ndarray:
        width = math.prod(self.branches.noise_shape)
        for_branches = self.branches.numpy_noise(count, generator).reshape(count, width)
        for_continuous = self.continuous.numpy_noise(count, generator)
        return np.concatenate([for_continuous, for_branches], axis=-1)

    def decode_parts(self, choice: Tensor) -> list[Tensor]:
        amounts, choices = tf.split(choice, [self.continuous.size, len(self.sizes)], axis=1)
        values = self.continuous.decode_parts(amounts) + self.branches.decode_parts(tf.cast(choices, tf.int32))
        by_path = dict(zip([*self.continuous.parts, *self.branches.parts], values, strict=True))
        return [by_path[path] for path in self.parts]

    def encode(self, parts: Sequence[np.ndarray]) -> np.ndarray:
        by_path = dict(zip(self.parts, parts, strict=True))
        amounts = self.continuous.encode([by_path[path] for path in self.continuous.parts])
        choices = self.branches.encode([by_path[path] for path in self.branches.parts])
        return np.concatenate([amounts, choices], axis=1, dtype=np.float32)


def actions_of(space: Space, bins: Bins = None, *, normalized: bool = False) -> Actions:
    """How to choose from `space`. A Box is continuous unless `bins` is given; other spaces have no use for it."""
    _require_supported(space)
    is_continuous = [isinstance(part, spaces.Box) and bins is None for _, part in parts_of(space)]
    if all(is_continuous):
        return ContinuousActions(space, normalized=normalized)
    if any(is_continuous):
        return MixedActions(space, normalized=normalized)
    return DiscreteActions(space, bins)


def _require_supported(space: Space) -> None:
    require_small_nest(space, "action space")
    parts = dict(parts_of(space))
    for part in parts.values():
        if not isinstance(part, SIMPLE_SPACES):
            raise TypeError(
                f"{type(part).__name__} actions are not supported ({space}). Wrap the environment so that it takes "
                "Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple."
            )
    if not parts or any(0 in part.shape for part in parts.values()):
        raise ValueError(f"The action space {space} is empty, or has an empty part. Each needs at least one entry.")
    entries = sum(math.prod(part.shape) for part in parts.values())
    require_at_most("The number of entries in an action", entries, MAX_CHOICES, "Use a smaller action space.")
    names = [export_name("action", path) for path in parts]
    if len({name.lower() for name in names}) < len(names):
        raise ValueError(f"The keys of the action space give clashing output names, {names}. Rename one.")


def served_dtype(space: Space) -> tf.DType:
    """The dtype of a simple space's actions as tensors."""
    if np.issubdtype(space.dtype, np.floating):
        return tf.float32
    return tf.int32


def native_actions(space: Space, actions: Nest) -> Nest:
    """A batch of decoded actions in the dtypes of `space`."""
    if space.shape is None:
        return map_parts(native_actions, space, actions)
    native = actions.astype(space.dtype)
    if space.dtype == np.float64 and isinstance(space, spaces.Box):  # Its bounds may lie between two float32 values.
        return np.clip(native, space.low, space.high)
    return native


def _within(box: spaces.Box, entries: Tensor) -> Tensor:
    """Flat entries as a batch of valid actions."""
    low, high = float32_bounds(box)
    clipped = tf.maximum(tf.minimum(entries, high), low)
    action = tf.reshape(clipped, [-1, *box.shape])
    if served_dtype(box).is_floating:
        return action
    return tf.cast(tf.round(action), tf.int32)


def _chosen(space: Space, sizes: tuple[int, ...], choice: Tensor) -> Tensor:
    """The actions of a simple space that the choices in its branches stand for."""
    if not isinstance(space, spaces.Box):
        starts = _starts(space).astype(np.int32)
        return tf.reshape(choice + starts, [-1, *(space.shape or ())])
    grids = []
    for low, high, size in zip(space.low.ravel(), space.high.ravel(), sizes, strict=True):
        grids.append(np.linspace(float(low), float(high), size))
    bin_values = np.concatenate(grids).astype(np.float32)
    first_bins = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
    return _within(space, tf.gather(bin_values, choice + first_bins))


def _nearest(space: Space, sizes: tuple[int, ...], action: np.ndarray) -> np.ndarray:
    """The inverse of `_chosen`."""
    entries = np.reshape(action, [len(action), -1]).astype(np.float64)
    if not isinstance(space, spaces.Box):
        return (entries - _starts(space)).astype(np.int32)
    low = space.low.ravel().astype(np.float64)
    high = space.high.ravel().astype(np.float64)
    width = np.where(high > low, high - low, 1)
    share = (entries - low) / width
    last_bins = np.subtract(sizes, 1)
    return np.round(share * last_bins).astype(np.int32)


def _starts(space: Space) -> np.ndarray:
    """The value of each branch's first choice. MultiBinary has no `start`."""
    return np.ravel(getattr(space, "start", 0))


def _sizes_by_part(parts: Parts, bins: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The sizes of each part's branches. The entries of the Boxes take the `bins` in turn."""
    unused_bins = iter(bins)
    sizes = []
    for part in parts.values():
        if isinstance(part, spaces.Box):
            sizes.append(tuple(itertools.islice(unused_bins, part.low.size)))
        else:
            sizes.append(branch_sizes(part))
    return sizes


def _bin_counts(space: Space, boxes: list[spaces.Box], bins: Bins) -> tuple[int, ...] | None:
    if not boxes:
        return None
    if not all(box.is_bounded() for box in boxes):
        raise ValueError(f"Bins need bounds, but the action space {space} is unbounded. Give it finite bounds.")
    count = sum(math.prod(box.shape) for box in boxes)
    if callable(bins):
        bins = bins(count)
    if isinstance(bins, int):
        sizes = (bins,) * count
    else:
        sizes = tuple(bins or ())
    if len(sizes) != count or min(sizes) < 2:
        raise ValueError(f"bins must be at least 2, given once or for each of the {count} dimensions, not {bins}.")
    return sizes
