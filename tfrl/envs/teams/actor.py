"""A team's policy as `evaluate` plays it: each member by itself."""

import numpy as np

from tfrl.core.spaces.nests import Nest
from tfrl.core.spaces.teams import ABSENT, JOINING, Team
from tfrl.policies.policy import Policy, require_spaces


class TeamActor:
    """An `Actor` for one `TeamEnv`. It raises if the policy does not fit that team."""

    def __init__(self, policy: Policy, team: Team, deterministic: bool | None) -> None:
        own = policy.interface.team
        assert own
        if own.group_numbers != team.group_numbers:
            raise ValueError(
                f"The policy is for {own.size} members in the groups {[group.members for group in own.groups]}, but "
                f"this task has {team.size} in {[group.members for group in team.groups]}. Train one for this team."
            )
        require_spaces(policy, *team.policy_spaces())
        self._policy = policy
        self._team = team
        self._deterministic = deterministic
        self._widths = [sum(team.mask_sizes[team.group_numbers[member]]) for member in team.acting_order]

    def begin(self, seed: int, batch: int | None = None) -> None:
        self._states: dict[int, np.ndarray] = {}
        # Gymnasium draws from the plain seed's stream, so the policy must not.
        (self._generator,) = np.random.default_rng(seed).spawn(1)

    def act(self, observation: Nest, mask: np.ndarray | None) -> Nest:
        if mask is None:
            mask = np.ones(sum(self._widths), bool)
        masks = np.split(mask, np.cumsum(self._widths)[:-1])
        actions: list[Nest | None] = []
        for member, own_mask in zip(self._team.acting_order, masks, strict=True):
            status = observation["status"][member]
            if status == ABSENT:
                actions.append(None)
                continue
            if status == JOINING:
                self._states[member] = self._policy.initial_state()
            action, self._states[member] = self._policy.step(
                observation["members"][member],
                self._states[member],
                action_mask=own_mask if own_mask.size else None,
                deterministic=self._deterministic,
                seed=self._generator,
                player=member,
            )
            actions.append(action)
        return tuple(actions)
