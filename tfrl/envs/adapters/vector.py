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

from tfrl.core.spaces.actions import actions_of, native_actions
from tfrl.core.spaces.mask_sources import MASK_KEYS, MASK_METHOD, MaskReader, ask_for_mask, mask_method
from tfrl.core.spaces.nests import map_parts, row_of
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.picks import Picks
from tfrl.core.spaces.sets import with_set_limits
from tfrl.envs.adapters.diagnosis import require_five_values
from tfrl.envs.adapters.groups import (
    MaskedObservation,
    ObservationWatch,
    Snapshot,
    StepResult,
    replace_rows,
    scalars,
    stack_masks,
    stack_observations,
    widen,
)
from tfrl.envs.adapters.infos import step_values
from tfrl.envs.adapters.snapshots import wrappers_of
from tfrl.envs.adapters.vector_infos import Infos, VectorMasks, info_row
from tfrl.math.seeds import make_seed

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
        self.action_space = env.single_action_space
        self.observations = Observations(with_set_limits(env.single_observation_space, self.action_space))
        self._masks = VectorMasks(env)
        self._final_masks = MaskReader(env.single_observation_space, self.action_space)
        self._watch = ObservationWatch(self.observations)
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
        seed: Any = seeds[0]
        if self._pooled:
            seed = None  # A pool is seeded when it is made.
        elif type(self._env) in (SyncVectorEnv, AsyncVectorEnv):
            seed = list(seeds)  # Only these two are known to take one for each environment.
        observation, info = self._env.reset(seed=seed)
        observed = self._observed(observation, info, final=np.zeros(self.num_envs, bool))
        self._mask_width = observed.action_mask.shape[1]
        return observed

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        try:
            with self._keeping_final_observations():
                stepped = self._env.step(actions)
        except (EOFError, ConnectionError) as error:
            raise RuntimeError("A worker process of the vector environment died. Make a new environment.") from error
        require_five_values(stepped)
        observation, reward, terminated, truncated, info = stepped
        valid = ~_resetting[self._core]
        terminated = scalars("terminated", terminated, bool, self.num_envs) & valid
        truncated = scalars("truncated", truncated, bool, self.num_envs) & valid
        reward = np.where(valid, scalars("reward", reward, np.float64, self.num_envs), 0)
        ended = terminated | truncated
        # Under SAME_STEP, an environment that has ended shows the start of its next episode.
        successor = current = self._observed(observation, info, final=ended & (not self._same_step))
        self._watch.add_leaves(self.observations.split(observation))
        rows = np.flatnonzero(ended)
        measures: Any = ()
        if self._info_keys:
            measures = self._measures(info, ended, valid)
        if self._mode is AutoresetMode.NEXT_STEP:
            _resetting[self._core] = ended
            # The next action of an environment that has ended is ignored, so any will do.
            mask = widen(current.action_mask, self._mask_width) | ended[:, None]
            current = current._replace(action_mask=mask)
        elif rows.size and self._same_step:
            final = self._final([info_row(info, row, MASK_KEYS) for row in rows.tolist()])
            self._require_distinct(final, _rows(current, rows))
            successor = replace_rows(current, rows, final)
        elif rows.size:  # Autoreset is disabled.
            observation, info = self._env.reset(options={"reset_mask": ended})
            fresh = self._observed(observation, info, final=~ended)
            current = replace_rows(successor, rows, _rows(fresh, rows))
        return StepResult(successor, reward, terminated, truncated, valid, measures), current

    def snapshot(self) -> list[Snapshot | None]:
        return [None] * self.num_envs

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        if self._owned:
            self._env.close()

    def _measures(self, info: Infos, ended: np.ndarray, valid: np.ndarray) -> np.ndarray:
        """The values of the info keys. What a reset put in the info belongs to no step."""
        infos: list[Mapping[str, Any]] = []
        for row in range(self.num_envs):
            if not valid[row]:
                infos.append({})
                continue
            own = info_row(info, row, self._info_keys)
            if self._same_step and ended[row]:
                own = own.get("final_info", {})
            infos.append(own)
        return step_values(infos, self._info_keys)

    def _observed(self, observation: Any, info: Infos, *, final: np.ndarray) -> MaskedObservation:
        """A batch as the environment gave it. Nobody will act on the rows that are `final`."""
        leaves = self.observations.arrays(self.observations.split(observation), (self.num_envs,))
        return MaskedObservation(leaves, self._masks.read(observation, info, final))

    def _final(self, infos: Sequence[Any]) -> MaskedObservation:
        """The final states that SAME_STEP keeps in the infos of the environments that have ended."""
        leaves = stack_observations(self.observations, [each["final_obs"] for each in infos])
        masks = [self._final_masks.read(each["final_obs"], each.get("final_info", {}), final=True) for each in infos]
        return MaskedObservation(leaves, stack_masks(masks))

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
    """Copies the observation and the mask of a final state, before a reset can change them."""

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            observation = copy.deepcopy(observation)
            # After the reset that follows, the method would describe the next episode.
            method = mask_method(self.env)
            if method:
                mask = ask_for_mask(method, final=True)
                if mask is not None:
                    info = {**info, MASK_METHOD: copy.deepcopy(mask)}
        return observation, reward, terminated, truncated, info


def all_wrappers(env: Any) -> list[Any]:
    """The wrappers around an environment, and then those around the first inside it, if that is in this process."""
    core = getattr(env, "unwrapped", env)
    if isinstance(core, SyncVectorEnv):
        return wrappers_of(env) + wrappers_of(core.envs[0])
    return wrappers_of(env)


def objects_of(env: Any) -> list[Any]:
    """The objects in this process that hold an environment's state."""
    core = env.unwrapped
    objects = [core]
    if isinstance(core, SyncVectorEnv):
        objects += [each.unwrapped for each in core.envs]
    return objects


def _reset_overwrites_observation(env: gymnasium.Env) -> bool:
    observation, info = env.reset(seed=0)
    for _ in range(_PROBE_STEPS):
        observation, _, terminated, truncated, info = env.step(legal_action(env, observation, info))
        if terminated or truncated:
            break
    before = copy.deepcopy(observation)
    env.reset(seed=1)
    return not data_equivalence(before, observation, exact=True)


def legal_action(env: gymnasium.Env, observation: Any, info: Mapping[str, Any]) -> Any:
    """Some action that an environment allows where it stands, for a probe."""
    space = env.action_space
    observations = Observations(with_set_limits(env.observation_space, space))
    leaves = observations.arrays(observations.split(observation), ())
    legal = Picks(observations, space).mask(leaves, MaskReader.of(env).read(observation, info))
    if legal is None or isinstance(space, gymnasium.spaces.Box):
        return copy.deepcopy(space).sample()
    actions = actions_of(space, normalized=True)
    choice = actions.random_choice(legal[None], make_seed(0))

    def only_row(part: gymnasium.Space, batch: Any) -> Any:
        native = native_actions(part, batch.numpy())
        return row_of(part, native, 0)

    return map_parts(only_row, space, actions.decode(choice))


def _rows(observed: MaskedObservation, rows: np.ndarray) -> MaskedObservation:
    return MaskedObservation(tuple(leaf[rows] for leaf in observed.observation), observed.action_mask[rows])
