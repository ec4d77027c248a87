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

    def read(self, observation: Any, info: Any, final: np.ndarray) -> np.ndarray:
        """Bool [batch, choices], without columns if there are no masks. Nobody will act on the `final` rows."""
        if not self._ask and _is_whole_batch(info):
            mask = self._batch_reader.read(observation, info, (self._count,), final=final)
            return np.zeros((self._count, 0), bool) if mask is None else mask
        if self._ask:
            self._answers = self._ask(final)
        masks = []
        for row, reader in enumerate(self._row_readers):
            observed = {key: row_of(self._space[key], observation[key], row) for key in self._observed_keys}
            masks.append(reader.read(observed, info_row(info, row, MASK_KEYS), final=final[row]))
        return stack_masks(masks)

    def _answer(self, row: int) -> Any:
        return self._answers[row]


def info_row(info: Any, row: Any, wanted: Sequence[str]) -> Mapping[str, Any]:
    """What tfrl reads of one environment's info, from a list of them or from Gymnasium's dict of arrays."""
    if not isinstance(info, Mapping):
        return info[row]
    keys = [key for key in ("final_obs", "final_info", *wanted) if key in info]
    given = [key for key in keys if f"_{key}" not in info or info[f"_{key}"][row]]
    return {key: info_row(info[key], row, wanted) if key == "final_info" else _entry(info[key], row) for key in given}


def _entry(values: Any, row: Any) -> Any:
    """One environment's value in Gymnasium's batch of them, where each key of a dict has a mask of its own."""
    if not isinstance(values, Mapping):
        return values[row]
    keys = [key for key in values if not (str(key).startswith("_") and key[1:] in values)]
    return {key: _entry(values[key], row) for key in keys if f"_{key}" not in values or values[f"_{key}"][row]}


def _is_whole_batch(info: Any) -> bool:
    """Whether each mask in a batch of infos is there for all environments, and in one piece."""
    if not isinstance(info, Mapping):
        return False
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
    if isinstance(core, SyncVectorEnv) and any(methods := list(map(mask_method, core.envs))):
        return lambda final: [each and ask_for_mask(each, final=end) for each, end in zip(methods, final, strict=True)]
    if isinstance(core, AsyncVectorEnv) and any(core.call("has_wrapper_attr", MASK_METHOD)):
        return functools.partial(_ask_workers, core)
    return None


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


def _ask_layer(layer: Any, final: np.ndarray) -> Sequence[Any]:
    found = getattr(layer, MASK_METHOD)
    masks = found() if callable(found) else found
    if masks is None:
        return [None] * len(final)
    if len(masks) != len(final):
        raise ValueError(f"{MASK_METHOD}() of a vector environment must give {len(final)} masks, not {len(masks)}.")
    return masks
