"""A model's weights as one float32 vector, with their Keras regularisers and constraints."""

from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math import flatten, unflatten
from tfrl.math.regularization import constrained, penalty


class FlatModel:
    """A model as a function of a vector of parameters."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._weights = model.trainable_variables
        self._has_constraints = any(each.constraint for each in self._weights)
        self.has_penalty = any(each.regularizer for each in self._weights)

    def __call__(self, parameters: Tensor, features: Any) -> Any:
        others = [each.value for each in self._model.non_trainable_variables]
        return self._model.stateless_call(self._values(parameters), others, features, training=False)[0]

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
        return _vector(constrained(self._weights, self._values(parameters))) if self._has_constraints else parameters

    def free_part(self, vector: Tensor, parameters: Tensor, gradient: Tensor) -> Tensor:
        """`vector`, with zeros for the parameters that `gradient` pushes against a constraint."""
        if not self._has_constraints:
            return vector
        pushed = parameters + 1e-4 * tf.sign(gradient)
        blocked = (self.project(pushed) == parameters) & (pushed != parameters)
        return tf.where(blocked, 0.0, vector)

    def _values(self, parameters: Tensor) -> list[Tensor]:
        values = unflatten(parameters, self._weights)
        return [tf.cast(value, weight.dtype) for weight, value in zip(self._weights, values, strict=True)]


def _vector(values: list[Any]) -> Tensor:
    return flatten([tf.cast(each, tf.float32) for each in values])
