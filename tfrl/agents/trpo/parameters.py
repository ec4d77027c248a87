"""A model's weights as one float32 vector, with their Keras regularisers and constraints."""

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math import flatten, unflatten
from tfrl.math.regularization import constrained, penalty
from tfrl.math.sequences import AnyFeatures


class FlatModel:
    """A model as a function of a vector of parameters."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._weights = model.trainable_variables
        self._has_constraints = any(each.constraint for each in self._weights)
        self.has_penalty = any(each.regularizer for each in self._weights)

    def __call__(self, parameters: Tensor, features: AnyFeatures) -> Tensor | list[Tensor]:
        fixed = [variable.value for variable in self._model.non_trainable_variables]
        outputs, _ = self._model.stateless_call(self._values(parameters), fixed, features, training=False)
        return outputs

    def read(self) -> Tensor:
        """The model's own parameters, within their constraints."""
        return self.project(_vector([each.value for each in self._weights]))

    def assign(self, parameters: Tensor) -> None:
        for weight, value in zip(self._weights, self._values(parameters), strict=True):
            weight.value.assign(value)

    def penalty(self, parameters: Tensor) -> Tensor:
        return penalty(self._weights, self._values(parameters))

    def project(self, parameters: Tensor) -> Tensor:
        """`parameters` within their constraints."""
        if not self._has_constraints:
            return parameters
        return _vector(constrained(self._weights, self._values(parameters)))

    def free_part(self, vector: Tensor, parameters: Tensor, gradient: Tensor) -> Tensor:
        """`vector`, with zeros for the parameters that `gradient` pushes against a constraint."""
        if not self._has_constraints:
            return vector
        # A constraint is only a projection, so try a small step, and see where it is undone.
        pushed = parameters + 1e-4 * tf.sign(gradient)
        blocked = (self.project(pushed) == parameters) & (pushed != parameters)
        return tf.where(blocked, 0.0, vector)

    def _values(self, parameters: Tensor) -> list[Tensor]:
        values = unflatten(parameters, self._weights)
        return [tf.cast(value, weight.dtype) for weight, value in zip(self._weights, values, strict=True)]


def _vector(values: list[Tensor]) -> Tensor:
    return flatten([tf.cast(each, tf.float32) for each in values])
