"""What defines a sampled loop, and calling its functions with checks of what they return."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow import Tensor

from tfrl.core.settings import Natural, Positive, checked
from tfrl.math.seeds import make_seed
from tfrl.problems.functions import Bounds, checked_bounds, returned
from tfrl.problems.ode.methods import step_count
from tfrl.problems.problem import checked_dtype

MAX_SAMPLES = 100_000
MAX_DELAY = 1_000
EXAMPLES = 64
_ARGUMENTS = {
    "dynamics": ("t", "x", "u", "p"),
    "cost": ("t", "x", "u", "p"),
    "scenarios": ("count", "seed"),
    "measure": ("t", "x", "p"),
    "set_point": ("t", "p"),
    "constraints": ("t", "x", "u", "p"),
    "terminal_cost": ("x", "p"),
}

#: By name, each [batch, ...].
Parameters = dict[str, Tensor]
PlantFunction = Callable[[Tensor, Tensor, Tensor, Parameters], Tensor]


class Scenarios(NamedTuple):
    """What is drawn for each trajectory."""

    x0: Tensor  # [batch, n]
    u0: Tensor  # [batch, m], the action in force at the start.
    p: Parameters


class LoopDefinition:
    """A `ControlLoop` as the solvers read it. That class explains the arguments.

    Attributes:
        examples: Some scenarios, always the same.
        state_size, action_size, measurement_size, set_point_size, constraint_size: The last two may be 0.
    """

    def __init__(
        self,
        dynamics: PlantFunction,
        cost: PlantFunction,
        scenarios: Callable[[int, Tensor], tuple[Tensor, Tensor, Parameters]],
        measure: Callable[[Tensor, Tensor, Parameters], Tensor],
        *,
        horizon: float,
        sample_time: float,
        set_point: Callable[[Tensor, Parameters], Tensor] | None = None,
        delay: int = 0,
        noise: ArrayLike = 0.0,
        action_bounds: Bounds | None = None,
        max_move: ArrayLike | None = None,
        move_cost: ArrayLike = 0.0,
        constraints: PlantFunction | None = None,
        terminal_cost: Callable[[Tensor, Parameters], Tensor] | None = None,
        dtype: tf.DType | str = "float32",
    ) -> None:
        required = {"dynamics": dynamics, "cost": cost, "scenarios": scenarios, "measure": measure}
        optional = {"set_point": set_point, "constraints": constraints, "terminal_cost": terminal_cost}
        for name, function in (required | optional).items():
            if name in required or function is not None:
                _require_function(name, function)
        self.dynamics = dynamics
        self.cost = cost
        self.scenarios = scenarios
        self.measure = measure
        self.set_point = set_point
        self.constraints = constraints
        self.terminal_cost = terminal_cost
        self.dtype = checked_dtype(dtype)
        self.horizon: float = checked("horizon", horizon, Positive)
        self.sample_time: float = checked("sample_time", sample_time, Positive)
        if isinstance(delay, float) and delay % 1 != 0:
            raise ValueError(f"delay must be a whole number, not {delay}. It counts samples, not time.")
        self.delay: int = checked("delay", delay, Natural)
        self._check_timing()

        self.examples = _checked_scenarios(scenarios(EXAMPLES, make_seed(0)), EXAMPLES, self.dtype)
        self._require_seeded_scenarios()
        self.state_size: int = self.examples.x0.shape[1]
        self.action_size: int = self.examples.u0.shape[1]
        self.action_bounds = checked_bounds(action_bounds, self.action_size)
        self.max_move = _amounts("max_move", math.inf if max_move is None else max_move, self.action_size, "action")
        self.move_cost = _amounts("move_cost", move_cost, self.action_size, "action")
        self.measurement_size, self.set_point_size, self.constraint_size = self._check_functions()
        self.noise = _amounts("noise", noise, self.measurement_size, "measurement")

    @property
    def samples(self) -> int:
        """How many times the controller acts. The last hold is shortened to end at the horizon."""
        return step_count(self.horizon, self.sample_time)

    @property
    def times(self) -> np.ndarray:
        """The instants of the samples, and last the horizon."""
        # Rounded, so that the third sample of 0.7 is at the 2.1 that a user compares the time with.
        digits = 13 - math.ceil(math.log10(self.horizon))
        instants = np.round(np.arange(self.samples) * float(self.sample_time), digits)
        return np.append(instants, self.horizon).astype(self.dtype.as_numpy_dtype)

    @property
    def observation_space(self) -> gymnasium.spaces.Dict:
        """All that a controller sees at one sample."""
        sizes = {
            "last_action": self.action_size,
            "measurement": self.measurement_size,
            "set_point": self.set_point_size,
        }
        boxes: dict[str, gymnasium.Space] = {
            name: gymnasium.spaces.Box(-np.inf, np.inf, (size,)) for name, size in sizes.items() if size
        }
        return gymnasium.spaces.Dict(boxes)

    @property
    def action_space(self) -> gymnasium.spaces.Box:
        """The actions within the bounds."""
        with np.errstate(over="ignore"):  # A bound beyond float32 is no bound.
            low, high = np.array(self.action_bounds, np.float32)
            return gymnasium.spaces.Box(low, high)

    def _check_timing(self) -> None:
        if self.sample_time > self.horizon:
            raise ValueError(
                f"sample_time must be at most the horizon, {self.horizon:g}, not {self.sample_time:g}. "
                "Give both in the unit of time that the dynamics have."
            )
        if self.horizon / self.sample_time > MAX_SAMPLES:
            raise ValueError(
                f"sample_time must cut the horizon into at most {MAX_SAMPLES:,} samples, and {self.sample_time:g} "
                f"makes {self.horizon / self.sample_time:.3g}. Sample less often, or shorten the horizon."
            )
        longest = min(self.samples - 1, MAX_DELAY)
        if self.delay > longest:
            raise ValueError(
                f"delay must be at most {longest:,}, not {self.delay:,}. It counts samples, not time, and an action "
                f"has to take effect within the horizon's {self.samples:,}."
            )

    def _check_functions(self) -> tuple[int, int, int]:
        """Calls each function once, and returns the numbers of measurements, set points and constraints."""
        u = self.examples.u0
        low, high = np.array(self.action_bounds).astype(self.dtype.as_numpy_dtype)
        rounding = 1e-6 * np.abs(u)
        if np.any((u + rounding < low) | (u - rounding > high)):
            raise ValueError(
                f"scenarios must return a u0 within action_bounds, but it ranges from {np.min(u, axis=0)} to "
                f"{np.max(u, axis=0)}. It is the action in force at the start."
            )
        values = self._at_start(self.examples)
        y = values["measure"]
        r = values["set_point"]
        for name, value in values.items():
            if not np.isfinite(value).all():
                raise ValueError(f"{name} must be finite, but it has a NaN or an infinity at the start of a scenario.")
            if getattr(self, name) is not None and not value.shape.num_elements():
                raise ValueError(f"{name} must return at least one column, not shape {value.shape}.")
        if r.shape[1] > y.shape[1]:
            raise ValueError(
                f"set_point must return at most one column for each of the {y.shape[1]} measurements, not "
                f"{r.shape[1]}. Its columns belong to the first measurements."
            )
        self._require_separate_rows(values)
        return y.shape[1], r.shape[1], values["constraints"].shape[1]

    def _at_start(self, scenarios: Scenarios) -> dict[str, Tensor]:
        """What each function returns at the start of some scenarios."""
        x, u, p = scenarios
        t = tf.zeros(x.shape[:1], self.dtype)
        slope, cost = loop_rates(self, t, x, u, p)
        return {
            "dynamics": slope,
            "cost": cost,
            "measure": measured(self, t, x, p),
            "set_point": set_points(self, t, p),
            "terminal_cost": end_cost(self, x, p),
            "constraints": x[:, :0] if self.constraints is None else loop_constraints(self, t, x, u, p),
        }

    def _require_seeded_scenarios(self) -> None:
        again = draw_scenarios(self, EXAMPLES, make_seed(0))
        pairs = zip(tf.nest.flatten(again), tf.nest.flatten(self.examples), strict=True)
        if not all(np.array_equal(first, second, equal_nan=first.dtype.is_floating) for first, second in pairs):
            raise ValueError(
                "scenarios must give the same draws for the same seed. Draw with tf.random.stateless_uniform and its "
                "kin, from the seed that it is given."
            )

    def _require_separate_rows(self, values: dict[str, Tensor]) -> None:
        """The later half of the examples must have the same `values` beside other rows."""
        later = np.arange(EXAMPLES // 2, EXAMPLES)
        twice_later = tf.nest.map_structure(lambda each: tf.gather(each, np.tile(later, 2)), self.examples)
        beside_others = self._at_start(twice_later)
        again = self._at_start(self.examples)
        for name, value in values.items():
            is_random = not np.array_equal(value, again[name])  # The solver refuses that, and names the line.
            if not is_random and not np.allclose(beside_others[name].numpy()[later], value.numpy()[later], atol=0):
                raise ValueError(
                    f"{name} must treat each row separately, but one scenario's result depends on the others. Look "
                    "for a sum over the batch, or for [batch] combined with [batch, 1], which gives [batch, batch]."
                )


def draw_scenarios(loop: LoopDefinition, count: int, seed: Tensor) -> Scenarios:
    """`count` scenarios, shaped as the loop's examples are."""

    def shaped(example: Tensor, drawn: Tensor) -> Tensor:
        # A graph does not know the shape of what was filtered, or drawn in NumPy.
        return tf.ensure_shape(drawn, [count, *example.shape[1:]])

    scenarios = _checked_scenarios(loop.scenarios(count, seed), count, loop.dtype)
    return tf.nest.map_structure(shaped, loop.examples, scenarios)


