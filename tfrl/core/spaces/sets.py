"""The spaces by which a task says how large a set may grow, and that an action picks a member of it."""

from typing import Annotated

from gymnasium import Space, spaces

from tfrl.core.errors import suggestion
from tfrl.core.settings import Range, checked
from tfrl.core.spaces.nests import Path, members_of, parts_of, require_small_nest

#: The limit of a set for which the task states none.
DEFAULT_MOST = 64

Key = str | int | tuple[str | int, ...] | None
_Most = Annotated[int, Range(1, 65_536)]


class Set(spaces.Sequence):
    """A `Sequence` of at most `most` members. A plain one may have 64, or as many as a `Pick` of it says."""

    def __init__(self, space: Space, most: int, *, stack: bool = False) -> None:
        super().__init__(space, stack=stack)
        self.most: int = checked("most", most, _Most)

    def __repr__(self) -> str:
        return f"Set({self.feature_space}, most={self.most}, stack={self.stack})"


class Pick(spaces.Discrete):
    """An action that picks a member of an observed set, by its place there. For an empty set it is 0.

    Args:
        key: That of the `Sequence` in the observation, a tuple of keys if it lies deeper, or None if it is the whole.
        most: How many members the set may have.

    Attributes:
        path: The keys that lead to the set.
    """

    def __init__(self, key: Key = None, most: int = DEFAULT_MOST) -> None:
        super().__init__(checked("most", most, _Most))
        self.most = int(self.n)
        self.path = _path_of(key)
        if not all(isinstance(each, str | int) for each in self.path):
            raise TypeError(f'Pick takes the key of a set in the observation, as in Pick("jobs"), not {key!r}.')

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pick) and (other.path, other.most) == (self.path, self.most)

    def __repr__(self) -> str:
        if not self.path:
            return f"Pick(most={self.most})"
        key = self.path[0] if len(self.path) == 1 else self.path
        return f"Pick({key!r}, most={self.most})"


def _path_of(key: Key) -> Path:
    if key is None:
        return ()
    if isinstance(key, tuple):
        return key
    return (key,)


def with_set_limits(observation_space: Space, action_space: Space) -> Space:
    """The observation space, with each `Sequence` that the action picks from as a `Set` of the Pick's limit."""
    require_small_nest(action_space, "action space")
    for _, part in parts_of(action_space):
        if isinstance(part, Pick):
            observation_space = _limited(observation_space, part.path, part)
    return observation_space


def _limited(space: Space, path: Path, pick: Pick) -> Space:
    if not path:
        return _picked_set(space, pick)
    key, *rest = path
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ValueError(
            f"{pick} names the key {key!r}, but {space} has no keys. Put the Sequence in a Dict under that key. For a "
            f"Sequence that is the whole observation, write Pick(most={pick.most})."
        )
    members = dict(members_of(space))
    if key not in members:
        hint = suggestion(str(key), map(str, members))
        raise ValueError(f"{pick} names the key {key!r}, which the observation space lacks. {hint}")
    members[key] = _limited(members[key], tuple(rest), pick)
    if isinstance(space, spaces.Dict):
        return spaces.Dict(list(members.items()))
    return spaces.Tuple(members.values())


def _picked_set(space: Space, pick: Pick) -> Set:
    if not isinstance(space, spaces.Sequence):
        raise TypeError(f"{pick} picks from {space}, which is no Sequence. Give it the key of one.")
    if isinstance(space, Set) and space.most != pick.most:
        raise ValueError(f"{pick} picks from a set that is also given most={space.most}. Make the limits equal.")
    return Set(space.feature_space, pick.most, stack=space.stack)
