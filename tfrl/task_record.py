"""What a run remembers of its task, so that another task of the same name is noticed."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfrl.envs.vector import all_wrappers
from tfrl.math.seeds import make_seed, normal
from tfrl.problems.problem import ControlProblem, draw_states, final_cost, rates

_DEPTH = 4
_MOST_ENTRIES = 500
_MOST_NUMBERS = 2**16
#: Names of what is not part of a task.
_INCIDENTAL = re.compile(
    r"(^|_)(seed|render|verbose|logger|port|pid|dir|space|ezpickle|spec|metadata|saved_kwargs)($|_)"
)
_PASSIVE_WRAPPERS = re.compile(r"Record|Render|OrderEnforcing|PassiveEnvChecker|DictInfoToList|AssertOutOfBounds")
_MUJOCO = (
    *("opt.gravity", "opt.timestep", "opt.wind", "opt.density", "opt.viscosity"),
    *("body_mass", "body_inertia", "geom_size", "geom_friction", "dof_damping", "jnt_stiffness", "actuator_gear"),
)


class TaskRecord:
    """The parameters of a task, as far as they show in its objects.

    Its arguments, MuJoCo's constants and a problem's values at fixed points are surely the task's. Any other attribute
    may be state. Either kind counts only if it agrees among the copies, and has not changed since the start.

    Args:
        copies: One or more of the task's environments, games or problems, before they are first used.
    """

    def __init__(self, copies: Sequence[Any]) -> None:
        self._task = copies[0]
        first, *others = (_parameters(each) for each in copies[:2])
        self._start = {kind: _agreeing(first[kind], *(each[kind] for each in others)) for kind in first}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """As JSON data."""
        now = _parameters(self._task)
        return {kind: _agreeing(self._start[kind], now[kind]) for kind in now}

    def changes(self, stored: Mapping[str, Any] | None) -> dict[str, list[str]]:
        """How the task differs from a stored record, in words, under "arguments" and "attributes"."""
        start = differences(stored, self._start)
        now = differences(stored, _parameters(self._task))
        return {kind: [start[kind][name] for name in start[kind] if name in now[kind]] for kind in start}


def differences(stored: Mapping[str, Any] | None, current: Mapping[str, Any] | None) -> dict[str, dict[str, str]]:
    """For each kind of parameter, those that two records both have, with different values."""
    found: dict[str, dict[str, str]] = {"arguments": {}, "attributes": {}}
    for kind, words in found.items():
        for name, new in (current or {}).get(kind, {}).items():
            old = (stored or {}).get(kind, {}).get(name, new)
            if isinstance(old, list) and isinstance(new, list):  # Computed, and so rounded as the processor does.
                if np.shape(old) != np.shape(new) or not np.allclose(old, new, 1e-4, 1e-5 * np.abs(old).max()):
                    words[name] = f"other {name}"
            elif old != new:
                words[name] = f"other {name}" if "crc" in f"{old}{new}" else f"{name}={new} (it was {old})"
    return found


def _agreeing(first: dict[str, Any], *others: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}


def _parameters(task: Any) -> dict[str, dict[str, Any]]:
    core = getattr(task, "unwrapped", task)
    if isinstance(core, SyncVectorEnv):
        core = core.envs[0].unwrapped
    own: dict[str, Any] = {"factory": core.env_fns[0]} if isinstance(core, AsyncVectorEnv) else _attributes(core)
    constructor = type(core).__init__
    names = inspect.signature(constructor).parameters if inspect.isfunction(constructor) else ()
    given = {name: own.pop(name) for name in names if name in own}
    if isinstance(core, gymnasium.Env | VectorEnv) and core.spec:
        given |= core.spec.kwargs
    for name, value in list(given.items()):
        if callable(value):
            own[name] = given.pop(name)
        elif hasattr(value, "__dict__") and not (_members(value) or isinstance(value, tf.Tensor | tf.Variable)):
            own[name] = _attributes(given.pop(name))
    active = [each for each in all_wrappers(task) if not _PASSIVE_WRAPPERS.search(type(each).__name__)]
    own |= {type(each).__name__: _attributes(each) for each in active}
    own["wrappers"] = " ".join(type(each).__name__ for each in active)
    if type(model := own.pop("model", None)).__name__ == "MjModel":
        given |= {name: functools.reduce(getattr, name.split("."), model) for name in _MUJOCO}
    elif model is not None:
        own["model"] = model
    arguments, attributes = (dict(itertools.islice(_entries("", each, _DEPTH), _MOST_ENTRIES)) for each in (given, own))
    return {"arguments": arguments | _probe(core), "attributes": attributes}


def _attributes(thing: Any) -> dict[str, Any]:
    """Those of an object and of its class, without leading underscores."""
    members = {**vars(type(thing)), **getattr(thing, "__dict__", {})}
    methods = {name for name, each in vars(type(thing)).items() if hasattr(each, "__get__")}
    return {name.lstrip("_"): members[name] for name in members if name not in methods and not name.startswith("__")}


def _entries(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    """The plain values in `value`, as short texts by their dotted names."""
    if value is None or isinstance(value, bool | int | float | np.generic):
        plain = value.item() if isinstance(value, np.generic) else value
        yield name, str(plain).removesuffix(".0")
    elif isinstance(value, str | os.PathLike):
        text = str(value)
        text = os.path.basename(text) if os.path.isabs(text) else text  # noqa: PTH117, PTH119
        yield name, repr(text) if len(text) <= 80 else _checksum(text.encode(errors="replace"))
    elif (array := _numbers(value)) is not None:
        yield name, str(array.astype(float).tolist()) if array.size <= 6 else _checksum(_spread_sample(array))
    elif depth:
        for key, member in itertools.islice(_members(value).items(), _MOST_ENTRIES):
            if isinstance(key, str | int) and not _INCIDENTAL.search(str(key)):
                yield from _entries(f"{name}.{key}".lstrip("."), member, depth - 1)


def _numbers(value: Any) -> np.ndarray | None:
    if isinstance(value, list | tuple) and (
        len(value) > _MOST_NUMBERS or any(hasattr(each, "nbytes") and each.nbytes > 8 for each in value[:1])
    ):
        return None  # It may be a data set, which one array would copy.
    if isinstance(value, np.ndarray | list | tuple | tf.Tensor | tf.Variable):
        with contextlib.suppress(ValueError, TypeError, NotImplementedError):  # It is ragged, or symbolic.
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else None
    return None


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:_MOST_ENTRIES]))
    if isinstance(value, functools.partial):
        return {"args": value.args, **value.keywords}
    if inspect.isfunction(value):
        members = {"defaults": value.__defaults__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The name is not bound yet.
                members[name] = cell.cell_contents
        return members
    return _attributes(value) if dataclasses.is_dataclass(value) or type(value).__name__.endswith("Namespace") else {}


def _spread_sample(array: np.ndarray) -> np.ndarray:
    """All entries of a small array, and some from all over a large one, which may be mapped from a disk."""
    return array.flat[:: array.size // _MOST_NUMBERS | 1]


def _checksum(data: Any) -> str:
    return f"crc {zlib.crc32(data):08x}"


def _probe(task: Any) -> dict[str, list[float]]:
    """A control problem's functions at a few fixed points."""
    if not isinstance(task, ControlProblem):
        return {}
    count = 3
    starts = draw_states(task, count, make_seed(0))
    x = starts * (1 + 0.1 * tf.cast(normal(starts.shape, make_seed(1)), task.dtype)) + 0.01
    u = tf.cast(normal([count, task.action_size], make_seed(2)), task.dtype)
    dynamics, cost = rates(task, tf.constant([0.1, 0.5, 0.9], task.dtype) * task.horizon, x, u)
    values = {"initial_states": starts, "dynamics": dynamics, "cost": cost, "terminal_cost": final_cost(task, x)}
    # Sums over the states, with unequal weights, keep the record small.
    weighted = {name: np.reshape(each, [count, -1]) for name, each in values.items()}
    return {name: np.nan_to_num(each @ np.linspace(1, 2, each.shape[1])).tolist() for name, each in weighted.items()}
