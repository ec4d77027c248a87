"""Gymnasium environments stepped together in NumPy. Nothing here needs TensorFlow."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np

from tfrl.core.spaces.mask_sources import MaskReader
from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.nests import row_of
from tfrl.core.spaces.observations import Observations
from tfrl.core.spaces.resolution import ResolutionWatch
from tfrl.core.spaces.sets import with_set_limits
from tfrl.envs.adapters import snapshots
from tfrl.envs.adapters.diagnosis import require_reset_result, require_step_result
from tfrl.envs.adapters.infos import step_values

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
        self.action_space = envs[0].action_space
        self.observations = Observations(with_set_limits(envs[0].observation_space, self.action_space))
        self._masks = [MaskReader.of(env) for env in envs]
        self._watch = ObservationWatch(self.observations)
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError("The task function returned one environment twice. It must make a new one for each call.")
        spaces = (envs[0].observation_space, self.action_space)
        for env in envs[1:]:
            if (env.observation_space, env.action_space) != spaces:
                raise ValueError("The task function returned environments with different spaces. All must agree.")

    def reset(self, seeds: Sequence[int]) -> MaskedObservation:
        return self._reset(dict(enumerate(seeds)))

    def step(self, actions: Any) -> tuple[StepResult, MaskedObservation]:
        result = self.step_without_reset(actions)
        ended = np.flatnonzero(result.terminated | result.truncated)
        if not ended.size:
            return result, result.observed
        # Without a seed, each goes on with its own generator.
        restarted = self._reset(dict.fromkeys(ended.tolist(), None))
        return result, replace_rows(result.observed, ended, restarted)

    def step_without_reset(self, actions: Any) -> StepResult:
        """Steps each environment and leaves it where it ends up."""
        results = []
        # Plain indexing is quickest, but it would make a scalar of a Box without axes.
        if isinstance(self.action_space, gymnasium.spaces.Discrete) or self.action_space.shape:
            rows = actions
        else:
            rows = [row_of(self.action_space, actions, index) for index in range(self.num_envs)]
        try:
            for index, env in enumerate(self.envs):
                results.append(env.step(rows[index]))
        except Exception as error:
            error.add_note(f"Raised by step() of environment {self._first + len(results)}.")
            raise
        for each in results:
            require_step_result(each)
        observations, rewards, terminations, truncations, infos = zip(*results, strict=True)
        terminated = scalars("terminated", terminations, bool, self.num_envs)
        truncated = scalars("truncated", truncations, bool, self.num_envs)
        observed = self._stack(observations, infos, range(self.num_envs), terminated | truncated)
        self._watch.add_rows(observations)
        reward = scalars("reward", rewards, np.float64, self.num_envs)
        result = StepResult(observed, reward, terminated, truncated, np.ones(self.num_envs, bool))
        if not self._info_keys:
            return result
        return result._replace(info=step_values(infos, self._info_keys))

    def snapshot(self) -> list[Snapshot | None]:
        return [snapshots.capture(env) for env in self.envs]

    def resume(self, states: Sequence[Snapshot]) -> list[bool]:
        return [snapshots.apply(env, state) for env, state in zip(self.envs, states, strict=True)]

    def close(self) -> None:
        if self._owned:
            for env in self.envs:
                env.close()

    def _reset(self, seeds: Mapping[int, int | None]) -> MaskedObservation:
        """Begins new episodes in the environments with these indices."""
        results = []
        for index, seed in seeds.items():
            with self._blaming(index, "reset()"):
                results.append(self.envs[index].reset(seed=seed))
            require_reset_result(results[-1])
        observations, infos = zip(*results, strict=True)
        return self._stack(observations, infos, list(seeds), np.zeros(len(seeds), bool))

    def _stack(
        self, observations: Sequence[Any], infos: Sequence[Any], indices: Sequence[int], final: np.ndarray
    ) -> MaskedObservation:
        try:
            leaves = stack_observations(self.observations, observations)
        except (ValueError, TypeError):
            # Again one by one, to find the environment that is to blame.
            for index, observation in zip(indices, observations, strict=True):
                with self._blaming(index, "the observation"):
                    self.observations.arrays(self.observations.split(observation), ())
            raise
        masks = []
        try:
            for index, observation, info, ended in zip(indices, observations, infos, final.tolist(), strict=True):
                masks.append(self._masks[index].read(observation, info, final=ended))
        except Exception as error:
            error.add_note(f"Raised by the action mask of environment {self._first + indices[len(masks)]}.")
            raise
        return MaskedObservation(leaves, stack_masks(masks))

    @contextlib.contextmanager
    def _blaming(self, index: int, source: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"Raised by {source} of environment {self._first + index}.")
            raise


class ObservationWatch:
    """Refuses a group whose first observations hold measurements that float32 would merge."""

    def __init__(self, observations: Observations) -> None:
        self._observations = observations
        self._watch = ResolutionWatch([name for leaf in observations.leaves for name in leaf.reading_names])

    def add_rows(self, rows: Sequence[Any]) -> None:
        """Takes one step's observations, one for each environment."""
        if self._watch.active:
            self.add_leaves(_leaves_of_rows(self._observations, rows))

    def add_leaves(self, leaves: Sequence[Any]) -> None:
        """The same as a batch for each leaf."""
        if self._watch.active:
            pairs = zip(self._observations.leaves, leaves, strict=True)
            self._watch.add([reading for leaf, batch in pairs for reading in leaf.readings(batch)])


