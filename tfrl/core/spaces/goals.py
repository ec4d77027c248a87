"""Where an observation holds the goal that is wanted and the one that is reached. Nothing here needs TensorFlow."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from gymnasium import Space, spaces

from tfrl.core.spaces.nests import SIMPLE_SPACES
from tfrl.core.spaces.observations import Observations

T = TypeVar("T")

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"


class GoalLayout(NamedTuple):
    """The places of the two goals among the leaves of an observation. A goal is a tuple of leaves too.

    Attributes:
        info_keys: The entries of `info` by which goals are judged. If there are any, their values are one more leaf of
            a rollout's `next_observation`, with NaN where a step has none.
    """

    achieved_places: tuple[int, ...]
    desired_places: tuple[int, ...]
    info_keys: tuple[str, ...] = ()

    def achieved(self, observation: Sequence[T]) -> tuple[T, ...]:
        """The goal that an observation has reached."""
        return tuple(observation[place] for place in self.achieved_places)

    def desired(self, observation: Sequence[T]) -> tuple[T, ...]:
        """The goal that it asks for."""
        return tuple(observation[place] for place in self.desired_places)

    def asking_for(self, goal: Sequence[T], observation: Sequence[T]) -> tuple[T, ...]:
        """The observation with another desired goal."""
        replaced = dict(zip(self.desired_places, goal, strict=True))
        return tuple(replaced.get(place, leaf) for place, leaf in enumerate(observation))


def has_goals(space: Space | None) -> bool:
    """Whether an observation space has both keys."""
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= space.spaces.keys()


def goal_layout(observations: Observations) -> GoalLayout:
    """The layout of a space that `has_goals`. It raises unless one goal can stand in for the other."""
    places: dict[str, list[int]] = {ACHIEVED: [], DESIRED: []}
    forms: dict[str, list[object]] = {ACHIEVED: [], DESIRED: []}
    for place, leaf in enumerate(observations.leaves):
        key, *inner_path = leaf.path
        if key not in places:
            continue
        if not isinstance(leaf.space, SIMPLE_SPACES):
            raise ValueError(f"{key} holds {leaf.space}. Make a goal of arrays with fixed shapes.")
        places[key].append(place)
        forms[key].append((inner_path, leaf.shape, leaf.dtype))
    if forms[ACHIEVED] != forms[DESIRED]:
        raise ValueError(f"{ACHIEVED} and {DESIRED} differ in shape or dtype. Give both the same space.")
    return GoalLayout(tuple(places[ACHIEVED]), tuple(places[DESIRED]))
