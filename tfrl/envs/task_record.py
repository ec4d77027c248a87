"""What a run remembers of its task, so that another task of the same name is noticed."""

import contextlib
import dataclasses
import datetime
import enum
import functools
import inspect
import itertools
import os
import re
import sysconfig
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfrl.envs.adapters.vector import all_wrappers

_DEPTH = 4
_MOST_ENTRIES = 500
_MOST_NUMBERS = 2**16
#: Names of what is not part of a task.
_INCIDENTAL = re.compile(
    r"((env|random|np_random|rng)_)?seed|verbose|debug|device|logger|pid|(\w+_)?(port|space)|spec|metadata|saved_kwargs"
    r"|fullpath|run_name|\w*(render|ezpickle)\w*|(log|out|output|save|te?mp|video|run)_?(dir|path|file|folder)"
)
_PASSIVE_WRAPPERS = re.compile(r"Record|Render|OrderEnforcing|PassiveEnvChecker|DictInfoToList|AssertOutOfBounds")
_LABEL = re.compile(r"['\"]|True|False")
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
_MUJOCO = (
    *("opt.gravity", "opt.timestep", "opt.wind", "opt.density", "opt.viscosity"),
    *("body_mass", "body_inertia", "geom_size", "geom_friction", "dof_damping", "jnt_stiffness", "actuator_gear"),
)

Probe = Callable[[Any], dict[str, list[float]]]


class TaskRecord:
    """The parameters of a task, as far as they show in its objects.

    The numbers among its arguments, MuJoCo's constants and a problem's values at fixed points are surely the task's.
    Any other attribute may be state, a label or a switch for logging. Either kind counts only if it agrees among the
    copies, and has not changed since the start.

    Args:
        copies: One or more of the task's environments, games or problems, before they are first used.
        probe: Gives the values of a task's functions at fixed points, by name.
    """

    def __init__(self, copies: Sequence[Any], probe: Probe | None = None) -> None:
        self._probe = probe
        self._task = copies[0]
        first, *others = (_parameters(each, probe) for each in copies[:2])
        self._start = {kind: _agreeing(first[kind], *(each[kind] for each in others)) for kind in first}

    def to_dict(self) -> dict[str, dict[str, Any]]:
        """As JSON data."""
        now = _parameters(self._task, self._probe)
        return {kind: _agreeing(self._start[kind], now[kind]) for kind in now}

    def changes(self, stored: Mapping[str, Any] | None) -> dict[str, list[str]]:
        """How the task differs from a stored record, in words, under "arguments" and "attributes"."""
        start = differences(stored, self._start)
        now = differences(stored, _parameters(self._task, self._probe))
        return {kind: [start[kind][name] for name in start[kind] if name in now[kind]] for kind in start}


def differences(stored: Mapping[str, Any] | None, current: Mapping[str, Any] | None) -> dict[str, dict[str, str]]:
    """For each kind of parameter, those that two records both have, with different values."""
    found: dict[str, dict[str, str]] = {"arguments": {}, "attributes": {}}
    if not (stored and current):
        return found
    olds = stored["attributes"] | stored["arguments"]
    for name, new in (current["attributes"] | current["arguments"]).items():
        words = found["arguments" if name in stored["arguments"] and name in current["arguments"] else "attributes"]
        old = olds.get(name, new)
        if isinstance(old, list) and isinstance(new, list):  # Computed, and so rounded as the processor does.
            if np.shape(old) != np.shape(new) or not np.allclose(old, new, 1e-4, 1e-5 * np.abs(old).max()):
                words[name] = f"other {name}"
        elif old != new:
            words[name] = f"other {name}" if "crc" in f"{old}{new}" else f"{name}={new} (it was {old})"
    return found


def _agreeing(first: dict[str, Any], *others: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in first.items() if all(each.get(name) == value for each in others)}