def stack_observations(observations: Observations, rows: Sequence[Any]) -> tuple[np.ndarray, ...]:
    """The checked leaves of a batch, from an observation of each environment."""
    return observations.arrays(_leaves_of_rows(observations, rows), (len(rows),))


def _leaves_of_rows(observations: Observations, rows: Sequence[Any]) -> Sequence[Any]:
    """For each leaf, its value in every row."""
    is_nested = bool(observations.leaves[0].path)
    if not is_nested:
        return [rows]
    split_rows = map(observations.split, rows)
    return list(zip(*split_rows, strict=True))


def stack_masks(masks: Sequence[np.ndarray | None]) -> np.ndarray:
    """A batch from the flat mask of each environment. It has no columns if none has a mask."""
    widths = {len(mask) for mask in masks if mask is not None} - {0}
    if not widths:
        return np.zeros((len(masks), 0), bool)
    if len(widths) > 1:
        raise ValueError(f"The action masks have different sizes: {sorted(widths)}. All must agree.")
    # A missing mask allows nothing. That is an error, unless the episode is over.
    missing = np.zeros(widths.pop(), bool)
    rows = []
    for mask in masks:
        if mask is None or mask.size == 0:
            rows.append(missing)
        else:
            rows.append(mask)
    return np.array(rows)


def replace_rows(observed: MaskedObservation, rows: np.ndarray, new: MaskedObservation) -> MaskedObservation:
    """A copy of `observed` with `new` in the given rows."""
    width = max(observed.action_mask.shape[1], new.action_mask.shape[1])
    mask = widen(observed.action_mask, width).copy()
    mask[rows] = widen(new.action_mask, width)
    leaves = tuple(leaf.copy() for leaf in observed.observation)
    for leaf, values in zip(leaves, new.observation, strict=True):
        leaf[rows] = values
    return MaskedObservation(leaves, mask)


def widen(mask: np.ndarray, width: int) -> np.ndarray:
    """A batch of masks as it is, or masks that allow nothing in place of missing ones."""
    if width and not mask.shape[1]:
        return np.zeros((len(mask), width), bool)
    return mask


def scalars(name: str, values: Any, dtype: type, count: int) -> np.ndarray:
    """One number for each environment."""
    require_unmasked(f"An environment's {name}", values)
    try:
        array = np.asarray(values)
    except ValueError:  # Scalars mixed with arrays.
        array = np.concatenate([np.ravel(each) for each in values])
    if array.size != count or array.dtype.kind not in "biuf":
        raise TypeError(
            f"Each environment's {name} must be one number, but {count} of them gave {values!r}. Only TRPO and BDQ "
            "take one for each member of a team, and then its rewards must be a list from the first step on."
        )
    return array.reshape(count).astype(dtype)
