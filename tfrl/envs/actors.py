"""What `evaluate` plays in an environment, a policy or a plain function, behind one protocol."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.actions import actions_of, native_actions
from tfrl.core.spaces.masks import check_mask_width
from tfrl.core.spaces.nests import row_of
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.sets import with_set_limits
from tfrl.policies.plain_function import PlainFunction
from tfrl.policies.policy import Policy, mask_for, require_spaces

#: A policy, or a function from one observation to one action.
Playable = Policy | Callable[..., Any]


class Actor(Protocol):
    """Acts through one episode, or through a batch of them that begin together."""

    def begin(self, seed: int, batch: int | None = None) -> None:
        """Starts the episodes. `seed` decides its draws in them."""

    def act(self, observation: Any, mask: np.ndarray | None) -> Any:
        """An action of the task, or a batch of them."""


def actor_of(playable: Playable, observation_space: Space, action_space: Space, deterministic: bool | None) -> Actor:
    """The actor for a task with these spaces. It raises if a policy does not fit them."""
    if isinstance(playable, Policy):
        require_spaces(playable, observation_space, action_space)
        return _PolicyActor(playable, deterministic)
    return _FunctionActor(playable, observation_space, action_space)


class _PolicyActor:
    def __init__(self, policy: Policy, deterministic: bool | None) -> None:
        self._policy = policy
        self._deterministic = deterministic

    def begin(self, seed: int, batch: int | None = None) -> None:
        self._state = self._policy.initial_state(batch)
        # Gymnasium draws from the plain seed's stream, so the policy must not.
        (self._generator,) = np.random.default_rng(seed).spawn(1)

    def act(self, observation: Any, mask: np.ndarray | None) -> Any:
        mask = mask_for(self._policy, mask)
        action, self._state = self._policy.step(
            observation, self._state, action_mask=mask, deterministic=self._deterministic, seed=self._generator
        )
        return action


class _FunctionActor:
    def __init__(self, function: Callable[..., Any], observation_space: Space, action_space: Space) -> None:
        self._observations = Observations(with_set_limits(observation_space, action_space))
        self._actions = actions_of(action_space)
        self._picks = Picks(self._observations, action_space)
        self._function = PlainFunction(function, self._observations, self._actions)

    def begin(self, seed: int, batch: int | None = None) -> None:
        self._batch = batch

    def act(self, observation: Any, mask: np.ndarray | None) -> Any:
        leaves = self._observations.split(observation)
        if mask is None:
            masks = np.zeros((self._batch or 1, 0), bool)
        else:
            masks = np.atleast_2d(mask)
        if self._picks:
            stored = self._observations.arrays(leaves, (self._batch,) if self._batch else ())
            masks = self._picks.mask(stored if self._batch else [each[None] for each in stored], masks)
        if self._batch:
            parts = self._function.act([np.asarray(leaf) for leaf in leaves], masks)
            return self._as_actions(parts, masks)
        parts = [part[None] for part in self._function.act_once(leaves, masks[0])]
        return row_of(self._actions.space, self._as_actions(parts, masks), 0)

    def _as_actions(self, parts: list[np.ndarray], masks: np.ndarray) -> Any:
        actions = self._actions
        if masks.size:
            check_mask_width(masks.shape, actions.mask_sizes)
            allowed = actions.allows(masks, parts)
            legal = allowed.reshape(len(masks), -1).all(axis=1)
            if not legal.all():
                raise ValueError(
                    f"The function chose an action that the mask {masks[legal.argmin()].astype(int)} forbids. Give it "
                    "an argument named action_mask, and choose among what that allows."
                )
        bounded = list(map(_within_bounds, actions.parts.values(), parts))
        return native_actions(actions.space, actions.join(bounded))


def _within_bounds(space: Space, values: np.ndarray) -> np.ndarray:
    if not isinstance(space, spaces.Box):
        return values
    clipped = np.clip(values, space.low, space.high)
    if np.issubdtype(space.dtype, np.floating):
        return clipped
    return np.round(clipped)
