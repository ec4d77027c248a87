"""A member's own observation and mask as those that its team's policy takes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masks import Mask, check_mask_width, flat_mask
from tfrl.core.spaces.nests import Nest
from tfrl.core.spaces.teams import Team


class MemberCall(NamedTuple):
    """An observation and a mask in the team's `policy_spaces`, and the group whose part of the action is wanted.

    That is None if there is only one group, whose spaces are the policy's.
    """

    observation: Nest
    mask: Mask | None
    group: int | None


def member_call(team: Team, observation: Nest, mask: Mask | None, player: ArrayLike | None) -> MemberCall:
    """The call for one member, or for a batch of members of one group."""
    members = np.asarray(player)
    if members.dtype.kind not in "iu":
        raise TypeError(f"This policy serves a team: pass player=, a member from 0 to {team.size - 1}, not {player!r}.")
    if ((members < 0) | (members >= team.size)).any():
        raise ValueError(f"player must be a member from 0 to {team.size - 1}, not {player!s}.")
    numbers = {team.group_numbers[member] for member in members.ravel()} or {0}
    if len(numbers) > 1:
        raise ValueError(f"The members {player!s} have different spaces, so they cannot share a batch. Call for each.")
    (number,) = numbers

    group = team.groups[number]
    own = team.observations[number]
    batch_shape = own.leaves[0].batch_shape(own.split(observation)[0])
    sizes = team.mask_sizes[number]
    if mask is None and 0 not in batch_shape:
        mask = MaskReader(group.observation_space, group.action_space).read(observation, {}, batch_shape)
    if mask is not None:
        mask = flat_mask(mask, group.action_space, batch_shape)
        check_mask_width(mask.shape, sizes)
    elif team.masked and not np.isin(members, team.masked).any():
        mask = np.ones(sum(sizes), bool)
    if len(team.groups) == 1:
        return MemberCall(observation, mask, None)

    # The other groups' networks get blanks, and what they give is dropped.
    parts = []
    for other in team.observations:
        blanks = [np.broadcast_to(leaf.blank(), batch_shape + leaf.shape) for leaf in other.leaves]
        parts.append(other.join(blanks))
    parts[number] = observation
    if mask is not None:
        masks = [np.ones((*mask.shape[:-1], sum(each)), bool) for each in team.mask_sizes]
        masks[number] = mask
        mask = np.concatenate(masks, axis=-1)
    return MemberCall(tuple(parts), mask, number)


def choices_of_group(team: Team, group: int, bins: tuple[int, ...] | None) -> slice:
    """Where a group's choices lie among those of the policy's action."""
    shares = team.group_bins(bins)
    counts = [sum(sizes) + sum(share or ()) for sizes, share in zip(team.mask_sizes, shares, strict=True)]
    start = sum(counts[:group])
    return slice(start, start + counts[group])
