"""Spaces as JSON data, for checkpoints and exports."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces


def describe_space(space: Any, *, ordered: bool = False) -> dict[str, Any]:
    """A supported space as JSON data. Equal spaces give equal data, unless it is to keep the order of their keys."""
    if isinstance(space, spaces.Dict):
        keys = space.spaces if ordered else sorted(space.spaces, key=str)
        return {"kind": "Dict", "entries": [[key, describe_space(space[key], ordered=ordered)] for key in keys]}
    if isinstance(space, spaces.Tuple):
        return {"kind": "Tuple", "entries": [describe_space(each, ordered=ordered) for each in space.spaces]}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "shape": list(space.shape)}
    if isinstance(space, spaces.Discrete):
        return {"kind": "Discrete", "dtype": str(space.dtype), "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"n": space.nvec.tolist(), "start": space.start.tolist()}
        return {"kind": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
    bounds = {"low": _describe_bound(space.low), "high": _describe_bound(space.high)}
    return {"kind": "Box", "dtype": str(space.dtype), "shape": list(space.shape), **bounds}


def build_space(data: dict[str, Any]) -> Space:
    """The inverse of `describe_space`."""
    match data["kind"]:
        case "Dict":
            return spaces.Dict([(key, build_space(each)) for key, each in data["entries"]])
        case "Tuple":
            return spaces.Tuple(map(build_space, data["entries"]))
        case "MultiBinary":
            return spaces.MultiBinary(data["shape"][0] if len(data["shape"]) == 1 else data["shape"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data["start"], dtype=data["dtype"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["n"], start=data["start"], dtype=data["dtype"])
    low, high = (_build_bound(data[key], data["shape"], data["dtype"]) for key in ("low", "high"))
    return spaces.Box(low, high, dtype=data["dtype"])


def _describe_bound(bound: np.ndarray) -> list[Any]:
    """The entries, or just one if all are equal. JSON has no infinity, so that is text."""
    entries = bound.ravel()[:1] if (bound == bound.ravel()[:1]).all() else bound.ravel()
    return [each if np.isfinite(each) else str(each) for each in entries.tolist()]


def _build_bound(entries: list[Any], shape: list[int], dtype: str) -> np.ndarray:
    return np.resize(np.array([float(each) if isinstance(each, str) else each for each in entries], dtype), shape)
