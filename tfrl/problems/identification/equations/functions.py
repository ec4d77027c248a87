"""The user's dynamics and measurement, as functions of one vector of constants."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf
from tensorflow import Tensor

from tfrl.problems.functions import returned
from tfrl.problems.identification.records import Columns

Dynamics = Callable[[Tensor, Tensor, Tensor, dict[str, Tensor]], Tensor]
Measure = Callable[[Tensor, Tensor, dict[str, Tensor]], Tensor]

_TELLING_BATCH = 97  # A size that other axes are unlikely to have.


class Equations:
    """x' = dynamics(t, x, u, p) and y = measure(t, x, p), where `p` has constants of these `shapes` for each row.

    Attributes:
        dtype: float64, unless the functions have float32 tensors of their own.
    """

    def __init__(
        self,
        dynamics: Dynamics,
        measure: Measure | None,
        shapes: Mapping[str, tuple[int, ...]],
        state_size: int,
        columns: Columns,
    ) -> None:
        if measure is None and state_size != len(columns.outputs):
            raise ValueError(
                f"There are {state_size} states and {len(columns.outputs)} outputs, so pass measure=, such as "
                f"lambda t, x, p: x[:, :{len(columns.outputs)}]."
            )
        self._dynamics = dynamics
        self._measure = (lambda t, x, p: x) if measure is None else measure
        for name, function in {"dynamics": self._dynamics, "measure": self._measure}.items():
            if not callable(function):
                raise TypeError(f"{name} must be a function of tensors, not {function!r}.")
        self.shapes = dict(shapes)
        self.state_size = state_size
        self.input_size = len(columns.inputs)
        self.output_size = len(columns.outputs)
        self.constant_size = sum(map(math.prod, self.shapes.values()))
        self.dtype = tf.float64
        try:
            self._trace()
        except TypeError:
            # As for a ControlLoop, they may be written for float32. Any other mistake is raised again.
            self.dtype = tf.float32
            self._trace()

    @property
    def entry_names(self) -> list[str]:
        """A name for each entry of the vector of constants."""
        names = []
        for name, shape in self.shapes.items():
            names += [f"{name}{list(index) or ''}" for index in np.ndindex(shape)]
        return names

    def named(self, constants: np.ndarray | Tensor) -> dict[str, Tensor]:
        """From [batch, constants] to a dict of [batch, ...]."""
        reshape = tf.reshape if tf.is_tensor(constants) else np.reshape
        rows = constants.shape[0]
        by_name = {}
        start = 0
        for name, shape in self.shapes.items():
            end = start + math.prod(shape)
            by_name[name] = reshape(constants[:, start:end], [rows, *shape])
            start = end
        return by_name

    def rates(self, t: Tensor, x: Tensor, u: Tensor, p: dict[str, Tensor]) -> Tensor:
        """[batch, n]. All arguments are in `dtype`."""
        return returned(
            "dynamics", _called("dynamics", self._dynamics, p, t=t, x=x, u=u), "[batch, n]", x.shape, self.dtype
        )

    def measured(self, t: Tensor, x: Tensor, p: dict[str, Tensor]) -> Tensor:
        """[batch, outputs]. All arguments are in `dtype`."""
        shape = [x.shape[0], self.output_size]
        return returned(
            "measure", _called("measure", self._measure, p, t=t, x=x), "[batch, outputs]", shape, self.dtype
        )

    def outputs(self, time: np.ndarray, states: np.ndarray, constants: np.ndarray) -> np.ndarray:
        """[rows, outputs], of states [rows, n] under one vector of constants."""
        values = self.measured(self.tensor(time), self.tensor(states), self._for_each_row(constants, time))
        return np.asarray(values, np.float64)

    def slopes(self, time: np.ndarray, states: np.ndarray, inputs: np.ndarray, constants: np.ndarray) -> np.ndarray:
        """[rows, n], the rates under one vector of constants."""
        p = self._for_each_row(constants, time)
        return np.asarray(self.rates(self.tensor(time), self.tensor(states), self.tensor(inputs), p), np.float64)

    def output_jacobians(self, time: np.ndarray, states: np.ndarray, constants: np.ndarray) -> np.ndarray:
        """[rows, outputs, n + constants], by the state and then the constants. Where there is none, it is zero."""
        both = self.tensor(np.hstack([states, np.tile(constants, [len(time), 1])]))
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(both)
            p = self.named(both[:, self.state_size :])
            columns = tf.unstack(self.measured(self.tensor(time), both[:, : self.state_size], p), axis=1)
        gradients = [tape.gradient(column, both, unconnected_gradients="zero") for column in columns]
        return np.nan_to_num(np.stack(gradients, axis=1, dtype=np.float64), posinf=0, neginf=0)

    def tensor(self, values: np.ndarray) -> Tensor:
        with np.errstate(over="ignore"):
            return tf.constant(values.astype(self.dtype.as_numpy_dtype))

    def _for_each_row(self, constants: np.ndarray, time: np.ndarray) -> dict[str, Tensor]:
        return self.named(self.tensor(np.tile(constants, [len(time), 1])))

    def _trace(self) -> None:
        """Raises if a function cannot be traced, or returns something else than it should."""

        def both(t: Tensor, x: Tensor, u: Tensor, constants: Tensor) -> tuple[Tensor, Tensor]:
            return self.rates(t, x, u, self.named(constants)), self.measured(t, x, self.named(constants))

        shapes = [[], [self.state_size], [self.input_size], [self.constant_size]]
        specs = [tf.TensorSpec([_TELLING_BATCH, *shape], self.dtype) for shape in shapes]
        try:
            tf.function(both, autograph=False).get_concrete_function(*specs)
        except KeyError as error:
            raise ValueError(
                f"The equations look up {error}, and the parameters are {list(self.shapes)}. Give each a first guess."
            ) from error


def _called(name: str, function: Callable[..., Tensor], p: dict[str, Tensor], **tensors: Tensor) -> Tensor:
    """`function(*tensors, p)`. An error from it gets a note of what it was given."""
    try:
        return function(*tensors.values(), p)
    except Exception as error:
        given = tensors | {f"p[{key!r}]": value for key, value in p.items()}
        shapes = ", ".join(f"{label} {np.shape(value)}" for label, value in given.items())
        error.add_note(
            f"Raised by your {name}, which got the shapes {shapes}. The first axis is the batch. Use TensorFlow "
            "operations, not NumPy's."
        )
        raise
