"""Gymnasium environments stepped together in NumPy. Nothing here needs TensorFlow."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from tfrl.envs import snapshots
from tfrl.envs.infos import step_values
from tfrl.spaces.masks import flat_mask
from tfrl.spaces.nests import row_of
from tfrl.spaces.observations import MASK_KEY, Observations

Snapshot = dict[str, np.ndarray]


class MaskedObservation(NamedTuple):
    """What a batch of environments shows, as arrays or tensors with a leading batch axis."""

    observation: tuple[Any, ...]  # the leaves
    action_mask: Any  # bool and flat. It has no columns if the environments have no masks.


class StepResult(NamedTuple):
    """What a step led to, before any environment began a new episode."""

    observed: MaskedObservation
    reward: Any
    terminated: Any
    truncated: Any
    valid: Any  # False where an environment spent the step on a reset, so that there is no transition.
    info: Any = ()  # With info keys, their values at this step, [batch, key]. NaN means no value.


class Group(Protocol):
    """Environments that begin a new episode when one ends. `objects` are those of them, unwrapped, in this process."""

    objects: list[Any]
    num_envs: int
    observations: Observations
    action_space: gymnasium.Space

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        """Begins new episodes everywhere."""

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        """The result of the actions, arrays that are nested as their space is, and what to act on next."""

    def snapshot(self) -> list[Snapshot | None]:
        """The state of each environment, or None where it cannot be saved."""

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        """The inverse of `snapshot`. Says for each environment whether its state fitted."""

    def close(self) -> None:
        """Releases whatever the group itself made."""


class SelfBatching(gymnasium.Env):
    """An environment that can make a faster group than a list of its copies."""

    def group(self, count: int) -> Group | None:
        """A new group of `count`, or None if only this object can be played."""
        raise NotImplementedError


class EnvList:
    """Plain environments, stepped one after the other.

    Unlike Gymnasium's `SyncVectorEnv` it does not merge the info dicts, which on MuJoCo tasks takes a good part of the
    time, and its errors say which environment they come from. `first` is the number of its first environment.
    """

    def __init__(
        self, envs: Sequence[gymnasium.Env], *, owned: bool, first: int = 0, info_keys: Sequence[str] = ()
    ) -> None:
        self.envs = envs
        self._info_keys = info_keys
        self.objects = [env.unwrapped for env in envs]
        self.num_envs = len(envs)
        self._owned = owned
        self._first = first
        self.observations = Observations(envs[0].observation_space)
        self.action_space = envs[0].action_space
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("The task function returned one environment twice. It must make a new one for each call.")
        for env in envs[1:]:
            if (env.observation_space, env.action_space) != (envs[0].observation_space, self.action_space):
                raise ValueError("The task function returned environments with different spaces. All must agree.")

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        return self._stack([self._reset(index, seed) for index, seed in enumerate(seeds)])

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        result = self.step_without_reset(actions)
        ended = np.flatnonzero(result.terminated | result.truncated)
        if not ended.size:
            return result, result.observed
        return result, replace_rows(
            result.observed, ended, self._stack([self._reset(int(i), None) for i in ended], ended)
        )

    def step_without_reset(self, actions: Any) -> StepResult:
        """Steps each environment and leaves it where it ends up."""
        results = []
        # Plain indexing is quickest, but it would make a scalar of a Box without axes.
        plain = isinstance(self.action_space, gymnasium.spaces.Discrete) or self.action_space.shape
        rows = actions if plain else [row_of(self.action_space, actions, index) for index in range(self.num_envs)]
        try:
            for index, env in enumerate(self.envs):
                results.append(env.step(rows[index]))
        except Exception as error:
            error.add_note(f"Raised by step() of environment {self._first + len(results)}.")
            raise
        if any(len(result) != 5 for result in results):
            raise TypeError(f"step() must return observation, reward, terminated, truncated and info. {OLD_GYM}")
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        result = StepResult(
            self._stack(list(zip(observations, infos, strict=True))),
            scalars("reward", rewards, np.float64, self.num_envs),
            scalars("terminated", terminated, bool, self.num_envs),
            scalars("truncated", truncated, bool, self.num_envs),
            np.ones(self.num_envs, bool),
        )
        if not self._info_keys:
            return result
        return result._replace(info=step_values(infos, self._info_keys))

    def snapshot(self) -> list[Snapshot | None]:
        return [snapshots.capture(env) for env in self.envs]

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [snapshots.apply(env, state) for env, state in zip(self.envs, states, strict=True)]

    def close(self) -> None:
        for env in self.envs if self._owned else ():
            env.close()

    def _reset(self, index: int, seed: int | None) -> tuple[Any, Mapping[str, Any]]:
        with self._blaming(index, "reset()"):
            result = self.envs[index].reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise TypeError(f"reset() must return an observation and an info dict. {OLD_GYM}")
        return result

    def _stack(self, seen: list[tuple[Any, Any]], indices: Any = None) -> MaskedObservation:
        try:
            return stack_observations(self.observations, self.action_space, seen)
        except (ValueError, TypeError):
            for index, (observation, _) in zip(range(len(seen)) if indices is None else indices, seen, strict=True):
                with self._blaming(index, "the observation"):
                    self.observations.arrays(self.observations.split(observation), ())
            raise

    @contextlib.contextmanager
    def _blaming(self, index: int, source: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"Raised by {source} of environment {self._first + index}.")
            raise


OLD_GYM = "For an environment written for the old Gym, see Gymnasium's migration guide or the shimmy package."


def stack_observations(
    observations: Observations, action_space: gymnasium.Space, seen: Sequence[tuple[Any, Any]]
) -> MaskedObservation:
    """One checked batch from pairs of an observation and its info."""
    raw = [observation for observation, _ in seen]
    leaves = list(zip(*map(observations.split, raw), strict=True)) if observations.leaves[0].path else [raw]
    arrays = observations.arrays(leaves, (len(seen),))
    masks = [(observation if observations.holds_mask else info).get(MASK_KEY) for observation, info in seen]
    if all(mask is None for mask in masks):
        return MaskedObservation(arrays, np.zeros((len(seen), 0), bool))
    flat = [np.zeros(0, bool) if mask is None else flat_mask(mask, action_space).ravel() for mask in masks]
    width = max(map(len, flat))
    if any(0 < len(mask) < width for mask in flat):
        raise ValueError(f"The action masks have different sizes: {sorted(set(map(len, flat)))}. All must agree.")
    # A missing mask allows nothing. That is an error, unless the episode is over.
    mask = np.array([mask if len(mask) == width else np.zeros(width, bool) for mask in flat])
    return MaskedObservation(arrays, mask)


def replace_rows(observed: MaskedObservation, rows: np.ndarray, new: MaskedObservation) -> MaskedObservation:
    """A copy of `observed` with `new` in the given rows."""
    width = max(observed.action_mask.shape[1], new.action_mask.shape[1])
    arrays = [each.copy() for each in (*observed.observation, widen(observed.action_mask, width))]
    for array, values in zip(arrays, (*new.observation, widen(new.action_mask, width)), strict=True):
        array[rows] = values
    return MaskedObservation(tuple(arrays[:-1]), arrays[-1])


def widen(mask: np.ndarray, width: int) -> np.ndarray:
    """A batch of masks as it is, or masks that allow nothing in place of missing ones."""
    return mask if mask.shape[1] or not width else np.zeros((len(mask), width), bool)


def scalars(name: str, values: Any, dtype: Any, count: int) -> np.ndarray:
    """One number for each environment."""
    try:
        array = np.asarray(values)
    except ValueError:  # Scalars mixed with arrays.
        array = np.concatenate([np.ravel(each) for each in values])
    if array.size != count or array.dtype.kind not in "biuf":
        raise TypeError(f"Each environment's {name} must be one number, but {count} of them gave {values!r}.")
    return array.reshape(count).astype(dtype)
