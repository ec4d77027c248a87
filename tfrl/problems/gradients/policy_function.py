"""A user's policy as a function of time and state, with the TensorFlow variables to differentiate it by."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.functions import with_time
from tfrl.problems.problem import ControlProblem

_SAME_DTYPE = "Give the problem, the variables, and every Keras layer and Input the same dtype."


class PolicyFunction(NamedTuple):
    act: Callable[[Tensor, Tensor], Tensor]
    variables: list[tf.Variable]


def policy_function(problem: ControlProblem, policy: Any, variables: Any = None) -> PolicyFunction:
    """Checks a Keras model of `x`, which is built if it has to be, or a function `(t, x) -> u`."""
    if isinstance(policy, keras.Layer):
        # A bare model can say that it wants the time only by the width of its input.
        observe_time = getattr(policy, "input_shape", None) == (None, problem.state_size + 1)
        return model_function(problem, policy, variables, observe_time=observe_time)
    if not callable(policy):
        raise TypeError(f"policy must be a Keras model of x or a function (t, x) -> u, not {policy!r}.")
    if variables is None:
        raise ValueError("A policy that is a function needs variables=, the variables to differentiate by.")
    return PolicyFunction(policy, _checked(variables, problem.dtype))


def model_function(
    problem: ControlProblem, model: keras.Layer, variables: Any = None, *, observe_time: bool
) -> PolicyFunction:
    """A Keras model of the state, which with `observe_time` has the time appended."""
    if not model.built:
        with tf.init_scope():
            model(tf.zeros([1, problem.state_size], problem.dtype), training=False)
    own = _checked(model.trainable_variables, problem.dtype)
    # A Sequential of float64 layers rounds its input to float32, unless it was given a float64 Input.
    layers = model.layers if type(model) is keras.Sequential else [model]

    def act(t: Tensor, x: Tensor) -> Tensor:
        observation = with_time(t, x) if observe_time else x
        return functools.reduce(lambda values, layer: layer(values, training=False), layers, observation)

    if problem.dtype == tf.float64:
        specs = tf.TensorSpec([1], tf.float64), tf.TensorSpec([1, problem.state_size], tf.float64)
        graph = tf.function(act, autograph=False).get_concrete_function(*specs).graph
        casts = [(op.inputs[0].dtype, op.outputs[0].dtype) for op in graph.get_operations() if op.type == "Cast"]
        if (tf.float64, tf.float32) in casts:
            raise TypeError(f"The policy rounds to float32, but the problem is float64. {_SAME_DTYPE}")
    return PolicyFunction(act, own if variables is None else _checked(variables, problem.dtype))


def _checked(variables: Any, dtype: tf.DType) -> list[tf.Variable]:
    if not isinstance(variables, list | tuple):
        raise TypeError(f"variables must be a list of variables, not {type(variables).__name__}.")
    for variable in variables:
        if not isinstance(variable, tf.Variable | keras.Variable):
            raise TypeError(f"variables must hold tf.Variable or Keras variables, not {type(variable).__name__}.")
        if (own := tf.as_dtype(variable.dtype)) != dtype:
            raise TypeError(
                f"The policy's variable {variable.name!r} is {own.name}, but the problem is {dtype.name}. {_SAME_DTYPE}"
            )
    return [each.value if isinstance(each, keras.Variable) else each for each in variables]
