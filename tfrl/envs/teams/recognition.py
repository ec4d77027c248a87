"""Telling a team from other tasks, and trying one out before training. Nothing here needs TensorFlow."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masks import branch_sizes
from tfrl.core.spaces.nests import SIMPLE_SPACES, Nest, nested, parts_of
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.core.spaces.sets import Pick
from tfrl.core.spaces.teams import Team, mask_sizes
from tfrl.envs.adapters.diagnosis import require_env
from tfrl.envs.teams.env import TeamEnv
from tfrl.envs.teams.members import Members, ParallelMembers, TupleMembers, is_pettingzoo

_TRIAL_STEPS = 300
_MOST_TRIAL_STEPS = 3_000

Reader: TypeAlias = Callable[[Any], Members]


def reader_of(env: Any) -> Reader | None:
    """What reads `env` if it is a team. One with Tuples of equal length as its spaces takes a step, to show that."""
    if is_pettingzoo(env, ("ParallelEnv",)):
        return ParallelMembers
    if not TupleMembers.fits(env):
        return None
    require_env(env)
    parts = [part for _, part in parts_of(env.action_space)]
    if not all(isinstance(part, SIMPLE_SPACES) and not isinstance(part, Pick) for part in parts):
        return None

    members = TupleMembers(env)
    actions = {}
    for member, view in members.reset(seed=0).items():
        space = members.action_spaces[member]
        mask = MaskReader(members.observation_spaces[member], space).read(*view)
        actions[member] = _RandomActions(space).draw(mask)
    rewards = members.step(actions).rewards
    if isinstance(rewards, Mapping) or np.asarray(rewards, object).size > 1:
        return TupleMembers
    return None


def make_team(reader: Reader, make: Callable[[], Any]) -> TeamEnv:
    """A new environment from `make`, as a team."""
    return TeamEnv(reader(make()))


def tried_team(env: TeamEnv) -> Team:
    """Plays at random until the rewards show that the members cooperate, and gives the team with its `masked` members.

    A game between opponents raises here, or else in training if its episodes are too long for that.
    """
    actions = _RandomActions(env.action_space)
    info: Mapping[str, Any]
    _, info = env.reset(seed=0)
    for step in range(1, _MOST_TRIAL_STEPS + 1):
        _, _, terminated, truncated, info = env.step(actions.draw(info.get(MASK_KEY)))
        if env.stakes.cooperates or (step >= _TRIAL_STEPS and not env.stakes.in_doubt):
            break
        if terminated or truncated:
            _, info = env.reset()
    env.stakes.require_no_fixed_prize()
    return dataclasses.replace(env.team, masked=tuple(sorted(env.masked)))


class _RandomActions:
    """Draws the same legal actions in every run, and leaves the generator of the user's space alone."""

    def __init__(self, space: Space) -> None:
        self._space = copy.deepcopy(space)
        self._space.seed(0)
        self._generator = np.random.default_rng(0)

    def draw(self, mask: np.ndarray | None) -> Nest:
        sizes = mask_sizes(self._space)
        if mask is None or mask.shape != (sum(sizes),):  # Training explains a mask of another shape.
            return self._space.sample()
        scores = mask * (1 + self._generator.random(len(mask)))
        branches = iter(np.split(scores, np.cumsum(sizes)[:-1]))
        values = {}
        for path, part in parts_of(self._space):
            if isinstance(part, spaces.Box):
                values[path] = part.sample()
                continue
            choices = [next(branches).argmax() for _ in branch_sizes(part)]
            value = np.reshape(choices, part.shape) + getattr(part, "start", 0)
            values[path] = value.astype(part.dtype)
        return nested(self._space, values)
