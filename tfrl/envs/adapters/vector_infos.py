"""Reading each environment's info and action mask from a vector environment. Nothing here needs TensorFlow."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from tfrl.core.spaces.mask_sources import (
    MASK_KEYS,
    MASK_METHOD,
    MaskReader,
    ask_for_mask,
    mask_method,
    observed_mask_keys,
)
from tfrl.core.spaces.nests import row_of
from tfrl.envs.adapters.groups import stack_masks
from tfrl.envs.adapters.snapshots import wrappers_of

#: The infos of a batch: a list with a dict for each environment, or Gymnasium's dict of arrays.
Infos = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class VectorMasks:
    """The masks of a vector environment: as one batch where they come as one, and otherwise row by row."""

    def __init__(self, env: VectorEnv) -> None:
        self._count = env.num_envs
        self._space: Any = env.single_observation_space
        spaces = (env.single_observation_space, env.single_action_space)
        self._observed_keys = observed_mask_keys(*spaces)
        self._ask = _method_of(env)
        self._answers: Sequence[Any] = [None] * self._count
        self._batch_reader = MaskReader(*spaces)
        self._row_readers = [MaskReader(*spaces, functools.partial(self._answer, row)) for row in range(self._count)]

    def read(self, observation: Any, info: Infos, final: np.ndarray) -> np.ndarray:
        """Bool [batch, choices], without columns if there are no masks. Nobody will act on the `final` rows."""
        if not self._ask and isinstance(info, Mapping) and _is_whole_batch(info):
            mask = self._batch_reader.read(observation, info, (self._count,), final=final)
            if mask is None:
                return np.zeros((self._count, 0), bool)
            return mask
        if self._ask:
            self._answers = self._ask(final)
        masks = []
        for row, reader in enumerate(self._row_readers):
            observed = {key: row_of(self._space[key], observation[key], row) for key in self._observed_keys}
            own_info = info_row(info, row, MASK_KEYS)
            masks.append(reader.read(observed, own_info, final=final[row]))
        return stack_masks(masks)

    def _answer(self, row: int) -> Any:
        return self._answers[row]


def info_row(info: Infos, row: int, wanted: Sequence[str]) -> Mapping[str, Any]:
    """One environment's info: at least the `wanted` keys that it has, and what it says of a final state."""
    if not isinstance(info, Mapping):
        return info[row]
    own = {}
    for key in ("final_obs", "final_info", *wanted):
        if key not in info or not _has_value(info, key, row):
            continue
        if key == "final_info":
            own[key] = info_row(info[key], row, wanted)
        else:
            own[key] = _entry(info[key], row)
    return own


def _has_value(info: Mapping[str, Any], key: str, row: int) -> bool:
    """Under `_key`, Gymnasium flags the environments that gave a key. The others' entries are filler."""
    flags = info.get(f"_{key}")
    return flags is None or flags[row]


def _entry(values: Any, row: int) -> Any:
    """One environment's value in Gymnasium's batch of them, where each key of a dict has flags of its own."""
    if not isinstance(values, Mapping):
        return values[row]
    own = {}
    for key in values:
        holds_flags = str(key).startswith("_") and key[1:] in values
        if not holds_flags and _has_value(values, key, row):
            own[key] = _entry(values[key], row)
    return own


def _is_whole_batch(info: Mapping[str, Any]) -> bool:
    """Whether each mask in a batch of infos is there for all environments, and in one piece."""
    for key in info.keys() & MASK_KEYS:
        holds_objects = getattr(info[key], "dtype", None) == np.dtype(object)
        is_merged_dict = isinstance(info[key], Mapping) and f"_{key}" in info
        if holds_objects or is_merged_dict or not np.all(info.get(f"_{key}", True)):
            return False
    return True


def _method_of(env: VectorEnv) -> Callable[[np.ndarray], Sequence[Any]] | None:
    """What `action_masks` gives for each row, as a function of which rows are final. None if there is no method."""
    core = env.unwrapped
    for layer in [*wrappers_of(env), core]:
        if hasattr(layer, MASK_METHOD):
            return functools.partial(_ask_layer, layer)
    if isinstance(core, SyncVectorEnv):
        methods = [mask_method(each) for each in core.envs]
        if any(methods):
            return functools.partial(_ask_each, methods)
    if isinstance(core, AsyncVectorEnv) and any(core.call("has_wrapper_attr", MASK_METHOD)):
        return functools.partial(_ask_workers, core)
    return None


def _ask_each(methods: Sequence[Callable[[], Any] | None], final: np.ndarray) -> Sequence[Any]:
    masks: list[Any] = [None] * len(methods)
    for row, method in enumerate(methods):
        if method:
            masks[row] = ask_for_mask(method, final=final[row])
    return masks


def _ask_workers(env: AsyncVectorEnv, final: np.ndarray) -> Sequence[Any]:
    try:
        return env.call(MASK_METHOD)
    except Exception as error:
        if final.any():
            error.add_note(
                f"An AsyncVectorEnv asks all its environments at once, so {MASK_METHOD}() must work in a final state "
                "too. Make it so, or use AutoresetMode.SAME_STEP, or tfrl's own num_workers."
            )
        raise


def _ask_layer(layer: VectorEnv, final: np.ndarray) -> Sequence[Any]:
    masks = getattr(layer, MASK_METHOD)
    if callable(masks):
        masks = masks()
    if masks is None:
        return [None] * len(final)
    if len(masks) != len(final):
        raise ValueError(f"{MASK_METHOD}() of a vector environment must give {len(final)} masks, not {len(masks)}.")
    return masks
