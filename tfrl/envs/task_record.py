"""What a run remembers of its task, so that a warning can say how a task of the same name differs."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import SyncVectorEnv

from tfrl.envs.adapters.vector import all_wrappers

#: A name that ends in one of these words tells runs apart, not tasks.
_INCIDENTAL = ("seed", "port", "pid", "verbose", "debug")
_LARGEST_ARRAY = 6

#: A number as text, or the values of a function at fixed points.
Parameters = dict[str, str | list[float]]
Probe = Callable[[Any], dict[str, list[float]]]


class TaskRecord:
    """The numbers that a task holds as attributes, and its time limit.

    Its "arguments" are surely parameters: those that its constructor or `gymnasium.make` takes, and what `probe` gives.
    Its other "attributes" may be state. Either counts only if it agrees among the copies, and has not changed since
    the start.

    Args:
        copies: One or more of the task's environments, games or problems, before they are first used.
        probe: Gives the values of a task's functions at fixed points, by name.
    """

    def __init__(self, copies: Sequence[Any], probe: Probe | None = None) -> None:
        self._probe = probe
        self._task = copies[0]
        self._start = _parameters(self._task, probe)
        if len(copies) > 1:
            self._start = _agreeing(self._start, _parameters(copies[1], probe))

    def to_dict(self) -> dict[str, Parameters]:
        """As JSON data."""
        return _agreeing(self._start, _parameters(self._task, self._probe))

    def changes(self, stored: Mapping[str, Parameters] | None) -> dict[str, list[str]]:
        """How the task differs from a stored record, in words, under "arguments" and "attributes"."""
        at_start = differences(stored, self._start)
        now = differences(stored, _parameters(self._task, self._probe))
        return {kind: [words for name, words in at_start[kind].items() if name in now[kind]] for kind in at_start}


def differences(
    stored: Mapping[str, Parameters] | None, current: Mapping[str, Parameters] | None
) -> dict[str, dict[str, str]]:
    """For each kind of parameter, those that two records both have, with different values, in words."""
    found: dict[str, dict[str, str]] = {"arguments": {}, "attributes": {}}
    if not (stored and current):
        return found
    for kind, words in found.items():
        for name, new in current[kind].items():
            old = stored[kind].get(name, new)
            if isinstance(old, list) and isinstance(new, list):
                if not _nearly_equal(old, new):
                    words[name] = f"other {name}"
            elif old != new:
                words[name] = f"{name}={new} (it was {old})"
    return found


def _nearly_equal(old: list[float], new: list[float]) -> bool:
    """Probes are computed, and each processor rounds in its own way."""
    return len(old) == len(new) and np.allclose(old, new, rtol=1e-4, atol=1e-5 * np.abs(old).max())


def _agreeing(first: dict[str, Parameters], second: dict[str, Parameters]) -> dict[str, Parameters]:
    return {
        kind: {name: value for name, value in first[kind].items() if second[kind].get(name) == value} for kind in first
    }


def _parameters(task: Any, probe: Probe | None) -> dict[str, Parameters]:
    core = getattr(task, "unwrapped", task)
    if isinstance(core, SyncVectorEnv):
        core = core.envs[0].unwrapped

    members = {**vars(type(core)), **getattr(core, "__dict__", {})}
    attributes = {name.lstrip("_"): value for name, value in members.items() if not name.startswith("__")}
    for wrapper in all_wrappers(task):
        if isinstance(wrapper, gymnasium.wrappers.TimeLimit):
            attributes["TimeLimit.max_episode_steps"] = wrapper._max_episode_steps  # noqa: SLF001

    constructor = type(core).__init__
    argument_names = inspect.signature(constructor).parameters if inspect.isfunction(constructor) else {}
    arguments = {name: attributes.pop(name) for name in argument_names if name in attributes}
    if isinstance(spec := attributes.get("spec"), EnvSpec):
        arguments |= spec.kwargs

    record = {"arguments": _numbers_as_text(arguments), "attributes": _numbers_as_text(attributes)}
    if probe:
        record["arguments"].update(probe(core))
    return record


def _numbers_as_text(values: Mapping[str, object]) -> Parameters:
    """Those of the values that are a number or a small array. As text, NaN equals itself and survives JSON."""
    texts: Parameters = {}
    for name, value in values.items():
        if name.rpartition("_")[2] in _INCIDENTAL:
            continue
        if isinstance(value, bool | int | float):
            texts[name] = str(value).removesuffix(".0")
        elif isinstance(value, np.number):
            texts[name] = str(value.item()).removesuffix(".0")
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size <= _LARGEST_ARRAY:
            texts[name] = str(value.astype(float).tolist())
    return texts