def loop_rates(loop: LoopDefinition, t: Tensor, x: Tensor, u: Tensor, p: Parameters) -> tuple[Tensor, Tensor]:
    """The derivatives of the state and of the cost."""
    return (
        returned("dynamics", loop.dynamics(t, x, u, p), "[batch, n]", x.shape, loop.dtype),
        returned("cost", loop.cost(t, x, u, p), "[batch]", t.shape, loop.dtype),
    )


def loop_constraints(loop: LoopDefinition, t: Tensor, x: Tensor, u: Tensor, p: Parameters) -> Tensor:
    """[batch, k], of a loop that has constraints."""
    assert loop.constraints is not None
    return returned("constraints", loop.constraints(t, x, u, p), "[batch, k]", [t.shape[0], None], loop.dtype)


def measured(loop: LoopDefinition, t: Tensor, x: Tensor, p: Parameters) -> Tensor:
    """The measurements without their noise."""
    return returned("measure", loop.measure(t, x, p), "[batch, measurements]", [t.shape[0], None], loop.dtype)


def set_points(loop: LoopDefinition, t: Tensor, p: Parameters) -> Tensor:
    """[batch, j], without columns if the loop has none."""
    if loop.set_point is None:
        return tf.zeros([t.shape[0], 0], loop.dtype)
    return returned("set_point", loop.set_point(t, p), "[batch, j]", [t.shape[0], None], loop.dtype)


