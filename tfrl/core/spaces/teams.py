"""The spaces of a team: each member's own, those of its policy, and those of all members at once."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gymnasium import Space, spaces

from tfrl.core.spaces.descriptions import build_space, describe_space
from tfrl.core.spaces.masks import branch_sizes
from tfrl.core.spaces.nests import Nest, parts_of
from tfrl.core.spaces.observations import MASK_KEY, Observations

#: A member's status in a joint observation. It is joining at its first step, and at the first after an absence.
ABSENT = 0
PRESENT = 1
JOINING = 2


class Group(NamedTuple):
    """The members that have equal spaces, and so share a network."""

    observation_space: Space
    action_space: Space
    members: tuple[int, ...]

    @property
    def box_entries(self) -> int:
        """How many entries of a member's action belong to a Box."""
        return sum(math.prod(part.shape) for _, part in parts_of(self.action_space) if isinstance(part, spaces.Box))


@dataclasses.dataclass(frozen=True)
class Team:
    """Members that act at once, for one return.

    Attributes:
        groups: In the order of their first members.
        masked: The members that are known to get action masks.
    """

    groups: tuple[Group, ...]
    masked: tuple[int, ...] = ()

    @classmethod
    def of(cls, observation_spaces: Sequence[Space], action_spaces: Sequence[Space]) -> "Team":
        """The team whose members have these spaces."""
        pairs = list(zip(observation_spaces, action_spaces, strict=True))
        members_by_first: dict[int, list[int]] = {}
        for member, pair in enumerate(pairs):
            members_by_first.setdefault(pairs.index(pair), []).append(member)
        return cls(tuple(Group(*pairs[first], tuple(members)) for first, members in members_by_first.items()))

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self.group_numbers)

    @functools.cached_property
    def group_numbers(self) -> list[int]:
        """For each member, the number of its group."""
        by_member = {member: number for number, group in enumerate(self.groups) for member in group.members}
        return [by_member[member] for member in sorted(by_member)]

    @functools.cached_property
    def acting_order(self) -> list[int]:
        """The members as a joint action and its mask have them: group by group."""
        return [member for group in self.groups for member in group.members]

    def group_of(self, member: int) -> Group:
        """The group that has this member."""
        return self.groups[self.group_numbers[member]]

    @functools.cached_property
    def observations(self) -> list[Observations]:
        """Those of each group."""
        return [Observations(group.observation_space) for group in self.groups]

    @functools.cached_property
    def mask_sizes(self) -> list[list[int]]:
        """For each group, the sizes of the branches that a member's mask covers."""
        return [mask_sizes(group.action_space) for group in self.groups]

    def blank(self, group: int) -> Nest:
        """An observation that stands in for a missing one."""
        observations = self.observations[group]
        return observations.join([leaf.blank() for leaf in observations.leaves])

    def policy_spaces(self) -> tuple[Space, Space]:
        """What the policy observes and does: a member's own spaces, or Tuples with those of each group."""
        if len(self.groups) == 1:
            return self.groups[0].observation_space, self.groups[0].action_space
        observed = [_without_mask(group.observation_space) for group in self.groups]
        return spaces.Tuple(observed), spaces.Tuple([group.action_space for group in self.groups])

    def joint_spaces(self) -> tuple[spaces.Dict, spaces.Tuple]:
        """What training observes and does. The members' leaves come in their order, and their status last."""
        observed = [_without_mask(self.group_of(member).observation_space) for member in range(self.size)]
        status = spaces.MultiDiscrete([JOINING + 1] * self.size)
        actions = [self.group_of(member).action_space for member in self.acting_order]
        return spaces.Dict({"members": spaces.Tuple(observed), "status": status}), spaces.Tuple(actions)

    def group_bins(self, bins: tuple[int, ...] | None) -> list[tuple[int, ...] | None]:
        """Each group's share of the bins of the policy's action."""
        if bins is None:
            return [None] * len(self.groups)
        unused = iter(bins)
        return [tuple(next(unused) for _ in range(group.box_entries)) for group in self.groups]

    def joint_bins(self, bins: tuple[int, ...] | None) -> tuple[int, ...] | None:
        """The bins of a joint action, from those of the policy's."""
        if bins is None:
            return None
        shares = self.group_bins(bins)
        return tuple(count for member in self.acting_order for count in shares[self.group_numbers[member]] or ())

    def to_dict(self) -> dict[str, Any]:
        """As JSON data."""
        groups = [
            {
                "observation_space": describe_space(group.observation_space),
                "action_space": describe_space(group.action_space, ordered=True),
                "members": list(group.members),
            }
            for group in self.groups
        ]
        return {"groups": groups, "masked": list(self.masked)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Team":
        """The inverse of `to_dict`."""
        groups = [
            Group(build_space(each["observation_space"]), build_space(each["action_space"]), tuple(each["members"]))
            for each in data["groups"]
        ]
        return cls(tuple(groups), tuple(data["masked"]))


def mask_sizes(action_space: Space) -> list[int]:
    """The sizes of the branches that a member's mask covers."""
    return [size for _, part in parts_of(action_space) for size in branch_sizes(part)]


def _without_mask(space: Space) -> Space:
    """Inside another space, a mask would count as a feature."""
    if not isinstance(space, spaces.Dict):
        return space
    return spaces.Dict([(key, part) for key, part in space.spaces.items() if key != MASK_KEY])
