"""Where environments keep their action masks, in the conventions of tfrl's peers. Nothing here needs TensorFlow."""

import math
from collections.abc import Callable, Mapping
from typing import Self

import gymnasium
import numpy as np
from gymnasium import Space, spaces

from tfrl.core.spaces.masked_cells import require_unmasked
from tfrl.core.spaces.masks import Mask, flat_mask, holds_flags
from tfrl.core.spaces.nests import Nest, map_parts
from tfrl.core.spaces.observations import MASK_KEY

#: sb3-contrib's method, of an environment or of any of its wrappers.
MASK_METHOD = "action_masks"
#: The keys that can mean nothing else: Gymnasium's, PettingZoo's and RLlib's; sb3-contrib's; EnvPool's; OpenSpiel's.
MASK_KEYS = (MASK_KEY, MASK_METHOD, "legal_action_mask", "legal_actions_mask")

_MOST_FORCED_STEPS = 100


def mask_method(env: gymnasium.Env) -> Callable[[], Mask] | None:
    """The outermost `action_masks` of an environment and its wrappers, or None."""
    if not env.has_wrapper_attr(MASK_METHOD):
        return None

    def ask() -> Mask:
        # Looked up each time, since it may be a property.
        found = env.get_wrapper_attr(MASK_METHOD)
        if callable(found):
            return found()
        return found

    return ask


def observed_mask_keys(observation_space: Space, action_space: Space) -> list[str]:
    """The keys of a Dict observation that hold an action mask. Of these, only `"action_mask"` is no feature."""
    if not isinstance(observation_space, spaces.Dict):
        return []
    members = observation_space.spaces
    keys = [key for key in MASK_KEYS if key in members]
    # "mask" is a common name for other things too, so it counts only in just the form that Tianshou gives it.
    if {"obs", "mask"} <= members.keys() and isinstance(action_space, spaces.Discrete):
        entry = members["mask"]
        if _is_binary(entry) and entry.shape == (action_space.n,):
            keys.append("mask")
    return keys


