"""How large a game, and a batch of its hands, may be."""

import math
from typing import Annotated, Protocol

from tfrl.core.settings import Range, checked
from tfrl.core.spaces.leaves.members import Members
from tfrl.core.spaces.observations import Observations
from tfrl.games.game import PlayerCount

ActionCount = Annotated[int, Range(1, 2**24)]
MAX_BATCH_NUMBERS = 2**27


class Sized(Protocol):
    """A game, or a batch of its hands."""

    name: str
    num_players: int
    num_actions: int
    observations: Observations


def most_hands(game: Sized) -> int:
    """How many hands fit in one batch. Raises if the game has a set, or too many players or actions for even one."""
    checked(f"The number of players of {game.name}", game.num_players, PlayerCount)
    checked(f"The number of actions of {game.name}", game.num_actions, ActionCount)
    for leaf in game.observations.leaves:
        if isinstance(leaf, Members):
            raise TypeError(f"{leaf.name} of {game.name} is a Sequence, which a game cannot have. Pad it to a Box.")
    numbers = game.num_actions + sum(math.prod(leaf.shape) for leaf in game.observations.leaves)
    return MAX_BATCH_NUMBERS // numbers


def require_room(game: Sized, num_envs: int) -> None:
    """Raises unless so many hands fit in one batch."""
    if num_envs > (most := most_hands(game)):
        raise ValueError(
            f"The observations and masks of {num_envs:,} hands of {game.name} hold over {MAX_BATCH_NUMBERS:,} "
            f"numbers. Lower num_envs to {most:,} or less."
        )