def end_cost(loop: LoopDefinition, x: Tensor, p: Parameters) -> Tensor:
    """The terminal cost [batch], which is zero if the loop has none."""
    if loop.terminal_cost is None:
        return tf.zeros(x.shape[:1], loop.dtype)
    return returned("terminal_cost", loop.terminal_cost(x, p), "[batch]", x.shape[:1], loop.dtype)


def _require_function(name: str, function: object) -> None:
    arguments = _ARGUMENTS[name]
    wanted = f"{name} must be a function of tensors, ({', '.join(arguments)})"
    if not callable(function):
        raise TypeError(f"{wanted}, not {function!r}.")
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments)
    except TypeError:
        raise TypeError(f"{wanted}, but it takes {signature}.") from None


def _checked_scenarios(drawn: object, count: int, dtype: tf.DType) -> Scenarios:
    if not (isinstance(drawn, tuple | list) and len(drawn) == len(Scenarios._fields) and isinstance(drawn[2], Mapping)):
        raise TypeError(
            "scenarios must return (x0, u0, p): the start, the action in force then, and a dict of parameters, "
            "which may be empty."
        )

    def rows(name: str, value: object, shape: list[int | None] | None) -> Tensor:
        tensor = tf.convert_to_tensor(value, dtype_hint=dtype if shape else None)
        is_batch = tensor.shape.rank != 0 and tensor.shape[:1].is_compatible_with([count])
        if not (is_batch and tensor.shape.is_compatible_with(shape)) or tensor.shape.num_elements() == 0:
            wanted = "[count, size]" if shape else "[count, ...]"
            raise ValueError(f"scenarios must return {name} of shape {wanted} for count={count}, not {tensor.shape}.")
        if not (shape or tensor.dtype.is_floating):  # A parameter may be an index or a flag.
            return tensor
        tensor = tf.cast(tensor, dtype)
        if shape and tf.executing_eagerly() and not np.isfinite(tensor).all():
            raise ValueError(f"scenarios must return a finite {name}, but it has a NaN or an infinity.")
        return tensor

    x0, u0, p = drawn
    parameters = {name: rows(f"p[{name!r}]", value, None) for name, value in p.items()}
    return Scenarios(rows("x0", x0, [count, None]), rows("u0", u0, [count, None]), parameters)


def _amounts(name: str, value: ArrayLike, size: int, owner: str) -> np.ndarray:
    """A setting as one number for each action or measurement. Only a limit may be infinite, and it may not be zero."""
    is_limit = name == "max_move"
    allowed = "above 0" if is_limit else "finite and at least 0"
    message = f"{name} must be a number, or one for each {owner} ({size}), {allowed}, not {value!r}."
    try:
        given = np.asarray(value)
        amounts = np.broadcast_to(given, [size]).astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(message) from None
    is_allowed = amounts > 0 if is_limit else (amounts >= 0) & np.isfinite(amounts)
    if given.dtype.kind not in "iuf" or not is_allowed.all():
        raise ValueError(message)
    return amounts
