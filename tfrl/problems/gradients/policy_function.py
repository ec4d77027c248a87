"""A user's policy as a function of time and state, with the TensorFlow variables to differentiate it by."""

from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.functions import observes_time, with_time
from tfrl.problems.problem import ControlProblem
from tfrl.problems.system import Feedback

Variables = Sequence[tf.Variable | keras.Variable]

_SAME_DTYPE = "Give the problem, the variables, and every Keras layer and Input the same dtype."


class PolicyFunction(NamedTuple):
    """A policy as the solvers call it, and what to differentiate it by."""

    act: Feedback
    variables: list[tf.Variable]


def policy_function(
    problem: ControlProblem, policy: keras.Layer | Feedback, variables: Variables | None = None
) -> PolicyFunction:
    """Checks a Keras model of `x`, which is built if it has to be, or a function `(t, x) -> u`."""
    if isinstance(policy, keras.Layer):
        input_shape = getattr(policy, "input_shape", ())  # A layer has none.
        observe_time = observes_time(problem, input_shape[1:])
        return model_function(problem, policy, variables, observe_time=observe_time)
    if not callable(policy):
        raise TypeError(f"policy must be a Keras model of x or a function (t, x) -> u, not {policy!r}.")
    if variables is None:
        raise ValueError("A policy that is a function needs variables=, the variables to differentiate by.")
    return PolicyFunction(policy, _checked(variables, problem.dtype))


def model_function(
    problem: ControlProblem, model: keras.Layer, variables: Variables | None = None, *, observe_time: bool
) -> PolicyFunction:
    """A Keras model of the state, which with `observe_time` has the time appended."""
    if not model.built:
        with tf.init_scope():
            model(tf.zeros([1, problem.state_size], problem.dtype), training=False)
    own = _checked(model.trainable_variables, problem.dtype)
    # A Sequential of float64 layers rounds its input to float32, unless it was given a float64 Input.
    layers = model.layers if type(model) is keras.Sequential else [model]

    def act(t: Tensor, x: Tensor) -> Tensor:
        values = with_time(t, x) if observe_time else x
        for layer in layers:
            values = layer(values, training=False)
        return values

    if problem.dtype == tf.float64 and _rounds_to_float32(act, problem.state_size):
        raise TypeError(f"The policy rounds to float32, but the problem is float64. {_SAME_DTYPE}")
    if variables is None:
        return PolicyFunction(act, own)
    return PolicyFunction(act, _checked(variables, problem.dtype))


def _rounds_to_float32(act: Feedback, state_size: int) -> bool:
    t = tf.TensorSpec([1], tf.float64)
    x = tf.TensorSpec([1, state_size], tf.float64)
    graph = tf.function(act, autograph=False).get_concrete_function(t, x).graph
    casts = [op for op in graph.get_operations() if op.type == "Cast"]
    return any(op.inputs[0].dtype == tf.float64 and op.outputs[0].dtype == tf.float32 for op in casts)


def _checked(variables: Variables, dtype: tf.DType) -> list[tf.Variable]:
    if not isinstance(variables, list | tuple):
        raise TypeError(f"variables must be a list of variables, not {type(variables).__name__}.")
    for variable in variables:
        if not isinstance(variable, tf.Variable | keras.Variable):
            raise TypeError(f"variables must hold tf.Variable or Keras variables, not {type(variable).__name__}.")
        own = tf.as_dtype(variable.dtype)
        if own != dtype:
            raise TypeError(
                f"The policy's variable {variable.name!r} is {own.name}, but the problem is {dtype.name}. {_SAME_DTYPE}"
            )
    return [each.value if isinstance(each, keras.Variable) else each for each in variables]
