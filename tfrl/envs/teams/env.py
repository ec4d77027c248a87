"""A team as one Gymnasium environment, with joint spaces and the sum of the rewards. Nothing here needs TensorFlow."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from tfrl.core.spaces.mask_sources import MaskReader, observed_mask_keys
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.masks import check_mask_width
from tfrl.core.spaces.nests import Nest, parts_of
from tfrl.core.spaces.observations import MASK_KEY
from tfrl.core.spaces.sets import Pick
from tfrl.core.spaces.teams import ABSENT, JOINING, PRESENT, Team
from tfrl.envs.teams.members import Members, View
from tfrl.envs.teams.stakes import Stakes


class TeamEnv(gymnasium.Env):
    """Plays `members` in the team's `joint_spaces`. An absent member shows a blank, and its action is dropped.

    Attributes:
        masked: The members whose spaces hold a mask, or that have had one so far.
        stakes: What the rewards have shown of whether the members cooperate.
    """

    def __init__(self, members: Members) -> None:
        self._members = members
        self.spec = getattr(members.env, "spec", None)
        self.team = Team.of(members.observation_spaces, members.action_spaces)
        self.observation_space, self.action_space = self.team.joint_spaces()
        if any(isinstance(part, Pick) for _, part in parts_of(self.action_space)):
            raise TypeError("A team's members cannot Pick. Give them a Discrete action with a mask.")
        self._readers = list(map(MaskReader, members.observation_spaces, members.action_spaces))
        self._blanks = [self.team.blank(group) for group in self.team.group_numbers]
        self._acting: list[int] = []
        declared = map(observed_mask_keys, members.observation_spaces, members.action_spaces)
        self.masked = {member for member, keys in enumerate(declared) if keys}
        self.stakes = Stakes()

    @property
    def unwrapped(self) -> Any:
        return self._members.env.unwrapped

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Nest, dict[str, Any]]:
        self._acting = []
        self.stakes.begin()
        return self._show(self._members.reset(seed), {}, final=False)

    def step(self, action: Nest) -> tuple[Nest, float, bool, bool, dict[str, Any]]:
        by_member = dict(zip(self.team.acting_order, action, strict=True))
        outcome = self._members.step({member: by_member[member] for member in self._acting})
        final = outcome.terminated or outcome.truncated
        rewards = self._checked(outcome.rewards)
        self.stakes.add(rewards, final=final)
        observation, info = self._show(outcome.views, outcome.info, final=final)
        return observation, float(rewards.sum()), outcome.terminated, outcome.truncated, info

    def close(self) -> None:
        self._members.env.close()

    def _checked(self, given: Any) -> np.ndarray:
        require_unmasked("A member's reward", given)
        try:
            rewards = np.array([np.asarray(each).item() + 0.0 for each in given])
        except (TypeError, ValueError):
            rewards = np.zeros(0)
        if isinstance(given, Mapping) or len(rewards) != self.team.size:
            raise TypeError(f"Each step must pay one number to each of the {self.team.size} members, not {given!r}.")
        return rewards

    def _show(self, views: dict[int, View], info: dict[str, Any], *, final: bool) -> tuple[Nest, dict[str, Any]]:
        observations = list(self._blanks)
        status = np.full(self.team.size, ABSENT)
        masks = {}
        for member, view in views.items():
            observations[member] = view.observation
            status[member] = PRESENT if member in self._acting else JOINING
            masks[member] = self._mask(member, view, final=final)
        self._acting = sorted(views)
        if self.masked:
            parts = [masks[member] if member in masks else self._all(member) for member in self.team.acting_order]
            info = {**info, MASK_KEY: np.concatenate(parts)}
        return {"members": tuple(observations), "status": status}, info

    def _mask(self, member: int, view: View, *, final: bool) -> np.ndarray:
        mask = self._readers[member].read(view.observation, view.info, final=final)
        if mask is None or not mask.size:
            if member in self.masked and not final:
                raise ValueError(f"Member {member} has action masks, but none at this step. Give it one at each.")
            return self._all(member)
        check_mask_width(mask.shape, self._mask_sizes(member))
        self.masked.add(member)
        return mask

    def _all(self, member: int) -> np.ndarray:
        return np.ones(sum(self._mask_sizes(member)), bool)

    def _mask_sizes(self, member: int) -> list[int]:
        return self.team.mask_sizes[self.team.group_numbers[member]]
