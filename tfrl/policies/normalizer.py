"""Standardising values by their running statistics."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.errors import NonFiniteError
from tfrl.core.settings import NonNegative, Positive, checked
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.math.moments import Moments

EPSILON = 1e-8
# Below this share of the mean, a deviation is float64's rounding.
_ROUNDING = 1e-13


class RunningNormalizer(keras.layers.Layer):
    """A layer that standardises its input by the mean and variance of all that `update` was given.

    Calling the layer never changes the statistics. They accumulate in float64; the output is float32.

    Args:
        shape: The shape of one value, without the batch axis.
        center: Whether to subtract the mean, or only to divide by the standard deviation.
        clip: The bound on the size of the output, or None.
        epsilon: Added to the variance. With 0, values are read alike in any units, however small.
    """

    def __init__(
        self,
        shape: Sequence[int] = (),
        *,
        center: bool = True,
        clip: float | None = 10.0,
        name: str | None = None,
        epsilon: float = EPSILON,
    ) -> None:
        super().__init__(name=name, dtype="float32", autocast=False)
        self.shape = tuple(shape)
        self.center = checked("center", center, bool)
        self.clip = checked("clip", clip, Positive | None)
        self.epsilon = checked("epsilon", epsilon, NonNegative)
        self.count = self._statistic("count", (), "zeros", "float64")
        self.mean = self._statistic("mean", self.shape, "zeros", "float64")
        self.variance = self._statistic("variance", self.shape, "ones", "float64")
        # The same in float32, which is all that an export reads: TFLite has no float64.
        self._shift = self._statistic("shift", self.shape, "zeros", "float32")
        self._scale = self._statistic("scale", self.shape, "ones", "float32")
        self.built = True

    @property
    def scale(self) -> Tensor:
        """What it multiplies by."""
        return tf.convert_to_tensor(self._scale.value)

    def call(self, values: Tensor) -> Tensor:
        """[..., *shape], standardised."""
        if values.dtype == tf.float64:
            shift, scale = self._affine(self.moments())
        else:
            values = tf.cast(values, tf.float32)
            shift = self._shift.value
            scale = self._scale.value
        standard = tf.cast((values - shift) * scale, tf.float32)
        if self.clip is None:
            return standard
        return tf.maximum(tf.minimum(standard, self.clip), -self.clip)

    def update(self, values: ArrayLike | Tensor) -> None:
        """Takes in a batch, [batch, *shape].

        A batch with a NaN or an infinity raises `NonFiniteError` in eager mode. In a graph it is left out.
        """
        require_unmasked("The batch", values)
        values = tf.convert_to_tensor(values, dtype_hint=tf.float64)
        if not values.shape.is_compatible_with([None, *self.shape]):
            raise ValueError(f"update takes a batch of values of shape {self.shape}, not one of shape {values.shape}.")
        finite = self.absorb(Moments.of(values))
        if tf.executing_eagerly() and not finite:
            raise NonFiniteError("The normaliser was given a NaN or an infinity. Its statistics are unchanged.")

    def merge(self, other: "RunningNormalizer") -> None:
        """Takes in all that `other` has seen."""
        if other.shape != self.shape:
            raise ValueError(f"A normaliser of shape {other.shape} cannot be merged into one of shape {self.shape}.")
        self.absorb(other.moments())

    def moments(self) -> Moments:
        """Those of all that it has seen."""
        return Moments(
            size=tf.convert_to_tensor(self.count.value),
            mean=tf.convert_to_tensor(self.mean.value),
            variance=tf.convert_to_tensor(self.variance.value),
        )

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("shape", "center", "clip", "name", "epsilon")}

    def absorb(self, batch: Moments) -> Tensor:
        """Takes in the `size`, `mean` and `variance` of a batch if they are finite, and says whether they were."""
        old = self.moments()
        merged = old.merged(batch)
        finite = tf.reduce_all(tf.math.is_finite(merged.variance))
        accepted = finite & (batch.size > 0)
        new = Moments(
            size=tf.where(accepted, merged.size, old.size),
            mean=tf.where(accepted, merged.mean, old.mean),
            variance=tf.where(accepted, merged.variance, old.variance),
        )
        shift, scale = self._affine(new)
        _assign(self.count, new.size)
        _assign(self.mean, new.mean)
        _assign(self.variance, new.variance)
        _assign(self._shift, shift)
        _assign(self._scale, scale)
        return finite

    def _affine(self, moments: Moments) -> tuple[Tensor, Tensor]:
        """What to subtract from a value, and what to multiply it by then."""
        shift = moments.mean
        if not self.center:
            shift = tf.zeros_like(shift)
        variance = moments.variance + self.epsilon
        if not self.epsilon:  # An entry that has never changed is measured by its own size.
            square = tf.square(moments.mean)
            has_changed = variance > _ROUNDING**2 * square
            own_size = tf.where(square > 0, square, 1)
            variance = tf.where(has_changed, variance, own_size)
        scale = tf.minimum(tf.math.rsqrt(variance), tf.float32.max)
        return shift, scale

    def _statistic(self, name: str, shape: tuple[int, ...], initializer: str, dtype: str) -> keras.Variable:
        return self.add_weight(shape, initializer, dtype, trainable=False, autocast=False, name=name)


def _assign(variable: keras.Variable, value: Tensor) -> None:
    variable.value.assign(tf.cast(value, variable.dtype))
