"""A user's own `VectorEnv` as a group, in any autoreset mode."""

import contextlib
import copy
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorObservationWrapper

from tfrl.envs.groups import MaskedObservation, Snapshot, StepResult, replace_rows, scalars, stack_observations, widen
from tfrl.envs.infos import step_values
from tfrl.envs.snapshots import wrappers_of
from tfrl.math.seeds import make_seed
from tfrl.spaces.actions import actions_of, native_actions
from tfrl.spaces.masks import flat_mask
from tfrl.spaces.nests import map_parts, row_of
from tfrl.spaces.observations import MASK_KEY, Observations

#: Which environments of each vector environment will spend their next step on a reset.
_resetting: weakref.WeakKeyDictionary[VectorEnv, np.ndarray] = weakref.WeakKeyDictionary()
_PROBE_STEPS = 10


class VectorGroup:
    """Finds the real successor of each step, wherever the autoreset mode puts it."""

    def __init__(self, env: VectorEnv, *, owned: bool, info_keys: Sequence[str] = ()) -> None:
        self._info_keys = info_keys
        self._env = env
        self._core: Any = env.unwrapped
        self._owned = owned
        self.num_envs = env.num_envs
        self.objects = objects_of(env)
        self.observations = Observations(env.single_observation_space)
        self.action_space = env.single_action_space
        # Vector environments of one class can share a metadata dict, so the attribute is more reliable.
        declared = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(self._core, "autoreset_mode", declared))
        self._same_step = self._mode is AutoresetMode.SAME_STEP
        self._unprobed = isinstance(self._core, AsyncVectorEnv)
        self._pooled = any(each.__module__.startswith("envpool.") for each in type(self._core).__mro__)
        if self._pooled and getattr(self._core, "is_async", False):
            raise ValueError("An asynchronous pool steps only some of its environments. Leave out its batch_size.")
        for wrapper in wrappers_of(env):
            if self._same_step and isinstance(wrapper, VectorObservationWrapper):
                raise ValueError(
                    f"{type(wrapper).__name__} does not transform the final observations of AutoresetMode.SAME_STEP. "
                    "Wrap each environment instead, or use NEXT_STEP."
                )

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        # Without shared memory, the workers of an AsyncVectorEnv carry a pending reset over this one.
        if getattr(self._core, "shared_memory", True) or self._core not in _resetting:
            _resetting[self._core] = np.zeros(self.num_envs, bool)
        seed: Any = list(seeds) if type(self._env) in (SyncVectorEnv, AsyncVectorEnv) else seeds[0]
        observed = self._observed(*self._env.reset(seed=None if self._pooled else seed))
        self._mask_width = observed.action_mask.shape[1]
        return observed

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        try:
            with self._keeping_final_observations():
                observation, reward, terminated, truncated, info = self._env.step(actions)
        except (EOFError, ConnectionError) as error:
            raise RuntimeError("A worker process of the vector environment died. Make a new environment.") from error
        valid = ~_resetting[self._core]
        terminated = scalars("terminated", terminated, bool, self.num_envs) & valid
        truncated = scalars("truncated", truncated, bool, self.num_envs) & valid
        reward = np.where(valid, scalars("reward", reward, np.float64, self.num_envs), 0)
        successor = current = self._observed(observation, info)
        ended = terminated | truncated
        rows = np.flatnonzero(ended)
        measures = self._measures(info, ended, valid) if self._info_keys else ()
        if self._mode is AutoresetMode.NEXT_STEP:
            _resetting[self._core] = ended
            # The next action of an environment that has ended is ignored, so any will do.
            current = current._replace(action_mask=widen(current.action_mask, self._mask_width) | ended[:, None])
        elif rows.size and self._same_step:
            finals = [_row(info, row, [MASK_KEY]) for row in rows]
            pairs = [(each["final_obs"], each.get("final_info", {})) for each in finals]
            final = stack_observations(self.observations, self.action_space, pairs)
            self._require_distinct(final, _rows(current, rows))
            successor = replace_rows(current, rows, final)
        elif rows.size:
            fresh = self._observed(*self._env.reset(options={"reset_mask": ended}))
            current = replace_rows(successor, rows, _rows(fresh, rows))
        return StepResult(successor, reward, terminated, truncated, valid, measures), current

    def snapshot(self) -> list[Snapshot | None]:
        return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _measures(self, info: Any, ended: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """The values of the info keys. What a reset put in the info belongs to no step."""
        infos = [_row(info, row, self._info_keys) if valid[row] else {} for row in range(self.num_envs)]
        if self._same_step:
            for row in np.flatnonzero(ended):
                infos[row] = infos[row].get("final_info", {})
        return step_values(infos, self._info_keys)

    def _observed(self, observation: Any, info: Any) -> MaskedObservation:
        batch = (self.num_envs,)
        leaves = self.observations.arrays(self.observations.split(observation), batch)
        masks = observation[MASK_KEY] if self.observations.holds_mask else _masks(info)
        if masks is None:
            return MaskedObservation(leaves, np.zeros((*batch, 0), bool))
        if isinstance(masks, list):
            rows = [None if each is None else flat_mask(each, self.action_space).ravel() for each in masks]
            missing = np.zeros_like(next(each for each in rows if each is not None))
            return MaskedObservation(leaves, np.stack([missing if each is None else each for each in rows]))
        return MaskedObservation(leaves, flat_mask(masks, self.action_space, batch).reshape(*batch, -1))

    @contextlib.contextmanager
    def _keeping_final_observations(self) -> Iterator[None]:
        """SAME_STEP keeps no copy of a final observation, so an environment that reuses its array overwrites it."""
        if not (self._same_step and isinstance(self._core, SyncVectorEnv)):
            yield
            return
        envs = self._core.envs
        self._core.envs = [_CopyFinal(env) for env in envs]
        try:
            yield
        finally:
            self._core.envs = envs

    def _require_distinct(self, final: MaskedObservation, first: MaskedObservation) -> None:
        """Workers cannot be wrapped. At the first sign of an overwritten observation, a new environment is tried."""
        if self._unprobed and any(map(np.array_equal, final.observation, first.observation)):
            with self._core.env_fns[0]() as env:
                if _reset_overwrites_observation(env):
                    raise ValueError(
                        "The environment reuses its observation array, so AutoresetMode.SAME_STEP loses each final "
                        "observation to the reset. Return a copy from step(), or use NEXT_STEP."
                    )
            self._unprobed = False


class _CopyFinal(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
        return observation, reward, terminated, truncated, info


def all_wrappers(env: Any) -> list[Any]:
    """The wrappers around an environment, and then those around the first inside it, if that is in this process."""
    core = getattr(env, "unwrapped", env)
    return wrappers_of(env) + (wrappers_of(core.envs[0]) if isinstance(core, SyncVectorEnv) else [])


def objects_of(env: Any) -> list[Any]:
    """The objects in this process that hold an environment's state."""
    core = env.unwrapped
    return [core, *(each.unwrapped for each in core.envs)] if isinstance(core, SyncVectorEnv) else [core]


def _reset_overwrites_observation(env: gymnasium.Env) -> bool:
    observation, info = env.reset(seed=0)
    for _ in range(_PROBE_STEPS):
        mask = (observation if Observations(env.observation_space).holds_mask else info).get(MASK_KEY)
        legal = None if mask is None else flat_mask(mask, env.action_space).ravel()
        observation, _, terminated, truncated, info = env.step(_legal_action(env.action_space, legal))
        if terminated or truncated:
            break
    before = copy.deepcopy(observation)
    env.reset(seed=1)
    return not data_equivalence(before, observation, exact=True)


def _legal_action(space: Any, legal: np.ndarray | None) -> Any:
    if legal is None or isinstance(space, gymnasium.spaces.Box):
        return copy.deepcopy(space).sample()
    actions = actions_of(space, normalized=True)
    choice = actions.random_choice(legal[None], make_seed(0))
    return map_parts(
        lambda part, each: row_of(part, native_actions(part, each.numpy()), 0), space, actions.decode(choice)
    )


def _masks(info: Any) -> Any:
    """The masks in a batch of infos: None if there are none, an array if all have one, and otherwise a list."""
    if isinstance(info, Mapping):
        masks = info.get(MASK_KEY)
        given = info.get(f"_{MASK_KEY}", True)
        if isinstance(masks, Mapping) and np.ndim(given):
            masks = np.array([_entry(masks, row) for row in range(len(given))], object)
        if masks is None or (np.all(given) and getattr(masks, "dtype", None) != np.dtype(object)):
            return np.asarray(masks) if isinstance(masks, list) else masks
        masks = [mask if has else None for mask, has in zip(masks, np.broadcast_to(given, len(masks)), strict=True)]
    else:
        masks = [each.get(MASK_KEY) for each in info]
    return None if all(each is None for each in masks) else masks


def _row(info: Any, row: Any, wanted: Sequence[str]) -> Mapping[str, Any]:
    """What tfrl reads of one environment's info, from a list of them or from Gymnasium's dict of arrays."""
    if not isinstance(info, Mapping):
        return info[row]
    keys = [key for key in ("final_obs", "final_info", *wanted) if key in info]
    given = [key for key in keys if f"_{key}" not in info or info[f"_{key}"][row]]
    return {key: _row(info[key], row, wanted) if key == "final_info" else _entry(info[key], row) for key in given}


def _entry(values: Any, row: Any) -> Any:
    """One environment's value in Gymnasium's batch of them, where each key of a dict has a mask of its own."""
    if not isinstance(values, Mapping):
        return values[row]
    keys = [key for key in values if not (str(key).startswith("_") and key[1:] in values)]
    return {key: _entry(values[key], row) for key in keys if f"_{key}" not in values or values[f"_{key}"][row]}


def _rows(observed: MaskedObservation, rows: np.ndarray) -> MaskedObservation:
    return MaskedObservation(tuple(leaf[rows] for leaf in observed.observation), observed.action_mask[rows])