class MaskReader:
    """Reads an environment's current mask from every place that may hold one, and refuses masks that disagree.

    Args:
        method: Gives the mask of the environment's present state, as `mask_method` does.
    """

    def __init__(self, observation_space: Space, action_space: Space, method: Callable[[], Mask] | None = None) -> None:
        self._action_space = action_space
        self._method = method
        keys = observed_mask_keys(observation_space, action_space)
        self._observed: dict[str, Space] = {key: observation_space[key] for key in keys}  # type: ignore[index]
        self._observes_dict = isinstance(observation_space, spaces.Dict)
        self._may_force_all = isinstance(action_space, spaces.MultiBinary)
        self._forced_steps = 0

    @classmethod
    def of(cls, env: gymnasium.Env) -> Self:
        """The reader for one environment."""
        return cls(env.observation_space, env.action_space, mask_method(env))

    def read(
        self,
        observation: Nest,
        info: Mapping[str, object],
        batch_shape: tuple[int, ...] = (),
        *,
        final: bool | np.ndarray = False,
    ) -> np.ndarray | None:
        """The flat mask, bool [*batch_shape, choices], or None if there is none. Call it before the next step or reset.

        Args:
            observation: What the last `reset` or `step` gave, as is `info`. With a `batch_shape`, many of them.
            final: Where an episode has just ended. Nobody acts there, so environments are careless of those masks.
        """
        may_have_mask = self._observes_dict or self._method or not info.keys().isdisjoint(MASK_KEYS)
        if not may_have_mask:  # The quick way out, for most steps of most tasks.
            return None
        agreed = None
        for source, given in self._given(observation, info, final).items():
            if self._may_force_all and not np.all(final):
                self._require_some_choice(source, given, batch_shape)
            mask = self._flat(source, given, batch_shape)
            if agreed is None:
                agreed = mask
                first_source = source
            elif (_differs(mask, agreed) & np.logical_not(final)).any():
                raise ValueError(
                    f"The environment gives two action masks that disagree: {first_source} is {agreed.astype(int)}, "
                    f"but {source} is {mask.astype(int)}. Make them equal, or remove one."
                )
        return agreed

    def _flat(self, source: str, given: Mask, batch_shape: tuple[int, ...]) -> np.ndarray:
        try:
            mask = flat_mask(given, self._action_space, batch_shape)
        except ValueError as error:
            error.add_note(f"The mask is {source}.")
            raise
        if mask.shape[: len(batch_shape)] != batch_shape:
            return mask
        rows = max(math.prod(batch_shape), 1)
        return mask.reshape(*batch_shape, mask.size // rows)

    def _given(self, observation: Nest, info: Mapping[str, object], final: bool | np.ndarray) -> dict[str, Mask]:
        """The masks that there are, as they were given, by where they came from."""
        given = {}
        for key, space in self._observed.items():
            if key in observation:
                given[f"observation[{key!r}]"] = _as_declared(space, observation[key], self._action_space)
        # The key can mean nothing else, so it counts even where the space does not declare it.
        if isinstance(observation, Mapping) and MASK_KEY not in self._observed and MASK_KEY in observation:
            given[f"observation[{MASK_KEY!r}]"] = observation[MASK_KEY]
        for key in MASK_KEYS:
            if key in info:
                given[f"info[{key!r}]"] = info[key]
        if self._method:
            given[f"{MASK_METHOD}()"] = ask_for_mask(self._method, final=bool(final))
        return {source: mask for source, mask in given.items() if mask is not None}

    def _require_some_choice(self, source: str, given: Mask, batch_shape: tuple[int, ...]) -> None:
        """One int8 mask without a 2 may well force every bit. If all do, their 1 was meant to allow a bit."""
        in_gymnasium_form = (
            isinstance(given, np.ndarray)
            and given.dtype == np.int8
            and given.shape[len(batch_shape) :] == self._action_space.shape
        )
        if not in_gymnasium_form:
            return
        self._may_force_all = not (given == 2).any()
        self._forced_steps += 1
        if self._may_force_all and self._forced_steps >= _MOST_FORCED_STEPS:
            raise ValueError(
                f"{source} has forced every bit of {self._action_space} for {self._forced_steps} steps, so there is "
                "nothing to choose: in an int8 mask 0 and 1 force a bit, and 2 leaves it free. If 1 is meant to allow "
                "a bit, give the mask as bool."
            )


def ask_for_mask(method: Callable[[], Mask], *, final: bool) -> Mask:
    """What an `action_masks` method gives. sb3-contrib never calls it in a final state, so there it may fail."""
    try:
        return method()
    except Exception:
        if final:
            return None
        raise


def _differs(mask: np.ndarray, other: np.ndarray) -> np.ndarray | np.bool_:
    if mask.shape != other.shape:
        return np.True_
    return (mask != other).any(axis=-1)


def _is_binary(space: Space) -> bool:
    if isinstance(space, spaces.Box):
        return bool((space.low == 0).all() and (space.high == 1).all())
    if isinstance(space, spaces.MultiDiscrete):
        return bool((space.start == 0).all() and (space.nvec == 2).all())
    return isinstance(space, spaces.MultiBinary)


def _as_declared(space: Space, mask: Mask, action_space: Space) -> Mask:
    """An observed mask, as bool wherever its space has no room for the 2 of Gymnasium's form for MultiBinary."""

    def flags(part: Space, values: Mask) -> Mask:
        require_unmasked("The action mask", values)
        array = np.asarray(values)
        if _is_binary(part) and holds_flags(array):
            return array.astype(bool)
        return values

    if mask is None or isinstance(action_space, spaces.Discrete | spaces.MultiDiscrete):
        return mask
    is_nested_alike = space.shape is not None or isinstance(mask, Mapping | tuple)
    if not is_nested_alike:
        return mask
    return map_parts(flags, space, mask)