def _parameters(task: Any, probe: Probe | None) -> dict[str, dict[str, Any]]:
    core = getattr(task, "unwrapped", task)
    if isinstance(core, SyncVectorEnv):
        core = core.envs[0].unwrapped
    own: dict[str, Any] = {"factory": core.env_fns[0]} if isinstance(core, AsyncVectorEnv) else _attributes(core)
    constructor = type(core).__init__
    names = inspect.signature(constructor).parameters if inspect.isfunction(constructor) else ()
    given = {name: own.pop(name) for name in names if name in own}
    if isinstance(core, gymnasium.Env | VectorEnv) and isinstance(core.spec, EnvSpec):
        given |= core.spec.kwargs
    for name, value in list(given.items()):
        if callable(value):
            own[name] = given.pop(name)
        elif hasattr(value, "__dict__") and not any(_entries(name, value, _DEPTH)):
            own[name] = _attributes(given.pop(name))
    active = [each for each in all_wrappers(task) if not _PASSIVE_WRAPPERS.search(type(each).__name__)]
    own |= {type(each).__name__: _attributes(each) for each in active}
    own["wrappers"] = " ".join(type(each).__name__ for each in active)
    if type(model := own.pop("model", None)).__name__ == "MjModel":
        given |= {name: functools.reduce(getattr, name.split("."), model) for name in _MUJOCO}
    elif model is not None:
        own["model"] = model
    arguments, attributes = (dict(itertools.islice(_entries("", each, _DEPTH), _MOST_ENTRIES)) for each in (given, own))
    labels = {name: arguments.pop(name) for name, text in list(arguments.items()) if _LABEL.match(text)}
    probed = probe(core) if probe else {}
    return {"arguments": arguments | probed, "attributes": attributes | labels}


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
    elif isinstance(value, str | os.PathLike | enum.Enum | datetime.date | datetime.timedelta):
        yield name, _brief(str(value))
    elif isinstance(value, set | frozenset):
        yield name, _brief(" ".join(sorted(" ".join(text for _, text in _entries("", each, depth)) for each in value)))
    elif (array := _numbers(value)) is not None:
        yield name, str(array.astype(float).tolist()) if array.size <= 6 else _checksum(_spread_sample(array))
    elif depth:
        if isinstance(value, dict | list | tuple) and name:
            yield name, f"{len(value)} entries"
        for key, member in itertools.islice(_members(value).items(), _MOST_ENTRIES):
            if isinstance(key, str | int | tuple | enum.Enum) and not _INCIDENTAL.fullmatch(str(key)):
                yield from _entries(f"{name}.{key}".lstrip("."), member, depth - 1)


def _numbers(value: Any) -> np.ndarray | None:
    is_list = isinstance(value, list | tuple)
    if is_list and (len(value) > _MOST_NUMBERS or any(isinstance(each, np.ndarray) for each in value[:1])):
        return None  # It may be a data set, which one array would copy.
    if is_list or isinstance(value, np.ndarray | tf.Tensor | tf.Variable) or type(value).__name__ == "Series":
        with contextlib.suppress(ValueError, TypeError, NotImplementedError):  # It is ragged, or symbolic.
            array = np.asarray(value)
            return array if array.dtype.kind in "biuf" else None
    return None


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value[:_MOST_ENTRIES]))
    if type(value).__name__ == "DataFrame":
        return {name: value[name] for name in value.columns[:_MOST_ENTRIES]}
    if isinstance(value, functools.partial):
        return {"args": value.args, **value.keywords}
    if inspect.isfunction(value):
        code = value.__code__
        members: dict[str, Any] = {
            "defaults": value.__defaults__,
            "constants": code.co_consts,
            "code": np.frombuffer(code.co_code, "B"),
        }
        for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # The name is not bound yet.
                members[name] = cell.cell_contents
        return members
    if dataclasses.is_dataclass(value):
        return {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    return _attributes(value) if type(value).__name__.endswith("Namespace") or _is_users(type(value)) else {}


def _is_users(kind: type) -> bool:
    """Whether a class is the user's own. The objects of libraries are full of handles and caches."""
    source = getattr(inspect.getmodule(kind), "__file__", None)
    return kind.__module__ == "__main__" or bool(source and not source.startswith(_LIBRARIES))


def _brief(text: str) -> str:
    return repr(text if len(text) <= 80 else _checksum(text.encode(errors="replace")))


def _spread_sample(array: np.ndarray) -> np.ndarray:
    """All entries of a small array, and some from all over a large one, which may be mapped from a disk."""
    return array.flat[:: array.size // _MOST_NUMBERS | 1]


def _checksum(data: Any) -> str:
    return f"crc {zlib.crc32(data):08x}"
