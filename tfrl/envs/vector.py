"""A user's own `VectorEnv` as a group, in any autoreset mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.envs.groups import MaskedObservation, Snapshot, StepResult, replace_rows, scalars, stack_observations
from tfrl.spaces.masks import flat_mask
from tfrl.spaces.observations import MASK_KEY, Observations


class VectorGroup:
    """Finds the real successor of each step, wherever the autoreset mode puts it."""

    def __init__(self, env: VectorEnv, *, owned: bool) -> None:
        self._env = env
        self._owned = owned
        self.num_envs = env.num_envs
        self.observations = Observations(env.single_observation_space)
        self.action_space = env.single_action_space
        # Vector environments of one class can share a metadata dict, so the attribute is more reliable.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared))
        self._resetting = np.zeros(env.num_envs, bool)

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        self._resetting = np.zeros(self.num_envs, bool)
        seed: Any = list(seeds) if type(self._env) in (SyncVectorEnv, AsyncVectorEnv) else seeds[0]
        return self._observed(*self._env.reset(seed=seed))

    def step(self, actions: np.ndarray) -> tuple[StepResult, MaskedObservation]:
        try:
            observation, reward, terminated, truncated, info = self._env.step(actions)
        except (EOFError, ConnectionError) as error:
            raise RuntimeError("A worker process of the vector environment died. Make a new environment.") from error
        valid = ~self._resetting
        count = self.num_envs
        terminated = scalars("terminated", terminated, bool, count) & valid
        truncated = scalars("truncated", truncated, bool, count) & valid
        reward = np.where(valid, scalars("reward", reward, np.float32, count), np.float32(0))
        successor = current = self._observed(observation, info)
        ended = terminated | truncated
        rows = np.flatnonzero(ended)
        if self._mode is AutoresetMode.NEXT_STEP:
            self._resetting = ended
            current = MaskedObservation(current.observation, current.action_mask | ended[:, None])
        elif rows.size and self._mode is AutoresetMode.SAME_STEP:
            final = [(info["final_obs"][row], _mask_info(info.get("final_info", {}), row)) for row in rows]
            successor = replace_rows(current, rows, stack_observations(self.observations, self.action_space, final))
        elif rows.size:
            fresh = self._observed(*self._env.reset(options={"reset_mask": ended}))
            fresh = MaskedObservation(tuple(leaf[rows] for leaf in fresh.observation), fresh.action_mask[rows])
            current = replace_rows(successor, rows, fresh)
        return StepResult(successor, reward, terminated, truncated, valid), current

    def snapshot(self) -> list[Snapshot | None]:
        return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> None:
        raise ValueError("The state of a VectorEnv cannot be set.")

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _observed(self, observation: Any, info: dict[str, Any]) -> MaskedObservation:
        batch = (self.num_envs,)
        leaves = self.observations.arrays(self.observations.split(observation), batch)
        mask = (observation if self.observations.holds_mask else info).get(MASK_KEY)
        if mask is None:
            return MaskedObservation(leaves, np.zeros((*batch, 0), bool))
        if isinstance(mask, np.ndarray) and mask.dtype == object:
            rows = [None if each is None else flat_mask(each, self.action_space) for each in mask]
            missing = np.zeros_like(next(each for each in rows if each is not None))
            mask = np.stack([missing if each is None else each for each in rows])
        return MaskedObservation(leaves, flat_mask(mask, self.action_space, batch).reshape(*batch, -1))


def _mask_info(info: dict[str, Any], row: np.integer) -> dict[str, Any]:
    return {MASK_KEY: info[MASK_KEY][row]} if MASK_KEY in info else {}
