"""All that tfrl needs to know about one kind of observation."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import Space
from numpy.typing import ArrayLike

from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import Nest, Path, export_name

if TYPE_CHECKING:
    from keras import KerasTensor
    from tensorflow import Tensor, TensorSpec

#: A space as JSON data. Its "kind" is the name of the space's type.
Description = dict[str, Any]
#: Gives a log's field of a name, [row, ...], after checking it against a simple space, if there is one.
ReadField = Callable[[str, Space | None], np.ndarray]


class Spread(NamedTuple):
    """Where measurements lay in training: flat arrays, with an entry for each."""

    center: np.ndarray
    size: np.ndarray


class Admitted(NamedTuple):
    """A batch from an export's caller, made safe to compute with."""

    values: Tensor
    checks: list[Tensor]  # Each is bool [batch, ...], and false where the caller's value was bad.


class Leaf(abc.ABC):
    """One array of an observation: how it is checked, encoded, standardised, exported and described.

    Rollouts, memories and logs hold a leaf as an array of fixed `shape` and `dtype`, and know no more about it. The
    methods that are not abstract suit a space whose values are such arrays already.

    Attributes:
        path: The keys that lead to it through Dicts and Tuples.
        name: What errors, logs and exports call it.
        shape: That of one value as it is stored. Each subclass sets it, and `dtype` and `feature_shape` too.
        feature_shape: That of one value as a network takes it.
        is_flat: Whether its features may join those of other leaves in one vector. If not, `embed` takes them.
        is_measurement: Whether its entries are plain numbers on some scale. All such leaves share one normaliser.
        statistics_size: How many numbers a normaliser standardises for it. A leaf that has some and is no measurement
            gets a normaliser of its own.
        units: About how many numbers its own layers hold for one observation in training, beyond its features.
        limits: The least and the greatest valid value of each entry, if other values mean nothing.
        categories: The first value and the number of values of each entry, if the entries are categories.
        image_axes: The height and width axes, if it is an image.
    """

    space_types: ClassVar[tuple[type[Space], ...]]
    is_flat: ClassVar[bool] = True
    is_measurement: ClassVar[bool] = False

    shape: tuple[int, ...]
    dtype: str
    feature_shape: tuple[int, ...]
    statistics_size: int = 0
    units: int = 0
    limits: tuple[np.ndarray, np.ndarray] | None = None
    categories: tuple[np.ndarray, np.ndarray] | None = None
    image_axes: tuple[int, int] | None = None

    def __init__(self, path: Path, space: Space) -> None:
        self.path = path
        self.name = export_name("observation", path)
        self.space: Any = space

    @property
    def size(self) -> int:
        """The number of features that the leaf is encoded as."""
        return math.prod(self.feature_shape)

    # Spaces

    @classmethod
    def reads(cls, space: Space) -> bool:
        """Whether this class is the one for `space`."""
        return isinstance(space, cls.space_types)

    @staticmethod
    @abc.abstractmethod
    def describe(space: Any) -> Description:
        """A space that this class reads, as checkpoints and exports store it."""

    @staticmethod
    @abc.abstractmethod
    def build(description: Description) -> Space:
        """The inverse of `describe`."""

    def layout(self) -> tuple[object, ...]:
        """What must be equal for a policy that was trained on this leaf to read another."""
        return self.path, self.shape, self.size

    # Checking

    def batch_shape(self, value: ArrayLike) -> tuple[int, ...]:
        """The shape of the batch that a user gave, or () for a single value."""
        shape = np.shape(value)
        if len(shape) > len(self.shape):
            return shape[:1]
        return ()

    def array(self, value: ArrayLike, batch_shape: tuple[int, ...]) -> np.ndarray:
        """A checked copy of a value, or of a batch of them, as tfrl stores it. It also takes what it has returned."""
        require_unmasked(self.name, value)
        given = np.asarray(value)
        shape = batch_shape + self.shape
        if given.shape != shape:
            raise ValueError(f"{self.name} has shape {given.shape}, but {self.space} needs {shape}.")
        if given.dtype.kind not in "biuf":
            raise TypeError(f"{self.name} has dtype {given.dtype}, but {self.space} holds numbers.")
        if self.dtype == "float32":
            return given.astype(np.float32)

        with np.errstate(invalid="ignore"):
            stored = given.astype(self.dtype)
        if given.dtype != stored.dtype and not np.array_equal(stored, given):
            raise ValueError(f"{self.name} has {given.dtype} values that {self.dtype} cannot hold. It is {self.space}.")
        if self.limits is not None:
            least, greatest = self.limits
            outside = (stored < least) | (stored > greatest)
            if outside.any():
                raise ValueError(f"{self.name} is outside {self.space}: {given}. Mend the value, or widen the space.")
        return stored

    def traced(self, value: Nest, shaped: Callable[[str, Nest, tuple[int, ...]], Tensor]) -> Tensor:
        """The stored batch for what a compiled environment gave. `shaped` checks a named batch and its rows."""
        return shaped(self.name, value, self.shape)

    @property
    def reading_names(self) -> list[str]:
        """The names of the measurements in it, which are watched for values that float32 would merge."""
        if self.is_measurement:
            return [self.name]
        return []

    def readings(self, batch: Nest) -> list[ArrayLike]:
        """Those measurements, each [batch, ...], from a batch as it was given."""
        if self.is_measurement:
            return [batch]
        return []

    def within_bounds(self, array: np.ndarray) -> bool:
        """Whether a stored value also keeps to the bounds that `array` does not enforce."""
        return True

    # Values

    def shown(self, array: np.ndarray) -> Nest:
        """One stored value as its space has it: the inverse of `array`."""
        return array.astype(self.space.dtype)

    def blank(self) -> np.ndarray:
        """A valid stored value, for where there is nothing to observe."""
        if self.limits is None:
            return np.zeros(self.shape, self.dtype)
        least, _ = self.limits
        return least

    def from_log(self, read: ReadField) -> np.ndarray:
        """A log's values, for `array` to take. Its fields are those that `as_export_inputs` gives."""
        return read(self.name, self.space)

    # Statistics

    def measure(self, values: Tensor) -> Tensor:
        """The numbers to standardise in a batch: float32 [batch, ..., statistics_size]."""
        import tensorflow as tf

        return tf.reshape(tf.cast(values, tf.float32), [-1, self.statistics_size])

    def counted(self, values: Tensor, valid: Tensor) -> Tensor:
        """Which rows of `measure` count towards the statistics, bool [batch, ...], given which observations do."""
        return valid

    # Encoding

    @abc.abstractmethod
    def encode(self, values: Tensor, standardized: Tensor | None) -> Tensor:
        """The features of a batch: float32 [batch, *feature_shape].

        Args:
            values: [batch, *shape].
            standardized: What a normaliser made of `measure(values)`, or None if there is no normaliser.
        """

    def embed(self, features: KerasTensor) -> KerasTensor:
        """Symbolic features through the layers that suit them, for an agent that was given no `network`."""
        return features

    # Exports

    @property
    def input_names(self) -> list[str]:
        """The names of its `export_inputs`."""
        return [self.name]

    def export_inputs(self) -> list[TensorSpec]:
        """The named inputs by which an export takes a batch."""
        import tensorflow as tf

        return [tf.TensorSpec([None, *self.shape], self.dtype, self.name)]

    def as_export_inputs(self, array: np.ndarray) -> dict[str, np.ndarray]:
        """A stored batch as those inputs."""
        return {self.name: array}

    def admit(self, inputs: Mapping[str, Tensor]) -> Admitted:
        """The stored batch that an export's inputs stand for. A graph cannot raise, so bad values are only marked."""
        values = inputs[self.name]
        if self.limits is None:
            return Admitted(values, [])
        least, greatest = self.limits
        within = (values >= least) & (values <= greatest)
        return Admitted(values, [within])

    @abc.abstractmethod
    def probes(self, rows: int, spread: Spread | None, generator: np.random.Generator) -> np.ndarray:
        """A stored batch of varied valid values, on which a converted file is compared with its policy."""
