"""Spaces as JSON data, for checkpoints and exports."""

from gymnasium import Space, spaces

from tfrl.core.spaces.leaves import leaf_class, leaf_classes_by_kind
from tfrl.core.spaces.leaves.leaf import Description
from tfrl.core.spaces.sets import Pick


def describe_space(space: Space, *, ordered: bool = False) -> Description:
    """A supported space as JSON data. Equal spaces give equal data, unless it is to keep the order of their keys."""
    if isinstance(space, spaces.Dict):
        keys = list(space.spaces)
        if not ordered:
            keys.sort(key=str)
        entries = [[key, describe_space(space[key], ordered=ordered)] for key in keys]
        return {"kind": "Dict", "entries": entries}
    if isinstance(space, spaces.Tuple):
        members = [describe_space(member, ordered=ordered) for member in space.spaces]
        return {"kind": "Tuple", "entries": members}
    if isinstance(space, Pick):
        return {"kind": "Pick", "path": list(space.path), "most": space.most}
    return leaf_class(space, "the space").describe(space)


def build_space(description: Description) -> Space:
    """The inverse of `describe_space`."""
    kind = description["kind"]
    if kind == "Dict":
        return spaces.Dict([(key, build_space(member)) for key, member in description["entries"]])
    if kind == "Tuple":
        return spaces.Tuple([build_space(member) for member in description["entries"]])
    if kind == "Pick":
        return Pick(tuple(description["path"]), description["most"])
    return leaf_classes_by_kind()[kind].build(description)
