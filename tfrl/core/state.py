"""The one list of everything that an agent must remember."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf
from tensorflow import Tensor

from tfrl.math.tensors import specs_of


class Local:
    """What is one replica's own: its `Source` or None, and what the agent's `build_local` has just made.

    Attributes:
        own: The variables of the agent's state, such as its memories.
        variables: Those, and the source's.
    """

    def __init__(self, source: Any, state: Any) -> None:
        self.source = source
        self.state = state
        self.own = named_variables(state)
        self.variables = named_variables({"source": source}) | self.own
        # A memory's rows are large and start as zeros, so of those no copy is kept.
        self._first_values = {name: each.numpy() for name, each in self.own.items() if not _all_zero(each)}

    def clear(self) -> None:
        """Puts the agent's state back to what it was made as."""
        for name, variable in self.own.items():
            if name in self._first_values:
                variable.assign(self._first_values[name])
            else:
                fill(variable, tf.zeros)

    def release(self) -> dict[str, tf.Variable]:
        """Frees its empty memories, so that those of a successor have room. Returns the other variables."""
        empty = [name for name, variable in self.own.items() if _all_zero(variable)]
        for name in empty:
            _free(self.own[name])
        return {name: variable for name, variable in self.variables.items() if name not in empty}


def overwrite(variable: tf.Variable, make_value: Callable[[], Tensor]) -> None:
    """Assigns a value that is made only once the old one is freed, so that a large memory is never held twice."""
    if isinstance(variable, tf.distribute.DistributedValues):
        variable.assign(make_value())
        return
    _free(variable)
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=make_value(), validate_shape=False)


def fill(variable: tf.Variable, make: Callable[..., Tensor]) -> None:
    """Sets every entry by `tf.zeros` or `tf.ones`."""
    overwrite(variable, functools.partial(make, variable.shape, variable.dtype))


def share_buffer(variable: tf.Variable) -> None:
    """Lets reads and assignments share a variable's buffer. After a gather or a scatter, TensorFlow would copy it."""
    if not isinstance(variable, tf.distribute.DistributedValues):
        tf.raw_ops.DisableCopyOnRead(resource=variable.handle)


def _free(variable: tf.Variable) -> None:
    share_buffer(variable)
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=tf.zeros([0], variable.dtype), validate_shape=False)


def _all_zero(variable: tf.Variable) -> bool:
    if variable.dtype == tf.string:
        return False
    if variable.dtype == tf.bool:
        return not tf.reduce_any(variable)
    # Comparing each entry with zero would make a second array as large as the memory.
    return bool(tf.reduce_min(variable) == 0) and bool(tf.reduce_max(variable) == 0)


def named_variables(part: Any, prefix: str = "") -> dict[str, tf.Variable]:
    """The variables of a part, by the names that checkpoints store them under.

    A part is None, a variable, anything with `variables`, or a dict, list or dataclass of parts.
    """
    if isinstance(part, tf.Variable):
        return {prefix.rstrip("/"): part}
    if isinstance(part, keras.Variable):
        return {prefix.rstrip("/"): part.value}
    if part is None:
        return {}
    if hasattr(part, "variables"):
        return named_variables(part.variables, prefix)
    if dataclasses.is_dataclass(part):
        return named_variables(vars(part), prefix)
    if not isinstance(part, Mapping | list | tuple):
        raise TypeError(f"The state {prefix.rstrip('/')} is a {type(part).__name__}, which holds no variables to save.")
    members = part.items() if isinstance(part, Mapping) else enumerate(part)
    variables: dict[str, tf.Variable] = {}
    for key, member in members:
        variables |= named_variables(member, f"{prefix}{key}/")
    return variables


class StoredNest:
    """A nest of tensors that lasts from one call of a graph to the next, in variables named by their place in it."""

    def __init__(self, initial: Any) -> None:
        self._specs = specs_of(initial)
        # TensorFlow keeps int32 variables on the host, where a program compiled for a GPU cannot reach them.
        values = [tf.cast(each, tf.int64) if each.dtype == tf.int32 else each for each in tf.nest.flatten(initial)]
        self.variables = {str(index): tf.Variable(each, trainable=False) for index, each in enumerate(values)}

    def read(self) -> Any:
        values = tf.nest.pack_sequence_as(self._specs, [each.read_value() for each in self.variables.values()])
        return tf.nest.map_structure(lambda value, spec: tf.cast(value, spec.dtype), values, self._specs)

    def write(self, values: Any) -> None:
        for variable, value in zip(self.variables.values(), tf.nest.flatten(values), strict=True):
            variable.assign(tf.cast(value, variable.dtype))
